"""Tells from a reply's count of input tokens that the server did not read the whole prompt."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from lmact.core import Image, Passage, Prompt
from lmact.models.api.tokens import TokenCounter

# No model is this much thriftier than our low estimates.
_LEAST_SHARE = 0.75
# A chat template's own tokens, which also vary behind a gateway with several servers.
_TEMPLATE_TOKENS = 256


class _Earlier(NamedTuple):
    """The previous step of an episode."""

    prefix: int
    tail_images: int
    # The least that its prompt can have come to, without the text of its tail.
    tokens: float


class TruncationCheck:
    """A prompt is cut if it comes to less than any model would count, or if the count stops
    growing with the episode. The second finds a cut early, even where our estimates are far too
    low for the model."""

    def __init__(self, counter: TokenCounter) -> None:
        self._counter = counter
        # By the last passage of its history, which frees it with its episode.
        self._earlier: WeakKeyDictionary[Passage, _Earlier] = WeakKeyDictionary()
        # How many times our low estimate the server has been seen to count for images.
        self._image_factor = 1.0

    def shortfall(self, prompt: Prompt, read: int) -> int | None:
        """The fewest tokens that the prompt has, if the server read clearly fewer."""
        counter, history, whole = self._counter, prompt.history, prompt.passages()
        tail_images = sum(isinstance(part, Image) for part in prompt.tail.parts)
        grown = 0.0
        if len(history) > 1 and (earlier := self._earlier.get(history[-2])):
            same = earlier[:2] == (hash((prompt.frozen_digest, history[:-1])), tail_images)
            grown = earlier.tokens + self._least(history[-1:]) if same else 0.0
        if read + _TEMPLATE_TOKENS < (least := max(self._least(whole), grown)):
            return round(least)
        outline = counter.outline(whole)
        if outline.least_image_tokens:
            for_images = read - outline.text_bytes - _TEMPLATE_TOKENS
            self._image_factor = max(self._image_factor, for_images / outline.least_image_tokens)
        if history:
            tokens = max(grown, read - counter.outline([prompt.tail]).text_bytes)
            prefix = hash((prompt.frozen_digest, history))
            self._earlier[history[-1]] = _Earlier(prefix, tail_images, tokens)
        return None

    def _least(self, passages: tuple[Passage, ...]) -> float:
        images = self._counter.outline(passages).least_image_tokens * self._image_factor
        return _LEAST_SHARE * (self._counter.sampled(passages).least_text_tokens + images)
