"""Runs a written function in pydantic-monty, a Python interpreter with no way out to the host."""

import asyncio
import atexit
import functools
import importlib.util
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lmact.errors import LmactError, excerpt, missing_extra
from lmact.models.client import RequestRejected
from lmact.policies.code.counting import OVERRUN, PRELUDE, CodeError, counted

if TYPE_CHECKING:
    from pydantic_monty import Monty, MontyRuntimeError, MontySession, MontySyntaxError

MEGABYTES = 32
# Between steps. Taking and loading a snapshot needs several times its size.
_KEPT_MEGABYTES = 2
LONGEST_ERROR = 200
_RECURSION_DEPTH = 200
_WORKERS = 16
# For work that the count misses. An operation takes about a microsecond.
_BACKSTOP_SECONDS, _BACKSTOP_SECONDS_PER_OPERATION = 20.0, 1e-4
_SETUP = f"""{PRELUDE}
_lmact_memory = {{}}

def print(*values, **options):
    pass

def _lmact_step(act, observation, legal_actions, given, built_in=(isinstance, len, str, type)):
    isinstance, len, str, type = built_in
    _lmact_memory.update(given)
    action = act(observation, legal_actions, _lmact_memory)
    if not isinstance(action, str):
        raise TypeError("act must return a str, not " + type(action).__name__)
    if len(action) > 2000:
        raise ValueError("act returned over 2000 characters")
    return str(action)
"""


def check_installed() -> None:
    if importlib.util.find_spec("pydantic_monty") is None:
        raise missing_extra("method=code, which runs a model's code only in a sandbox,", "code")


@dataclass(frozen=True, kw_only=True)
class Result:
    """What one call of the function gave: an action, or else an error."""

    action: str = ""
    error: str = ""
    # Whether it used up its operations or its memory, which is slow to find out.
    overran: bool = False


class _Overrun(CodeError):
    pass


class Program:
    """A written `act` with its memory, which a call that fails leaves as it was.

    Between calls its state is a snapshot, so it holds no process and needs no closing.
    """

    def __init__(self, code: str, *, operations: int, seed: int) -> None:
        self._operations, self._seed = operations, seed
        self._written = code.split("\n")
        self._state: bytes | None = None
        self._unfit = ""
        try:
            self._counted = _counted(code)
        except CodeError as error:
            self._unfit = excerpt(str(error), LONGEST_ERROR)

    async def act(
        self, observation: str, legal_actions: Sequence[str] | None, given: Mapping[str, Any]
    ) -> Result:
        """Calls the function, with `given` added to its memory.

        Raises `RequestRejected`, which fails the episode, where the outcome depends on the machine.
        """
        if self._unfit:
            return Result(error=self._unfit)
        legal = None if legal_actions is None else list(legal_actions)
        pool, threads = _workers(os.getpid())
        arguments = (observation, legal, dict(given))
        return await asyncio.get_running_loop().run_in_executor(threads, self._act, pool, arguments)

    def _act(self, pool: "Monty", arguments: tuple[Any, ...]) -> Result:
        from pydantic_monty import MontyError

        seconds = _BACKSTOP_SECONDS + _BACKSTOP_SECONDS_PER_OPERATION * self._operations
        checkout = pool.checkout(
            limits={
                "max_memory": MEGABYTES << 20,
                "max_recursion_depth": _RECURSION_DEPTH,
                "max_feed_duration_secs": seconds,
            },
            os_policy={"random_start": {"seed": self._seed}},
        )
        try:
            with checkout as session:
                if self._state:
                    session.load_session(self._state)
                else:
                    session.feed_run(f"{_SETUP}\n_lmact_left[0] = {self._operations}")
                    self._run(session, self._counted.text)
                call = f"_lmact_left[0] = {self._operations}\n_lmact_step(act, *_lmact_arguments)"
                action = self._run(session, call, {"_lmact_arguments": arguments})
                self._state = _snapshot(session)
        except CodeError as error:
            overran = isinstance(error, _Overrun)
            return Result(error=excerpt(str(error), LONGEST_ERROR), overran=overran)
        except MontyError as error:
            raise RequestRejected(
                f"The sandbox gave up on the written code ({excerpt(str(error), LONGEST_ERROR)}). "
                "Another machine might not, so no move is scored for it."
            ) from None
        return Result(action=action)

    def _run(self, session: "MontySession", text: str, inputs: dict[str, Any] | None = None) -> Any:
        import pydantic_monty as monty

        try:
            progress = session.feed_start(text, inputs=inputs, print_callback=lambda *_: None)
            while not isinstance(progress, monty.MontyComplete):
                if getattr(progress, "function_name", None) == OVERRUN:
                    raise _Overrun(f"TimeoutError: over {self._operations:,} operations in a step")
                # With nothing to look up and nothing mounted, this refuses whatever was asked.
                progress = progress.resume_auto()
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            cause = error.exception()
            if isinstance(cause, TimeoutError) and "time limit exceeded" in str(cause):
                raise
            if isinstance(cause, MemoryError):
                # The sandbox's own message has a count of bytes that varies.
                raise _Overrun(f"MemoryError: over {MEGABYTES} MB") from None
            raise CodeError(self._where(error) + error.display("type-msg")) from None
        return progress.output

    def _where(self, error: "MontyRuntimeError | MontySyntaxError") -> str:
        rewritten = self._counted.text.split("\n")
        for frame in reversed(error.traceback()):
            # Frames of the setup have line numbers too.
            if frame.line in self._counted.lines and frame.source_line == rewritten[frame.line - 1]:
                number = self._counted.lines[frame.line]
                return (
                    f"line {number} ({excerpt(''.join(self._written[number - 1 : number]), 60)}): "
                )
        return ""


def _snapshot(session: "MontySession") -> bytes:
    from pydantic_monty import MontyRuntimeError

    try:
        if len(state := session.dump()) <= _KEPT_MEGABYTES << 20:
            return state
    except MontyRuntimeError as error:
        if not isinstance(error.exception(), MemoryError):
            raise
    raise _Overrun(f"MemoryError: over {_KEPT_MEGABYTES} MB kept between steps")


_counted = functools.lru_cache(maxsize=64)(counted)


@functools.cache
def _workers(pid: int) -> tuple["Monty", ThreadPoolExecutor]:
    """The sandbox's processes, and threads to wait for them. A forked process needs its own."""
    check_installed()
    from pydantic_monty import Monty

    try:
        pool = Monty(max_processes=_WORKERS).__enter__()
    except (OSError, RuntimeError) as error:
        raise LmactError(f"The sandbox of method=code could not start: {error}") from None
    atexit.register(pool.__exit__, None, None, None)
    return pool, ThreadPoolExecutor(_WORKERS, "lmact-sandbox")
