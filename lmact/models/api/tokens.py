"""Estimates and upper bounds of a prompt's size. Each passage is worked out once."""

import json
import re
from collections.abc import Iterable
from functools import cache
from math import ceil
from typing import NamedTuple
from weakref import WeakKeyDictionary

from lmact.core import Image, Passage, Prompt
from lmact.models.api.library import load_tokenizer
from lmact.models.api.route import Family
from lmact.models.base import Size

# How far above the estimate a provider's own count of tokens is allowed for, when judging fit.
HEADROOM: dict[Family, float] = {"openai": 1.02, "gemini": 1.1, "claude": 1.35, "other": 1.1}
# A chat template's own tokens.
_FRAME_TOKENS, _MOST_FRAME_TOKENS = 7, 1024
# The JSON around a block, and around the prompt.
_TEXT_BYTES, _IMAGE_BYTES, _FRAME_BYTES = 30, 115, 300
_GEMINI_IMAGE = {"low": 280, "medium": 560, "high": 1120, None: 1120}
# OpenAI's older models charge a base and a price for each 512-pixel tile.
_TILED = {"gpt-4o-mini": (2833, 5667), "gpt-4": (85, 170), "o1": (75, 150), "o3": (75, 150)}
_DIGITS = re.compile(r"\d+")
_SPLITS_DIGITS = re.compile("gemma|qwen|smollm", re.IGNORECASE)
_BYTES_PER_TOKEN = 4


class _Outline(NamedTuple):
    text_bytes: int
    image_tokens: int
    most_tokens: int


class TokenCounter:
    def __init__(self, family: Family, model: str, detail: str | None) -> None:
        self._family, self._detail = family, detail
        tiled = (cost for prefix, cost in _TILED.items() if model.startswith(prefix))
        self._tile_cost = next(tiled, None) if family == "openai" else None
        self._sizes: WeakKeyDictionary[Passage, Size] = WeakKeyDictionary()
        self._outlines: WeakKeyDictionary[Passage, _Outline] = WeakKeyDictionary()
        self._splits_digits = family == "gemini" or bool(_SPLITS_DIGITS.search(model))

    def measure(self, prompt: Prompt) -> Size:
        sizes = [self._size(passage) for passage in prompt.passages()]
        return Size(
            tokens=_FRAME_TOKENS + sum(size.tokens for size in sizes),
            images=sum(size.images for size in sizes),
            bytes=_FRAME_BYTES + sum(size.bytes for size in sizes),
        )

    def tokens(self, passages: Iterable[Passage]) -> int:
        return sum(self._size(passage).tokens for passage in passages)

    def least_tokens(self, passages: Iterable[Passage]) -> int:
        """The tokens of the text alone, since open models differ widely on images."""
        return sum(self._size(each).tokens - self._outline(each).image_tokens for each in passages)

    def most_tokens(self, passages: Iterable[Passage]) -> int:
        """What no tokenizer can pass. It runs none."""
        return _MOST_FRAME_TOKENS + sum(self._outline(each).most_tokens for each in passages)

    def rough_tokens(self, passages: Iterable[Passage]) -> int:
        """A guess on the low side that runs no tokenizer."""
        outlines = map(self._outline, passages)
        return sum(each.text_bytes // _BYTES_PER_TOKEN + each.image_tokens for each in outlines)

    def text_tokens(self, text: str) -> int:
        count = len(load_tokenizer().encode_ordinary(text))
        if self._splits_digits:
            # They spend a token on each digit, where this tokenizer takes three at a time.
            count += sum(len(run) - ceil(len(run) / 3) for run in _DIGITS.findall(text))
        return count

    def _size(self, passage: Passage) -> Size:
        if (size := self._sizes.get(passage)) is None:
            texts = [part for part in passage.parts if isinstance(part, str)]
            images = [part for part in passage.parts if isinstance(part, Image)]
            size = self._sizes[passage] = Size(
                tokens=sum(map(self.text_tokens, texts)) + sum(map(self._image_tokens, images)),
                images=len(images),
                bytes=sum(len(json.dumps(text)) + _TEXT_BYTES for text in texts)
                + sum(4 * ceil(len(image.png) / 3) + _IMAGE_BYTES for image in images),
            )
        return size

    def _outline(self, passage: Passage) -> _Outline:
        if (outline := self._outlines.get(passage)) is None:
            images = [part for part in passage.parts if isinstance(part, Image)]
            text = sum(len(part.encode()) for part in passage.parts if isinstance(part, str))
            # Two for whatever a server puts between blocks.
            most = text + 2 * len(passage.parts) + sum(map(self._most_for_image, images))
            outline = _Outline(text, sum(map(self._image_tokens, images)), most)
            self._outlines[passage] = outline
        return outline

    def _image_tokens(self, image: Image) -> int:
        if self._family == "gemini":
            return _GEMINI_IMAGE[self._detail]
        if self._family == "claude":
            return _cells(image, 28) + 3
        if self._tile_cost:
            base, tile = self._tile_cost
            return base if self._detail == "low" else base + tile * _cells(image, 512)
        return ceil(1.2 * _cells(image, 32))

    def _most_for_image(self, image: Image) -> int:
        estimate = self._image_tokens(image)
        if self._family == "other":
            return max(4096, 3 * estimate)
        if self._family == "openai":
            # Its models count by tiles or by patches, at up to 2.46 tokens a patch.
            return max(estimate, 85 + 170 * _cells(image, 512), ceil(2.5 * _cells(image, 32)))
        return ceil(1.1 * estimate) + 8


@cache
def token_counter(family: Family, model: str, detail: str | None) -> TokenCounter:
    return TokenCounter(family, model, detail)


def _cells(image: Image, side: int) -> int:
    return ceil(image.width / side) * ceil(image.height / side)
