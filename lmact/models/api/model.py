"""Any model that litellm can call."""

import datetime
import os
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Any

from lmact.core import Prompt, Request, Role, Usage
from lmact.errors import LmactError
from lmact.identity import identify
from lmact.models.api import price_table
from lmact.models.api.forecast import Forecaster
from lmact.models.api.litellm_internals import load_tokenizer
from lmact.models.api.parameters import check_parameters
from lmact.models.api.pricing import (
    CACHE_SECONDS,
    Pricing,
    find_pricing,
    offers_flex,
    price_changes,
)
from lmact.models.api.route import Caching, Route, find_route
from lmact.models.api.server import find_served
from lmact.models.api.settings import ApiSettings, PriceChange, Prices
from lmact.models.api.tokens import HEADROOM, TokenCounter, token_counter
from lmact.models.base import Client, Forecast, Served, Size

_MOST_OF_A_PROMPT = 0.75
_DAYS_UNTIL_PRICES_ARE_OLD = 60
# How far ahead a retirement or a change of price is announced.
_NOTICE = datetime.timedelta(days=30)


@dataclass(frozen=True, kw_only=True)
class ApiModel(ApiSettings):
    def check(self) -> None:
        for key, variable in self.variables.items():
            if not os.environ.get(variable, "").strip():
                raise LmactError(
                    f"{key} names {variable}, which is not set: run `export {variable}=...`."
                )
        self._route.key()
        self._route.headers()
        if self._pricing() is None and self._has_own_prices:
            raise LmactError(
                f"litellm has no price for {self.id}, so give both model.prices.input and "
                "model.prices.output, in dollars per million tokens. If the model is new, run: "
                "lmact prices --update"
            )
        check_parameters(self, self._route)

    def sees_images(self) -> bool:
        if self.transcript:
            return False
        if self.vision is not None:
            return self.vision
        facts = self._route.facts
        return not facts or bool(facts.get("supports_vision"))

    @property
    def needs_transcript(self) -> bool:
        return self.transcript

    @property
    def needs_choices(self) -> bool:
        return self.decoding == "legal"

    def identity(self) -> dict[str, Any]:
        # A grammar picks token by token, and may choose otherwise than ranking whole actions does.
        return super().identity() | ({"decoding": "legal_by_grammar"} if self.needs_choices else {})

    def served(self) -> Served | None:
        return find_served(self)

    def takes_role(self, role: Role) -> bool:
        # litellm would pass a system message off as the user's where it lists no support.
        refused = role == "system" and self._route.facts.get("supports_system_messages") is False
        return role == "user" or not (self.transcript or refused)

    def measure(self, prompt: Prompt) -> Size:
        return self._counter.measure(prompt)

    def set_limits(self) -> dict[str, Any]:
        return identify(self.limits)

    def why_too_large(self, size: Size) -> str | None:
        limits = self.limits
        if limits.images is not None and size.images > limits.images:
            return (
                f"{size.images:,} images in one request, and {self.name} takes "
                f"{limits.images:,} (model.limits.images)"
            )
        if limits.request_bytes and size.bytes > limits.request_bytes:
            return (
                f"a request of {size.bytes:,} bytes, and {self.name} takes "
                f"{limits.request_bytes:,} (model.limits.request_bytes)"
            )
        context = limits.context or self._route.facts.get("max_input_tokens")
        headroom = HEADROOM[self._route.family]
        if context and ceil(size.tokens * headroom) + self.max_tokens > context:
            return (
                f"about {size.tokens:,} tokens, plus {headroom - 1:.0%} for the tokenizer and "
                f"{self.max_tokens:,} for the reply, and {self.name} takes {context:,} "
                "(model.limits.context)"
            )
        return None

    def forecast(self, requests: Sequence[Request], *, warm: bool = False) -> Forecast | None:
        if (pricing := self._pricing()) is None:
            return None
        return self._forecaster.episode(requests, pricing, self.max_tokens, warm=warm)

    def at_pace(self, seconds: float) -> "ApiModel":
        # A named cache is paid for by the hour, and is made again less often where steps are slow.
        paced = copy(self)
        vars(paced)["_forecaster"] = replace(self._forecaster, seconds_per_request=seconds)
        return paced

    def planned_usage(self, request: Request, *, first: bool) -> Usage:
        return self._forecaster.step_usage(request.prompt, first=first)

    def planned_cost(self, request: Request, output_tokens: int, *, first: bool) -> float | None:
        if (pricing := self._pricing()) is None:
            return None
        output = min(output_tokens, self.max_tokens)
        return self._forecaster.step_cost(request, pricing, output, first=first)

    def worst_cost(self, request: Request) -> float | None:
        if (pricing := self._pricing()) is None:
            return None
        # A gateway may drop the service tier.
        prompt, pricing = request.prompt, pricing.standard
        cost = pricing.most(self._counter.most_tokens(prompt.passages()), self.max_tokens)
        if self._caching == "named":
            history = prompt.history if request.steps_left else ()
            held = self._counter.most_tokens((*prompt.frozen, *history))
            cost += pricing.most(held, 0) + pricing.storage(held, self._cache_seconds)
        return cost

    def rate_limited_tokens(self, usage: Usage) -> int:
        if self._route.provider == "anthropic":
            return usage.input - usage.cached
        if self._route.provider == "azure":
            return usage.input + self.max_tokens
        return max(usage.input, self.max_tokens) if self._route.family == "openai" else usage.input

    def describe_prices(self) -> str | None:
        if (pricing := self._pricing()) is None:
            return None
        today, table = price_table.today(), price_table.current_table()
        sources = ["model.prices"] * self._has_own_prices
        sources += [f"the change of {each.date}" for each in self._changes if each.date <= today]
        if self._uses_table:
            sources.append(f"litellm's table of {table.date}, {(today - table.date).days} days old")
        hourly = pricing.storage(1_000_000, 3600)
        storage = f"; ${hourly:g} an hour to store" if self._caching == "named" else ""
        name = f"{self.id} at flex" if self.service_tier else self.id
        return f"{name}, per million tokens: {pricing}{storage} (from {' and '.join(sources)})."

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
            found.append(f"litellm lists that {self.id} {tense} retired on {end}.{heir}")
        if self._is_implicit:
            found.append(
                f"The plan expects {self.id} to reuse each prompt's start, which Google does not "
                "promise. The input may cost as much as with no cache, and a run warns if it does."
            )
        scheduled = [each["effective_at"][:10] for each in facts.get("scheduled_pricing", ())]
        for day in [*map(datetime.date.fromisoformat, scheduled), *(c.date for c in self._changes)]:
            if today < day <= today + _NOTICE and self._pricing(day) != self._pricing():
                found.append(
                    f"From {day}, {self.id} costs {self._pricing(day)} per million tokens. "
                    "The plan is at today's prices, and the budget follows the change."
                )
        return found

    @property
    def advice_on_cache_misses(self) -> str:
        if not self._is_implicit:
            return super().advice_on_cache_misses
        named = " Named caches always hit: set model.caching=true." * (
            self._route.caching == "named"
        )
        return f"Google does not promise implicit hits.{named}"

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

    def connect(self) -> Client:
        from lmact.models.api.client import ApiClient

        load_tokenizer()
        return ApiClient(self, self._route, self._caching, self._counter, self._pricing)

    def _pricing(self, day: datetime.date | None = None) -> Pricing | None:
        """The prices of a day. Each request asks anew, since a run may outlast a price."""
        if (day := day or price_table.today()) not in self._pricings:
            facts, flex = self._route.facts, bool(self.service_tier)
            if flex and not offers_flex(facts):
                raise LmactError(
                    f"litellm lists no flex tier for {self.id}. Leave out model.service_tier, or "
                    "if the tier is new, run: lmact prices --update"
                )
            self._pricings[day] = find_pricing(facts, self.prices, self._changes, day, flex=flex)
        return self._pricings[day]

    @cached_property
    def _pricings(self) -> dict[datetime.date, Pricing | None]:
        return {}

    @property
    def _changes(self) -> list[PriceChange]:
        return price_changes(self.prices, self.id, self._route.litellm_id)

    @property
    def _has_own_prices(self) -> bool:
        return replace(self.prices, cache_storage=None, change=None) != Prices()

    @property
    def _uses_table(self) -> bool:
        return bool(self._route.facts) and None in (self.prices.input, self.prices.output)

    @cached_property
    def _route(self) -> Route:
        return find_route(self)

    @cached_property
    def _forecaster(self) -> Forecaster:
        return Forecaster(
            caching=self._caching,
            smallest=self._route.smallest_cache,
            counter=self._counter,
            rate_limited_seconds=self.rate_limited_seconds,
            seconds_per_request=self.seconds_per_request,
            cache_seconds=self._cache_seconds,
        )

    @property
    def _counter(self) -> TokenCounter:
        return token_counter(self._route.family, self._route.model, self.image_detail)

    @property
    def _cache_seconds(self) -> float:
        return CACHE_SECONDS + self.queue_seconds

    @property
    def _is_implicit(self) -> bool:
        return self._route.family == "gemini" and self._caching == "automatic"

    @property
    def _caching(self) -> Caching:
        if self.caching == "implicit" and self._route.family == "gemini":
            return "automatic"
        offered = self._route.caching
        # Gemini 2 sets the detail for a whole request, which may not reach a cache's images.
        unsafe = offered == "named" and self.image_detail and self._route.is_gemini_2
        return offered if offered == "automatic" or (self.caching and not unsafe) else "none"
