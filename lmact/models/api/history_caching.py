"""When a named cache is worth making again with more of an episode's history.

A run and its forecast both decide by this rule.
"""

from lmact.core import Prompt, Request
from lmact.models.api.tokens import TokenCounter
from lmact.prices.rates import Rates


class HistoryCaching:
    """A named cache cannot grow, and a new one costs all its tokens again.

    So one is made when the history outside the cache has cost that much more than reading it would
    have, and if the steps left can repay it. However early the episode then ends, making caches has
    cost no more than was overpaid before.
    """

    def __init__(self, counter: TokenCounter, smallest: int) -> None:
        # How many passages of the history the cache holds.
        self.held = 0
        self._counter = counter
        self._smallest = smallest
        self._overpaid = 0.0
        self._history: list[str] = []

    def continues(self, prompt: Prompt) -> bool:
        """Whether the history has only grown since the last request. If not, all starts anew."""
        before, self._history = self._history, [passage.digest for passage in prompt.history]
        if not (grew := self._history[: len(before)] == before):
            self.held, self._overpaid = 0, 0.0
        return grew

    def is_due(self, request: Request, rates: Rates, seconds: float) -> bool:
        """`seconds` is how long a cache is stored for each step."""
        if not request.steps_left or self._overpaid <= 0:
            return False
        prompt = request.prompt
        tokens = self._whole(prompt)
        gain = self._outside(prompt) * rates.saving(tokens, seconds) * (request.steps_left + 1)
        return tokens >= self._smallest and min(self._overpaid, gain) >= rates.making(tokens)

    def made(self, prompt: Prompt) -> None:
        self.held, self._overpaid = len(prompt.history), 0.0

    def failed(self, prompt: Prompt) -> None:
        """No more is tried until the prompt has doubled."""
        self._smallest = 2 * self._whole(prompt)

    def lost(self, prompt: Prompt) -> None:
        self.failed(prompt)
        self.held, self._overpaid = 0, 0.0

    def paid(self, prompt: Prompt, rates: Rates, seconds: float, other_hits: int = 0) -> None:
        """`other_hits` are tokens past the named cache that the provider read from its own."""
        missed = max(self._outside(prompt) - other_hits, 0)
        self._overpaid += missed * rates.saving(self._whole(prompt), seconds)

    def _outside(self, prompt: Prompt) -> int:
        return self._counter.sampled(prompt.history[self.held :]).tokens

    def _whole(self, prompt: Prompt) -> int:
        return self._counter.sampled((*prompt.frozen, *prompt.history)).tokens
