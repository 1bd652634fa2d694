"""Turns the keyword arguments of `evaluate` and `sweep` into overrides."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lmact.config.arguments import Arguments, RunOverrides, Value, parse_arguments, to_text
from lmact.config.building import TARGET, changed_settings, with_names
from lmact.errors import LmactError
from lmact.models.base import Model
from lmact.policies.base import Policy
from lmact.policies.method import Method
from lmact.tasks.base import Task

# The keys that choose a preset, and the objects that may stand in its place.
_GROUPS: dict[str, tuple[type, ...]] = {
    "task": (Task,),
    "model": (Model, Policy),
    "method": (Method,),
    "prompt": (),
    "experiment": (),
}
_SEQUENCES = (list, tuple, range, np.ndarray)


class Preset(NamedTuple):
    """How `make_task` and its like made an object, so that it runs as its overrides would."""

    name: str
    settings: Mapping[str, Any]
    config_dir: Path | None


def remember_preset(component: object, preset: Preset) -> None:
    object.__setattr__(component, "_preset", preset)


def read_call(
    overrides: Sequence[str] | str,
    keywords: Mapping[str, Any],
    config_dir: str | Path | None = None,
    *,
    sweeps: bool = False,
) -> Arguments:
    """The arguments of a call. If it `sweeps`, each list among the `keywords` is an axis."""
    if not (isinstance(overrides, Sequence) and all(isinstance(each, str) for each in overrides)):
        raise LmactError(
            f"The first argument is a list of overrides, as in ['task=chess'], not "
            f"{overrides!r:.60}. Give an object by keyword, as in task=..."
        )
    words = overrides.split() if isinstance(overrides, str) else [*overrides]
    arguments = parse_arguments([*words, f"--config-dir={config_dir}"] if config_dir else words)
    for key, value in _leaves(keywords):
        is_axis = isinstance(value, _SEQUENCES) and (sweeps or key in (*_GROUPS, "shots", "seed"))
        if is_axis and not sweeps:
            raise LmactError(f"{key} has several values, which make several runs: use lmact.sweep.")
        if not (values := list(value) if is_axis else [value]):
            raise LmactError(f"The sweep over {key} has no values.")
        if key.startswith("hydra") or (key in _GROUPS and all(type(v) is str for v in values)):
            arguments.overrides[key] = ",".join(map(to_text, values))
        else:
            arguments.axes.append([_overrides(key, each, arguments) for each in values])
    arguments.is_call = bool(keywords)
    return arguments


def _leaves(keywords: Mapping[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    """`prompt={"layout": "chat"}` sets `prompt.layout`, and leaves the group's other keys."""
    leaves = []
    for key, value in keywords.items():
        is_group = isinstance(value, Mapping) and TARGET not in value
        if is_group and all(isinstance(each, str) and "." not in each for each in value):
            leaves += _leaves(value, f"{prefix}{key}.")
        else:
            leaves.append((f"{prefix}{key}", value))
    return leaves


def _overrides(key: str, value: Any, arguments: Arguments) -> RunOverrides:
    if key.endswith("api_key"):
        parse_arguments([f"{key}=none"])
    if key not in _GROUPS:
        return {key: Value(_as_data(value), _as_code(value))}
    if isinstance(value, str) or (value is None and key == "experiment"):
        return {key: to_text(value)}
    if isinstance(value, Mapping) and TARGET not in value:
        return _all_overrides({key: value}, arguments)
    if not isinstance(value, _GROUPS[key]):
        raise LmactError(f"{key}={_as_code(value):.60} is not valid: {_expected(key, value)}.")
    if preset := vars(value).get("_preset"):
        if preset.config_dir and preset.config_dir not in arguments.config_dirs:
            arguments.config_dirs.append(preset.config_dir)
        return {key: to_text(preset.name)} | _all_overrides({key: preset.settings}, arguments)
    node = _as_data(value)
    if key != "method" or not isinstance(value, Method):
        return {key: Value(node, _as_code(value))}
    # `model=` names a method's model, unless the object brings its own.
    model, name = node.pop("model"), node.pop("name")
    node["preset"] = node["preset"] or name
    own = _overrides("model", value.model, arguments) if model else {}
    return own | {key: Value(node, _as_code(value))}


def _all_overrides(keywords: Mapping[str, Any], arguments: Arguments) -> RunOverrides:
    each = (_overrides(key, value, arguments) for key, value in _leaves(keywords))
    return {key: value for overrides in each for key, value in overrides.items()}


def _expected(key: str, value: Any) -> str:
    kinds = _GROUPS[key]
    if isinstance(value, type) and issubclass(value, kinds):
        return f"it is a class. Give an object, as in {key}={value.__name__}()"
    if key == "model" and callable(value):
        return "wrap a function with lmact.Model.from_function or lmact.Policy.from_function"
    return " or ".join(["it should be a preset's name", *(f"an lmact.{k.__name__}" for k in kinds)])


def _as_data(value: Any) -> Any:
    """A value as a config holds it. An object of lmact's kinds becomes a node of its settings."""
    if isinstance(value, Task | Model | Policy):
        fields = (field.name for field in dataclasses.fields(value) if field.init)
        node = {name: _as_data(getattr(value, name)) for name in fields}
        return with_names({TARGET: type(value), **node})
    if dataclasses.is_dataclass(value) and type(value).__module__.startswith("lmact."):
        return {name: _as_data(each) for name, each in changed_settings(value).items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


def _as_code(value: Any) -> str:
    """Python code that gives the value, where its classes and functions are defined."""
    if preset := getattr(value, "_preset", None):
        group = (
            "method"
            if isinstance(value, Method)
            else "task"
            if isinstance(value, Task)
            else "model"
        )
        settings = {
            **preset.settings,
            **({"config_dir": preset.config_dir} if preset.config_dir else {}),
        }
        return _call(f"lmact.make_{group}", [repr(preset.name)], settings)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        settings = changed_settings(value)
        if maker := getattr(value, "made_by", None):
            return _call(maker, [_as_code(settings.pop("function"))], settings)
        return _call(type(value).__name__, [], settings)
    if callable(value) and hasattr(value, "__name__"):
        return str(value.__name__)
    return repr(_as_data(value))


def _call(function: str, positional: Sequence[str], settings: Mapping[str, Any]) -> str:
    named = (f"{name}={_as_code(each)}" for name, each in settings.items())
    return f"{function}({', '.join([*positional, *named])})"
