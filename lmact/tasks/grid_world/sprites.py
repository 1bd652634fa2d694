"""The grid as a picture."""

import numpy as np
from numpy.typing import NDArray

from lmact.core import Image, Pixels
from lmact.tasks.base import thumbnail
from lmact.tasks.grid_world.grid import Grid

SPRITE_PIXELS = 16

_COLOURS = {
    ".": (238, 236, 226),
    ":": (200, 198, 186),
    "#": (88, 88, 98),
    "=": (52, 52, 60),
    "B": (24, 84, 214),
    "R": (218, 36, 36),
}
_PLAYER = """
    ...............:
    ......BBBB.....:
    .....BBBBBB....:
    .....BBBBBB....:
    ......BBBB.....:
    ..BBBBBBBBBBBB.:
    ..BBBBBBBBBBBB.:
    ..BB.BBBBBB.BB.:
    ..BB.BBBBBB.BB.:
    .....BBBBBB....:
    .....BBBBBB....:
    .....BB..BB....:
    .....BB..BB....:
    ....BBB..BBB...:
    ...............:
    ::::::::::::::::
"""
_TARGET = """
    ...............:
    .....RRRRR.....:
    ...RRRRRRRRR...:
    ..RRR.....RRR..:
    ..RR.......RR..:
    .RR...RRR...RR.:
    .RR..RRRRR..RR.:
    .RR..RRRRR..RR.:
    .RR..RRRRR..RR.:
    .RR...RRR...RR.:
    ..RR.......RR..:
    ..RRR.....RRR..:
    ...RRRRRRRRR...:
    .....RRRRR.....:
    ...............:
    ::::::::::::::::
"""
_DRAWINGS = {
    "tile": ["." * 15 + ":"] * 15 + [":" * 16],
    "wall": ["#" * 15 + "="] * 15 + ["=" * 16],
    "player": _PLAYER.split(),
    "target": _TARGET.split(),
}
_KINDS = list(_DRAWINGS)


def _paint(colours: dict[str, tuple[int, int, int]]) -> Pixels:
    return np.array(
        [[[colours[mark] for mark in row] for row in rows] for rows in _DRAWINGS.values()], np.uint8
    )


_SPRITES = _paint(_COLOURS)
_WITHOUT_BORDERS = _paint(_COLOURS | {":": _COLOURS["."], "=": _COLOURS["#"]})


def draw(grid: Grid, borders: bool = True) -> Pixels:
    sprites = _SPRITES if borders else _WITHOUT_BORDERS
    kinds = np.array([[_KINDS.index(tile) for tile in row] for row in grid.tiles()])
    side = grid.size * SPRITE_PIXELS
    pixels: Pixels = sprites[kinds].transpose(0, 2, 1, 3, 4).reshape(side, side, 3)
    return pixels


def locate(image: Image, size: int) -> NDArray[np.float32]:
    """The row and column of the cell most like the player's sprite, and then the target's."""
    cells = thumbnail(image, size, size).reshape(-1, 3)
    colours = (_SPRITES[_KINDS.index(kind)].mean(axis=(0, 1)) for kind in ("player", "target"))
    found = [divmod(int(np.abs(cells - colour).sum(axis=1).argmin()), size) for colour in colours]
    return np.array(found, np.float32).ravel()
