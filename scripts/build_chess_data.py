"""Makes the shipped openings and sprites from Debian's pgn-extract and fonts-dejavu-core.

Run as `python -m scripts.build_chess_data`.
"""

import logging
from pathlib import Path

import chess
import chess.pgn
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from lmact.core import digest
from lmact.tasks.chess.drawing import (
    MARGIN,
    PIECES,
    SHEET,
    SIDE,
    SQUARE,
    corner,
    is_light,
    tile_corner,
)
from lmact.tasks.chess.task import OPENINGS

ECO = Path("/usr/share/pgn-extract/eco.pgn")
FONTS = Path("/usr/share/fonts/truetype/dejavu")
_DARK, _LIGHT = (181, 136, 99), (240, 217, 181)
# Pieces are drawn this many times too large and scaled down.
_ZOOM = 8
_COLOURS = 32


def openings(eco: Path) -> list[str]:
    """The first line that reaches each unfinished position, in a shuffled order."""
    lines: dict[str, str] = {}
    with eco.open(encoding="latin-1") as file:
        while (record := chess.pgn.read_game(file)) is not None:
            board = record.end().board()
            if board.move_stack and not record.errors and not board.is_game_over(claim_draw=True):
                # By placement alone, which is all that the ascii and image modalities show.
                lines.setdefault(board.board_fen(), chess.Board().variation_san(board.move_stack))
    return sorted(lines.values(), key=digest)


def _tile(symbol: str, light: bool) -> PIL.Image.Image:
    side = SQUARE * _ZOOM
    font = PIL.ImageFont.truetype(FONTS / "DejaVuSans.ttf", round(side * 1.16))
    glyph = chess.UNICODE_PIECE_SYMBOLS[symbol]
    left, _, right, bottom = font.getbbox(glyph)
    origin = (side - left - right) / 2, side * 0.94 - bottom
    ink = PIL.Image.new("L", (side, side))
    PIL.ImageDraw.Draw(ink).text(origin, glyph, 255, font, stroke_width=int(symbol.isupper()))
    # Whatever the glyph's outline encloses is white.
    body = ink.point(lambda level: 255 * (level > 127))
    PIL.ImageDraw.floodfill(body, (0, 0), 1)
    tile = PIL.Image.new("RGB", (side, side), _LIGHT if light else _DARK)
    tile.paste("white", mask=body.point(lambda level: 255 * (level == 0)))
    tile.paste("black", mask=ink)
    return tile.reduce(_ZOOM)


def sprite_sheet() -> PIL.Image.Image:
    sheet = PIL.Image.new("RGB", (len(PIECES) * SQUARE, SIDE + 2 * SQUARE), "white")
    pen = PIL.ImageDraw.Draw(sheet)
    for square in chess.SQUARES:
        top, left = corner(square)
        box = left, top, left + SQUARE - 1, top + SQUARE - 1
        pen.rectangle(box, _LIGHT if is_light(square) else _DARK)
    font = PIL.ImageFont.truetype(FONTS / "DejaVuSans-Bold.ttf", 13)
    for index in range(8):
        top, left = corner(chess.square(index, index))
        pen.text((MARGIN // 2, top + SQUARE // 2), chess.RANK_NAMES[index], "black", font, "mm")
        pen.text((left + SQUARE // 2, SIDE - 4), chess.FILE_NAMES[index], "black", font, "ms")
    for symbol in PIECES:
        for light in (False, True):
            top, left = tile_corner(symbol, light)
            sheet.paste(_tile(symbol, light), (left, top))
    return sheet.quantize(_COLOURS, dither=PIL.Image.Dither.NONE)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    found = openings(ECO)
    OPENINGS.write_text("".join(f"{line}\n" for line in found))
    sprite_sheet().save(SHEET, optimize=True)
    logging.info("Wrote %d openings to %s, and %s", len(found), OPENINGS, SHEET)
