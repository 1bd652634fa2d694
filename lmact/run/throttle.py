"""When the next request to a model may go out."""

import asyncio
import random
import time

from lmact.models.base import Model
from lmact.models.client import Outage
from lmact.run.stopping import Stop

_LONGEST_BACK_OFF = 120.0
_POLL_SECONDS = 0.02


class Throttle:
    """Rate limits and back-off, shared by all of a run's episodes.

    A request waits until the limits have had time for it. An episode's first request also waits
    until no other episode is waiting, so only as many get going as the limits can serve, and each
    comes back to its cache soon.
    """

    def __init__(self, model: Model, stop: Stop, share: float = 1.0) -> None:
        """`share` is this run's part of the limits, when several run at once."""
        self._model, self._stop, self._share = model, stop, share
        self._used_until: float | None = None
        self._paused_until = 0.0
        self._first_steps, self._later_steps = asyncio.Lock(), asyncio.Lock()
        self._waiting_later = 0
        # Unused time is saved up for the first request that is next, and no further.
        self._saving = 0.0

    async def wait(self, seconds: float, *, first: bool) -> None:
        """`seconds` is how much of the limits' time the request takes up."""
        seconds /= self._share
        if first:
            async with self._first_steps:
                self._saving = seconds
                while (left := self._wait_left(seconds)) > 0 or self._waiting_later:
                    await self._stop.sleep(max(left, _POLL_SECONDS))
                self._saving = 0.0
                self._take(seconds)
            return
        self._waiting_later += 1
        try:
            async with self._later_steps:
                while (left := self._wait_left(seconds)) > 0:
                    await self._stop.sleep(left)
                self._take(seconds)
        finally:
            self._waiting_later -= 1

    def correct(self, seconds: float) -> None:
        """A request took up this much more than was expected."""
        if self._used_until is not None:
            self._used_until += seconds / self._share

    def back_off(self, outage: Outage, failures: int) -> float:
        """Pauses every request. Returns the failed one's own wait, longer by a random share."""
        doubled = min(self._model.retry_wait * 2.0 ** min(failures - 1, 30), _LONGEST_BACK_OFF)
        # One request that keeps failing must not hold up the others for minutes.
        pause = self._model.retry_wait if outage.retry_after is None else outage.retry_after
        self._paused_until = max(self._paused_until, time.monotonic() + pause)
        return max(pause, doubled) * random.SystemRandom().uniform(1.0, 1.25)

    def _wait_left(self, seconds: float) -> float:
        ready = 0.0 if self._used_until is None else self._used_until + seconds
        return max(ready, self._paused_until) - time.monotonic()

    def _take(self, seconds: float) -> None:
        self._stop.check()
        now = time.monotonic()
        paid = now if self._used_until is None else self._used_until + seconds
        self._used_until = max(paid, now - self._saving)
