"""Shrinks an episode's pictures without loss. static/unpack.js puts them together again.

A game draws the same things again and again. So each picture is cut into tiles, each different
tile is kept once, and a picture lists only the tiles that changed since the last.

The tiles are cut from the rows as the PNG file holds them, packed and filtered. Decoding every
frame to pixels would take most of a report's time, so the player decodes those that it shows.
"""

import base64
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, groupby, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

# A tile is this many rows of eight bytes, which are compared as one number.
_ROWS, _BYTES = 16, 8
_FRAMES_AT_ONCE = 128
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_WITH_PALETTE = 3


class _Picture(NamedTuple):
    # Its width, its height, and the bits of a pixel.
    size: tuple[int, int, int]
    palette: bytes
    # Each begins with the number of its filter.
    rows: bytes


def pack_pictures(pngs: Iterable[bytes | None]) -> tuple[dict[str, Any], bytes]:
    """The description of the pictures, and the bytes of their tiles."""
    formats: dict[tuple[tuple[int, int, int], bytes], int] = defaultdict(count().__next__)
    tiles: dict[bytes, int] = defaultdict(count(1).__next__)
    frames: list[Any] = []
    for size, alike in groupby(map(_read, pngs), lambda each: getattr(each, "size", None)):
        if size is None:
            frames += alike
            continue
        pictures = (each for each in alike if isinstance(each, _Picture))
        while batch := list(islice(pictures, _FRAMES_AT_ONCE)):
            for picture, changes in zip(batch, _changes(batch, tiles), strict=True):
                frames.append([formats[size, picture.palette], *changes])
    described = [[*size, [*palette]] for size, palette in formats]
    return {"tile": [_ROWS, _BYTES], "formats": described, "frames": frames}, b"".join(tiles)


def _changes(
    pictures: Sequence[_Picture], numbers: dict[bytes, int]
) -> Iterator[tuple[list[int], list[int]]]:
    """How far each changed tile lies from the one before, and its number, or 0 if it is new."""
    height = pictures[0].size[1]
    width = len(pictures[0].rows) // height
    down, across = -(-height // _ROWS), -(-width // _BYTES)
    padded = np.zeros((len(pictures), down * _ROWS, across * _BYTES), np.uint8)
    for own, picture in zip(padded, pictures, strict=True):
        own[:height, :width] = np.frombuffer(picture.rows, np.uint8).reshape(height, width)
    words = padded.view(np.uint64).reshape(-1, down, _ROWS, across)
    changed = np.ones((len(pictures), down, across), bool)
    changed[1:] = np.einsum("fdra->fda", words[1:] != words[:-1])
    frame, row, column = changed.nonzero()
    known = len(numbers)
    tiles = words[frame, row, :, column].view(f"V{_ROWS * _BYTES}").ravel().tolist()
    own = np.array([known, *map(numbers.__getitem__, tiles)])
    listed = np.where(own[1:] > np.maximum.accumulate(own)[:-1], 0, own[1:]).tolist()
    place = row * across + column
    gaps = np.where(np.diff(frame, prepend=-1), place, np.diff(place, prepend=0)).tolist()
    for start, end in pairwise(frame.searchsorted(range(len(pictures) + 1)).tolist()):
        yield gaps[start:end], listed[start:end]


def _read(png: bytes | None) -> _Picture | str | None:
    """None for a damaged file. One of many colours, where tiles gain nothing, stays a PNG."""
    if not png or not png.startswith(_SIGNATURE):
        return None
    try:
        chunks = _chunks(png)
        width, height, bits, colours, interlaced = struct.unpack(">IIBBxxB", chunks[b"IHDR"])
        if colours != _WITH_PALETTE or interlaced:
            return base64.b64encode(png).decode()
        picture = _Picture((width, height, bits), chunks[b"PLTE"], zlib.decompress(chunks[b"IDAT"]))
    except (KeyError, struct.error, zlib.error):
        return None
    return picture if len(picture.rows) == height * (1 + -(-width * bits // 8)) > 0 else None


def _chunks(png: bytes) -> dict[bytes, bytes]:
    """The contents of a PNG file's chunks by their type."""
    chunks: dict[bytes, bytes] = {}
    start = len(_SIGNATURE)
    while b"IEND" not in chunks:
        length, kind = struct.unpack_from(">I4s", png, start)
        chunks[kind] = chunks.get(kind, b"") + png[start + 8 : start + 8 + length]
        start += length + 12
    return chunks
