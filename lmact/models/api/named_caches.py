"""Gemini's explicit caches: each is made once, kept alive while in use, then deleted."""

import asyncio
import json
import logging
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from lmact.core import Passage
from lmact.models.api.connection import Connection
from lmact.models.api.content import Block
from lmact.models.api.faults import Fault, classify, quote
from lmact.models.api.request_templates import gemini_body
from lmact.models.api.route import Route
from lmact.models.api.tokens import TokenCounter
from lmact.models.client import Outage
from lmact.prices.rates import CACHE_SECONDS, Rates

log = logging.getLogger(__name__)

_CLEAN_UP_SECONDS = 10.0
# An outage gets about a minute of tries. Prompts then go whole for a while, as they do at once if
# the provider asks for a long wait.
_TRIES, _LONGEST_WAIT, _SECONDS_WITHOUT_CACHES = 5, 120.0, 300.0
_STATED_MINIMUM = re.compile(r"min_total_token_count=(\d+)")
_GOOGLE = "https://generativelanguage.googleapis.com"


@dataclass
class _Cache:
    name: str | None = None
    tokens: int = 0
    expires: float = 0.0
    # Storage up to this time is already in `due` or `owed`. It is counted ahead, to the cache's
    # expiry, so that a budget knows of it before it accrues; an early end is refunded.
    counted_until: float = 0.0
    # Dollars for the next reply to report, and for `release` to report.
    due: float = 0.0
    owed: float = 0.0
    has_served: bool = False
    failures: int = 0
    unavailable: bool = False
    upkeep: asyncio.Task[Outage | None] | None = None


class NamedCaches:
    def __init__(
        self,
        connection: Connection,
        route: Route,
        rates: Callable[[], Rates | None],
        counter: TokenCounter,
        queue_seconds: float,
    ) -> None:
        """A cache outlives a request that waits `queue_seconds` at the provider."""
        self._lifetime = CACHE_SECONDS + queue_seconds
        self._connection, self._route = connection, route
        self._rates, self._counter = rates, counter
        self._headers = {"x-goog-api-key": route.key() or "", "content-type": "application/json"}
        self._headers |= route.headers()
        # litellm calls Gemini 3 and later in this version, which has a detail for each image.
        version = "v1beta" if route.is_gemini_2 else "v1alpha"
        self._base = route.api_base or f"{_GOOGLE}/{version}"
        self._caches: dict[str, _Cache] = {}
        self._offered = True
        self._down_until = 0.0
        self._smallest = route.smallest_cache
        self._warned: set[str] = set()

    async def name_for(self, key: str, held: Sequence[Passage], blocks: list[Block]) -> str | None:
        """A live cache of these blocks, or None to send them whole. Raises `Outage`."""
        cache = self._caches.setdefault(key, _Cache())
        if cache.unavailable:
            return None
        if cache.name and cache.expires - time.time() > self._lifetime - CACHE_SECONDS / 2:
            return cache.name
        if not (cache.name or (self._offered and time.time() >= self._down_until)):
            return None
        # A task of its own, so that episodes share it and a cancelled one loses no cache's name.
        if cache.upkeep is None or cache.upkeep.done():
            cache.upkeep = asyncio.create_task(self._keep_alive(cache, held, blocks))
        if outage := await asyncio.shield(cache.upkeep):
            raise outage
        return cache.name

    def forget(self, key: str, name: str) -> None:
        """The provider no longer has this cache."""
        if (cache := self._caches.get(key)) and cache.name == name:
            cache.owed += self._storage(cache, time.time())
            cache.name = None
            if not cache.has_served:
                # As behind a gateway that takes turns among keys. Another would be paid in vain.
                cache.unavailable = True
                self._warn("lost", "A new cache was not found, so prompts go at full price.")

    def shun(self, key: str) -> bool:
        """Stops using a cache that has never served. False if it has."""
        cache = self._caches.get(key, _Cache())
        cache.unavailable |= not cache.has_served
        return not cache.has_served

    def tokens(self, key: str) -> int:
        cache = self._caches.get(key)
        return cache.tokens if cache and cache.name else 0

    def collect(self, key: str, *, served: bool) -> float:
        """What making or renewing the cache has cost since the last attempt."""
        cache = self._caches.get(key, _Cache())
        cache.has_served |= served
        due, cache.due = cache.due, 0.0
        return due

    async def release(self, key: str) -> float:
        cache = self._caches.pop(key, _Cache())
        deleted = False
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLEAN_UP_SECONDS):
                if cache.upkeep and not cache.upkeep.done():
                    await cache.upkeep
                if cache.name:
                    answer = await self._call("DELETE", cache.name, None)
                    deleted = not isinstance(answer, Fault) or answer.cache_gone
        if cache.name:
            cache.owed += self._storage(cache, time.time() if deleted else cache.expires)
            if not deleted:
                self._warn(
                    "kept", f"A cache could not be deleted; it expires in {self._lifetime:g} s."
                )
        return cache.due + cache.owed

    async def close(self) -> None:
        await asyncio.gather(*map(self.release, list(self._caches)))

    async def _keep_alive(
        self, cache: _Cache, held: Sequence[Passage], blocks: list[Block]
    ) -> Outage | None:
        lifetime = {"ttl": f"{self._lifetime:g}s"}
        now = time.time()
        if cache.name and now < cache.expires:
            answer = await self._call("PATCH", cache.name, json.dumps(lifetime).encode())
            if not isinstance(answer, Fault):
                cache.expires = now + self._lifetime
                self._charge(cache, self._storage(cache, cache.expires))
                return None
            if not answer.cache_gone:
                # It still serves, and the next request tries again.
                return None
        if cache.name:
            cache.owed += self._storage(cache, now)
            cache.name = None
        smallest = self._smallest
        doubtful = self._counter.rough_tokens(held) < 2 * smallest
        if doubtful and await self._estimate(held) < smallest:
            # That is usual at few shots, and `plan` expects it.
            cache.unavailable = True
            return None
        body = gemini_body({"model": f"models/{self._route.model}", **lifetime}, blocks)
        answer = await self._call("POST", "cachedContents", body)
        if isinstance(answer, Fault):
            return self._not_made(cache, answer)
        if not isinstance(answer.get("name"), str):
            return self._not_made(cache, Fault(200, "the answer names no cache"))
        cache.name, cache.counted_until = answer["name"], time.time()
        cache.expires, cache.has_served = cache.counted_until + self._lifetime, False
        cache.failures = 0
        usage = answer.get("usageMetadata")
        reported = usage.get("totalTokenCount") if isinstance(usage, dict) else None
        cache.tokens = reported if isinstance(reported, int) else await self._estimate(held)
        making = rates.making(cache.tokens) if (rates := self._rates()) else 0.0
        self._charge(cache, making + self._storage(cache, cache.expires))
        return None

    async def _estimate(self, held: Sequence[Passage]) -> int:
        return await asyncio.to_thread(self._counter.tokens, held)

    def _not_made(self, cache: _Cache, fault: Fault) -> Outage | None:
        error = classify(fault, self._route)
        if isinstance(error, Outage) and fault.status not in (200, 501):
            return self._outage(cache, error)
        # If the key or the prompt is at fault, the request itself will say so next.
        cache.unavailable = True
        if stated := _STATED_MINIMUM.search(fault.text):
            # Google publishes none for some models.
            self._smallest = int(stated[1])
            return None
        if fault.status in (200, 404, 405, 501) or re.search("(not |un)supported", fault.text):
            self._offered = False
        said = f"HTTP {fault.status}: {quote(fault.text, self._route.secrets())}"
        self._warn("refused", f"No cache could be made, so prompts go at full price ({said}).")
        return None

    def _outage(self, cache: _Cache, outage: Outage) -> Outage:
        """Its tries are counted here and not against the request, which can do without a cache."""
        if outage.unreachable:
            # A whole prompt would not arrive either.
            return outage
        outage.shed = True
        cache.failures += 1
        if cache.failures >= _TRIES or (outage.retry_after or 0) > _LONGEST_WAIT:
            pause = max(outage.retry_after or 0, _SECONDS_WITHOUT_CACHES)
            self._down_until, outage.retry_after = time.time() + pause, 0.0
            self._warn("down", f"Prompts go at full price until a cache can be made ({outage}).")
        return outage

    def _charge(self, cache: _Cache, dollars: float) -> None:
        # A reply reports one charge at most, or its cost could pass the bound reserved for it.
        cache.owed += cache.due
        cache.due = dollars

    def _storage(self, cache: _Cache, until: float) -> float:
        until = min(until, cache.expires)
        seconds, cache.counted_until = until - cache.counted_until, until
        return rates.storage(cache.tokens, seconds) if (rates := self._rates()) else 0.0

    async def _call(self, method: str, path: str, body: bytes | None) -> Any:
        return await self._connection.call(method, f"{self._base}/{path}", self._headers, body)

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("%s: %s", self._route.model, message)
