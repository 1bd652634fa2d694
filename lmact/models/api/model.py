"""Any model that litellm can call."""

import os
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

from lmact.core import Prompt, Role, Usage
from lmact.errors import LmactError
from lmact.identity import identify
from lmact.models.api.billing import ApiBilling
from lmact.models.api.litellm_internals import load_tokenizer
from lmact.models.api.parameters import check_parameters
from lmact.models.api.route import Caching, Route, find_route
from lmact.models.api.server import find_served
from lmact.models.api.settings import ApiSettings
from lmact.models.api.tokens import HEADROOM, TokenCounter, token_counter
from lmact.models.base import Served, Size
from lmact.models.client import Client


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
        self.billing.check()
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
        support = {"system": "supports_system_messages", "tools": "supports_function_calling"}
        refused = role in support and self._route.facts.get(support[role]) is False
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

    @cached_property
    def billing(self) -> ApiBilling:
        return ApiBilling(self, self._route, self._caching, self._counter)

    def rate_limited_tokens(self, usage: Usage) -> int:
        if self._route.provider == "anthropic":
            return usage.input - usage.cached
        if self._route.provider == "azure":
            return usage.input + self.max_tokens
        return max(usage.input, self.max_tokens) if self._route.family == "openai" else usage.input

    def connect(self) -> Client:
        from lmact.models.api.client import ApiClient

        load_tokenizer()
        return ApiClient(self, self._route, self._caching, self._counter, self.billing.rates)

    @cached_property
    def _route(self) -> Route:
        return find_route(self)

    @property
    def _counter(self) -> TokenCounter:
        return token_counter(self._route.family, self._route.model, self.image_detail)

    @property
    def _caching(self) -> Caching:
        if self.caching == "implicit" and self._route.family == "gemini":
            return "automatic"
        offered = self._route.caching
        # Gemini 2 sets the detail for a whole request, which may not reach a cache's images.
        unsafe = offered == "named" and self.image_detail and self._route.is_gemini_2
        return offered if offered == "automatic" or (self.caching and not unsafe) else "none"
