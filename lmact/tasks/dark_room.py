"""Find a hidden goal in a room of which only one's own position is seen."""

import json
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, product
from typing import Annotated, ClassVar, Literal, TypeAlias

import numpy as np
from annotated_types import Ge, Le
from numpy.typing import NDArray

from lmact.core import Demonstration, Observation, Step
from lmact.errors import LmactError
from lmact.tasks.actions import ListedActions, evenly_among_best
from lmact.tasks.base import IdealLearner, Layout, Task
from lmact.tasks.env import TaskEnv

_Cell: TypeAlias = tuple[int, int]
_MOVES = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0), "stay": (0, 0)}


class DarkRoomEnv(TaskEnv):
    task: "DarkRoom"

    def begin(self, start: str) -> None:
        for text in (start, self.hidden_rule):
            if text not in _cells(self.task.size):
                raise LmactError(f"{text!r} is not a cell of the room, such as '[0, 0]'.")
        self._position, self._goal = _cell(start), _cell(self.hidden_rule)

    def act(self, action: str) -> tuple[float, bool]:
        self._position = _moved(self._position, action, self.task.size)
        return float(self._position == self._goal), False

    def observe(self) -> str:
        return str(list(self._position))

    def legal_actions(self) -> ListedActions:
        return ListedActions(_MOVES)

    def expert_action(self, rng: random.Random) -> str:
        return "stay" if self._position == self._goal else rng.choice(self._best_actions())

    def judge(self, action: str) -> Mapping[str, float]:
        optimal = action in self._best_actions()
        return {"optimal": float(optimal), "blunder": float(not optimal)}

    def _best_actions(self) -> list[str]:
        ends = {action: _moved(self._position, action, self.task.size) for action in _MOVES}
        return [*evenly_among_best({a: -_distance(end, self._goal) for a, end in ends.items()})]


@dataclass(frozen=True, kw_only=True)
class DarkRoom(Task):
    name: str = "dark_room"
    # Cells along a side of the room.
    size: Annotated[int, Ge(2), Le(64)] = 10
    # The length of an episode.
    steps: Annotated[int, Ge(1), Le(10_000)] = 20
    # Where the player begins. With `corner`, every episode begins at `[0, 0]`.
    start: Literal["random", "corner"] = "random"

    modalities: ClassVar[Mapping[str, Layout]] = {"text": "inline"}
    holds_starts_apart = False
    fixed_actions = tuple(_MOVES)

    @property
    def max_steps(self) -> int:
        return self.steps

    @property
    def rules(self) -> str:
        return (
            f"You are in a room of {self.size}x{self.size} cells, and see only your position as "
            "[row, column], counted from the top left. The actions left, right, up and down move "
            "one cell unless a wall is in the way, and stay keeps your place. One cell is the "
            "goal, and you are not told which. Each step that ends on it earns 1."
        )

    @property
    def exact_means(self) -> tuple[float, float]:
        line = Counter(
            abs(start - goal)
            for start in range(1 if self.start == "corner" else self.size)
            for goal in range(self.size)
        )
        # The step that arrives earns its reward too.
        earned = sum(
            line[rows] * line[columns] * max(self.steps + 1 - max(rows + columns, 1), 0)
            for rows, columns in product(line, repeat=2)
        )
        return self.steps / self.size**2, earned / line.total() ** 2

    def make_env(self, modality: str, max_steps: int) -> DarkRoomEnv:
        return DarkRoomEnv(self, modality, max_steps)

    def evaluation_starts(self) -> Sequence[str]:
        return ["[0, 0]"] if self.start == "corner" else [*_cells(self.size)]

    def pool_starts(self) -> Sequence[str]:
        return self.evaluation_starts()

    def draw_hidden_rule(self, rng: random.Random) -> str:
        return rng.choice([*_cells(self.size)])

    def features(self, observation: Observation, modality: str) -> NDArray[np.float32]:
        return np.array(_cell(observation), np.float32)

    def ideal_learner(self, demonstrations: Sequence[Demonstration]) -> IdealLearner:
        """Heads for the nearest of the cells that the evidence supports best."""
        rows, columns = np.ogrid[: self.size, : self.size]

        def distances(cell: _Cell) -> NDArray[np.int64]:
            return np.asarray(abs(rows - cell[0]) + abs(columns - cell[1]))

        # The expert nears the goal with each move, and stands still only on it.
        shown = np.zeros((self.size, self.size), np.int64)
        paths = ([_cell(step.observation) for step in each.steps] for each in demonstrations)
        for (old, new), count in Counter(pair for path in paths for pair in pairwise(path)).items():
            shown += count * (
                distances(new) < distances(old) if old != new else distances(old) == 0
            )

        def choose(own: Sequence[Step], observation: Observation) -> Mapping[str, float]:
            support = shown.copy()
            for step in own:
                if step.reward is not None:
                    end = _moved(_cell(step.observation), step.action, self.size)
                    support[end] += 1 if step.reward else -1
            likeliest = support == support.max()
            ends = {action: _moved(_cell(observation), action, self.size) for action in _MOVES}
            return evenly_among_best({a: -distances(e)[likeliest].min() for a, e in ends.items()})

        return choose


@lru_cache(maxsize=4)
def _cells(size: int) -> dict[str, None]:
    return dict.fromkeys(str(list(cell)) for cell in product(range(size), repeat=2))


@lru_cache(maxsize=4096)
def _cell(text: Observation) -> _Cell:
    row, column = json.loads(str(text))
    return row, column


def _moved(cell: _Cell, action: str, size: int) -> _Cell:
    row, column = cell[0] + _MOVES[action][0], cell[1] + _MOVES[action][1]
    return (row, column) if 0 <= row < size and 0 <= column < size else cell


def _distance(one: _Cell, other: _Cell) -> int:
    return abs(one[0] - other[0]) + abs(one[1] - other[1])
