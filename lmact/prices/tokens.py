"""Estimates tokens without a tokenizer, for a model whose own is unknown."""

import re
from math import ceil
from typing import NamedTuple
from weakref import WeakKeyDictionary

from lmact.core import Image, OwnTurn, Passage, Prompt

# Roughly what today's tokenizers make one token of: a short word, three digits, or two signs.
_TOKEN = re.compile(r"[A-Za-z]{1,9}|[0-9]{1,3}|[!-/:-@\[-`{-~]{1,2}|\s{2,8}|[^ ]| (?=[0-9])")
_PIXELS_PER_TOKEN = 750
_MOST_FOR_A_TEMPLATE, _MOST_FOR_A_PART, _MOST_FOR_AN_IMAGE = 1024, 16, 4096


class RoughSize(NamedTuple):
    tokens: int
    # Under any tokenizer.
    most_tokens: int
    images: int
    bytes: int


_sizes: WeakKeyDictionary[Passage, RoughSize] = WeakKeyDictionary()


def estimate_tokens(text: str) -> int:
    return len(_TOKEN.findall(text))


def estimate_prompt(prompt: Prompt) -> RoughSize:
    template = RoughSize(0, _MOST_FOR_A_TEMPLATE, 0, 0)
    return RoughSize(*map(sum, zip(template, *map(_size, prompt.passages()), strict=True)))


def _size(passage: Passage) -> RoughSize:
    if (size := _sizes.get(passage)) is None:
        text = "".join(part for part in passage.parts if isinstance(part, str))
        images = [part for part in passage.parts if isinstance(part, Image)]
        shown = [ceil(image.width * image.height / _PIXELS_PER_TOKEN) for image in images]
        most = sum(max(_MOST_FOR_AN_IMAGE, 3 * tokens) for tokens in shown)
        length = len(text.encode())
        own = [part for part in passage.parts if isinstance(part, OwnTurn)]
        unseen = sum(max(turn.written - estimate_tokens(turn), 0) for turn in own)
        most += sum(turn.most_unseen for turn in own)
        size = _sizes[passage] = RoughSize(
            tokens=estimate_tokens(text) + unseen + sum(shown),
            most_tokens=length + most + _MOST_FOR_A_PART * len(passage.parts),
            images=len(images),
            bytes=length + sum(4 * ceil(len(image.png) / 3) for image in images),
        )
    return size
