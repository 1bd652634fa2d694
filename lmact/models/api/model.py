"""Any model that litellm can call."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil

from lmact.core import Prompt, Request
from lmact.errors import LmactError
from lmact.models.api.forecast import forecast
from lmact.models.api.library import load_tokenizer
from lmact.models.api.parameters import check_parameters
from lmact.models.api.route import Caching, Route, find_route
from lmact.models.api.settings import ApiSettings, Prices
from lmact.models.api.tariff import CACHE_SECONDS, Tariff, find_tariff
from lmact.models.api.tokens import HEADROOM, TokenCounter, token_counter
from lmact.models.base import Client, Forecast, Size

_MOST_OF_A_PROMPT = 0.75


@dataclass(frozen=True, kw_only=True)
class ApiModel(ApiSettings):
    def check(self) -> None:
        if self.api_key_env and not os.environ.get(self.api_key_env, "").strip():
            raise LmactError(
                f"model.api_key_env names {self.api_key_env}, which is not set: "
                f"run `export {self.api_key_env}=...`."
            )
        self._route.key()
        if self._tariff is None and self.prices != Prices(cache_storage=self.prices.cache_storage):
            raise LmactError(
                f"litellm has no price for {self.id}, so give both model.prices.input and "
                "model.prices.output, in dollars per million tokens."
            )
        check_parameters(self, self._route)

    def sees_images(self) -> bool:
        if self.vision is not None:
            return self.vision
        facts = self._route.facts
        return not facts or bool(facts.get("supports_vision"))

    def measure(self, prompt: Prompt) -> Size:
        return self._counter.measure(prompt)

    def misfit(self, size: Size) -> str | None:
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
        if self._tariff is None:
            return None
        return forecast(
            requests,
            warm=warm,
            caching=self._caching,
            smallest=self._route.smallest_cache,
            counter=self._counter,
            tariff=self._tariff,
            max_tokens=self.max_tokens,
        )

    def worst_cost(self, request: Request) -> float | None:
        if self._tariff is None:
            return None
        prompt = request.prompt
        cost = self._tariff.most(self._counter.most_tokens(prompt.passages()), self.max_tokens)
        if self._caching == "named":
            frozen = self._counter.most_tokens(prompt.frozen)
            cost += self._tariff.most(frozen, 0) + self._tariff.storage(frozen, CACHE_SECONDS)
        return cost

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
        return ApiClient(self, self._route, self._caching, self._counter, self._tariff)

    @cached_property
    def _route(self) -> Route:
        return find_route(self)

    @cached_property
    def _tariff(self) -> Tariff | None:
        return find_tariff(self._route.facts, self.prices)

    @property
    def _counter(self) -> TokenCounter:
        return token_counter(self._route.family, self._route.model, self.image_detail)

    @property
    def _caching(self) -> Caching:
        offered = self._route.caching
        # Gemini 2 sets the detail for a whole request, which may not reach a cache's images.
        unsafe = offered == "named" and self.image_detail and self._route.is_gemini_2
        return offered if offered == "automatic" or (self.caching and not unsafe) else "none"
