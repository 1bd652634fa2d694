"""The mission and the agent's own view, in words or as a picture."""

import textwrap
from functools import lru_cache
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from lmact.core import Pixels

# The agent stands in the middle of the view's bottom row, and looks up.
_CELLS = 7
_TILE_PIXELS = 32
_WIDTH, _CAPTION_HEIGHT = _CELLS * _TILE_PIXELS, 112
IMAGE_SIZE = (_CAPTION_HEIGHT + _WIDTH, _WIDTH)
_LETTER_WIDTH, _LINE_HEIGHT = 6, 11


def describe(engine: Any) -> str:
    # The engine has emptied the cells that are out of sight.
    view, _ = engine.gen_obs_grid()
    cells = {
        (_CELLS - 1 - row, column - _CELLS // 2): cell
        for row in range(_CELLS)
        for column in range(_CELLS)
        if (cell := view.get(column, row))
    }
    cells.pop((0, 0), None)
    nearest_first = sorted(cells, key=lambda at: (at[0] + abs(at[1]), at))
    things = [
        f"{_name(cells[at])} {_where(*at)}" for at in nearest_first if not _is_wall(cells[at])
    ]
    walls = [at for at in nearest_first if _is_wall(cells[at])]
    lines = (
        [at for at in walls if at[1] == 0],
        [at for at in walls if at[0] == 0 and at[1] < 0],
        [at for at in walls if at[0] == 0 and at[1] > 0],
    )
    return (
        f"Mission: {engine.mission}\n"
        f"Carrying: {_name(engine.carrying) if engine.carrying else 'nothing'}\n"
        f"Walls: {'; '.join(_where(*line[0]) for line in lines if line) or 'none'}\n"
        f"Objects: {'; '.join(things) or 'none'}"
    )


def _is_wall(cell: Any) -> bool:
    return bool(cell.type == "wall")


def _name(cell: Any) -> str:
    if cell.type != "door":
        return f"{cell.color} {cell.type}"
    return (
        f"{'open' if cell.is_open else 'locked' if cell.is_locked else 'closed'} {cell.color} door"
    )


def _where(ahead: int, right: int) -> str:
    counts = {"ahead": ahead, "left": -right, "right": right}
    return " ".join(f"{count} {way}" for way, count in counts.items() if count > 0)


def draw(engine: Any) -> Pixels:
    return np.concatenate([_caption(engine.mission), engine.get_pov_render(_TILE_PIXELS)])


@lru_cache(maxsize=64)
def _caption(mission: str) -> Pixels:
    """At double size if it fits. A bitmap font gives the same pixels on every machine."""
    for scale in (2, 1):
        width, height = _WIDTH // scale, _CAPTION_HEIGHT // scale
        lines = textwrap.wrap(mission, (width - 2) // _LETTER_WIDTH)
        if len(lines) * _LINE_HEIGHT <= height:
            break
    picture = PIL.Image.new("RGB", (width, height), "white")
    pen, font = PIL.ImageDraw.Draw(picture), PIL.ImageFont.load_default_imagefont()
    for number, line in enumerate(lines):
        pen.text((2, number * _LINE_HEIGHT), line, "black", font)
    return np.asarray(picture).repeat(scale, 0).repeat(scale, 1)
