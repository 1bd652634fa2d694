"""What requests to a provider cost, by litellm's prices and the provider's way of caching."""

import datetime
from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from lmact.core import Request, Usage
from lmact.errors import LmactError
from lmact.models.api import price_table
from lmact.models.api.forecast import Forecaster
from lmact.models.api.route import Caching, Route
from lmact.models.api.settings import ApiSettings
from lmact.models.api.tokens import TokenCounter
from lmact.prices.billing import Billing, Cost
from lmact.prices.rates import CACHE_SECONDS, Rates, find_rates, offers_flex, price_changes
from lmact.prices.settings import PriceChange, Prices

_MOST_OF_A_PROMPT = 0.75
_DAYS_UNTIL_PRICES_ARE_OLD = 60
# How far ahead a retirement or a change of price is announced.
_NOTICE = datetime.timedelta(days=30)


class ApiBilling(Billing):
    def __init__(
        self, model: ApiSettings, route: Route, caching: Caching, counter: TokenCounter
    ) -> None:
        super().__init__(model.count_tokens)
        self._model, self._route, self._caching, self._counter = model, route, caching, counter
        self._rates_by_day: dict[datetime.date, Rates | None] = {}
        self._cache_seconds = CACHE_SECONDS + model.queue_seconds
        self._forecaster = Forecaster(
            caching=caching,
            smallest=route.smallest_cache,
            counter=counter,
            rate_limited_seconds=model.rate_limited_seconds,
            seconds_per_request=model.seconds_per_request,
            cache_seconds=self._cache_seconds,
        )
        if self._is_implicit:
            self.advice_on_cache_misses = "Google does not promise implicit hits."
            if route.caching == "named":
                self.advice_on_cache_misses += " Named caches always hit: set model.caching=true."

    def check(self) -> None:
        if self.rates() is None and self._has_own_prices:
            raise LmactError(
                f"litellm has no price for {self._model.id}, so give both model.prices.input and "
                "model.prices.output, in dollars per million tokens. If the model is new, run: "
                "lmact prices --update"
            )

    def episode_cost(self, requests: Sequence[Request], *, warm: bool = False) -> Cost | None:
        if (rates := self.rates()) is None:
            return None
        return self._forecaster.episode(requests, rates, self._model.max_tokens, warm=warm)

    def at_pace(self, seconds: float) -> "ApiBilling":
        # A named cache is paid for by the hour, and is made again less often where steps are slow.
        paced = copy(self)
        paced._forecaster = replace(self._forecaster, seconds_per_request=seconds)
        return paced

    def at_best(self) -> "ApiBilling | None":
        if self._model.caching == "auto" and self._caching == "named":
            return ApiBilling(self._model, self._route, "automatic", self._counter)
        return None

    def planned_usage(self, request: Request, *, first: bool) -> Usage:
        return self._forecaster.step_usage(request.prompt, first=first)

    def planned_cost(self, request: Request, output_tokens: int, *, first: bool) -> float | None:
        if (rates := self.rates()) is None:
            return None
        output = min(output_tokens, self._model.max_tokens)
        return self._forecaster.step_cost(request, rates, output, first=first)

    def worst_cost(self, request: Request) -> float | None:
        if (rates := self.rates()) is None:
            return None
        # A gateway may drop the service tier.
        prompt, rates = request.prompt, rates.standard
        cost = rates.most(self._counter.most_tokens(prompt.passages()), self._model.max_tokens)
        if self._caching == "named":
            history = prompt.history if request.steps_left else ()
            held = self._counter.most_tokens((*prompt.frozen, *history))
            cost += rates.most(held, 0) + rates.storage(held, self._cache_seconds)
        return cost

    def describe(self) -> str | None:
        if (rates := self.rates()) is None:
            return None
        today, table = price_table.today(), price_table.current_table()
        sources = ["model.prices"] if self._has_own_prices else []
        sources += [f"the change of {each.date}" for each in self._changes if each.date <= today]
        if self._uses_table:
            sources.append(f"litellm's table of {table.date}, {(today - table.date).days} days old")
        hourly = rates.storage(1_000_000, 3600)
        storage = f"; ${hourly:g} an hour to store" if self._caching == "named" else ""
        name = f"{self._model.id} at flex" if self._model.service_tier else self._model.id
        return f"{name}, per million tokens: {rates}{storage} (from {' and '.join(sources)})."

    def cautions(self) -> list[str]:
        today, facts, found = price_table.today(), self._route.facts, []
        age = (today - price_table.current_table().date).days
        if self._uses_table and age > _DAYS_UNTIL_PRICES_ARE_OLD:
            found.append(
                f"litellm's prices are {age} days old, and the plan and the budget are only as "
                "right as they are. Run: lmact prices --update"
            )
        if (end := str(facts.get("deprecation_date") or "9999")) <= str(today + _NOTICE):
            tense = "was" if end <= str(today) else "will be"
            heir = f" Its successor is {heir}." if (heir := facts.get("successor_model")) else ""
            found.append(f"litellm lists that {self._model.id} {tense} retired on {end}.{heir}")
        if self._is_implicit:
            found.append(
                f"The plan expects {self._model.id} to reuse each prompt's start, which Google "
                "does not promise. The input may cost as much as with no cache, and a run warns if "
                "it does."
            )
        scheduled = [each["effective_at"][:10] for each in facts.get("scheduled_pricing", ())]
        for day in [*map(datetime.date.fromisoformat, scheduled), *(c.date for c in self._changes)]:
            if today < day <= today + _NOTICE and self.rates(day) != self.rates():
                found.append(
                    f"From {day}, {self._model.id} costs {self.rates(day)} per million tokens. "
                    "The plan is at today's prices, and the budget follows the change."
                )
        return found

    def expects_cache_hits(self, request: Request) -> bool:
        # Other providers may cache without saying so in their usage.
        if self._route.family == "other" or self._caching == "none":
            return False
        prompt = request.prompt
        # The history's last passage is new.
        history = () if self._caching == "named" else prompt.history[:-1]
        readable = self._counter.rough_tokens((*prompt.frozen, *history))
        most = _MOST_OF_A_PROMPT * self._counter.rough_tokens(prompt.passages())
        return readable >= max(most, 2 * self._route.smallest_cache)

    def rates(self, day: datetime.date | None = None) -> Rates | None:
        """The prices of a day. Each request asks anew, since a run may outlast a price."""
        if (day := day or price_table.today()) not in self._rates_by_day:
            facts, flex = self._route.facts, bool(self._model.service_tier)
            if flex and not offers_flex(facts):
                raise LmactError(
                    f"litellm lists no flex tier for {self._model.id}. Leave out "
                    "model.service_tier, or if the tier is new, run: lmact prices --update"
                )
            self._rates_by_day[day] = find_rates(
                facts, self._model.prices, self._changes, day, flex=flex
            )
        return self._rates_by_day[day]

    @property
    def _changes(self) -> list[PriceChange]:
        return price_changes(self._model.prices, self._model.id, self._route.litellm_id)

    @property
    def _has_own_prices(self) -> bool:
        return replace(self._model.prices, cache_storage=None, change=None) != Prices()

    @property
    def _uses_table(self) -> bool:
        return bool(self._route.facts) and None in (
            self._model.prices.input,
            self._model.prices.output,
        )

    @property
    def _is_implicit(self) -> bool:
        return self._route.family == "gemini" and self._caching == "automatic"
