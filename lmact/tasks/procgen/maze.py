"""A maze as its expert sees it: read from the pixels of the level drawn in flat colours."""

import numpy as np

from lmact.tasks.grid_world.grid import Cell, Grid
from lmact.tasks.procgen.engine import Level

CELLS_ACROSS = {"easy": 15, "hard": 25}
_WALL, _MOUSE, _CHEESE = (191, 127, 63), (127, 255, 127), (127, 127, 255)


def read_maze(difficulty: str, number: int) -> Grid:
    frame, across = Level("maze", difficulty, number, plain=True).frame, CELLS_ACROSS[difficulty]
    centres = ((np.arange(across) + 0.5) * len(frame) / across).astype(int)
    colours = frame[np.ix_(centres, centres)]

    def cells(colour: tuple[int, int, int]) -> list[Cell]:
        # A `Grid` counts an outer wall, which the picture leaves out.
        found = np.argwhere((colours == colour).all(-1)) + 1
        return [(row, column) for row, column in found.tolist()]

    (mouse,), (cheese,) = cells(_MOUSE), cells(_CHEESE)
    return Grid(across + 2, mouse, cheese, frozenset(cells(_WALL)))
