"""Reads .bag files: records back to back, then each one's end as a little-endian 64-bit integer."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import PIL.Image

from lmact.core import Image, Observation
from lmact.demos.archive.folders import TaskFolder, damaged

MOST_RECORDS = 100_000
MOST_PIXELS = 2048 * 2048
_OFFSET_BYTES = 8


def split_records(content: bytes) -> list[bytes]:
    """Raises `ValueError` unless `content` is a whole bag of at least one record."""
    index_start = int.from_bytes(content[-_OFFSET_BYTES:], "little")
    count, rest = divmod(len(content) - index_start, _OFFSET_BYTES)
    if rest or not 1 <= count <= MOST_RECORDS:
        raise ValueError("no index at its end")
    ends = [0, *np.frombuffer(content, "<u8", offset=index_start).tolist()]
    if any(begin >= end for begin, end in pairwise(ends)):
        raise ValueError("an index out of order")
    return [content[begin:end] for begin, end in pairwise(ends)]


@dataclass(frozen=True)
class Bag:
    where: str
    checksum: int
    records: list[bytes]

    @classmethod
    def read(cls, folder: TaskFolder, name: str) -> "Bag":
        content = folder.read(name)
        try:
            return cls(folder.where(name), zlib.crc32(content), split_records(content))
        except ValueError as error:
            raise damaged(folder.where(name), f"is cut short or damaged: it has {error}") from None

    def texts(self) -> list[str]:
        with self._holding("UTF-8 text"):
            return [record.decode() for record in self.records]

    def check_observations(self, rgb_size: tuple[int, int] | None) -> None:
        """Much quicker than decoding them all."""
        if self.where.endswith("_png.bag"):
            with self._holding("PNG images"):
                for record in self.records:
                    _open_png(record).verify()
        elif not self.where.endswith("_rgb.bag"):
            self.texts()
        elif rgb_size is None or {*map(len, self.records)} != {rgb_size[0] * rgb_size[1] * 3}:
            raise damaged(self.where, f"does not hold raw frames of height and width {rgb_size}")

    def observations(self, rgb_size: tuple[int, int] | None) -> Iterator[Observation]:
        if not self.where.endswith(("_png.bag", "_rgb.bag")):
            yield from self.texts()
            return
        for record in self.records:
            with self._holding("images"):
                if self.where.endswith("_png.bag"):
                    picture = _open_png(record).convert("RGBA")
                    page = PIL.Image.new("RGBA", picture.size, "white")
                    pixels = np.asarray(PIL.Image.alpha_composite(page, picture).convert("RGB"))
                else:
                    pixels = np.frombuffer(record, np.uint8).reshape(*rgb_size or (), 3)
            yield Image.from_pixels(pixels)

    @contextmanager
    def _holding(self, what: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError, SyntaxError, PIL.Image.DecompressionBombError) as error:
            raise damaged(self.where, f"does not hold {what} ({error})") from None


def _open_png(record: bytes) -> PIL.Image.Image:
    picture = PIL.Image.open(io.BytesIO(record), formats=["PNG"])
    if picture.width * picture.height > MOST_PIXELS:
        raise ValueError(f"one has more than {MOST_PIXELS:,} pixels")
    return picture
