"""When the next request to a model may go out."""

import random
import time

from lmact.models.base import Model, Outage

_LONGEST_BACK_OFF = 120.0


class Throttle:
    """Rate limits and back-off, shared by all of a run's episodes."""

    def __init__(self, model: Model, share: float = 1.0) -> None:
        """`share` is this run's part of the limits, when several run at once."""
        self._model = model
        self._share = share
        self._next_slot = 0.0
        self._paused_until = 0.0

    def wait_left(self) -> float:
        return max(self._next_slot, self._paused_until) - time.monotonic()

    def take(self, tokens: int) -> None:
        """Notes a request that goes out now. Requests are spaced evenly, without bursts."""
        limits = ((1, self._model.requests_per_minute), (tokens, self._model.tokens_per_minute))
        gaps = [60 * amount / (limit * self._share) for amount, limit in limits if limit]
        self._next_slot = time.monotonic() + max(gaps, default=0.0)

    def back_off(self, outage: Outage, failures: int) -> float:
        """Pauses every request. Returns the failed one's own wait, longer by a random share."""
        doubled = min(self._model.retry_wait * 2.0 ** min(failures - 1, 30), _LONGEST_BACK_OFF)
        # One request that keeps failing must not hold up the others for minutes.
        pause = self._model.retry_wait if outage.retry_after is None else outage.retry_after
        self._paused_until = max(self._paused_until, time.monotonic() + pause)
        return max(pause, doubled) * random.uniform(1.0, 1.25)
