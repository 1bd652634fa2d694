"""The expected cost of requests under each way of caching."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import sqrt

from lmact.core import Prompt, Request, Usage
from lmact.models.api.history_caching import HistoryCaching
from lmact.models.api.route import Caching
from lmact.models.api.tokens import TokenCounter
from lmact.models.base import CACHE_IDLE_SECONDS
from lmact.prices.billing import Cost
from lmact.prices.rates import Rates

_AUTOMATIC_STEP = 128


@dataclass(frozen=True, kw_only=True)
class Forecaster:
    caching: Caching
    # The fewest tokens that the provider caches.
    smallest: int
    counter: TokenCounter
    rate_limited_seconds: Callable[[Usage], float]
    # A named cache is stored for this and the rate limits' wait at each request.
    seconds_per_request: float
    # A named cache's lifetime.
    cache_seconds: float

    def episode(
        self, requests: Sequence[Request], rates: Rates, max_tokens: int, *, warm: bool
    ) -> Cost:
        uncached = cached = output = 0.0
        known: set[int] = set()
        history_caching = HistoryCaching(self.counter, self.smallest)
        for request in requests:
            total = self.counter.measure(request.prompt).tokens
            held = len(request.prompt.history)
            if self.caching == "named":
                held = self._history_in_named_cache(request, total, history_caching, rates)
            prefixes = self._cacheable_prefixes(request.prompt, held)
            if warm and prefixes:
                known.add(prefixes[0][0])
            kept = {key: tokens for key, tokens in prefixes if tokens >= self.smallest}
            longest = max(kept.values(), default=0)
            read = max((tokens for key, tokens in kept.items() if key in known), default=0)
            if self.caching == "named" and read < longest:
                # A new named cache takes nothing over from the old one.
                read = 0
            known.update(kept)
            cached += self._input_cost(total, longest, read, rates)
            uncached += rates.cost(Usage(input=total))
            output += max_tokens * rates.tier(total).output
        return Cost(input_uncached=uncached, input_cached=cached, output_at_most=output)

    def step_usage(self, prompt: Prompt, *, first: bool) -> Usage:
        return self._usage(*self._step(prompt, first))

    def step_cost(self, request: Request, rates: Rates, output: int, *, first: bool) -> float:
        total, longest, read = self._step(request.prompt, first)
        cost = self._input_cost(total, longest, read, rates) + output * rates.tier(total).output
        if self.caching != "named":
            return cost
        # A new cache's storage is counted ahead, and refunded when the episode ends.
        cost += rates.storage(longest - read, self.cache_seconds)
        return cost + self._change_by_caching_history(request, total, rates)

    def _change_by_caching_history(self, request: Request, total: int, rates: Rates) -> float:
        """What caching the history adds to a step's cost or saves it, on average.

        The steps at which a run makes its caches depend on its replies, so the cost is spread.
        """
        history = request.prompt.history
        saving = rates.saving(total, self.seconds_per_request)
        overpaid = self.counter.sampled(history).tokens * saving
        if not request.steps_left or overpaid <= 0 or total < self.smallest:
            return 0.0
        making = rates.making(total)
        # The steps between two caches, in which as much is overpaid as one costs.
        period = sqrt(2 * making * len(history) / overpaid)
        if len(history) + request.steps_left < 1.5 * period:
            # Not even the first would be repaid.
            return 0.0
        return min(overpaid, 2 * making / period - overpaid)

    def _history_in_named_cache(
        self, request: Request, total: int, history_caching: HistoryCaching, rates: Rates
    ) -> int:
        """How many of its passages. Takes `history_caching` through the request."""
        seconds = self.seconds_per_request + self.rate_limited_seconds(Usage(input=total))
        history_caching.continues(request.prompt)
        if history_caching.is_due(request, rates, seconds):
            history_caching.made(request.prompt)
        history_caching.paid(request.prompt, rates, seconds)
        return history_caching.held

    def _step(self, prompt: Prompt, first: bool) -> tuple[int, int, int]:
        """A request's tokens: all, those to be in the cache after it, and those there before."""
        frozen, older, newest, tail = (
            self.counter.sampled(passages).tokens
            for passages in (prompt.frozen, prompt.history[:-1], prompt.history[-1:], [prompt.tail])
        )
        sizes = {"none": (0, 0), "named": (frozen, frozen)}
        longest, read = (
            tokens if tokens >= self.smallest else 0
            for tokens in sizes.get(self.caching, (frozen + older + newest, frozen + older))
        )
        return frozen + older + newest + tail, longest, 0 if first else read

    def _usage(self, total: int, longest: int, read: int) -> Usage:
        if self.caching == "named":
            return Usage(input=total, cached=longest)
        if self.caching == "automatic":
            return Usage(input=total, cached=read - read % _AUTOMATIC_STEP)
        return Usage(input=total, cached=read, cache_write=longest - read)

    def _input_cost(self, total: int, longest: int, read: int, rates: Rates) -> float:
        usage = self._usage(total, longest, read)
        wait = self.rate_limited_seconds(usage)
        if self.caching == "named":
            storage = rates.storage(longest, self.seconds_per_request + wait)
            return rates.making(longest - read) + storage + rates.cost(usage)
        return rates.cost(usage if wait < CACHE_IDLE_SECONDS else self._usage(total, longest, 0))

    def _cacheable_prefixes(self, prompt: Prompt, held: int) -> list[tuple[int, int]]:
        """A key and the tokens of each prefix up to `held` passages of history, shortest first."""
        if self.caching == "none":
            return []
        prefixes = [(hash(prompt.frozen_digest), self.counter.tokens(prompt.frozen))]
        for passage in prompt.history[:held]:
            key, tokens = prefixes[-1]
            prefixes.append((hash((key, passage.digest)), tokens + self.counter.tokens([passage])))
        return prefixes
