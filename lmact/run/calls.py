"""Answers a policy's requests: from the journal if they were made before, or else by a model."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lmact.core import Reply, Request, derive_seed
from lmact.errors import LmactError
from lmact.models.client import PromptTruncated
from lmact.policies.checks import check_request
from lmact.results.folder import RunFolder
from lmact.results.journal import Call, Charge, JournalWriter
from lmact.run.cut_prompts import take_back
from lmact.run.model_caller import ModelCaller
from lmact.run.monitor import RunMonitor
from lmact.run.spare_space import SpareSpace


class JournalMismatch(LmactError):
    def __init__(self, path: Path, difference: str) -> None:
        super().__init__(
            f"{path} no longer replays: {difference}. An engine or library has probably changed. "
            "The journal is kept: go back to the earlier versions, or start afresh with a new tag"
        )


class _Place(NamedTuple):
    """Which of an episode's calls is meant."""

    step: int
    role: str
    number: int


class RunCalls:
    """A run's models, by role, and the calls that its episodes share."""

    def __init__(
        self,
        roles: Collection[str],
        callers: Mapping[str, ModelCaller],
        folder: RunFolder,
        spare: SpareSpace,
        monitor: RunMonitor,
    ) -> None:
        self.roles = roles
        self.callers = callers
        self.spare = spare
        self._folder = folder
        self.monitor = monitor
        # By role: the counts of input tokens at which its server has been found to cut prompts.
        self._doubted: defaultdict[str, set[int]] = defaultdict(set)
        self._shared: JournalWriter | None = None
        self._shared_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def call(
        self, writer: JournalWriter, place: _Place, request: Request, *, first: bool
    ) -> Reply:
        async def record(reply: Reply, seconds: float) -> None:
            call = Call.of(reply, **place._asdict(), request=request.digest, seconds=seconds)
            self.spare.append(writer, call)
            if reply.cost_usd != 0:
                await asyncio.to_thread(writer.sync)

        def charge(failure: Charge) -> None:
            self.spare.append(writer, failure)
            writer.sync()
            if failure.uncertain_usd:
                self.monitor.note_lost_reply(caller.model)

        caller = self.callers[place.role]
        try:
            reply = await caller.call(request, record, charge, first=first)
        except PromptTruncated as cut:
            for role in (role for role in self.callers if self.callers[role] is caller):
                self._doubted[role].update(cut.doubted)
            raise
        self.monitor.note_reply(place.role, caller.model, request, reply, first=first)
        return reply

    async def shared_call(self, role: str, request: Request) -> Call:
        self._shared = shared = self._shared or JournalWriter(self._folder.shared_journal_path)

        def stored() -> Call | None:
            calls = shared.journal.calls
            return next((c for c in calls if (c.role, c.request) == (role, request.digest)), None)

        async with self._shared_locks[request.digest]:
            while (call := stored()) is None:
                seeded = replace(request, seed=derive_seed(request.digest))
                await self.call(shared, _Place(0, role, 0), seeded, first=True)
        return call

    async def close(self) -> None:
        for caller in dict.fromkeys(self.callers.values()):
            await caller.close()
        if self._shared:
            self._shared.close()
        if self._doubted:
            take_back(self._folder, self._doubted)


class EpisodeCalls:
    """What one episode's policy calls to ask a model, as `Briefing.ask`."""

    def __init__(
        self, calls: RunCalls, writer: JournalWriter, path: Path, seed: int, most_steps: int
    ) -> None:
        self.step = 0
        self._most_steps = most_steps
        self._calls = calls
        self._writer = writer
        self._path = path
        self._seed = seed
        self._stored = {_Place(c.step, c.role, c.number): c for c in writer.journal.calls}
        self._asked: Counter[tuple[int, str]] = Counter()
        self._held: set[tuple[ModelCaller, str]] = set()
        self._in_flight: list[asyncio.Task[Reply]] = []

    async def __call__(self, role: str, request: Request, *, shared: bool = False) -> Reply:
        check_request(role, request, self._calls.roles)
        place = _Place(self.step, role, self._asked[self.step, role])
        self._asked[self.step, role] += 1
        stored = self._stored.get(place)
        if stored and stored.request != request.digest:
            raise JournalMismatch(self._path, f"the prompt at step {self.step} differs")
        if not stored and self.step < len(self._writer.journal.moves):
            raise JournalMismatch(self._path, f"step {self.step} has no reply of '{role}'")
        earlier = [each for each in self._in_flight if not each.done()]

        async def answer() -> Reply:
            reply = stored.as_reply() if stored else await self._ask(place, request, shared)
            # Replies are handed over in the order of asking. Otherwise the provider's timing would
            # decide the order of the next requests, which resuming could not repeat.
            if earlier:
                await asyncio.wait(earlier)
            return reply

        # A task of its own, so that the reply is stored even if the policy stops waiting for it.
        self._in_flight = [*earlier, task := asyncio.create_task(answer())]
        return await asyncio.shield(task)

    def of_step(self) -> list[Call]:
        return [call for call in self._writer.journal.calls if call.step == self.step]

    async def finish(self, *, abandon: bool) -> None:
        """Waits for the replies still in flight, then frees what providers kept for the episode."""
        if abandon:
            for task in self._in_flight:
                task.cancel()
        await asyncio.gather(*self._in_flight, return_exceptions=True)
        for caller, prefix in self._held:
            if cost := await caller.let_go(prefix, self._seed):
                self._calls.spare.append(self._writer, Charge(cost_usd=cost))

    async def _ask(self, place: _Place, request: Request, shared: bool) -> Reply:
        caller, prefix = self._calls.callers[place.role], request.prompt.frozen_digest
        if first := (caller, prefix) not in self._held:
            self._held.add((caller, prefix))
            caller.hold(prefix)
        if not shared:
            # A role's first call in a step keeps the seed that it had when it was the only one.
            seed = derive_seed(self._seed, *(place if place.number else place[:2]))
            left = self._most_steps - 1 - place.step
            request = replace(request, seed=seed, episode=self._seed, steps_left=left)
            return await self._calls.call(self._writer, place, request, first=first)
        # Its usage and cost are counted once, in the run's shared journal.
        paid = await self._calls.shared_call(place.role, request)
        copy = replace(paid, **place._asdict(), usage={}, cost_usd=0.0, seconds=0.0)
        self._calls.spare.append(self._writer, copy)
        return copy.as_reply()
