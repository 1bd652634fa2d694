"""All that plans, budgets and warnings ask about a model's money."""

import datetime
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lmact.core import Prompt, Request, Usage
from lmact.errors import LmactError
from lmact.prices.rates import Rates, find_rates
from lmact.prices.settings import Prices
from lmact.prices.tokens import estimate_prompt


@dataclass(frozen=True, kw_only=True)
class Cost:
    """The expected cost, in dollars, of some requests sent in order."""

    input_uncached: float
    # As the model is set up to cache, storage included.
    input_cached: float
    # If every reply is as long as `max_tokens` allows.
    output_at_most: float


NO_COST = Cost(input_uncached=0.0, input_cached=0.0, output_at_most=0.0)


class Billing:
    """What one model's requests cost. Here the price is unknown, so every amount is None."""

    # Whether a reply that reports no usage counts at its worst case, and not at its estimate.
    assumes_the_worst = True
    advice_on_cache_misses = (
        "A gateway may drop the cache marks, or steps may be minutes apart: lower concurrency, "
        "or set model.tokens_per_minute."
    )

    def __init__(self, count_tokens: Callable[[Prompt], int]) -> None:
        self._count_tokens = count_tokens

    def rates(self) -> Rates | None:
        """Today's. Each request asks anew, since a run may outlast a price."""
        return None

    def episode_cost(self, requests: Sequence[Request], *, warm: bool = False) -> Cost | None:
        """The cost of sending one episode's `requests` in order.

        `warm` means that an earlier episode has already sent the same frozen prefix.
        """
        return None

    def worst_cost(self, request: Request) -> float | None:
        """The most that one attempt at `request` can cost. It is asked at every step."""
        return None

    def planned_usage(self, request: Request, *, first: bool) -> Usage:
        """The input that a plan expects for `request`. It is asked at every step.

        `first` is true for an episode's first request, which no cache is expected to hold.
        """
        return Usage(input=self._count_tokens(request.prompt))

    def planned_cost(self, request: Request, output_tokens: int, *, first: bool) -> float | None:
        """What a plan expects `request` to cost. A run warns if its bill is well above this."""
        return None

    def expects_cache_hits(self, request: Request) -> bool:
        """Whether most of `request`, which is not an episode's first, should come from a cache."""
        return False

    def at_pace(self, seconds: float) -> "Billing":
        """The same, for replies that are known to take `seconds`."""
        return self

    def at_best(self) -> "Billing | None":
        """The same if a cache always hits that a plan does not count on. None if there is none."""
        return None

    def describe(self) -> str | None:
        """The prices in use and their source, for `lmact plan`."""
        return None

    def cautions(self) -> list[str]:
        """What to warn of before any money is spent, such as old prices."""
        return []


class FreeBilling(Billing):
    """For a model that runs on this machine."""

    def episode_cost(self, requests: Sequence[Request], *, warm: bool = False) -> Cost:
        return NO_COST

    def worst_cost(self, request: Request) -> float:
        return 0.0


class FlatBilling(Billing):
    """For a model of one's own with `prices`. Its plan counts on no cache."""

    assumes_the_worst = False

    def __init__(
        self, count_tokens: Callable[[Prompt], int], name: str, prices: Prices, max_tokens: int
    ) -> None:
        super().__init__(count_tokens)
        self._name, self._prices, self._max_tokens = name, prices, max_tokens

    def rates(self) -> Rates:
        changes = [self._prices.change] if self._prices.change else []
        today = datetime.datetime.now(datetime.UTC).date()
        if rates := find_rates({}, self._prices, changes, today):
            return rates
        raise LmactError(
            "Give both model.prices.input and model.prices.output, in dollars per million tokens."
        )

    def episode_cost(self, requests: Sequence[Request], *, warm: bool = False) -> Cost:
        rates, sizes = self.rates(), [self._count_tokens(each.prompt) for each in requests]
        sent = sum(rates.cost(Usage(input=tokens)) for tokens in sizes)
        written = len(requests) * rates.cost(Usage(output=self._max_tokens))
        return Cost(input_uncached=sent, input_cached=sent, output_at_most=written)

    def worst_cost(self, request: Request) -> float:
        return self.rates().most(estimate_prompt(request.prompt).most_tokens, self._max_tokens)

    def planned_cost(self, request: Request, output_tokens: int, *, first: bool) -> float:
        tokens = self._count_tokens(request.prompt)
        return self.rates().cost(Usage(input=tokens, output=output_tokens))

    def describe(self) -> str:
        return f"{self._name}, per million tokens: {self.rates()} (from model.prices)."
