"""The board as an image, put together from the tiles of a shipped sprite sheet."""

from functools import cache
from pathlib import Path

import chess
import numpy as np
import PIL.Image

from lmact.core import Pixels

SHEET = Path(__file__).parent / "data" / "sprites.png"
SIDE = 256
SQUARE = 30
# The coordinates stand to the left of the squares and below them.
MARGIN = SIDE - 8 * SQUARE
# The sheet is the empty board, then a row of these on dark squares and a row on light ones.
PIECES = "PNBRQKpnbrqk"


def corner(square: chess.Square) -> tuple[int, int]:
    """A square's top and left, with White at the bottom."""
    return (7 - chess.square_rank(square)) * SQUARE, MARGIN + chess.square_file(square) * SQUARE


def is_light(square: chess.Square) -> bool:
    return bool(chess.BB_SQUARES[square] & chess.BB_LIGHT_SQUARES)


def tile_corner(symbol: str, light: bool) -> tuple[int, int]:
    return SIDE + light * SQUARE, PIECES.index(symbol) * SQUARE


@cache
def _sheet() -> Pixels:
    with PIL.Image.open(SHEET) as picture:
        return np.asarray(picture.convert("RGB"))


def draw(board: chess.Board) -> Pixels:
    sheet = _sheet()
    pixels = sheet[:SIDE, :SIDE].copy()
    for square, piece in board.piece_map().items():
        top, left = corner(square)
        y, x = tile_corner(piece.symbol(), is_light(square))
        pixels[top : top + SQUARE, left : left + SQUARE] = sheet[y : y + SQUARE, x : x + SQUARE]
    return pixels
