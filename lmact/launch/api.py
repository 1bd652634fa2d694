"""The functions that scripts and notebooks call."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lmact.errors import LmactError
from lmact.launch.arguments import Arguments, parse_arguments
from lmact.launch.checking import prepared
from lmact.launch.grid import expand
from lmact.launch.settings import read_settings
from lmact.launch.sweep import Sweep
from lmact.results.folder import Summary
from lmact.run.stopping import Stop
from lmact.tasks.base import Task
from lmact.tasks.env import TaskEnv


def evaluate(overrides: Sequence[str]) -> Summary:
    """Runs one setting, given as on the command line, and returns its summary.

    Bad input raises `LmactError`. A run that is skipped or cannot finish says so in its `status`.
    """
    with prepared(parse_arguments(overrides)) as checked:
        if len(checked.jobs) > 1:
            raise LmactError(f"These overrides make {len(checked.jobs)} runs: use lmact.sweep.")
        return _launch(checked)[0]


def sweep(overrides: Sequence[str]) -> list[Summary]:
    """Like `evaluate`, for overrides that list several values."""
    with prepared(parse_arguments(overrides)) as checked:
        return _launch(checked)


def _launch(checked: Sweep) -> list[Summary]:
    summaries = checked.launch(stop=(stop := Stop()))
    # The caller's own loop over settings must not go on spending after a Ctrl-C.
    if stop.reason:
        raise KeyboardInterrupt(f"{stop.reason}; the same call continues where it stopped")
    return summaries


def make_task(name: str, config_dir: str | Path | None = None, **settings: Any) -> Task:
    overrides = {"task": [name], **{f"task.{key}": [value] for key, value in settings.items()}}
    config_dirs = (Path(config_dir).resolve(),) if config_dir else ()
    (config,) = expand(Arguments(overrides=dict(overrides), config_dirs=config_dirs))
    return read_settings(config.values).task


def make_env(
    task: str, modality: str | None = None, max_steps: int | None = None, **settings: Any
) -> TaskEnv:
    """A task as a Gymnasium environment. `settings` are its `task.*` keys, or `config_dir`."""
    made = make_task(task, **settings)
    made.check()
    if max_steps is not None and max_steps < 1:
        raise LmactError(f"max_steps={max_steps} is not valid: it should be at least 1.")
    return made.make_env(made.resolve_modality(modality), max_steps or made.max_steps)
