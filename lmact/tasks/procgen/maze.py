"""A maze as its expert sees it: read from the pixels of the level drawn in flat colours."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from lmact.tasks.procgen.engine import Level

Cell: TypeAlias = tuple[int, int]

MOVES = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0)}
CELLS_ACROSS = {"easy": 15, "hard": 25}
_WALL, _MOUSE, _CHEESE = (191, 127, 63), (127, 255, 127), (127, 127, 255)


@dataclass(frozen=True)
class Maze:
    corridors: frozenset[Cell]
    start: Cell
    cheese: Cell

    @classmethod
    def of_level(cls, difficulty: str, number: int) -> "Maze":
        frame, across = (
            Level("maze", difficulty, number, plain=True).frame,
            CELLS_ACROSS[difficulty],
        )
        centres = ((np.arange(across) + 0.5) * len(frame) / across).astype(int)
        colours = frame[np.ix_(centres, centres)]

        def cells(mask: np.ndarray) -> list[Cell]:
            return [(row, column) for row, column in np.argwhere(mask).tolist()]

        (start,), (cheese,) = (cells((colours == each).all(-1)) for each in (_MOUSE, _CHEESE))
        return cls(frozenset(cells((colours != _WALL).any(-1))), start, cheese)

    def moved(self, cell: Cell, action: str) -> Cell:
        rows, columns = MOVES[action]
        target = cell[0] + rows, cell[1] + columns
        return target if target in self.corridors else cell

    def best_move(self, cell: Cell) -> str:
        """Corridors have no loops, so there is only one."""
        return min(MOVES, key=lambda action: self._distances[self.moved(cell, action)])

    @cached_property
    def _distances(self) -> dict[Cell, int]:
        distances, queue = {self.cheese: 0}, deque([self.cheese])
        while queue:
            cell = queue.popleft()
            for near in {self.moved(cell, action) for action in MOVES} - distances.keys():
                distances[near] = distances[cell] + 1
                queue.append(near)
        return distances
