"""The grid world's rules, starts and expert."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, ClassVar

import numpy as np
from annotated_types import Ge, Le
from numpy.typing import NDArray

from lmact.core import Image, Observation, Pixels, random_stream
from lmact.errors import LmactError
from lmact.tasks.actions import ListedActions
from lmact.tasks.base import ArchiveLayout, Layout, Task
from lmact.tasks.env import TaskEnv
from lmact.tasks.grid_world import sprites
from lmact.tasks.grid_world.grid import MOVES, Grid, parse_grid

_POOL_SIZE = 1000
_MOST_STARTS = 10_000
_STARTS_WITH_OBSTACLES = 2000


class GridWorldEnv(TaskEnv):
    task: "GridWorld"

    def begin(self, start: str) -> None:
        grid = parse_grid(start, self.task.size)
        if not (grid.is_open(grid.target) and grid.distances().get(grid.player)):
            raise LmactError(
                f"The player and the target need two open cells with a path between them: {start}"
            )
        self._grid = grid
        self._distances = grid.distances()

    def act(self, action: str) -> tuple[float, bool]:
        self._grid = self._grid.moved(action)
        arrived = self._grid.player == self._grid.target
        return float(arrived), arrived

    def observe(self) -> str | Pixels:
        if self.modality == "image":
            return sprites.draw(self._grid, self.task.borders)
        return self._grid.coords() if self.modality == "coords" else self._grid.ascii()

    def legal_actions(self) -> ListedActions:
        return ListedActions(MOVES)

    def expert_action(self, rng: random.Random) -> str:
        return rng.choice([action for action in MOVES if self._nears_target(action)])

    def judge(self, action: str) -> Mapping[str, float]:
        optimal = self._nears_target(action)
        return {"optimal": float(optimal), "blunder": float(not optimal)}

    def _nears_target(self, action: str) -> bool:
        return self._distances[self._grid.moved(action).player] < self._distances[self._grid.player]


@dataclass(frozen=True, kw_only=True)
class GridWorld(Task):
    name: str = "grid_world"
    # Cells along a side, the outer wall included.
    size: Annotated[int, Ge(4), Le(64)] = 12
    # Walls inside the grid, on at most half of its cells. They are laid anew for each start.
    obstacles: Annotated[int, Ge(0)] = 0
    # Whether an image has lines between its cells. The paper's images have none.
    borders: bool = True

    modalities: ClassVar[Mapping[str, Layout]] = {
        "coords": "inline",
        "ascii": "block",
        "image": "inline",
    }
    fixed_actions = tuple(MOVES)
    success_score = 1.0
    score_range = (0.0, 1.0)

    def __post_init__(self) -> None:
        most = (self.size - 2) ** 2 // 2
        if self.obstacles > most:
            raise LmactError(
                f"A grid of task.size={self.size} takes at most {most} obstacles, not "
                f"{self.obstacles}. Lower task.obstacles or raise task.size."
            )

    @property
    def max_steps(self) -> int:
        return 2 * self.size + 1

    def make_env(self, modality: str, max_steps: int) -> GridWorldEnv:
        return GridWorldEnv(self, modality, max_steps)

    def evaluation_starts(self) -> Sequence[str]:
        return self._split_starts()[1]

    def pool_starts(self) -> Sequence[str]:
        return self._split_starts()[0]

    def _split_starts(self) -> tuple[Sequence[str], Sequence[str]]:
        starts = _starts(self.size, self.obstacles, self.max_steps)
        cut = min(_POOL_SIZE, len(starts) // 2)
        return starts[:cut], starts[cut:]

    @property
    def image_size(self) -> tuple[int, int]:
        return self.size * sprites.SPRITE_PIXELS, self.size * sprites.SPRITE_PIXELS

    @property
    def rules(self) -> str:
        return (
            f"You move the player on a {self.size}x{self.size} grid, and win by reaching the "
            "target before the moves run out. The actions left, right, up and down move one cell, "
            "unless a wall or an obstacle is in the way. Coordinates are [row, column], counted "
            "from the top left. In a picture the player is blue and the target is red."
        )

    @property
    def archive(self) -> ArchiveLayout | None:
        if self.obstacles:
            return None
        return ArchiveLayout(
            folder=f"grid_world_{self.size}x{self.size}",
            actions="actions_txt",
            observations={
                "coords": ("observations_coords",),
                "ascii": ("observations_txt",),
                "image": ("observations_rgb",),
            },
            starts="observations_coords",
            rgb_size=self.image_size,
        )

    def features(self, observation: Observation, modality: str) -> NDArray[np.float32]:
        if isinstance(observation, Image):
            return sprites.locate(observation, self.size)
        grid = parse_grid(observation, self.size)
        return np.array([*grid.player, *grid.target], np.float32)


@cache
def _starts(size: int, obstacles: int, max_steps: int) -> tuple[str, ...]:
    rng = random_stream("grid_world", "starts")
    cells = [(row, column) for row in range(1, size - 1) for column in range(1, size - 1)]
    if not obstacles:
        others = len(cells) - 1
        pairs = rng.sample(range(len(cells) * others), min(len(cells) * others, _MOST_STARTS))
        return tuple(
            Grid(size, cells[player], cells[target + (target >= player)]).coords()
            for player, target in (divmod(pair, others) for pair in pairs)
        )
    starts: dict[str, None] = {}
    for _ in range(10 * _STARTS_WITH_OBSTACLES):
        player, target, *walls = rng.sample(cells, obstacles + 2)
        grid = Grid(size, player, target, frozenset(walls))
        if grid.distances().get(player, max_steps + 1) <= max_steps:
            starts[grid.coords()] = None
        if len(starts) == _STARTS_WITH_OBSTACLES:
            break
    return tuple(starts)
