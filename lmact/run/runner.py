"""Plays the episodes that a run still lacks, several at a time."""

import asyncio
import gc
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lmact.errors import LmactError, redact
from lmact.models.client import Interrupted, RequestRejected
from lmact.models.event_loops import lending_the_loop
from lmact.results.bills import stored_cost
from lmact.results.folder import RunFolder
from lmact.results.journal import Call, Charge, JournalWriter, Record
from lmact.results.metrics import EpisodeMetrics, measure_episode
from lmact.results.reasons import Reason, joined
from lmact.run.budget import Budget, BudgetSpent, Cap, Hold, count_stored
from lmact.run.calls import RunCalls
from lmact.run.episode import Episode, RunContext
from lmact.run.model_caller import ModelCaller, RequestFailed
from lmact.run.monitor import RunMonitor
from lmact.run.spare_space import SpareSpace, describe_disk_error
from lmact.run.spec import RunSpec
from lmact.run.stopping import Stop, Stopped, run_to_end

_log = logging.getLogger(__name__)
_FAILED_EPISODES_BEFORE_GIVING_UP = 3
# A rejection is quick and cheap, and a filter may block many episodes yet let the others through.
_REJECTED_EPISODES_BEFORE_GIVING_UP = 25
_POLL_SECONDS = 0.05


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """A run's part of the launch's budget and rate limits."""

    # The folder of the launch's ledger, and its cap.
    ledger: Path | None = None
    budget_usd: float | None = None
    # The same for all launches into one output_dir.
    total_ledger: Path | None = None
    total_budget_usd: float | None = None
    # While a cap is shared among runs: the episode before which to stop, and that cap.
    episodes: int | None = None
    shared_cap: Cap | None = None
    # The run's part of each model's rate limits.
    rate_share: float = 1.0

    def allowed(self, episodes: Sequence[int]) -> list[int]:
        return [number for number in episodes if self.episodes is None or number < self.episodes]

    def open_budget(self, run: str | None = None) -> Budget | None:
        total = None
        if self.total_ledger and self.total_budget_usd is not None:
            total = Budget(self.total_ledger, self.total_budget_usd, "total_budget_usd", run=run)
        if self.ledger and self.budget_usd is not None:
            return Budget(self.ledger, self.budget_usd, within=total)
        return total


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """What the runner asks and tells its caller, between requests."""

    # An episode waits until the results of earlier ones make it worth starting.
    worth_starting: Callable[[int], bool] = lambda episode: True
    # What a budget is to hold for an episode, if that is known.
    to_hold: Callable[[int], Hold] | None = None
    on_cost: Callable[[float], None] = lambda usd: None
    on_step: Callable[[], None] = lambda: None
    on_episode: Callable[[EpisodeMetrics], None] = lambda episode: None
    on_interrupt: Callable[[], None] = lambda: None


class _CountingSpace(SpareSpace):
    """Every call and charge is stored through it, whether or not its episode finishes."""

    on_cost: Callable[[float], None]

    def append(self, writer: JournalWriter, record: Record) -> None:
        super().append(writer, record)
        if isinstance(record, Call | Charge) and record.cost_usd:
            self.on_cost(record.cost_usd)


def most_at_once(spec: RunSpec) -> int:
    """Without a model there is nothing to wait for, so one episode at a time is the quickest."""
    limits = [model.most_concurrency or spec.concurrency for model in spec.policy.models().values()]
    return min(spec.concurrency, *limits or [1])


def describe_failure(error: Exception, folder: Path) -> Reason:
    if isinstance(error, BudgetSpent):
        return error.reason
    return Reason(_in_words(error, folder), "error")


def _in_words(error: Exception, folder: Path) -> str:
    if isinstance(error, LmactError):
        return redact(str(error))
    if isinstance(error, OSError) and error.errno:
        return describe_disk_error(error, folder)
    _log.debug("Unexpected error", exc_info=error)
    return redact(f"{type(error).__name__}: {error} (LMACT_DEBUG=1 shows the traceback)")


def play_episodes(
    spec: RunSpec,
    folder: RunFolder,
    episodes: Sequence[int],
    stop: Stop,
    monitor: RunMonitor,
    *,
    allowance: Allowance | None = None,
    hooks: Hooks | None = None,
) -> str | None:
    """Returns why not all of them finished, or None. The caller holds the folder's lock.

    Without an `allowance` no model is called, which is enough to check that journals replay.
    """
    stop = Stop(parent=stop)
    models = spec.policy.models() if allowance else {}
    allowance, hooks = allowance or Allowance(), hooks or Hooks()
    workers = min(len(episodes), most_at_once(spec) if models else 1)
    with ExitStack() as cleanup:
        if allowance.total_ledger and not all(model.is_free for model in models.values()):
            # With or without a cap, so that a later one knows of journals that are gone by then.
            count = partial(_count_run, allowance.total_ledger, folder)
            count()
            cleanup.callback(count)
        if budget := allowance.open_budget(folder.path.name) if models else None:
            cleanup.callback(budget.close)
        spare = _CountingSpace(folder.path, workers * len(models), stop)
        spare.on_cost = hooks.on_cost
        cleanup.callback(spare.free)
        callers: dict[str, ModelCaller] = {}
        for role, model in models.items():
            # Roles that share a model share its rate limits and caches.
            same = next((caller for caller in callers.values() if caller.model == model), None)
            callers[role] = same or ModelCaller(model, stop, budget, allowance.rate_share)
        context = RunContext(
            spec=spec,
            folder=folder,
            prompts=spec.prompt_builder(),
            calls=RunCalls(spec.policy.models(), callers, folder, spare, monitor),
            stop=stop,
            engine_thread=cleanup.enter_context(ThreadPoolExecutor(1)) if models else None,
            on_step=hooks.on_step,
        )
        # Requests of many images set off full collections, which need not walk all of litellm.
        gc.freeze()
        cleanup.callback(gc.unfreeze)
        playing = _play_all(context, episodes, workers, hooks, budget)
        failed = lending_the_loop(partial(run_to_end, playing))
    monitor.judge_bill()
    if not failed:
        return stop.reason
    numbers = sorted(failed)
    which = ", ".join(map(str, numbers[:10])) + (", ..." if len(numbers) > 10 else "")
    noun = "episodes" if len(numbers) > 1 else "episode"
    failure = f"{noun} {which} could not go on: {failed[numbers[0]]}"
    return joined(stop.reason, Reason(failure, "failed_episodes"))


def _count_run(ledger: Path, folder: RunFolder) -> None:
    # The journals hold it too, so a full disk loses nothing here.
    with suppress(OSError):
        if (cost := stored_cost(folder)) or ledger.exists():
            count_stored(ledger, {folder.path.name: cost}, locked=True)


async def _play_all(
    context: RunContext,
    episodes: Sequence[int],
    workers: int,
    hooks: Hooks,
    budget: Budget | None,
) -> dict[int, str]:
    """Returns the reason for each episode that failed without stopping the whole run."""
    waiting, begun = iter(episodes), set(context.folder.episodes())
    failed: dict[int, str] = {}
    rejected: set[int] = set()
    finished, working = 0, workers
    playing: set[int] = set()
    in_order = asyncio.Lock()

    def must_wait(number: int) -> bool:
        many = len(rejected - begun) >= _REJECTED_EPISODES_BEFORE_GIVING_UP
        return (many and not finished) or not hooks.worth_starting(number)

    async def take() -> int | None:
        async with in_order:
            number = next(waiting, None)
            while number is not None and must_wait(number):
                if not playing:
                    return None
                await context.stop.sleep(_POLL_SECONDS)
            context.stop.check()
            if number is not None and budget and hooks.to_hold:
                await budget.hold(number, partial(hooks.to_hold, number), context.stop)
            return number

    async def play(number: int) -> None:
        playing.add(number)
        try:
            hooks.on_episode(measure_episode(await Episode(context, number).play()))
        finally:
            playing.remove(number)
            if budget:
                budget.release(number)

    async def work() -> None:
        nonlocal finished, working
        while True:
            try:
                if (number := await take()) is None:
                    return
                await play(number)
                finished += 1
            except Stopped:
                return
            except Interrupted:
                hooks.on_interrupt()
                context.stop.request("interrupted")
                return
            except RequestRejected as error:
                assert number is not None
                failed[number] = redact(str(error))
                rejected.add(number)
            except RequestFailed as error:
                assert number is not None
                failed[number] = redact(str(error))
                # While most fail, the cause is probably common to all, so fewer are begun. Those
                # that an earlier launch left do not count, or they would hold up the rest for ever.
                new = len(failed.keys() - rejected - begun)
                if new > finished and (working > 1 or new >= _FAILED_EPISODES_BEFORE_GIVING_UP):
                    working -= 1
                    return
            except Exception as error:
                context.stop.request(describe_failure(error, context.folder.path))
                return

    tasks = [asyncio.create_task(work()) for _ in range(workers)]

    async def cancel_if_abandoned() -> None:
        await context.stop.until_abandoned()
        for task in tasks:
            task.cancel()

    canceller = asyncio.create_task(cancel_if_abandoned())
    try:
        await asyncio.wait(tasks)
    finally:
        canceller.cancel()
        await context.calls.close()
    return failed
