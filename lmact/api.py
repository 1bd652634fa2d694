"""The functions that scripts and notebooks call to play runs. The command line calls `play` too."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from lmact.config.arguments import Arguments
from lmact.config.grid import expand
from lmact.config.keywords import read_call
from lmact.config.presets import Presets
from lmact.errors import LmactError
from lmact.jobs import Job
from lmact.launch.launch import Launch
from lmact.runs import Run, Runs
from lmact.terminal.output import showing_warnings
from lmact.terminal.progress import progress_bar
from lmact.terminal.run_progress import RunProgress

_log = logging.getLogger(__name__)


def evaluate(
    overrides: Sequence[str] = (), *, config_dir: str | Path | None = None, **settings: Any
) -> Run:
    """Plays one run, or continues it if it is stored, and returns it.

    Args:
        overrides: Settings as on the command line, such as `["task=chess", "shots=4"]`.
        config_dir: A folder with presets of your own.
        settings: Any config key. `task`, `model` and `method` take a preset's name or an object.
            A group of keys takes a dict, as in `prompt={"layout": "chat"}`.

    Bad input raises `LmactError`. A run that is skipped or cannot finish says so in its `status`.
    """
    return _runs(read_call(overrides, settings, config_dir), _only_one)[0]


def sweep(
    overrides: Sequence[str] = (), *, config_dir: str | Path | None = None, **settings: Any
) -> Runs:
    """Like `evaluate`, for every combination of the settings that are given as lists."""
    return _runs(read_call(overrides, settings, config_dir, sweeps=True), lambda jobs: None)


def play(
    arguments: Arguments, approve: Callable[[Sequence[Job]], None], *, with_hydra: bool
) -> Launch:
    """Checks and plays all the runs of a command or a call, showing their progress.

    `approve` sees each batch once it is priced, and may raise. Hydra is needed only for its
    sweepers, launchers, callbacks and files.
    """
    presets = Presets(arguments)

    def begin(jobs: Sequence[Job]) -> None:
        bar.close()
        approve(jobs)
        progress.expect(jobs)

    with (
        progress_bar() as bar,
        closing(Launch(begin, bar, [progress := RunProgress(bar)])) as launch,
    ):
        if with_hydra:
            from lmact.hydra_app.app import run_with_hydra

            run_with_hydra(launch, presets)
        else:
            launch.run(expand(presets))
    if not launch.summaries:
        raise LmactError("The sweeper launched no job. Check the hydra.sweeper.* keys.")
    return launch


def _runs(arguments: Arguments, approve: Callable[[Sequence[Job]], None]) -> Runs:
    with showing_warnings():
        launch = play(arguments, approve, with_hydra=arguments.may_configure_hydra)
        # The caller's own loop over settings must not go on spending after a Ctrl-C.
        if reason := launch.stop.reason:
            raise KeyboardInterrupt(f"{reason}; the same call continues where it stopped")
        runs = Runs(Run(each, launch.specs[folder]) for folder, each in launch.summaries.items())
        _warn_of_unfinished(runs)
    return runs


def _warn_of_unfinished(runs: Runs) -> None:
    """A script that only reads the scores must still hear that some are missing."""
    for status in ("incomplete", "skipped"):
        if found := [run for run in runs if run["status"] == status]:
            which = f"{len(found)} of {len(runs)} runs are {status}, such as " if runs[1:] else ""
            _log.warning("%s%r: %s", which, found[0], found[0]["reason"])


def _only_one(jobs: Sequence[Job]) -> None:
    if len(jobs) > 1:
        raise LmactError(f"These settings make {len(jobs)} runs: use lmact.sweep.")
