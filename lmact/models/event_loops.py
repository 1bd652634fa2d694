"""Chooses the event loop in which a user's async function runs.

An async client belongs to the loop that first used it, and each run has a new loop. So the function
runs in the caller's loop where there is one, as in a notebook, and else in one that never ends.
"""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

_T = TypeVar("_T")
# The caller's loop, and the event that asks the caller's thread to turn it.
_lent: ContextVar[tuple[asyncio.AbstractEventLoop, threading.Event]] = ContextVar("lent")


def loop_for_answers() -> asyncio.AbstractEventLoop:
    if (lent := _lent.get(None)) is None:
        return _lasting_loop(os.getpid())
    loop, wanted = lent
    wanted.set()
    return loop


def lending_the_loop(work: Callable[[], _T]) -> _T:
    """Waits for `work`, during which `loop_for_answers` may use this thread's running loop."""
    loop = None
    with suppress(RuntimeError):
        loop = asyncio.get_running_loop()
    if not isinstance(loop, asyncio.BaseEventLoop):
        return work()
    wanted, context = threading.Event(), copy_context()
    context.run(_lent.set, (loop, wanted))

    def wake(_: object) -> None:
        wanted.set()
        loop.call_soon_threadsafe(lambda: None)

    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(context.run, work)
        future.add_done_callback(wake)
        wanted.wait()
        if not future.done():
            _turn_until(loop, future.done)
        return future.result()


def _turn_until(loop: Any, is_done: Callable[[], bool]) -> None:
    """Runs a loop from within one of its own callbacks. asyncio has no public way to do that."""
    task = asyncio.current_task()
    waiting = len(loop._ready)
    if task:
        asyncio._leave_task(loop, task)
    try:
        while not is_done():
            loop._run_once()
    finally:
        # The turn that called us has counted the callbacks that were ready, and takes as many.
        for _ in range(waiting):
            loop.call_soon(lambda: None)
        if task:
            asyncio._enter_task(loop, task)


@cache
def _lasting_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process, since a forked one has lost the thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="lmact answers", daemon=True).start()
    return loop
