"""Shrinks an episode's pictures without loss. static/unpack.js puts them together again.

A game draws the same things again and again. So each picture is cut into square tiles, each
different tile is kept once, and a picture lists only the tiles that changed since the last.
"""

import base64
import io
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.PngImagePlugin import PngImageFile

_SIDE = 16
_MOST_COLOURS = 256


def pack_pictures(pngs: Iterable[bytes | None]) -> tuple[dict[str, Any], bytes]:
    """The description of the pictures, and the tiles' pixels as places in its palette."""
    tiler = _Tiler()
    frames = [tiler.add(png) if png else None for png in pngs]
    palette = [list(colour) for colour in tiler.colours]
    return {"side": _SIDE, "palette": palette, "frames": frames}, b"".join(tiler.tiles)


class _Tiler:
    def __init__(self) -> None:
        self.colours: dict[bytes, int] = {}
        self.tiles: dict[bytes, int] = {}
        self._recolourings: dict[bytes, bytes | None] = {}
        self._last: NDArray[np.uint8] | None = None

    def add(self, png: bytes) -> list[Any] | str | None:
        """None for a damaged file. One of many colours, where tiles gain nothing, stays a PNG."""
        try:
            image = PngImageFile(io.BytesIO(png))
            palette = image.palette and image.palette.getdata()[1]
            if image.mode != "P" or not (table := self._recolouring(bytes(palette or b""))):
                return base64.b64encode(png).decode()
            pixels = np.frombuffer(image.tobytes().translate(table), np.uint8)
        except (OSError, SyntaxError):
            return None
        return [*image.size, *self._changes(pixels.reshape(image.height, image.width))]

    def _recolouring(self, palette: bytes) -> bytes | None:
        """From a picture's own palette to the episode's. None if that has no room left."""
        if palette not in self._recolourings:
            own = [palette[start : start + 3] for start in range(0, len(palette), 3)]
            table = None
            if len(self.colours.keys() | own) <= _MOST_COLOURS:
                places = [self.colours.setdefault(colour, len(self.colours)) for colour in own]
                table = bytes(places).ljust(_MOST_COLOURS, b"\0")
            self._recolourings[palette] = table
        return self._recolourings[palette]

    def _changes(self, pixels: NDArray[np.uint8]) -> tuple[list[int], list[int]]:
        """How far each changed tile lies from the one before, and its number, or 0 if it is new."""
        height, width = pixels.shape
        rows, columns = -(-height // _SIDE), -(-width // _SIDE)
        padded = np.zeros((rows * _SIDE, columns * _SIDE), np.uint8)
        padded[:height, :width] = pixels
        tiles = padded.reshape(rows, _SIDE, columns, _SIDE).swapaxes(1, 2).reshape(-1, _SIDE**2)
        last, self._last = self._last, tiles
        if last is None or last.shape != tiles.shape:
            last = ~tiles
        gaps, numbers, before = [], [], 0
        differing = (tiles.view(np.uint64) != last.view(np.uint64)).any(axis=1)
        for place in differing.nonzero()[0].tolist():
            gaps.append(place - before)
            before, tile = place, tiles[place].tobytes()
            numbers.append(self.tiles.get(tile, 0))
            self.tiles.setdefault(tile, len(self.tiles) + 1)
        return gaps, numbers
