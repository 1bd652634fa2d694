"""Tells from the replies' counts of input tokens that a server did not read a whole prompt.

Tokenizers differ by a factor of several, so no test here compares a count with a close estimate.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from lmact.core import Image, Passage, Prompt
from lmact.models.api.tokens import TokenCounter

# No model is this much thriftier than our low estimates, or gets more text into a token.
_LEAST_SHARE, _MOST_BYTES_PER_TOKEN = 0.75, 8
# A chat template's own tokens, which also vary behind a gateway with several servers.
_TEMPLATE_TOKENS = 256
# What a prompt must gain, in text or in our own tokens and as a share, to be clearly longer.
_CLEARLY_MORE_BYTES, _CLEARLY_MORE_TOKENS, _CLEARLY_MORE = 24, 16, 1.03
# Two prompts of different kinds of text may have the same count by chance.
_PROMPTS_ON_A_PLATEAU = 3
# A server that drops whole messages may count this share of its limit for a prompt that it cut.
_LEAST_SHARE_OF_A_LIMIT = 0.8


class Cut(NamedTuple):
    # What shows it, as the end of "The server ...".
    sign: str
    # The counts of earlier replies that may have been to a cut prompt too.
    doubted: range


class _Earlier(NamedTuple):
    """The previous step of an episode."""

    prefix: int
    tail: Passage
    # None if the count may include reasoning, which a provider is free to drop later.
    read: int | None
    # The least that its prompt can have come to, without the text of its tail.
    tokens: float


class TruncationCheck:
    """A prompt is cut if it comes to less than any model would count, or if the count no longer
    follows the prompt's length, within an episode or between episodes."""

    def __init__(self, counter: TokenCounter) -> None:
        self._counter = counter
        # By the last passage of its history, which frees it with its episode.
        self._earlier: WeakKeyDictionary[Passage, _Earlier] = WeakKeyDictionary()
        # How many times our low estimate the server has been seen to count for images.
        self._image_factor = 1.0
        # The highest count so far, and the bytes and estimated tokens of the prompts that had it.
        self._highest = 0
        self._plateau: set[tuple[int, int]] = set()

    def cut(self, prompt: Prompt, read: int) -> Cut | None:
        """Takes note of the count `read`, and says what shows that the prompt was cut."""
        earlier, history = self._step_before(prompt), prompt.history
        if self._is_on_plateau(prompt, read) or (
            earlier and earlier.read == read and _only_grew(earlier.tail, prompt)
        ):
            sign = f"counted {read:,} tokens for a prompt, and just as many for a shorter one"
            return Cut(sign, range(read, read + 1))
        grown = earlier.tokens + self._least(history[-1:]) if earlier else 0.0
        if read + _TEMPLATE_TOKENS < (least := max(self._least(prompt.passages()), grown)):
            sign = f"read only {read:,} tokens of a prompt that has at least {least:,.0f}"
            return Cut(sign, self.near(read))
        outline = self._counter.outline(prompt.passages())
        lasting = read - outline.unseen_tokens
        if outline.least_image_tokens:
            for_images = lasting - outline.text_bytes - _TEMPLATE_TOKENS
            self._image_factor = max(self._image_factor, for_images / outline.least_image_tokens)
        if history:
            tokens = max(grown, lasting - self._counter.outline([prompt.tail]).text_bytes)
            prefix = hash((prompt.frozen_digest, history))
            count = None if self._has_reasoning(prompt) else read
            self._earlier[history[-1]] = _Earlier(prefix, prompt.tail, count, tokens)
        return None

    def has_stalled(self, prompt: Prompt, read: int) -> bool:
        """Whether the count is no higher than at the step before, though the prompt only grew."""
        earlier = self._step_before(prompt)
        return bool(earlier and read <= (earlier.read or 0) and _only_grew(earlier.tail, prompt))

    def near(self, read: int) -> range:
        """The counts that a server may give for other prompts that it cuts like this one."""
        return range(int(read * _LEAST_SHARE_OF_A_LIMIT), int(read / _LEAST_SHARE_OF_A_LIMIT) + 1)

    def _has_reasoning(self, prompt: Prompt) -> bool:
        return bool(self._counter.outline(prompt.history).unseen_tokens)

    def _step_before(self, prompt: Prompt) -> _Earlier | None:
        history = prompt.history
        if len(history) < 2 or not (earlier := self._earlier.get(history[-2])):
            return None
        same = earlier.prefix == hash((prompt.frozen_digest, history[:-1]))
        return earlier if same and _images(earlier.tail) == _images(prompt.tail) else None

    def _is_on_plateau(self, prompt: Prompt, read: int) -> bool:
        if read < self._highest:
            return False
        if read > self._highest:
            self._highest, self._plateau = read, set()
        passages = prompt.passages()
        size = self._counter.outline(passages).text_bytes, self._counter.sampled(passages).tokens
        self._plateau.add(size)
        if len(self._plateau) < _PROMPTS_ON_A_PLATEAU:
            return False
        pairs = zip(min(self._plateau), max(self._plateau), strict=True)
        return all(high > _CLEARLY_MORE * low + _CLEARLY_MORE_TOKENS for low, high in pairs)

    def _least(self, passages: tuple[Passage, ...]) -> float:
        outline = self._counter.outline(passages)
        text = _LEAST_SHARE * self._counter.sampled(passages).least_text_tokens
        images = _LEAST_SHARE * outline.least_image_tokens * self._image_factor
        return min(text, outline.text_bytes / _MOST_BYTES_PER_TOKEN) + images


def _images(passage: Passage) -> int:
    return sum(isinstance(part, Image) for part in passage.parts)


def _only_grew(earlier_tail: Passage, prompt: Prompt) -> bool:
    """Whether the prompt is that of the step before with some more words or an image put in."""
    newest = prompt.history[-1]
    before, after = _text(earlier_tail), _text(newest) + _text(prompt.tail)
    if len(after) - len(before) < _CLEARLY_MORE_BYTES and not _images(newest):
        return False
    words = iter(after.split())
    return all(word in words for word in before.split())


def _text(passage: Passage) -> str:
    return " ".join(part for part in passage.parts if isinstance(part, str))
