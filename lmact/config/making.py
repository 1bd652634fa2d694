"""Makes tasks, models and methods from their presets."""

from pathlib import Path
from typing import Any, cast, get_args

from lmact.config.building import build_target
from lmact.config.grid import expand_sources
from lmact.config.keywords import Preset, read_call, remember_preset
from lmact.config.presets import Presets
from lmact.errors import LmactError
from lmact.models.base import Model
from lmact.policies.base import Policy
from lmact.policies.method import Method
from lmact.tasks.base import Task
from lmact.tasks.env import TaskEnv
from lmact.tasks.splits import Split, check_split


def make_task(name: str, /, config_dir: str | Path | None = None, **settings: Any) -> Task:
    """The task that `task=name` chooses. `settings` are its `task.*` keys."""
    return cast(Task, _make("task", name, config_dir, settings, Task))


def make_model(
    name: str, /, config_dir: str | Path | None = None, **settings: Any
) -> Model | Policy:
    """The model or baseline that `model=name` chooses. `settings` are its `model.*` keys."""
    return cast(Model | Policy, _make("model", name, config_dir, settings, Policy, Model))


def make_method(name: str, /, config_dir: str | Path | None = None, **settings: Any) -> Method:
    """The method that `method=name` chooses. It gets its model when it is evaluated."""
    return cast(Method, _make("method", name, config_dir, settings, Method))


def make_env(
    task: str | Task,
    modality: str | None = None,
    max_steps: int | None = None,
    split: Split = "train",
    **settings: Any,
) -> TaskEnv:
    """A task as a Gymnasium environment. `settings` are its `task.*` keys, or `config_dir`.

    It resets to training starts and rules. `split="test"` gives those of the evaluation.
    """
    if split not in get_args(Split):
        raise LmactError(f"split={split} is not valid: it should be test, train or unseen.")
    made = as_task(task, **settings)
    made.check()
    if max_steps is not None and max_steps < 1:
        raise LmactError(f"max_steps={max_steps} is not valid: it should be at least 1.")
    check_split(made, split)
    env = made.make_env(made.resolve_modality(modality), max_steps or made.max_steps)
    env.split = split
    return env


def as_task(task: str | Task, /, config_dir: str | Path | None = None, **settings: Any) -> Task:
    """A preset's task or a `Task`, with its name filled in and its `settings` checked."""
    return cast(Task, _build("task", task, config_dir, settings, Task))


def _make(
    group: str, name: str, config_dir: str | Path | None, settings: dict[str, Any], *kinds: type
) -> object:
    if not isinstance(name, str):
        raise LmactError(f"make_{group} takes the name of a preset, not {name!r:.60}.")
    made = _build(group, name, config_dir, settings, *kinds)
    folder = Path(config_dir).expanduser().resolve() if config_dir else None
    remember_preset(made, Preset(name, settings, folder))
    return made


def _build(
    group: str,
    chosen: object,
    config_dir: str | Path | None,
    settings: dict[str, Any],
    *kinds: type,
) -> object:
    keywords = {group: chosen} | {f"{group}.{key}": value for key, value in settings.items()}
    (source,) = expand_sources(Presets(read_call((), keywords, config_dir)))
    return build_target(source.config[group], group, *kinds)
