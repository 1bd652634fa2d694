"""The objects that serve as cues: their attributes, their names and their pictures."""

from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from lmact.core import Image, Pixels

_COLOURS = {
    "red": (214, 39, 40),
    "green": (44, 160, 44),
    "blue": (31, 90, 200),
    "black": (0, 0, 0),
}
ATTRIBUTES = {
    "count": ("1", "2", "3", "4"),
    "fill": ("solid", "hollow", "striped", "dotted"),
    "colour": tuple(_COLOURS),
    "shape": ("circle", "square", "triangle", "cross"),
}
# Each object's name, with the position of its value in each attribute.
OBJECTS = {
    " ".join(values[each] for values, each in zip(ATTRIBUTES.values(), code, strict=True)): code
    for code in product(range(4), repeat=len(ATTRIBUTES))
}
_CELL = 48
IMAGE_SIZE = 2 * _CELL


def is_held_out(code: tuple[int, ...]) -> bool:
    """Half of the objects. Any attributes short of all take all their values in both halves."""
    return sum(code) % 2 == 1


def draw(name: str) -> Pixels:
    """Drawn with whole numbers, so that the pixels are the same on every machine."""
    count, fill, colour, shape = name.split()
    rows, columns = np.ogrid[:_CELL, :_CELL]
    patterns: dict[str, NDArray[np.bool_] | np.bool_] = {
        "solid": np.True_,
        "hollow": np.False_,
        "striped": rows % 6 < 2,
        "dotted": (rows % 6 < 2) & (columns % 6 < 2),
    }
    ink = _inside(shape, 0) & (patterns[fill] | ~_inside(shape, 3))
    pixels = np.full((IMAGE_SIZE, IMAGE_SIZE, 3), 255, np.uint8)
    for top, left in [*product((0, _CELL), repeat=2)][: int(count)]:
        pixels[top : top + _CELL, left : left + _CELL][ink] = _COLOURS[colour]
    return pixels


def recognise(image: Image) -> str:
    return _names_by_digest()[image.digest]


def _inside(shape: str, margin: int) -> np.typing.NDArray[np.bool_]:
    rows, columns = np.ogrid[:_CELL, :_CELL]
    y, x, reach = rows - _CELL // 2, abs(columns - _CELL // 2), 20 - margin
    square = (abs(y) <= reach) & (x <= reach)
    inside: np.typing.NDArray[np.bool_] = {
        "circle": x * x + y * y <= reach * reach,
        "square": square,
        "triangle": square & (2 * x <= y + 20 - 2 * margin),
        "cross": square & ((abs(y) <= 9 - margin) | (x <= 9 - margin)),
    }[shape]
    return inside


@cache
def _names_by_digest() -> dict[str, str]:
    return {Image.from_pixels(draw(name)).digest: name for name in OBJECTS}
