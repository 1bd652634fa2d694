"""Lets Hydra run a launch: `hydra.main`, its task function, and what lmact's plug-ins do."""

import copy
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import hydra
from hydra.core.utils import JobReturn, JobStatus, env_override
from hydra.types import HydraContext, RunMode, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict

from lmact.cluster.job_configs import CheckedConfigs, portable
from lmact.cluster.parallel import Handover
from lmact.cluster.worker import JobFiles, run_from_files
from lmact.config.arguments import first_value, from_hydra
from lmact.config.grid import ONE_PER_LAUNCH, expand, grid_and_arms, trial_spec
from lmact.config.placeholders import literal, map_leaves, withhold
from lmact.config.presets import Presets, explaining, own_hydra_state
from lmact.errors import LmactError, redacting_logs
from lmact.hydra_app.launchers import JobLauncher
from lmact.hydra_app.settings import is_ours, launch_config, launcher_node, required_overrides
from lmact.jobs import Job
from lmact.launch.launch import Launch
from lmact.results.schema import Summary
from lmact.run.spec import RunSpec
from lmact.system import CONF

# Hydra builds the plug-ins and calls the task function, so this is how they find their sweep.
current_sweep: ContextVar["HydraSweep"] = ContextVar("sweep")


class NoScore(LmactError):
    """A job's run is skipped or incomplete. The mean of a few episodes must not pass for it."""


def run_task(config: DictConfig) -> float:
    """Runs one job and returns its mean score. It raises unless the run is complete."""
    number = config.launch.number
    if (sweep := current_sweep.get(None)) and sweep.launcher:
        return _score(sweep.launcher.run_here(number))
    return _score(run_from_files(JobFiles(Path(config.launch.folder), number)))


def main(presets: Presets, words: Sequence[str]) -> None:
    """`hydra.main`, with `words` for the command line that it reads."""
    name = presets.arguments.config_name
    argv, sys.argv = sys.argv, ["lmact", *words]
    try:
        # Without this variable Hydra prints any error with a traceback, and exits.
        with own_hydra_state(presets.arguments), env_override({"HYDRA_FULL_ERROR": "1"}):
            hydra.main(str(CONF), name, version_base="1.3")(run_task)()
    finally:
        sys.argv = argv


def run_with_hydra(launch: Launch, presets: Presets) -> None:
    """Hydra's sweeper chooses the runs, and its launcher starts them."""
    config, overrides = launch_config(presets), presets.arguments.overrides
    kinds: tuple[type[Exception], ...] = ()
    if not is_ours(config):
        # Another sweeper knows neither our syntax nor our keys, so a mistake must be found here.
        overrides, _ = grid_and_arms(presets, overrides)
        whole = {k for k in overrides if presets.options(k) or k.startswith(ONE_PER_LAUNCH)}
        sample = {k: v if k in whole else first_value(k, v) for k, v in overrides.items()}
        expand(presets, sample, one_each=True)
        # This is how a bad range or a plug-in that is not installed is refused.
        kinds = (ValueError, RuntimeError)
    with explaining("the config", *kinds), HydraSweep(launch, presets), redacting_logs():
        main(presets, [*presets.words(overrides), *required_overrides(config, launch.id)])


def as_job_return(summary: Mapping[str, Any]) -> JobReturn:
    try:
        return JobReturn(status=JobStatus.COMPLETED, _return_value=_score(summary))
    except NoScore as error:
        return JobReturn(status=JobStatus.FAILED, _return_value=error.with_traceback(None))


def _score(summary: Mapping[str, Any]) -> float:
    if summary["status"] != "complete":
        raise NoScore(f"the run is {summary['status']}: {summary['reason']}")
    return float(summary["score_mean"])


class HydraSweep:
    """Passes what the sweeper chooses to a launch, and its jobs to Hydra's launcher."""

    def __init__(self, launch: Launch, presets: Presets) -> None:
        self._launch, self._presets = launch, presets
        # Built for the first batch.
        self.launcher: JobLauncher | None = None
        self._is_single = False

    def __enter__(self) -> None:
        self._token = current_sweep.set(self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        current_sweep.reset(self._token)
        if self.launcher:
            self.launcher.close()
            _remove_empty_folders(self._launch.folder)
        runs = list(self._launch.summaries.values())
        # Optuna raises a failed trial's error, or a ValueError if it has no best trial to name.
        no_best = isinstance(error, ValueError) and runs and all(run["reason"] for run in runs)
        if isinstance(error, NoScore) or no_best:
            self._launch.cut_short = True
            logging.getLogger(__name__).warning("The search ended early: %s", error)
        return self._launch.cut_short

    def setup(self, context: HydraContext, task: TaskFunction, config: DictConfig) -> None:
        """Takes what Hydra gives to the sweeper."""
        self._callbacks, self._task, self._config = context.callbacks, task, config
        OmegaConf.copy_cache(config, self._presets.resolver_cache)

    def sweep(self) -> list[JobReturn]:
        """Runs the whole grid."""
        specs = expand(self._presets)
        self._is_single = len(specs) == 1 and not self._presets.arguments.multirun
        returns = self._run(specs, is_search=False)
        if self._is_single and self.launcher:
            name = self._presets.arguments.config_name
            self._callbacks.on_run_end(
                self.launcher.config, config_name=name, job_return=returns[0]
            )
        return returns

    def run_trials(self, trials: Sequence[Sequence[str]]) -> list[JobReturn]:
        """Runs a batch that another sweeper chose."""
        specs = [trial_spec(self._presets, from_hydra(each)) for each in trials]
        returns = self._run(specs, is_search=True)
        # The sweeper counts on its launcher to have made this.
        Path(self._config.hydra.sweep.dir).mkdir(parents=True, exist_ok=True)
        if self._launch.stop.reason:
            raise NoScore(self._launch.stop.reason)
        return returns

    def _run(self, specs: Sequence[RunSpec], *, is_search: bool) -> list[JobReturn]:
        self._launcher_node = launcher_node(self._presets, (spec.source for spec in specs))
        summaries = self._launch.run(specs, self._start, is_search=is_search)
        returns = list(map(as_job_return, summaries))
        for spec, outcome in zip(specs, returns, strict=True):
            outcome.overrides = spec.source.words()
        return returns

    def _start(self, jobs: Sequence[Job]) -> list[Summary]:
        if not self.launcher:
            if launch_config(self._presets).hydra.mode == RunMode.RUN and len(jobs) > 1:
                raise LmactError(f"hydra.mode=RUN is for one job, and this sweep has {len(jobs)}.")
            self.launcher = JobLauncher(self._handover(jobs[0]), self._launch)
            if self._is_single:
                name = self._presets.arguments.config_name
                self._callbacks.on_run_start(self.launcher.config, config_name=name)
        return self.launcher.run(jobs)

    def _handover(self, first: Job) -> Handover:
        """Settles the config that Hydra's launcher is given."""
        OmegaConf.copy_cache(self._presets.resolver_cache, self._config)
        with open_dict(self._config):
            self._config.output_dir = shown = withhold(literal(str(first.spec.output_dir)))
        with open_dict(config := copy.deepcopy(self._config)):
            config.update(map_leaves(literal, first.config) | {"output_dir": shown})
            config.hydra.launcher = self._launcher_node
            for key in ("callbacks", "job.env_set"):
                node = OmegaConf.to_container(OmegaConf.select(config.hydra, key))
                OmegaConf.update(config.hydra, key, map_leaves(withhold, node))
        configs = CheckedConfigs(self._launch.folder)
        context = HydraContext(configs, portable(self._callbacks, config))  # type: ignore[arg-type]
        return Handover(self._launch.folder, configs, context, config, self._task)


def _remove_empty_folders(launch: Path) -> None:
    """Hydra makes a folder for every job, whether or not anything is written there."""
    for folder in (*(Path(each) for each, _, _ in os.walk(launch, topdown=False)), launch.parent):
        with suppress(OSError):
            folder.rmdir()
