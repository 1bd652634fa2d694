"""A Procgen game as a task."""

import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import ClassVar, Literal

from lmact.core import Pixels
from lmact.errors import LmactError
from lmact.tasks.actions import ListedActions
from lmact.tasks.base import Layout, Task
from lmact.tasks.env import TaskEnv
from lmact.tasks.grid_world.grid import MOVES, Grid
from lmact.tasks.procgen.engine import ACTIONS, Level, load_envpool
from lmact.tasks.procgen.maze import CELLS_ACROSS, read_maze

_EVALUATION_LEVELS = _POOL_LEVELS = 1000
_SIDE, _ENLARGEMENT = 64, 4
_STEPS = 500
_LEVEL_REWARD = 10.0
GOALS = {
    "bigfish": "You are a small fish. Grow by eating smaller fish, and keep away from larger ones.",
    "bossfight": "Fly the small ship, dodge the large one's shots and hit it when unshielded.",
    "caveflyer": "Turn and thrust through the caves to the friendly ship, touching no obstacle.",
    "chaser": "Collect every green orb while avoiding the enemies; a star makes them edible.",
    "climber": "Jump from platform to platform to collect every star, and avoid the monsters.",
    "coinrun": "Run and jump to the coin at the far right, avoiding saws, enemies and pits.",
    "dodgeball": "Hit every enemy with a ball, touch no wall, and then leave by the exit.",
    "fruitbot": "Steer the robot through the gaps in the walls, collecting fruit and nothing else.",
    "heist": "Collect the keys, open the locks of their colours and reach the gem.",
    "jumper": "Jump to the carrot, at which the compass points, and avoid the spikes.",
    "leaper": "Cross the road between the cars, and the river on the logs, to the finish line.",
    "maze": (
        "You are the grey mouse in a maze with sand-coloured walls. Reach the yellow cheese. An "
        "action moves you one cell on the screen, unless a wall is in the way."
    ),
    "miner": "Dig for every diamond and then reach the exit, letting nothing fall on you.",
    "ninja": "Jump across the ledges to the mushroom, avoiding the bombs; holding up jumps higher.",
    "plunder": "Shoot the ships that look like the one at the bottom left, and spare the others.",
    "starpilot": "Fly to the right, shoot the enemies and dodge their fire.",
}
_CONTROLS = (
    " An action is a direction of the joystick, `noop` for none, or a special button. In the games "
    "that have a weapon, `special1` uses it."
)
# These give no points but for finishing the level.
_WON_OR_LOST = ("coinrun", "heist", "jumper", "leaper", "maze", "ninja")


class ProcgenEnv(TaskEnv):
    task: "Procgen"

    def begin(self, start: str) -> None:
        task = self.task
        if not (number := re.fullmatch(r"level ([0-9]{1,9})", start.strip())):
            raise LmactError(f"{start[:80]!r} is not a start of Procgen. Give one like 'level 7'.")
        self._level = Level(task.game, task.difficulty, int(number[1]))
        self._maze = read_maze(task.difficulty, int(number[1])) if task.has_expert else None
        self._distances = self._maze.distances() if self._maze else {}

    def act(self, action: str) -> tuple[float, bool]:
        outcome = self._level.step(action)
        self.success = self._level.complete
        if self._maze:
            self._maze = self._maze.moved(action)
        return outcome

    def observe(self) -> Pixels:
        return self._level.frame.repeat(_ENLARGEMENT, 0).repeat(_ENLARGEMENT, 1)

    def legal_actions(self) -> ListedActions:
        return ListedActions(self.task.fixed_actions)

    def expert_action(self, rng: random.Random) -> str:
        return self._best_move(self._maze) if self._maze else super().expert_action(rng)

    def judge(self, action: str) -> Mapping[str, float]:
        if not self._maze:
            return {}
        optimal = action == self._best_move(self._maze)
        return {"optimal": float(optimal), "blunder": float(not optimal)}

    def _best_move(self, maze: Grid) -> str:
        """Corridors have no loops, so there is only one."""
        return min(MOVES, key=lambda action: self._distances[maze.moved(action).player])


@dataclass(frozen=True, kw_only=True)
class Procgen(Task):
    name: str = "procgen"
    # One of Procgen's 16 games, such as `coinrun` or `starpilot`. Only `maze` has an expert.
    game: str = "maze"
    # Procgen's own distribution of levels.
    difficulty: Literal["easy", "hard"] = "easy"

    modalities: ClassVar[Mapping[str, Layout]] = {"image": "inline"}
    image_size = (_SIDE * _ENLARGEMENT, _SIDE * _ENLARGEMENT)
    pool_size = _POOL_LEVELS

    def __post_init__(self) -> None:
        game = re.sub(r"[\s_-]", "", self.game.lower())
        if game not in GOALS:
            raise LmactError(f"Procgen has no game {self.game!r}. Use one of: {', '.join(GOALS)}.")
        object.__setattr__(self, "game", game)

    @property
    def max_steps(self) -> int:
        """A maze's is its number of corridor cells at the most, so that every one can be solved."""
        return (CELLS_ACROSS[self.difficulty] + 1) ** 2 // 2 if self.has_expert else _STEPS

    def make_env(self, modality: str, max_steps: int) -> ProcgenEnv:
        return ProcgenEnv(self, modality, max_steps)

    def evaluation_starts(self) -> Sequence[str]:
        return [f"level {number}" for number in range(_EVALUATION_LEVELS)]

    def pool_starts(self) -> Sequence[str]:
        return _unseen_mazes(self.difficulty) if self.has_expert else []

    def training_start(self, rng: random.Random) -> str:
        if self.has_expert:
            return super().training_start(rng)
        return f"level {rng.randrange(_EVALUATION_LEVELS, 1 << 30)}"

    @property
    def has_expert(self) -> bool:
        return self.game == "maze"

    @property
    def fixed_actions(self) -> Sequence[str]:
        return tuple(MOVES) if self.has_expert else ACTIONS

    @property
    def rules(self) -> str:
        return GOALS[self.game] + ("" if self.has_expert else _CONTROLS)

    @property
    def success_score(self) -> float | None:
        return _LEVEL_REWARD if self.game in _WON_OR_LOST else None

    @property
    def score_range(self) -> tuple[float, float] | None:
        return (0.0, _LEVEL_REWARD) if self.game in _WON_OR_LOST else None

    def check(self) -> None:
        load_envpool()


@cache
def _unseen_mazes(difficulty: str) -> list[str]:
    """Small mazes recur under other numbers, so levels are told apart by their layout."""
    seen = {read_maze(difficulty, number) for number in range(_EVALUATION_LEVELS)}
    starts: list[str] = []
    numbers = count(_EVALUATION_LEVELS)
    while len(starts) < _POOL_LEVELS:
        if (maze := read_maze(difficulty, number := next(numbers))) not in seen:
            seen.add(maze)
            starts.append(f"level {number}")
    return starts
