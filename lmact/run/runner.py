"""Plays the episodes that a run still lacks, several at a time."""

import asyncio
import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from lmact.errors import LmactError, redact
from lmact.results.folder import RunFolder
from lmact.results.metrics import EpisodeMetrics, measure_episode
from lmact.run.budget import Budget
from lmact.run.calls import Switchboard
from lmact.run.episode import Arena, Episode
from lmact.run.lines import Line, RequestFailed
from lmact.run.loops import run_to_end
from lmact.run.spare_space import SpareSpace, describe_disk_error
from lmact.run.spec import RunSpec
from lmact.run.stopping import Stop, Stopped
from lmact.run.watch import Watch

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """What one run may use of that which a launch's jobs share."""

    # The folder of the launch's ledger, and its cap.
    ledger: Path | None = None
    budget_usd: float | None = None
    # The run's part of each model's rate limits.
    rate_share: float = 1.0


def describe_failure(error: Exception, folder: Path) -> str:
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
    *,
    allowance: Allowance,
    stop: Stop,
    watch: Watch,
    on_step: Callable[[], None],
    on_episode: Callable[[EpisodeMetrics], None],
) -> str | None:
    """Returns why not all of them finished, or None. The caller holds the folder's lock."""
    stop = Stop(parent=stop)
    models = spec.policy.models()
    # Without a model there is nothing to wait for, so one episode at a time is the quickest.
    limits = [model.most_concurrency or spec.concurrency for model in models.values()] or [1]
    workers = min(spec.concurrency, len(episodes), *limits)
    with ExitStack() as cleanup:
        budget = None
        if models and allowance.ledger and allowance.budget_usd is not None:
            budget = Budget(allowance.ledger, allowance.budget_usd)
            cleanup.callback(budget.close)
        spare = SpareSpace(folder.path, workers * len(models), stop)
        cleanup.callback(spare.free)
        lines: dict[str, Line] = {}
        for role, model in models.items():
            # Roles that share a model share its rate limits and caches.
            same = next((line for line in lines.values() if line.model == model), None)
            lines[role] = same or Line(model, stop, budget, allowance.rate_share)
        arena = Arena(
            spec=spec,
            folder=folder,
            prompts=spec.prompt_builder(),
            board=Switchboard(lines, folder, spare, watch),
            stop=stop,
            engine_thread=cleanup.enter_context(ThreadPoolExecutor(1)) if models else None,
            on_step=on_step,
        )
        # Requests of many images set off full collections, which need not walk all of litellm.
        gc.freeze()
        cleanup.callback(gc.unfreeze)
        given_up = run_to_end(_play_all(arena, iter(episodes), workers, on_episode))
    watch.judge_cache()
    return stop.reason or next(iter(given_up), None)


async def _play_all(
    arena: Arena, waiting: Iterator[int], workers: int, on_episode: Callable[[EpisodeMetrics], None]
) -> list[str]:
    given_up: list[str] = []

    async def work() -> None:
        for number in waiting:
            try:
                arena.stop.check()
                on_episode(measure_episode(await Episode(arena, number).play()))
            except Stopped:
                return
            except RequestFailed as error:
                given_up.append(f"episode {number} {error}")
            except Exception as error:
                arena.stop.request(describe_failure(error, arena.folder.path))
                return

    tasks = [asyncio.create_task(work()) for _ in range(workers)]

    async def cancel_if_abandoned() -> None:
        await arena.stop.until_abandoned()
        for task in tasks:
            task.cancel()

    canceller = asyncio.create_task(cancel_if_abandoned())
    try:
        await asyncio.wait(tasks)
    finally:
        canceller.cancel()
        await arena.board.close()
    return given_up
