"""One launch: the checks that each batch of jobs passes, and what all its jobs share."""

import copy
import logging
import os
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from contextvars import ContextVar
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext, RunMode, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict

from lmact.core import digest
from lmact.demos.making import Progress, no_progress
from lmact.errors import LmactError
from lmact.launch.arguments import from_hydra
from lmact.launch.checking import CheckedSweep, checked
from lmact.launch.cluster.job_configs import CheckedConfigs, portable
from lmact.launch.cluster.parallel import Handover
from lmact.launch.grid import JobConfig, configure, expand_sweep
from lmact.launch.hydra_settings import is_ours, launch_config
from lmact.launch.launchers import JobLauncher
from lmact.launch.placeholders import literal, map_leaves, withhold
from lmact.launch.presets import Presets
from lmact.launch.rounds import run_in_rounds
from lmact.results.bills import stored_costs
from lmact.results.folder import RunFolder
from lmact.results.observer import Observer
from lmact.results.schema import Summary
from lmact.run.budget import TOTAL_LEDGER, count_stored
from lmact.run.jobs import Job
from lmact.run.runner import Allowance
from lmact.run.stopping import Stop, stopping_on_signals
from lmact.tracking.hooks import log_sweep
from lmact.tracking.sync import stop_workers

# Hydra builds the plug-ins and calls the task function, so this is how they find their launch.
current_launch: ContextVar["Launch"] = ContextVar("launch")


class NoScore(LmactError):
    """A job's run is skipped or incomplete. The mean of a few episodes must not pass for it."""


def score_of(summary: Mapping[str, Any]) -> float:
    if summary["status"] != "complete":
        raise NoScore(f"the run is {summary['status']}: {summary['reason']}")
    return float(summary["score_mean"])


def as_job_return(summary: Mapping[str, Any]) -> JobReturn:
    try:
        return JobReturn(status=JobStatus.COMPLETED, _return_value=score_of(summary))
    except NoScore as error:
        return JobReturn(status=JobStatus.FAILED, _return_value=error.with_traceback(None))


class Launch:
    """Enter it around the Hydra application. One budget and one W&B group cover all its batches.

    `approve` sees each checked batch before it starts, and may raise.
    """

    # Built for the first batch.
    launcher: JobLauncher

    def __init__(
        self,
        presets: Presets,
        approve: Callable[[Sequence[Job]], None],
        progress: Progress = no_progress,
        observers: Sequence[Observer] = (),
    ) -> None:
        self.presets, self._approve = presets, approve
        self._progress, self._observers = progress, observers
        self.id = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        self.settings = launch_config(presets)
        self.stop = Stop()
        self.summaries: dict[RunFolder, Summary] = {}
        # Whether another sweeper gave up its search.
        self.cut_short = False
        self._handover: Handover | None = None
        # Whether the stored runs have been counted against `total_budget_usd`.
        self._counted = False

    def __enter__(self) -> None:
        self._token = current_launch.set(self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        current_launch.reset(self._token)
        runs = list(self.summaries.values())
        # Optuna raises a failed trial's error, or a ValueError if it has no best trial to name.
        no_best = isinstance(error, ValueError) and runs and all(run["reason"] for run in runs)
        if isinstance(error, NoScore) or no_best:
            self.cut_short = True
            logging.getLogger(__name__).warning("The search ended early: %s", error)
        try:
            if len(runs) > 1 and not self.stop.reason:
                log_sweep(self._options.wandb, runs, self._options.output_dir)
        finally:
            stop_workers()
            if self._handover:
                self.launcher.close()
                _remove_empty_folders(self._handover.folder)
        return self.cut_short

    def setup(self, context: HydraContext, task: TaskFunction, config: DictConfig) -> None:
        """Takes what Hydra gives to the sweeper."""
        self._callbacks, self._task, self._config = context.callbacks, task, config
        OmegaConf.copy_cache(config, self.presets.resolver_cache)

    def sweep(self, arguments: Sequence[str]) -> list[JobReturn]:
        """Runs the whole grid. Hydra leaves its own settings out of `arguments`."""
        typed = self.presets.arguments.overrides
        overrides = {key: typed[key] for key in typed if key.startswith(("hydra.", "hydra/"))}
        configs = expand_sweep(self.presets, overrides | from_hydra(arguments))
        return self._run(configs, len(configs) == 1 and not self.presets.arguments.multirun)

    def run_trials(self, trials: Sequence[Sequence[str]]) -> list[JobReturn]:
        """Runs a batch that another sweeper chose."""
        shared = self.presets.composed_by_hydra(self.presets.arguments.overrides, sweeps=False)
        returns = self._run([configure(self.presets, shared | from_hydra(t))[0] for t in trials])
        # The sweeper counts on its launcher to have made this.
        Path(self._config.hydra.sweep.dir).mkdir(parents=True, exist_ok=True)
        if self.stop.reason:
            raise NoScore(self.stop.reason)
        return returns

    def _run(self, configs: Sequence[JobConfig], is_single: bool = False) -> list[JobReturn]:
        """Checks and runs the jobs. Returns the outcome of each config, in order."""
        with checked(configs, self._progress) as sweep:
            if self.settings.hydra.mode == RunMode.RUN and (count := len(sweep.jobs)) > 1:
                raise LmactError(f"hydra.mode=RUN is for one job, and this sweep has {count}.")
            handover = self._handover = self._handover or self._begin(sweep)
            self._approve(sweep.jobs)
            jobs = [self._with_shared_settings(job, handover.folder) for job in sweep.jobs]
            name = self.presets.arguments.config_name
            if is_single:
                self._callbacks.on_run_start(handover.config, config_name=name)
            with stopping_on_signals(self.stop):
                summaries = self._run_within_budget(jobs, sweep.configs)
        self.summaries.update(zip((job.folder for job in sweep.jobs), summaries, strict=True))
        returns = [
            as_job_return({"status": "skipped", "reason": job.skipped})
            if job.skipped
            else as_job_return(self.summaries[job.folder])
            for job in sweep.unmerged
        ]
        for config, outcome in zip(configs, returns, strict=True):
            outcome.overrides = [f"{key}={text}" for key, text in config.overrides.items()]
        if is_single:
            self._callbacks.on_run_end(handover.config, config_name=name, job_return=returns[0])
        return returns

    def _run_within_budget(self, jobs: list[Job], configs: Sequence[JobConfig]) -> list[Summary]:
        def launch(batch: dict[int, Job]) -> list[Summary]:
            return self.launcher.run([*batch.values()], [configs[index] for index in batch])

        allowance = jobs[0].allowance
        if not any(job.price for job in jobs) or not (budget := allowance.open_budget()):
            return self.launcher.run(jobs, configs)
        with closing(budget):
            if not self._counted and allowance.total_budget_usd is not None:
                root = self._options.output_dir.absolute()
                count_stored(root / TOTAL_LEDGER, stored_costs(root))
                self._counted = True
            return run_in_rounds(jobs, budget, launch, self.stop)

    def _begin(self, sweep: CheckedSweep) -> Handover:
        """Settles what holds for the whole launch, and builds the launcher."""
        options = sweep.jobs[0].options
        # A single run keeps the W&B group of the sweep that it was last part of.
        is_sweep = len(sweep.jobs) > 1 or not is_ours(self.settings)
        group = options.wandb.group or (_sweep_name(sweep) if is_sweep else None)
        self._options = replace(options, wandb=replace(options.wandb, group=group))
        output_dir = options.output_dir.absolute()
        OmegaConf.copy_cache(self.presets.resolver_cache, self._config)
        with open_dict(self._config):
            self._config.output_dir = shown = withhold(literal(str(output_dir)))
        # A launcher may write this config down, so it must hold no secret.
        with open_dict(config := copy.deepcopy(self._config)):
            config.update(map_leaves(literal, sweep.jobs[0].config) | {"output_dir": shown})
            config.hydra.launcher = sweep.configs[0].launcher
            for key in ("callbacks", "job.env_set"):
                node = OmegaConf.to_container(OmegaConf.select(config.hydra, key))
                OmegaConf.update(config.hydra, key, map_leaves(withhold, node))
        folder = output_dir / ".launches" / self.id
        configs = CheckedConfigs(self.presets.loader.get_search_path(), folder)
        context = HydraContext(configs, portable(self._callbacks, config))
        handover = Handover(folder, configs, context, config, self._task)
        self.launcher = JobLauncher(handover, self.stop, self._observers)
        return handover

    def _with_shared_settings(self, job: Job, ledger: Path) -> Job:
        return replace(
            job,
            options=replace(job.options, wandb=self._options.wandb),
            config={**job.config, "wandb": asdict(self._options.wandb)},
            allowance=Allowance(
                ledger=ledger,
                budget_usd=self._options.budget_usd,
                total_ledger=self._options.output_dir.absolute() / TOTAL_LEDGER,
                total_budget_usd=self._options.total_budget_usd,
            ),
        )


def _sweep_name(sweep: CheckedSweep) -> str:
    """The same for the same runs, so that a resumed sweep keeps its W&B group."""
    specs = [job.spec for job in sweep.jobs]
    shared = ({spec.task.name for spec in specs}, {spec.policy.name for spec in specs})
    words = [sweep.configs[0].choices.get("experiment"), *(n.pop() for n in shared if len(n) == 1)]
    runs = digest(sorted(job.folder.path.name for job in sweep.jobs))
    return "-".join([*filter(None, words), runs[:6]])


def _remove_empty_folders(launch: Path) -> None:
    """Hydra makes a folder for every job, whether or not anything is written there."""
    for folder in (*(Path(each) for each, _, _ in os.walk(launch, topdown=False)), launch.parent):
        with suppress(OSError):
            folder.rmdir()
