"""A run's requests to one model: rate limits, retries, the budget, and cached prefixes."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeAlias

from lmact.core import Reply, Request
from lmact.errors import LmactError
from lmact.models.base import Model
from lmact.models.client import Outage
from lmact.results.journal import Charge
from lmact.run.budget import Budget
from lmact.run.stopping import Stop
from lmact.run.throttle import Throttle

_log = logging.getLogger(__name__)
_LONGEST_RETRY_AFTER = 3600.0
_SECONDS_BETWEEN_NOTICES = 30.0
_RETRIES_IF_NEVER_REACHED = 4
# For this long, a request that a cheap tier sheds uses up none of its retries.
_PATIENCE_WITH_SHEDDING = 3600.0
# Stores a reply and the seconds that it took.
_Record: TypeAlias = Callable[[Reply, float], Awaitable[None]]
# Stores what a failed attempt cost.
_RecordCharge: TypeAlias = Callable[[Charge], None]


class RequestFailed(LmactError):
    """One request keeps failing while others succeed, so only its episode is given up."""


class ModelCaller:
    def __init__(self, model: Model, stop: Stop, budget: Budget | None, rate_share: float) -> None:
        self.model = model
        self._client = model.connect()
        self._throttle = Throttle(model, stop, rate_share)
        self._stop = stop
        self._budget = budget
        self._reserving, self._first_attempt = asyncio.Lock(), asyncio.Lock()
        # The dearest reply that broke its bound, which is reserved on top of every later one's.
        self._overrun = 0.0
        self._prefix_users: Counter[str] = Counter()
        self._last_success = self._last_notice = -float("inf")

    async def call(
        self, request: Request, record: _Record, charge: _RecordCharge, *, first: bool
    ) -> Reply:
        """Tries until a reply arrives. What an attempt cost is stored before anything else."""
        failures, excused, first_failure = 0, 0, float("inf")
        while True:
            try:
                # Under a budget, one reply shows that the server keeps to `max_tokens` before
                # many requests rely on it.
                async with self._first_attempt:
                    if self._budget and self._last_success == -float("inf"):
                        return await self._attempt(request, record, charge, first)
                return await self._attempt(request, record, charge, first)
            except Outage as outage:
                failures, first_failure = failures + 1, min(first_failure, time.monotonic())
                too_long = (outage.retry_after or 0) > _LONGEST_RETRY_AFTER
                waited = time.monotonic() - first_failure
                if outage.shed and waited < _PATIENCE_WITH_SHEDDING:
                    excused += 1
                if failures - excused > self._retries(outage) or too_long:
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

    async def let_go(self, frozen_digest: str, episode: int = 0) -> float:
        """Deletes the episode's own cache, and the prefix's after its last user.

        Returns what that changed in cost.
        """
        cost = await self._client.end_episode(frozen_digest, episode)
        self._prefix_users[frozen_digest] -= 1
        if not self._prefix_users[frozen_digest]:
            del self._prefix_users[frozen_digest]
            cost += await self._client.release(frozen_digest)
        if cost and self._budget:
            await self._budget.settle(0.0, cost)
        return cost

    async def close(self) -> None:
        await self._client.close()

    async def _attempt(
        self, request: Request, record: _Record, charge: _RecordCharge, first: bool
    ) -> Reply:
        model, worst, seconds = self.model, 0.0, 0.0
        if (bound := model.billing.worst_cost(request) if self._budget else 0.0) is None:
            raise LmactError(
                f"budget_usd needs prices, and those of {model.id} are unknown. "
                "For a new model, run: lmact prices --update"
            )
        if self._budget and bound:
            async with self._reserving:
                await self._budget.reserve(worst := bound + self._overrun, self._stop)
        spent = uncertain = 0.0
        try:
            if model.tokens_per_minute or model.requests_per_minute:
                seconds = model.rate_limited_seconds(
                    model.billing.planned_usage(request, first=first)
                )
            await self._throttle.wait(seconds, first=first)
            # From here on it may be billed, whatever goes wrong.
            uncertain, sent = worst, time.monotonic()
            try:
                reply = await self._client.complete(request)
            except BaseException as error:
                spent = self._client.cost_of_failure(request)
                most = (
                    (worst or model.billing.worst_cost(request) or 0.0) if _is_lost(error) else 0.0
                )
                uncertain = max(most - spent, 0.0)
                if spent or uncertain:
                    charge(Charge(cost_usd=spent, uncertain_usd=uncertain or None))
                raise
            self._last_success = time.monotonic()
            if reply.estimated and reply.cost_usd is not None and model.billing.assumes_the_worst:
                most = worst or model.billing.worst_cost(request) or 0.0
                reply = replace(reply, cost_usd=max(reply.cost_usd, most))
            if reply.cost_usd is not None:
                spent, uncertain = reply.cost_usd, 0.0
                if spent > worst or model.passes_max_tokens(reply.usage):
                    self._overrun = max(self._overrun, spent)
            await record(reply, self._last_success - sent)
            if reply.usage.input:
                self._throttle.correct(model.rate_limited_seconds(reply.usage) - seconds)
            return reply
        finally:
            if worst and self._budget:
                await self._budget.settle(worst, spent, uncertain)

    def _retries(self, outage: Outage) -> int:
        # A server that has never been reached is more likely a wrong address than an outage.
        if outage.unreachable and self._last_success == -float("inf"):
            return min(self.model.retries, _RETRIES_IF_NEVER_REACHED)
        return self.model.retries


def _is_lost(error: BaseException) -> bool:
    """Whether the attempt may have been billed for more than the client knows."""
    return bool(getattr(error, "maybe_billed", not isinstance(error, LmactError)))
