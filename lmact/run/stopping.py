"""Runs an event loop, and stops it between requests so that no reply already paid for is lost."""

import asyncio
import contextvars
import logging
import signal
import threading
import time
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

_T = TypeVar("_T")
_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.05


class Stopped(Exception):
    """Unwinds an episode after its run was told to stop."""


class Stop:
    """A request to stop, with its reason. A parent's request also holds for its children."""

    def __init__(self, parent: "Stop | None" = None) -> None:
        self._parent = parent
        self._reason: str | None = None
        self._abandoned = False

    @property
    def reason(self) -> str | None:
        return self._reason or (self._parent.reason if self._parent else None)

    @property
    def abandoned(self) -> bool:
        """Whether to stop at once, without waiting for the replies in flight."""
        return self._abandoned or bool(self._parent and self._parent.abandoned)

    def request(self, reason: str) -> None:
        """Sends nothing new, and stores the replies in flight. Safe in a signal handler."""
        self._reason = self._reason or reason

    def abandon(self) -> None:
        self._abandoned = True

    def check(self) -> None:
        if self.reason:
            raise Stopped

    async def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self.check()
            await asyncio.sleep(min(left, _POLL_SECONDS))
        self.check()

    async def until_abandoned(self) -> None:
        while not self.abandoned:
            await asyncio.sleep(_POLL_SECONDS)


def run_to_end(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """Like `asyncio.run`, but also in a notebook, whose own loop is already running."""
    running = None
    with suppress(RuntimeError):
        running = asyncio.get_running_loop()
    if running is None:
        return _run_here(coroutine)
    with ThreadPoolExecutor(1) as thread:
        # The context tells a notebook which cell the thread's output belongs to.
        context = contextvars.copy_context()
        return thread.submit(lambda: context.run(asyncio.run, coroutine)).result()


def _run_here(coroutine: Coroutine[Any, Any, _T]) -> _T:
    # When `asyncio.run` restores the SIGINT handler, Python 3.11.7 takes the repr of the main task
    # with its result, which is slow for long prompts. So the task itself returns nothing.
    results: list[_T] = []

    async def main() -> None:
        results.append(await coroutine)

    asyncio.run(main())
    return results.pop()


@contextmanager
def stopping_on_signals(stop: Stop) -> Iterator[None]:
    """A first Ctrl-C or SIGTERM requests the stop, a second abandons, and a third breaks off."""

    def handle(number: int, frame: object) -> None:
        if stop.abandoned:
            raise KeyboardInterrupt
        if stop.reason:
            stop.abandon()
            return
        stop.request("interrupted" if number == signal.SIGINT else "terminated")
        _log.warning("Stopping once the replies in flight are stored. Ctrl-C again gives them up.")

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if in_main_thread else []
    # A closed terminal stops the run likewise, unless nohup said to ignore that.
    if numbers and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
