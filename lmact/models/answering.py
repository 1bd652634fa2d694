"""The client of a model that is a user's own function or `answer` method."""

import asyncio
import inspect
import sysconfig
import threading
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from contextvars import copy_context
from dataclasses import astuple, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, get_args
from weakref import WeakSet

from lmact.core import Finish, Message, Reply, Request, Usage
from lmact.errors import LmactError, excerpt, redact
from lmact.models.client import Client, Interrupted, Outage, Rejected, RequestRejected
from lmact.models.event_loops import loop_for_answers
from lmact.prices.billing import Billing
from lmact.prices.tokens import estimate_tokens
from lmact.prompts.thinking import without_thinking

_BUGS = (
    *(TypeError, NameError, AttributeError, ImportError, SyntaxError, AssertionError),
    *(ArithmeticError, NotImplementedError, RecursionError, FileNotFoundError, SystemExit),
)
# These are bugs too, unless a server sent something odd for once.
_LIKELY_BUGS = (LookupError, ValueError, StopIteration)
_BAD_PROMPT, _BAD_SETUP = (400, 413, 422), (401, 402, 403, 404)
_NOT_THE_USERS = (str(Path(__file__).parents[1]), *map(sysconfig.get_path, ("stdlib", "purelib")))


class _Raised(NamedTuple):
    """An exception as a value, since a `KeyboardInterrupt` would end the loop that it passes."""

    error: BaseException


class AnsweringClient(Client):
    def __init__(
        self,
        name: str,
        answer: Callable[[list[Message]], Any],
        billing: Billing,
        most_at_once: int | None,
    ) -> None:
        self._name, self._answer, self._billing = name, answer, billing
        self._turn = asyncio.Semaphore(most_at_once) if most_at_once else nullcontext()
        self._tried_again: WeakSet[Request] = WeakSet()

    async def complete(self, request: Request) -> Reply:
        async with self._turn:
            result = await _in_a_thread(lambda: self._answer(request.prompt.messages()))
            if inspect.isawaitable(result):
                running = asyncio.run_coroutine_threadsafe(_awaited(result), loop_for_answers())
                result = await asyncio.wrap_future(running)
        if isinstance(result, _Raised):
            raise self._failure(result.error, request) from result.error
        reply = Reply(text=result) if isinstance(result, str) else result
        if not _is_valid(reply):
            raise _billed(
                f"{self._name} returned {excerpt(repr(result), 200)}. Return the reply's text, or "
                "an lmact.Reply whose usage is an lmact.Usage of whole numbers."
            )
        return without_thinking(self._priced(reply, request), keep_thought=request.is_conversation)

    def _priced(self, reply: Reply, request: Request) -> Reply:
        usage = Usage(**{kind: int(count) for kind, count in vars(reply.usage).items()})
        if reply.cost_usd is not None:
            return replace(reply, usage=usage, cost_usd=float(reply.cost_usd))
        if estimated := usage == Usage():
            sent = self._billing.planned_usage(request, first=True).input
            usage = Usage(input=sent, output=estimate_tokens(reply.thought + reply.text))
        cost = rates.cost(usage) if (rates := self._billing.rates()) else None
        return replace(reply, usage=usage, cost_usd=cost, estimated=estimated or reply.estimated)

    def _failure(self, error: BaseException, request: Request) -> Exception:
        """What an exception of the user's code means for the run."""
        if isinstance(error, KeyboardInterrupt):
            return Interrupted("interrupted")
        if isinstance(error, Outage | LmactError):
            return error
        said = excerpt(redact(str(error)), 300)
        words = f"{self._name} raised {type(error).__name__}: {said}{_where(error)}"
        # The usual SDKs and HTTP libraries all keep these in the same places.
        response = getattr(error, "response", None)
        status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
        if status in _BAD_PROMPT:
            return RequestRejected(words)
        if status in _BAD_SETUP:
            return Rejected(words)
        if isinstance(error, _BUGS):
            return _billed(words)
        if isinstance(error, _LIKELY_BUGS):
            if request in self._tried_again:
                return _billed(words)
            self._tried_again.add(request)
        wait = None
        with suppress(LookupError, TypeError, ValueError):
            wait = max(0.0, float(getattr(response, "headers", {})["retry-after"]))
        maybe_billed = not (status or isinstance(error, ConnectionRefusedError))
        return Outage(words, retry_after=wait, maybe_billed=maybe_billed, unreachable=not status)


async def _in_a_thread(call: Callable[[], Any]) -> Any:
    """The thread is a daemon, so a call that hangs can be given up."""
    future: Future[Any] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_result(_Raised(error))

    threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
    return await asyncio.wrap_future(future)


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    try:
        return await awaitable
    except BaseException as error:
        return _Raised(error)


def _is_valid(reply: object) -> bool:
    if not (isinstance(reply, Reply) and isinstance(reply.usage, Usage)):
        return False
    usage, cost = reply.usage, reply.cost_usd
    return (
        isinstance(reply.text, str)
        and isinstance(reply.thought, str)
        and not (reply.tool_calls or reply.raw)
        and reply.finish in get_args(Finish)
        and all(isinstance(count, Integral) and int(count) >= 0 for count in astuple(usage))
        and usage.cached + usage.cache_write <= usage.input
        and (cost is None or (isinstance(cost, Real) and 0 <= float(cost) < float("inf")))
    )


def _billed(words: str) -> Rejected:
    """The user's code may have paid for a reply before it went wrong."""
    error = Rejected(words)
    error.maybe_billed = True
    return error


def _where(error: BaseException) -> str:
    """The last line of the user's own code that the exception passed."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if not each.filename.startswith(_NOT_THE_USERS)]
    return f" ({own[-1].filename}, line {own[-1].lineno}, in {own[-1].name})" if own else ""
