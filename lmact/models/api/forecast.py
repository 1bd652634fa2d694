"""The expected cost of requests under each way of caching."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lmact.core import Prompt, Request, Usage
from lmact.models.api.pricing import CACHE_SECONDS, Pricing
from lmact.models.api.route import Caching
from lmact.models.api.tokens import TokenCounter
from lmact.models.base import CACHE_IDLE_SECONDS, Forecast

# How long a reply is taken to need. A stored cache is kept for this and the rate limits' wait.
SECONDS_PER_REQUEST = 10
_AUTOMATIC_STEP = 128


@dataclass(frozen=True, kw_only=True)
class Forecaster:
    caching: Caching
    # The fewest tokens that the provider caches.
    smallest: int
    counter: TokenCounter
    rate_limited_seconds: Callable[[Usage], float]

    def episode(
        self, requests: Sequence[Request], pricing: Pricing, max_tokens: int, *, warm: bool
    ) -> Forecast:
        uncached = cached = output = 0.0
        known: set[int] = set()
        for request in requests:
            total = self.counter.measure(request.prompt).tokens
            prefixes = self._cacheable_prefixes(request.prompt)
            if warm and prefixes:
                known.add(prefixes[0][0])
            kept = {key: tokens for key, tokens in prefixes if tokens >= self.smallest}
            longest = max(kept.values(), default=0)
            read = max((tokens for key, tokens in kept.items() if key in known), default=0)
            known.update(kept)
            cached += self._input_cost(total, longest, read, pricing)
            uncached += pricing.cost(Usage(input=total))
            output += max_tokens * pricing.rates(total).output
        return Forecast(input_uncached=uncached, input_cached=cached, output_at_most=output)

    def step_usage(self, prompt: Prompt, *, first: bool) -> Usage:
        return self._usage(*self._step(prompt, first))

    def step_cost(self, prompt: Prompt, pricing: Pricing, output: int, *, first: bool) -> float:
        total, longest, read = self._step(prompt, first)
        # A new cache's storage is counted ahead, and refunded when the episode ends.
        ahead = pricing.storage(longest - read, CACHE_SECONDS) if self.caching == "named" else 0.0
        reply = output * pricing.rates(total).output
        return self._input_cost(total, longest, read, pricing) + ahead + reply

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

    def _input_cost(self, total: int, longest: int, read: int, pricing: Pricing) -> float:
        usage = self._usage(total, longest, read)
        wait = self.rate_limited_seconds(usage)
        if self.caching == "named":
            making = pricing.cost(Usage(input=longest - read))
            return (
                making + pricing.storage(longest, SECONDS_PER_REQUEST + wait) + pricing.cost(usage)
            )
        return pricing.cost(usage if wait < CACHE_IDLE_SECONDS else self._usage(total, longest, 0))

    def _cacheable_prefixes(self, prompt: Prompt) -> list[tuple[int, int]]:
        """A key and the tokens of each prefix that a later request could read, shortest first."""
        if self.caching == "none":
            return []
        prefixes = [(hash(prompt.frozen_digest), self.counter.tokens(prompt.frozen))]
        for passage in () if self.caching == "named" else prompt.history:
            key, tokens = prefixes[-1]
            prefixes.append((hash((key, passage.digest)), tokens + self.counter.tokens([passage])))
        return prefixes
