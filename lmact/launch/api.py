"""The functions that scripts and notebooks call."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lmact.errors import LmactError
from lmact.launch import app
from lmact.launch.arguments import Arguments, parse_arguments, to_text
from lmact.launch.grid import expand
from lmact.launch.launching import Launch
from lmact.launch.presets import Presets
from lmact.launch.settings import read_settings
from lmact.results.schema import Summary
from lmact.run.jobs import Job
from lmact.tasks.base import Task
from lmact.tasks.env import TaskEnv


def evaluate(overrides: Sequence[str]) -> Summary:
    """Runs one setting, given as on the command line, and returns its summary.

    Bad input raises `LmactError`. A run that is skipped or cannot finish says so in its `status`.
    """
    return _launch(overrides, _only_one)[0]


def sweep(overrides: Sequence[str]) -> list[Summary]:
    """Like `evaluate`, for overrides that list several values."""
    return _launch(overrides, lambda jobs: None)


def _only_one(jobs: Sequence[Job]) -> None:
    if len(jobs) > 1:
        raise LmactError(f"These overrides make {len(jobs)} runs: use lmact.sweep.")


def _launch(overrides: Sequence[str], approve: Callable[[Sequence[Job]], None]) -> list[Summary]:
    launch = Launch(Presets(parse_arguments(overrides)), approve=approve)
    summaries = app.run(launch, app.embedded)
    # The caller's own loop over settings must not go on spending after a Ctrl-C.
    if launch.stop.reason:
        raise KeyboardInterrupt(f"{launch.stop.reason}; the same call continues where it stopped")
    return summaries


def make_task(name: str, config_dir: str | Path | None = None, **settings: Any) -> Task:
    config_dirs = [Path(config_dir).resolve()] if config_dir else []
    (config,) = expand(Arguments(overrides={"task": to_text(name)}, config_dirs=config_dirs))
    return read_settings(config.values | {"task": config.values["task"] | settings}).task


def make_env(
    task: str, modality: str | None = None, max_steps: int | None = None, **settings: Any
) -> TaskEnv:
    """A task as a Gymnasium environment. `settings` are its `task.*` keys, or `config_dir`."""
    made = make_task(task, **settings)
    made.check()
    if max_steps is not None and max_steps < 1:
        raise LmactError(f"max_steps={max_steps} is not valid: it should be at least 1.")
    return made.make_env(made.resolve_modality(modality), max_steps or made.max_steps)
