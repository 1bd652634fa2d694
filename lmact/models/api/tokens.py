"""Estimates and upper bounds of a prompt's size. Each passage is worked out once."""

import json
import re
from collections.abc import Iterable
from functools import cache
from math import ceil
from typing import NamedTuple
from weakref import WeakKeyDictionary

from lmact.core import Image, OwnTurn, Passage, Prompt, role_of
from lmact.models.api.litellm_internals import load_tokenizer
from lmact.models.api.route import Family, gemini_generation
from lmact.models.base import Size

# How far above the estimate a provider's own count of tokens is allowed for, when judging fit.
HEADROOM: dict[Family, float] = {"openai": 1.02, "gemini": 1.1, "claude": 1.35, "other": 1.1}
# A chat template's own tokens.
_FRAME_TOKENS, _MOST_FRAME_TOKENS = 7, 1024
# Its tokens for each further turn.
_TURN_TOKENS, _MOST_TURN_TOKENS = 4, 16
# The JSON around a block, a turn and the prompt.
_TEXT_BYTES, _IMAGE_BYTES, _TURN_BYTES, _FRAME_BYTES = 30, 115, 40, 300
_GEMINI_IMAGE = {"low": 280, "medium": 560, "high": 1120, None: 1120}
# OpenAI's older models charge a base and a price for each 512-pixel tile.
_TILED = {"gpt-4o-mini": (2833, 5667), "gpt-4": (85, 170), "o1": (75, 150), "o3": (75, 150)}
_DIGITS = re.compile(r"\d+")
# On a cheetah prompt, a token for each digit gives 38,916, and SmolLM2's own tokenizer 39,224.
_SPLITS_DIGITS = re.compile("gemma|qwen|smollm", re.IGNORECASE)
_BYTES_PER_TOKEN = 4
# Models that resize every image spend 64 tokens or more on it, and others a token for each patch.
_LEAST_FOR_A_RESIZED_IMAGE, _LEAST_FOR_A_KNOWN_RULE = 48, 256
_SAMPLE_CHARACTERS = 500


class Outline(NamedTuple):
    """What is known of passages without a tokenizer."""

    # With the most that a chat template writes between turns.
    text_bytes: int
    images: int
    image_tokens: int
    least_image_tokens: int
    most_tokens: int
    # The most that the model's own turns add to their text, which a provider may also drop.
    unseen_tokens: int


class Sampled(NamedTuple):
    """Tokens as estimated from a few pieces of each passage."""

    tokens: int
    # Without a token for each digit, which only some tokenizers spend.
    least_text_tokens: int


class TokenCounter:
    def __init__(self, family: Family, model: str, detail: str | None) -> None:
        self._family, self._detail = family, detail
        tiled = (cost for prefix, cost in _TILED.items() if model.startswith(prefix))
        self._tile_cost = next(tiled, None) if family == "openai" else None
        self._sizes: WeakKeyDictionary[Passage, Size] = WeakKeyDictionary()
        self._outlines: WeakKeyDictionary[Passage, Outline] = WeakKeyDictionary()
        self._samples: WeakKeyDictionary[Passage, Sampled] = WeakKeyDictionary()
        self._knows_images = family in ("openai", "claude") or gemini_generation(model) >= 3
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

    def outline(self, passages: Iterable[Passage]) -> Outline:
        return Outline(*map(sum, zip((0,) * 6, *map(self._outline, passages), strict=True)))

    def sampled(self, passages: Iterable[Passage]) -> Sampled:
        """Estimates tokens from samples, which is quick enough for every step of a run."""
        return Sampled(*map(sum, zip((0, 0), *map(self._sample, passages), strict=True)))

    def most_tokens(self, passages: Iterable[Passage]) -> int:
        """An upper bound on the tokens under any tokenizer, found without running one."""
        return _MOST_FRAME_TOKENS + self.outline(passages).most_tokens

    def rough_tokens(self, passages: Iterable[Passage]) -> int:
        """A guess on the low side that runs no tokenizer."""
        outline = self.outline(passages)
        return outline.text_bytes // _BYTES_PER_TOKEN + outline.image_tokens

    def text_tokens(self, text: str) -> int:
        return len(load_tokenizer().encode_ordinary(text)) + self._more_for_digits(text)

    def _reasoning(self, passage: Passage) -> int:
        return sum(max(turn.written - self.text_tokens(turn), 0) for turn in _own_turns(passage))

    def _more_for_digits(self, text: str) -> int:
        """Some tokenizers spend a token on each digit, where ours takes three at a time."""
        runs = _DIGITS.findall(text) if self._splits_digits else ()
        return sum(len(run) - ceil(len(run) / 3) for run in runs)

    def _sample(self, passage: Passage) -> Sampled:
        if (sampled := self._samples.get(passage)) is None:
            text = sample = "".join(part for part in passage.parts if isinstance(part, str))
            if len(text) > 4 * _SAMPLE_CHARACTERS:
                starts = (len(text) * quarter // 4 for quarter in range(4))
                sample = "".join(text[start : start + _SAMPLE_CHARACTERS] for start in starts)
            scale = len(text) / (len(sample) or 1)
            least = round(scale * len(load_tokenizer().encode_ordinary(sample)))
            more = round(scale * self._more_for_digits(sample))
            more += _TURN_TOKENS * _further_turns(passage) + self._reasoning(passage)
            tokens = least + more + self._outline(passage).image_tokens
            sampled = self._samples[passage] = Sampled(tokens, least)
        return sampled

    def _size(self, passage: Passage) -> Size:
        if (size := self._sizes.get(passage)) is None:
            texts = [part for part in passage.parts if isinstance(part, str)]
            images = [part for part in passage.parts if isinstance(part, Image)]
            turns = _further_turns(passage)
            size = self._sizes[passage] = Size(
                tokens=_TURN_TOKENS * turns
                + sum(map(self.text_tokens, texts))
                + self._reasoning(passage)
                + sum(map(self._image_tokens, images)),
                images=len(images),
                bytes=_TURN_BYTES * turns
                + sum(len(json.dumps(text)) + _TEXT_BYTES for text in texts)
                + sum(4 * ceil(len(image.png) / 3) + _IMAGE_BYTES for image in images),
            )
        return size

    def _outline(self, passage: Passage) -> Outline:
        if (outline := self._outlines.get(passage)) is None:
            images = [part for part in passage.parts if isinstance(part, Image)]
            text = sum(len(part.encode()) for part in passage.parts if isinstance(part, str))
            text += _MOST_TURN_TOKENS * _further_turns(passage)
            # Two for whatever a server puts between blocks.
            most = text + 2 * len(passage.parts) + sum(map(self._most_for_image, images))
            least = sum(map(self._least_for_image, images))
            usual = sum(map(self._image_tokens, images))
            unseen = sum(turn.most_unseen for turn in _own_turns(passage))
            outline = Outline(text, len(images), usual, least, most + unseen, unseen)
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

    def _least_for_image(self, image: Image) -> int:
        if self._knows_images:
            return min(self._image_tokens(image), _LEAST_FOR_A_KNOWN_RULE)
        return min(_cells(image, 32), _LEAST_FOR_A_RESIZED_IMAGE)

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


def _own_turns(passage: Passage) -> list[OwnTurn]:
    return [part for part in passage.parts if isinstance(part, OwnTurn)]


def _further_turns(passage: Passage) -> int:
    """A turn of the assistant's also splits the user's in two."""
    roles = list(map(role_of, passage.parts))
    return roles.count("system") + 2 * roles.count("assistant")


def _cells(image: Image, side: int) -> int:
    return ceil(image.width / side) * ceil(image.height / side)
