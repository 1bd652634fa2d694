"""A run's line to one model: rate limits, retries, the budget, and cached prefixes."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable

from lmact.core import Reply, Request
from lmact.errors import LmactError
from lmact.models.base import Model, Outage
from lmact.models.throttle import Throttle
from lmact.run.budget import Budget
from lmact.run.stopping import Stop

_log = logging.getLogger(__name__)
_LONGEST_RETRY_AFTER = 3600.0
_SECONDS_BETWEEN_NOTICES = 30.0
_RETRIES_IF_NEVER_REACHED = 4


class RequestFailed(LmactError):
    """One request keeps failing while others succeed, so only its episode is given up."""


class Line:
    def __init__(self, model: Model, stop: Stop, budget: Budget | None, rate_share: float) -> None:
        self.model = model
        self._client = model.connect()
        self._throttle = Throttle(model, rate_share)
        self._stop = stop
        self._budget = budget
        self._queue = asyncio.Lock()
        self._prefix_users: Counter[str] = Counter()
        # By prefix: already counted against the budget, but not yet in any journal.
        self._failure_costs: defaultdict[str, float] = defaultdict(float)
        self._last_success = self._last_notice = -float("inf")

    async def call(
        self, request: Request, record: Callable[[Reply, float], Awaitable[None]]
    ) -> Reply:
        """Tries until a reply arrives, and has `record` store it before anything else is done."""
        failures, first_failure = 0, float("inf")
        while True:
            try:
                return await self._attempt(request, record)
            except Outage as outage:
                failures, first_failure = failures + 1, min(first_failure, time.monotonic())
                too_long = (outage.retry_after or 0) > _LONGEST_RETRY_AFTER
                if failures > self._retries(outage) or too_long:
                    others_work = self._last_success > first_failure and not too_long
                    error = RequestFailed if others_work else LmactError
                    raise error(f"gave up on {self.model.id} at try {failures}: {outage}") from None
                wait = self._throttle.back_off(outage, failures)
                if time.monotonic() - self._last_notice > _SECONDS_BETWEEN_NOTICES:
                    self._last_notice = time.monotonic()
                    _log.warning(
                        "%s: trying again in %.0f s after: %s", self.model.id, wait, outage
                    )
                await self._stop.sleep(wait)

    def hold(self, frozen_digest: str) -> None:
        self._prefix_users[frozen_digest] += 1

    async def let_go(self, frozen_digest: str) -> float:
        """Deletes the prefix's cache after its last user, and returns what that changed in cost."""
        self._prefix_users[frozen_digest] -= 1
        if self._prefix_users[frozen_digest]:
            return 0.0
        del self._prefix_users[frozen_digest]
        cost = await self._client.release(frozen_digest)
        if cost and self._budget:
            await self._budget.settle(0.0, cost)
        return cost + self._failure_costs.pop(frozen_digest, 0.0)

    async def close(self) -> None:
        await self._client.close()

    async def _attempt(
        self, request: Request, record: Callable[[Reply, float], Awaitable[None]]
    ) -> Reply:
        worst = (self.model.worst_cost(request) or 0.0) if self._budget else 0.0
        if worst and self._budget:
            await self._budget.reserve(worst, self._stop)
        spent = 0.0
        try:
            await self._wait_for_turn(request)
            # From here on it may be billed, whatever goes wrong.
            spent, sent = worst, time.monotonic()
            try:
                reply = await self._client.complete(request)
            except Outage as outage:
                known = self._note_failure(request)
                spent = max(known, worst) if outage.maybe_billed else known
                raise
            except LmactError:
                spent = self._note_failure(request)
                raise
            self._last_success = time.monotonic()
            spent = worst if reply.cost_usd is None else reply.cost_usd
            await record(reply, self._last_success - sent)
            return reply
        finally:
            if worst and self._budget:
                await self._budget.settle(worst, spent)

    def _retries(self, outage: Outage) -> int:
        # A server that has never been reached is more likely a wrong address than an outage.
        if outage.unreachable and self._last_success == -float("inf"):
            return min(self.model.retries, _RETRIES_IF_NEVER_REACHED)
        return self.model.retries

    def _note_failure(self, request: Request) -> float:
        cost = self._client.cost_of_failure(request)
        self._failure_costs[request.prompt.frozen_digest] += cost
        return cost

    async def _wait_for_turn(self, request: Request) -> None:
        tokens = 0
        if self.model.tokens_per_minute:
            tokens = (await asyncio.to_thread(self.model.measure, request.prompt)).tokens
        async with self._queue:
            while (wait := self._throttle.wait_left()) > 0:
                await self._stop.sleep(wait)
            self._stop.check()
            self._throttle.take(tokens)
