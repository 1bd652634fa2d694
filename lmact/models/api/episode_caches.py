"""Which of Gemini's named caches a request names: its demonstrations', or its episode's own."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lmact.core import Request, Usage
from lmact.models.api.cache_choice import CacheChoice
from lmact.models.api.content import Layout
from lmact.models.api.faults import Fault
from lmact.models.api.history_caching import HistoryCaching
from lmact.models.api.named_caches import NamedCaches
from lmact.models.api.tokens import TokenCounter
from lmact.models.client import Outage
from lmact.prices.rates import Rates

# The implicit cache holds whole blocks of this many tokens.
_BLOCK = 128


class Cached(NamedTuple):
    key: str
    name: str
    # How many of the prompt's blocks it holds.
    end: int


@dataclass
class _Episode:
    history_caching: HistoryCaching
    # Its own cache, if it has one, and one that is being made.
    key: str | None = None
    end: int = 0
    coming: str | None = None
    # Dollars not yet reported, of caches that it no longer uses.
    owed: float = 0.0
    # How long its last step took, and when that ended.
    seconds: float = 0.0
    since: float = field(default_factory=time.time)
    choosing: asyncio.Lock = field(default_factory=asyncio.Lock)
    # For `model.caching=auto`: whether its request goes whole by choice; whether that one names a
    # cache, and the one before did; and how many tokens of that earlier one come again.
    by_choice: bool = False
    is_named: bool = False
    was_named: bool | None = None
    repeated: int = 0
    # The tokens of the caches made for its history since the last reply.
    made: int = 0


class EpisodeCaches:
    def __init__(
        self,
        caches: NamedCaches,
        rates: Callable[[], Rates | None],
        counter: TokenCounter,
        smallest: int,
        choice: CacheChoice | None,
    ) -> None:
        """With a `choice`, prompts go whole where Gemini's implicit cache has been cheaper."""
        self._caches, self._rates, self._choice = caches, rates, choice
        self._counter, self._smallest = counter, smallest
        self._episodes: dict[tuple[str, int], _Episode] = {}
        # By prefix: the episodes that have had it, finished ones too.
        self._users: defaultdict[str, set[int]] = defaultdict(set)
        self._made = 0

    async def choose(self, request: Request, layout: Layout) -> Cached | None:
        """A live cache of the prompt's start, or None to send it whole. Raises `Outage`."""
        episode = self._episode(request)
        cached = await self._choose(episode, request, layout)
        episode.is_named = cached is not None
        return cached

    async def _choose(self, episode: _Episode, request: Request, layout: Layout) -> Cached | None:
        prompt = request.prompt
        async with episode.choosing:
            if not episode.history_caching.continues(prompt):
                await self._drop(episode)
                episode.repeated = 0
            rates = self._rates()
            if rates and self._choice:
                episode.by_choice = await self._goes_whole(self._choice, episode, request, rates)
                if episode.by_choice:
                    return None
            if rates and episode.history_caching.is_due(request, rates, episode.seconds):
                await self._remake(episode, request, layout)
            if episode.key and episode.end < len(layout.blocks):
                held = (*prompt.frozen, *prompt.history[: episode.history_caching.held])
                blocks = layout.blocks[: episode.end]
                if name := await self._caches.name_for(episode.key, held, blocks):
                    return Cached(episode.key, name, episode.end)
                episode.history_caching.lost(prompt)
                await self._drop(episode)
        key, end = prompt.frozen_digest, layout.frozen_end
        if end == len(layout.blocks) or layout.users_turn_before(end) != end:
            return None
        name = await self._caches.name_for(key, prompt.frozen, layout.blocks[:end])
        return Cached(key, name, end) if name else None

    def recovers(self, request: Request, cached: Cached, fault: Fault) -> bool:
        """Whether the cache was at fault. Such a request is unbilled, and may go again at once."""
        if fault.cache_gone:
            self._caches.forget(cached.key, cached.name)
            return True
        # It may be refused for where the cache ends, as before a turn of the model's.
        own = cached.key != request.prompt.frozen_digest
        return own and fault.status == 400 and not fault.filtered and self._caches.shun(cached.key)

    def collect(self, request: Request, usage: Usage | None) -> float:
        """What its caches have cost since the last attempt. `usage` is None if that one failed."""
        prompt, episode = request.prompt, self._episode(request)
        key = episode.key or prompt.frozen_digest
        if usage and (rates := self._rates()):
            episode.seconds, episode.since = time.time() - episode.since, time.time()
            other_hits = max(usage.cached - self._caches.tokens(key), 0)
            if not episode.by_choice:
                episode.history_caching.paid(prompt, rates, episode.seconds, other_hits)
            if self._choice:
                self._note(self._choice, episode, request, usage, rates)
        due = self._caches.collect(key, served=usage is not None)
        # The old cache's refund is set against the new one. Anything more to pay waits for the
        # episode's end, since it could take a reply past its bound.
        refund = min(max(-episode.owed, 0.0), due)
        episode.owed += refund
        return due - refund

    async def end_episode(self, frozen_digest: str, number: int) -> float:
        if (episode := self._episodes.pop((frozen_digest, number), None)) is None:
            return 0.0
        if self._choice:
            self._choice.end_trial(episode)
        keys = filter(None, (episode.key, episode.coming))
        return episode.owed + sum([await self._caches.release(key) for key in keys])

    async def release(self, frozen_digest: str) -> float:
        users = self._users.pop(frozen_digest, ())
        own = [await self.end_episode(frozen_digest, number) for number in users]
        return sum(own) + await self._caches.release(frozen_digest)

    async def close(self) -> None:
        await self._caches.close()

    def _episode(self, request: Request) -> _Episode:
        key = prefix, number = request.prompt.frozen_digest, request.episode
        if key not in self._episodes:
            self._episodes[key] = _Episode(HistoryCaching(self._counter, self._smallest))
            self._users[prefix].add(number)
        return self._episodes[key]

    async def _remake(self, episode: _Episode, request: Request, layout: Layout) -> None:
        prompt, name = request.prompt, None
        # A conversation has no tail, and a request must hold something beside its cache.
        held_end = layout.history_ends[-2] if request.is_conversation else layout.history_end
        end = layout.users_turn_before(held_end)
        self._made += 1
        key = episode.coming = f"history {self._made}"
        outage = None
        try:
            if layout.frozen_end < end < len(layout.blocks):
                held = (*prompt.frozen, *prompt.history)
                name = await self._caches.name_for(key, held, layout.blocks[:end])
        except Outage as error:
            outage = error
        if name is None:
            episode.history_caching.failed(prompt)
            episode.owed += await self._caches.release(key)
            # The old cache still serves, so only an outage that may have cost money is reported.
            if outage and outage.maybe_billed:
                raise outage
            return
        await self._drop(episode)
        episode.key, episode.end, episode.coming = key, end, None
        episode.history_caching.made(prompt)
        episode.made += self._caches.tokens(key)
        await self._drop_demonstrations(episode, prompt.frozen_digest)

    async def _goes_whole(
        self, choice: CacheChoice, episode: _Episode, request: Request, rates: Rates
    ) -> bool:
        if choice.prefers_whole(request.steps_left, was_named=episode.was_named):
            choice.end_trial(episode)
            await self._drop(episode)
            await self._drop_demonstrations(episode, request.prompt.frozen_digest)
            episode.history_caching = HistoryCaching(self._counter, self._smallest)
            return True
        # A trial keeps its named cache, to which it may return at once.
        miss = episode.repeated * rates.saving(episode.repeated, 0)
        can_learn = request.steps_left > 1 and (episode.is_named or episode.by_choice)
        return can_learn and choice.tries_whole(episode, miss)

    def _note(
        self, choice: CacheChoice, episode: _Episode, request: Request, usage: Usage, rates: Rates
    ) -> None:
        """Tells `choice` what a reply's input cost beyond reading all that had been sent before."""
        prompt, repeated, saving = request.prompt, episode.repeated, rates.saving(usage.input, 0)
        missed = max(repeated - usage.cached, 0)
        choice.note_bill(episode, rates.cost(replace(usage, output=0)), missed * saving)
        if repeated >= self._smallest and saving > 0:
            if episode.is_named:
                held = self._caches.tokens(episode.key or prompt.frozen_digest)
                upkeep = rates.making(episode.made) + rates.storage(held, episode.seconds)
                choice.note_named((missed + upkeep / saving) / repeated)
            elif episode.was_named is False:
                choice.note_whole(episode, missed / repeated)
        tail = self._counter.sampled([prompt.tail]).tokens
        episode.repeated = max(usage.input - tail - _BLOCK, 0)
        episode.was_named, episode.made = episode.is_named, 0

    async def _drop_demonstrations(self, episode: _Episode, frozen_digest: str) -> None:
        # Demonstrations that episodes share stay for those still to begin.
        if len(self._users[frozen_digest]) == 1:
            episode.owed += await self._caches.release(frozen_digest)

    async def _drop(self, episode: _Episode) -> None:
        if key := episode.key:
            episode.owed += await self._caches.release(key)
            episode.key = None
