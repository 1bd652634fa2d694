"""One launch: what its jobs share, and how the checked jobs reach the launcher that was chosen."""

import copy
import gc
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext, RunMode, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict

from lmact.core import digest
from lmact.demos.making import Progress, no_progress
from lmact.errors import LmactError
from lmact.launch.arguments import from_hydra
from lmact.launch.building import TARGET, build
from lmact.launch.checking import CheckedSweep, checked
from lmact.launch.cluster import parallel
from lmact.launch.cluster.job_configs import CheckedConfigs, portable
from lmact.launch.cluster.stock import release_workers, run_with_stock_launcher
from lmact.launch.grid import JobConfig, configure, expand_sweep
from lmact.launch.hydra_settings import CLUSTERS, is_ours, launch_config
from lmact.launch.placeholders import is_secret, literal, map_leaves, withhold
from lmact.launch.presets import Presets
from lmact.results.folder import RunFolder
from lmact.results.observer import Observer
from lmact.results.schema import Summary
from lmact.run.jobs import Job, run_job
from lmact.run.runner import Allowance, describe_failure
from lmact.run.stopping import Stop, stopping_on_signals
from lmact.tracking.hooks import log_sweep
from lmact.tracking.sync import stop_workers

# A stock launcher keeps two whole configs for each job of a batch, and makes one SLURM array of it.
_STOCK_BATCH = 500
_JOBS_BETWEEN_COLLECTIONS = 20
# Hydra builds the plug-ins and calls the task function, so this is how they find their launch.
current_launch: ContextVar["Launch"] = ContextVar("launch")


class NoScore(LmactError):
    """A job's run is skipped or incomplete. The mean of a few episodes must not pass for it."""


def score_of(summary: Mapping[str, Any]) -> float:
    if summary["status"] != "complete":
        raise NoScore(f"the run is {summary['status']}: {summary['reason']}")
    return float(summary["score_mean"])


@dataclass
class Launch:
    """Enter it around the Hydra application. One budget and one W&B group cover all its batches."""

    presets: Presets
    # Sees each checked batch before it starts, and may raise.
    approve: Callable[[Sequence[Job]], None]
    progress: Progress = no_progress
    observers: Sequence[Observer] = ()
    stop: Stop = field(default_factory=Stop)
    summaries: dict[RunFolder, Summary] = field(default_factory=dict)
    # Why another sweeper gave up its search, if it did.
    cut_short: str | None = None
    first_job: Job | None = None

    def __enter__(self) -> None:
        self._token = current_launch.set(self)
        self._context: HydraContext | None = None
        self._jobs: dict[int, Job] = {}
        self._results: dict[int, Summary] = {}
        self._count = 0

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        current_launch.reset(self._token)
        runs = list(self.summaries.values())
        # Optuna raises a failed trial's error, or its own if there is no best trial to name.
        no_best = isinstance(error, Exception) and runs and all(r["reason"] for r in runs)
        if isinstance(error, NoScore) or (no_best and not is_ours(self._config)):
            self.cut_short = f"The search ended early: {str(error).rstrip('.')}."
        try:
            if self.first_job and len(runs) > 1 and not self.stop.reason:
                options = self.first_job.options
                log_sweep(options.wandb, runs, options.output_dir)
        finally:
            stop_workers()
            if self.first_job:
                _remove_empty_folders(self._folder)
                if "joblib" in self._target:
                    release_workers()
        return bool(self.cut_short)

    def setup(self, context: HydraContext, task: TaskFunction, config: DictConfig) -> None:
        """The first plug-in that Hydra builds tells the launch what Hydra gave it."""
        if self._context is None:
            self._context, self._task, self._config = context, task, config
            OmegaConf.copy_cache(config, self.presets.resolver_cache)

    def sweep(self, arguments: Sequence[str]) -> list[JobReturn]:
        typed = self.presets.arguments.overrides
        overrides = {key: typed[key] for key in typed if key.startswith(("hydra.", "hydra/"))}
        return self._run(expand_sweep(self.presets, overrides | from_hydra(arguments)))

    def run_trials(self, trials: Sequence[Sequence[str]]) -> list[JobReturn]:
        """Runs a batch that another sweeper chose."""
        shared = self.presets.composed_by_hydra(self.presets.arguments.overrides, sweeps=False)
        returns = self._run([configure(self.presets, shared | from_hydra(t))[0] for t in trials])
        Path(self._config.hydra.sweep.dir).mkdir(parents=True, exist_ok=True)
        if self.stop.reason:
            raise NoScore(self.stop.reason)
        return returns

    def run_here(self, number: int) -> Summary:
        job = self._jobs[number]
        if self.stop.reason and not job.skipped:
            summary = job.summary_without_running(self.stop.reason)
        else:
            # A copy, so that what a run caches is not kept until the sweep ends.
            summary = run_job(replace(job, spec=replace(job.spec)), self.stop, self.observers)
        self._results[number] = summary
        # A run freezes the garbage collector, whose counts then never call for a full collection.
        if number % _JOBS_BETWEEN_COLLECTIONS == _JOBS_BETWEEN_COLLECTIONS - 1:
            gc.collect()
        return summary

    def run_on_cluster(self, overrides: Sequence[Sequence[str]], first: int) -> list[JobReturn]:
        """What our own launchers do with a batch."""
        jobs = {number: self._jobs[number] for number in range(first, first + len(overrides))}
        remote = parallel.Handover(self._folder, self._configs, self._hydra_parts)
        self._results |= self._cluster.launch(jobs, remote, self.stop, self.observers)
        return [_as_return(self._results.get(n) or self.run_here(n)) for n in jobs]

    def _run(self, configs: Sequence[JobConfig]) -> list[JobReturn]:
        """Checks and runs the jobs. Returns the outcome of each config, in order."""
        assert self._context
        with checked(configs, self.progress) as sweep:
            if self.first_job is None:
                self._begin(sweep)
            self.approve(sweep.jobs)
            is_single = len(configs) == 1 and not self.presets.arguments.multirun
            hooks = self._context.callbacks if is_single and is_ours(self._config) else None
            about = {
                "config": self._hydra_parts[1],
                "config_name": self._config.hydra.job.config_name,
            }
            if hooks:
                hooks.on_run_start(**about)
            with stopping_on_signals(self.stop):
                self._hand_over(sweep)
        returns = [
            _as_return(
                {"status": "skipped", "reason": job.skipped}
                if job.skipped
                else self.summaries[job.folder]
            )
            for job in sweep.unmerged
        ]
        if hooks:
            hooks.on_run_end(**about, job_return=returns[0])
        return returns

    def _begin(self, sweep: CheckedSweep) -> None:
        """Settles what holds for the whole launch, and builds the launcher."""
        assert self._context
        job, first, config = sweep.jobs[0], sweep.configs[0], self._config
        if launch_config(self.presets).hydra.mode == RunMode.RUN and len(sweep.jobs) > 1:
            raise LmactError(
                f"hydra.mode=RUN is for one job, and this sweep has {len(sweep.jobs)}."
            )
        output_dir = job.options.output_dir.absolute()
        OmegaConf.copy_cache(self.presets.resolver_cache, config)
        with open_dict(config):
            config.output_dir = withhold(literal(str(output_dir)))
            config.launch = "${now:%Y%m%d-%H%M%S-%f}"
            self._folder = output_dir / ".launches" / config.pop("launch")
        self._configs = CheckedConfigs(self.presets.loader.get_search_path(), self._folder)
        master = copy.deepcopy(config)
        with open_dict(master):
            master.update(map_leaves(literal, job.config) | {"output_dir": config.output_dir})
            master.hydra.launcher = first.launcher
        settings: Any = OmegaConf.to_container(master.hydra.launcher, resolve=True)
        for key, value in settings.items():
            if map_leaves(is_secret, value) != map_leaves(lambda _: False, value):
                raise LmactError(
                    f"hydra.launcher.{key} holds a secret, which would be written into the job's "
                    "files. Export it in this shell instead: jobs inherit the environment."
                )
        self._target = str(settings.pop(TARGET))
        if self._target in CLUSTERS:
            self._cluster = build(CLUSTERS[self._target], settings, "hydra.launcher")
        context = HydraContext(self._configs, portable(self._context.callbacks, master))
        self._hydra_parts = (context, master, self._task)
        try:
            self._launcher = Plugins.instance().instantiate_launcher(context, self._task, master)
        except (RuntimeError, ImportError) as error:
            cause = " ".join(str(error).split())
            raise LmactError(f"Cannot use hydra.launcher: {cause}. Install its plug-in.") from None
        # A single run keeps the W&B group of the sweep that it was last part of.
        is_sweep = len(sweep.jobs) > 1 or not is_ours(config)
        group = job.options.wandb.group or (_sweep_name(sweep) if is_sweep else None)
        wandb = replace(job.options.wandb, group=group)
        self.first_job = replace(job, options=replace(job.options, wandb=wandb))

    def _hand_over(self, sweep: CheckedSweep) -> None:
        in_process = self._target.endswith(".BasicLauncher")
        is_stock = not in_process and self._target not in CLUSTERS
        # Hydra numbers a batch in a row, and a stock launcher gets only jobs with work to do.
        pairs = list(zip(sweep.jobs, sweep.configs, strict=True))
        pairs.sort(key=lambda pair: is_stock and not parallel.has_work(pair[0]))
        numbers = range(self._count, self._count + len(pairs))
        self._count = numbers.stop
        self._jobs = {n: self._joined(job) for n, (job, _) in zip(numbers, pairs, strict=True)}
        words = {
            n: self._configs.add(n, self._jobs[n].config, config.choices, config.overrides)
            for n, (_, config) in zip(numbers, pairs, strict=True)
        }
        sent = [n for n in numbers if not is_stock or parallel.has_work(self._jobs[n])]
        size = self._config.hydra.sweeper.get("max_batch_size") or (is_stock and _STOCK_BATCH)
        size = 1 if in_process else size or len(pairs)
        for batch in (sent[start : start + size] for start in range(0, len(sent), size)):
            if self.stop.reason:
                break

            def launch(batch: list[int] = batch) -> Sequence[JobReturn]:
                return self._launcher.launch([words[n] for n in batch], batch[0])

            if is_stock:
                remote = parallel.Handover(self._folder, self._configs, self._hydra_parts)
                jobs = {n: self._jobs[n] for n in batch}
                self._results |= run_with_stock_launcher(launch, jobs, remote, self.stop)
            elif in_process:
                try:
                    launch()
                except OSError as error:
                    reason = describe_failure(error, self._folder)
                    self._results.setdefault(
                        batch[0], self._jobs[batch[0]].summary_without_running(reason)
                    )
            else:
                launch()
        done = {self._jobs[n].folder: self._results.get(n) or self.run_here(n) for n in numbers}
        self.summaries |= {job.folder: done[job.folder] for job in sweep.jobs}

    def _joined(self, job: Job) -> Job:
        """The job with the launch's W&B group and budget."""
        assert self.first_job
        options = self.first_job.options
        return replace(
            job,
            options=replace(job.options, wandb=options.wandb),
            config={**job.config, "wandb": asdict(options.wandb)},
            allowance=Allowance(ledger=self._folder, budget_usd=options.budget_usd),
        )


def _sweep_name(sweep: CheckedSweep) -> str:
    """The same for the same runs, so that a resumed sweep keeps its W&B group."""
    specs = [job.spec for job in sweep.jobs]
    shared = ({spec.task.name for spec in specs}, {spec.policy.name for spec in specs})
    words = [sweep.configs[0].choices.get("experiment"), *(n.pop() for n in shared if len(n) == 1)]
    runs = digest(sorted(job.folder.path.name for job in sweep.jobs))
    return "-".join([*filter(None, words), runs[:6]])


def _as_return(summary: Mapping[str, Any]) -> JobReturn:
    try:
        return JobReturn(status=JobStatus.COMPLETED, _return_value=score_of(summary))
    except NoScore as error:
        return JobReturn(status=JobStatus.FAILED, _return_value=error.with_traceback(None))


def _remove_empty_folders(launch: Path) -> None:
    """Hydra makes a folder for every job, whether or not anything is written there."""
    for folder in (*(Path(each) for each, _, _ in os.walk(launch, topdown=False)), launch.parent):
        with suppress(OSError):
            folder.rmdir()
