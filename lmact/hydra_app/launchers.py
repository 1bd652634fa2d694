"""Hands checked jobs to the Hydra launcher that was chosen, and gathers their summaries."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from hydra.core.plugins import Plugins
from omegaconf import OmegaConf

from lmact.cluster.parallel import Handover, has_work
from lmact.cluster.stock import release_workers, run_with_stock_launcher
from lmact.config.building import TARGET, build
from lmact.errors import LmactError
from lmact.hydra_app.settings import CLUSTERS, refuse_secrets
from lmact.jobs import Job
from lmact.launch.launch import Launch
from lmact.results.schema import Summary

# A stock launcher keeps two whole configs for each job of a batch, and makes one SLURM array of it.
_STOCK_BATCH = 500


class JobLauncher:
    """Jobs are known by their `hydra.job.num`, which counts up over the whole launch."""

    def __init__(self, handover: Handover, launch: Launch) -> None:
        self.config = handover.config
        self._handover, self._launch, self._stop = handover, launch, launch.stop
        self._jobs: dict[int, Job] = {}
        self._summaries: dict[int, Summary] = {}
        settings: Any = OmegaConf.to_container(handover.config.hydra.launcher, resolve=True)
        refuse_secrets(settings)
        self._target = str(settings.pop(TARGET))
        self._in_process = self._target.endswith(".BasicLauncher")
        kind = CLUSTERS.get(self._target)
        self._cluster = build(kind, settings, "hydra.launcher") if kind else None
        self._is_stock = not (self._in_process or kind)
        try:
            parts = (handover.context, handover.task, handover.config)
            self._plugin = Plugins.instance().instantiate_launcher(*parts)
        except (RuntimeError, ImportError) as error:
            cause = " ".join(str(error).split())
            raise LmactError(f"Cannot use hydra.launcher: {cause}. Install its plug-in.") from None

    def run(self, jobs: Sequence[Job]) -> list[Summary]:
        # A stock launcher gets only the jobs with work to do, and numbers them in a row.
        idle = [self._is_stock and not has_work(job) for job in jobs]
        order = sorted(range(len(jobs)), key=idle.__getitem__)
        numbers = {index: len(self._jobs) + place for place, index in enumerate(order)}
        overrides = []
        for index, number in numbers.items():
            self._jobs[number] = job = jobs[index]
            words = self._handover.configs.add(number, job)
            overrides += [] if idle[index] else [words]
        most = self._handover.config.hydra.sweeper.get("max_batch_size")
        size = 1 if self._in_process else most or (_STOCK_BATCH if self._is_stock else len(jobs))
        for start in range(0, len(overrides), size):
            if not self._stop.reason:
                self._start(overrides[start : start + size], numbers[order[start]])
        return [self.run_here(numbers[index]) for index in range(len(jobs))]

    def run_here(self, number: int) -> Summary:
        """Runs the job in this process, unless it has been run."""
        if number not in self._summaries:
            self._summaries[number] = self._launch.run_here(self._jobs[number])
        return self._summaries[number]

    def run_on_cluster(self, numbers: range) -> list[Summary]:
        """What lmact's own launcher plug-ins do with a batch."""
        assert self._cluster
        jobs = {number: self._jobs[number] for number in numbers}
        self._summaries |= self._cluster.launch(
            jobs, self._handover, self._stop, self._launch.observers
        )
        return [self.run_here(number) for number in numbers]

    def close(self) -> None:
        if "joblib" in self._target:
            release_workers()

    def _start(self, overrides: list[list[str]], first: int) -> None:
        launch = partial(self._plugin.launch, overrides, first)
        if self._is_stock:
            jobs = {number: self._jobs[number] for number in range(first, first + len(overrides))}
            remote = run_with_stock_launcher(launch, jobs, self._handover, self._stop)
            # With one worker, joblib runs the jobs in this process.
            self._summaries = remote | self._summaries
            return
        try:
            launch()
        except OSError as error:
            if not self._in_process:
                raise
            # The job is still run, and reports it if its own folder cannot be written either.
            logging.getLogger(__name__).warning("Hydra cannot write its own files: %s", error)
