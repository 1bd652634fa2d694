"""The Hydra application: its task function, and the ways into it."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import hydra
from hydra._internal.hydra import Hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime, env_override
from hydra.types import RunMode
from omegaconf import DictConfig

from lmact.launch.arguments import first_value
from lmact.launch.cluster.worker import JobFiles, redacting_logs, run_from_files
from lmact.launch.config_files import searching
from lmact.launch.grid import ONE_PER_LAUNCH, expand_sweep, grid_and_arms
from lmact.launch.hydra_settings import is_ours, required_overrides
from lmact.launch.launching import Launch, current_launch, score_of
from lmact.launch.presets import Presets, explaining
from lmact.launch.settings import read_settings
from lmact.results.schema import Summary
from lmact.system import CONF


def run_task(config: DictConfig) -> float:
    """Runs one job and returns its mean score. It raises unless the run is complete."""
    number = config.launch.number
    if launch := current_launch.get(None):
        return score_of(launch.launcher.run_here(number))
    return score_of(run_from_files(JobFiles(Path(config.launch.folder), number)))


def main(presets: Presets, words: Sequence[str]) -> None:
    """`hydra.main`, which reads the process's command line."""
    name = presets.arguments.config_name
    argv, sys.argv = sys.argv, ["lmact", *words]
    running, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    # Every launch is a multirun. Hydra would compose the whole config once more to find that out.
    get_mode, Hydra.get_mode = Hydra.get_mode, lambda *_, **__: RunMode.MULTIRUN  # type: ignore
    try:
        # Without this variable Hydra prints any error with a traceback, and exits.
        with searching(presets.arguments.config_dirs), env_override({"HYDRA_FULL_ERROR": "1"}):
            hydra.main(str(CONF), name, version_base="1.3")(run_task)()
    finally:
        sys.argv, GlobalHydra.instance().hydra = argv, running
        Hydra.get_mode = get_mode  # type: ignore[method-assign]


def embedded(presets: Presets, words: Sequence[str]) -> None:
    """What `hydra.main` comes to, for a caller whose command line and Hydra state are its own."""
    name, config = JobRuntime().get("name"), HydraConfig.instance().cfg
    try:
        Hydra("lmact", presets.loader).multirun(presets.arguments.config_name, run_task, [*words])
    finally:
        JobRuntime().set("name", name)
        HydraConfig.instance().cfg = config


def run(launch: Launch, start: Callable[[Presets, Sequence[str]], None] = main) -> list[Summary]:
    """Lets Hydra run the launch, and returns the summary of each of its runs."""
    presets = launch.presets
    config, overrides = launch.settings, presets.arguments.overrides
    if not is_ours(config):
        # Another sweeper knows neither our syntax nor our keys, so a mistake must be found here.
        overrides, _ = grid_and_arms(presets, overrides)
        whole = {k for k in overrides if presets.options(k) or k.startswith(ONE_PER_LAUNCH)}
        sample = {k: v if k in whole else first_value(k, v) for k, v in overrides.items()}
        for each in expand_sweep(presets, sample, one_each=True):
            read_settings(each.values)
    # This is how a bad range or a plug-in that is not installed is refused.
    errors = explaining("the config", *[ValueError, RuntimeError] * (not is_ours(config)))
    with errors, launch, redacting_logs():
        start(presets, [*presets.words(overrides), *required_overrides(config, launch.id)])
    return list(launch.summaries.values())
