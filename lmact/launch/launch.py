"""One launch: what `evaluate`, `sweep` and the command line all come to."""

import gc
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from lmact.core import digest
from lmact.demos.making import Progress, no_progress
from lmact.jobs import Job, run_job
from lmact.launch.preparing import prepared
from lmact.launch.rounds import run_in_rounds
from lmact.results.bills import stored_costs
from lmact.results.folder import RunFolder
from lmact.results.observer import Observer
from lmact.results.schema import Summary
from lmact.run.budget import TOTAL_LEDGER, count_stored
from lmact.run.runner import Allowance
from lmact.run.spec import RunSpec
from lmact.run.stopping import Stop, stopping_on_signals
from lmact.tracking.hooks import log_sweep
from lmact.tracking.sync import stop_workers

# Runs some jobs, here or elsewhere, and returns their summaries in order.
Launcher: TypeAlias = Callable[[Sequence[Job]], list[Summary]]
_JOBS_BETWEEN_COLLECTIONS = 20


class Launch:
    """Runs batches of runs under one budget and one W&B group. Close it when it is over.

    A sweep is one batch, and a search has many. `approve` sees each batch once it is checked and
    priced, and may raise.
    """

    def __init__(
        self,
        approve: Callable[[Sequence[Job]], None] = lambda jobs: None,
        progress: Progress = no_progress,
        observers: Sequence[Observer] = (),
    ) -> None:
        self._approve, self._progress, self.observers = approve, progress, observers
        self.id = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        self.stop = Stop()
        self.summaries: dict[RunFolder, Summary] = {}
        self.specs: dict[RunFolder, RunSpec] = {}
        # Whether a search gave up before its last trial.
        self.cut_short = False
        # The first run, whose budgets, `output_dir` and W&B settings hold for all.
        self._first: RunSpec | None = None
        self._counted_stored_runs = False
        self._played = 0

    @property
    def folder(self) -> Path:
        """For its ledger, and the files of jobs in other processes."""
        assert self._first
        return self._first.output_dir / ".launches" / self.id

    def run(
        self, specs: Sequence[RunSpec], launcher: Launcher | None = None, *, is_search: bool = False
    ) -> list[Summary]:
        """Checks all the runs, then plays them. Returns a summary for each of `specs`."""
        with prepared(specs, self._progress) as sweep:
            self._approve(sweep.jobs)
            self._first = self._first or _with_group(sweep.jobs, is_search)
            jobs = [self._with_shared_settings(job) for job in sweep.jobs]
            with stopping_on_signals(self.stop):
                summaries = self._run_within_budget(jobs, launcher or self._run_all_here)
            # Only in here is a run's folder sure to stay put, whatever state a user's code changes.
            for job, summary in zip(jobs, summaries, strict=True):
                self.summaries[job.folder], self.specs[job.folder] = summary, replace(job.spec)
        return [
            job.skipped_summary() if job.skipped else self.summaries[job.folder]
            for job in sweep.unmerged
        ]

    def run_here(self, job: Job) -> Summary:
        if self.stop.reason and not job.skipped:
            return job.summary_without_running(self.stop.reason)
        # A copy, so that what a run caches is not kept until the sweep ends.
        summary = run_job(replace(job, spec=replace(job.spec)), self.stop, self.observers)
        # A run freezes the garbage collector, whose counts then never call for a full collection.
        self._played += 1
        if self._played % _JOBS_BETWEEN_COLLECTIONS == 0:
            gc.collect()
        return summary

    def close(self) -> None:
        try:
            if self._first and len(self.summaries) > 1 and not self.stop.reason:
                log_sweep(self._first.wandb, [*self.summaries.values()], self._first.output_dir)
        finally:
            stop_workers()

    def _run_all_here(self, jobs: Sequence[Job]) -> list[Summary]:
        return [self.run_here(job) for job in jobs]

    def _run_within_budget(self, jobs: list[Job], launcher: Launcher) -> list[Summary]:
        allowance = jobs[0].allowance
        if not any(job.episode_cost for job in jobs) or not (budget := allowance.open_budget()):
            return launcher(jobs)
        with closing(budget):
            if not self._counted_stored_runs and allowance.total_budget_usd is not None:
                root = jobs[0].spec.output_dir
                count_stored(root / TOTAL_LEDGER, stored_costs(root))
                self._counted_stored_runs = True
            return run_in_rounds(jobs, budget, lambda batch: launcher([*batch.values()]), self.stop)

    def _with_shared_settings(self, job: Job) -> Job:
        first = self._first
        assert first
        allowance = Allowance(
            ledger=self.folder,
            budget_usd=first.budget_usd,
            total_ledger=first.output_dir / TOTAL_LEDGER,
            total_budget_usd=first.total_budget_usd,
        )
        return replace(job, spec=replace(job.spec, wandb=first.wandb), allowance=allowance)


def _with_group(jobs: Sequence[Job], is_search: bool) -> RunSpec:
    """The first run, with the W&B group of all. A single run keeps that of its last sweep."""
    first = jobs[0].spec
    if first.wandb.group or not (len(jobs) > 1 or is_search):
        return first
    # The same for the same runs, so that a resumed sweep keeps its group.
    shared = ({job.spec.task.name for job in jobs}, {job.spec.policy.name for job in jobs})
    words = [first.source.choices.get("experiment"), *(n.pop() for n in shared if len(n) == 1)]
    runs = digest(sorted(job.folder.path.name for job in jobs))
    group = "-".join([*filter(None, words), runs[:6]])
    return replace(first, wandb=replace(first.wandb, group=group))
