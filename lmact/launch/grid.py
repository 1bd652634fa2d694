"""Expands a command line, and the experiment that it names, into one config for each job."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from lmact.errors import LmactError
from lmact.launch.arguments import (
    MOST_JOBS,
    TOO_MANY_JOBS,
    Arguments,
    Overrides,
    is_sweep,
    parse_override,
    parse_params,
    read_value,
    sweep_values,
    to_text,
)
from lmact.launch.building import TARGET, holds_text, may_hold, setting_names, target_class, unknown
from lmact.launch.hydra_settings import launch_config, launcher_node
from lmact.launch.placeholders import as_number, as_written, map_leaves
from lmact.launch.presets import Presets
from lmact.launch.settings import read_settings
from lmact.models.base import Model
from lmact.prompts.builder import PromptSettings
from lmact.results.labels import flatten
from lmact.run.spec import Options

ONE_PER_LAUNCH = ("budget_usd", "total_budget_usd", "output_dir", "wandb")
_COMPONENTS = ("task", "model", "method")


@dataclass(frozen=True, kw_only=True)
class JobConfig:
    # Resolved, and without Hydra's own keys.
    values: dict[str, Any]
    # Those that apply to this job, one value each.
    overrides: Overrides
    # The preset chosen in each config group.
    choices: dict[str, Any]
    launcher: dict[str, Any]
    # The `task.*`, `model.*` and `method.*` keys whose values are not those of their presets.
    changed: dict[str, Any]


def expand(arguments: Arguments) -> list[JobConfig]:
    """The config of each job of a command line."""
    launch_config(presets := Presets(arguments))
    return expand_sweep(presets, arguments.overrides)


def expand_sweep(presets: Presets, typed: Overrides, *, one_each: bool = False) -> list[JobConfig]:
    """With `one_each`, a point of the grid must be one job, since a trial has one score."""
    configs: list[JobConfig] = []
    lacking: dict[str, LmactError] = {}
    for overrides in _combinations(presets, typed):
        config, refused = configure(presets, overrides)
        configs += _each_modality(config)
        lacking = refused | lacking
        if one_each and (configs[-1] is not config or grid_and_arms(presets, overrides)[1]):
            raise LmactError(
                "arms and modality=all need lmact's own sweeper. Leave one of them out."
            )
    # A key that only some of the swept tasks, models or methods have applies to those.
    for key, error in lacking.items():
        if not any(key in config.overrides for config in configs):
            raise error
    for config in configs:
        for key in ONE_PER_LAUNCH:
            if str(config.values.get(key)) != str(configs[0].values.get(key)):
                raise LmactError(f"{key} holds for the whole launch: give it one value, no commas.")
        if config.launcher != configs[0].launcher:
            raise LmactError("hydra/launcher and its keys take one value for the whole launch.")
    return configs


def grid_and_arms(presets: Presets, typed: Overrides) -> tuple[Overrides, list[Any]]:
    """The config's `hydra.sweeper.params` with the typed overrides on top, and its `arms`."""
    tree = presets.tree(presets.composed_by_hydra(typed, sweeps=False))
    params, arms = tree["hydra"]["sweeper"].get("params") or {}, tree.get("arms") or []
    if not (isinstance(arms, list) and all(isinstance(arm, list) for arm in arms)):
        raise LmactError("arms is a list of lists of overrides, as in [[shots=0], [seed=1]].")
    if not isinstance(params, dict):
        raise LmactError("hydra.sweeper.params is a group of keys, as in `shots: 0,1`.")
    return parse_params(params) | typed, arms


def _combinations(presets: Presets, typed: Overrides) -> Iterator[Overrides]:
    text = typed.get("experiment")
    for experiment in sweep_values("experiment", text, presets.options("experiment")):
        grid, arms = grid_and_arms(presets, typed | ({"experiment": experiment} if text else {}))
        axes = {key: sweep_values(key, each, presets.options(key)) for key, each in grid.items()}
        if math.prod(map(len, axes.values())) * max(len(arms), 1) > MOST_JOBS:
            raise LmactError(TOO_MANY_JOBS)
        for combination in itertools.product(*axes.values()):
            overrides = dict(zip(axes, combination, strict=True))
            yield from (_with_arm(overrides, arm) for arm in arms or [[]])


def _with_arm(overrides: Overrides, arm: Iterable[Any]) -> Overrides:
    """An arm's overrides come last. `key=${other}` takes the value that `other` is swept with."""
    combined = dict(overrides)
    for word in map(as_written, arm):
        key, text = parse_override(word)
        if is_sweep(text):
            raise LmactError(f"An arm sets one value for each key, unlike {key}={text}.")
        other = re.fullmatch(r"'\$\{([\w.]+)\}'", str(text))
        if other and other[1] in overrides:
            combined[key] = overrides[other[1]]
            below = {k.removeprefix(other[1]): v for k, v in overrides.items()}
            combined |= {key + rest: v for rest, v in below.items() if rest.startswith(".")}
        else:
            combined[key] = text
    return combined


def _each_modality(config: JobConfig) -> list[JobConfig]:
    """`modality=all` stands for each modality of the job's own task."""
    if str(config.values.get("modality")).lower() != "all":
        return [config]
    changes = [
        {"modality": m} for m in read_settings(config.values | {"modality": None}).task.modalities
    ]
    return [
        replace(config, values=config.values | c, overrides=config.overrides | c) for c in changes
    ]


def configure(presets: Presets, overrides: Overrides) -> tuple[JobConfig, dict[str, LmactError]]:
    """Also returns the error for each key that this job's task, model or method lacks."""
    composed = presets.composed_by_hydra(overrides)
    tree = presets.tree(composed)
    hydra, _ = tree.pop("hydra"), tree.pop("arms", None)
    launcher, choices = launcher_node(presets, composed, hydra), hydra["runtime"]["choices"]
    if not all(isinstance(tree.get(group), dict) for group in (*_COMPONENTS, "prompt")):
        raise LmactError(
            "task, model, method and prompt choose presets under `defaults:` or in the grid."
        )
    plain = _plain_presets(presets, composed, choices)
    refused = {}
    # A preset such as `model.player=x`, or a class, is chosen before its own keys are set.
    # A method's come last, since its further models start as copies of `model`.
    own = [key for key in overrides if key not in composed]
    own.sort(key=lambda key: (key.startswith("method."), key.count("."), not key.endswith(TARGET)))
    for key in own:
        if error := _set(presets, tree, plain, key, overrides[key]):
            refused[key] = error
    if as_number(tree.get("replay")) is True and "shots" not in overrides:
        tree["shots"] = tree["shots"] or 1
    before, after = (
        flatten({g: _spelled(each, [g]) for g in _COMPONENTS}) for each in (plain, tree)
    )
    values = presets.resolve(
        {key: _spelled(tree, [key]) for key in tree}, presets.compose(composed)
    )
    resolved = flatten(values)
    config = JobConfig(
        values=values,
        overrides={key: text for key, text in overrides.items() if key not in refused},
        choices=choices,
        launcher=launcher,
        changed={k: resolved.get(k, v) for k, v in after.items() if before.get(k) != v},
    )
    return config, refused


def _plain_presets(
    presets: Presets, composed: Overrides, choices: dict[str, Any]
) -> dict[str, Any]:
    """The job's task and model as their presets have them, however they were chosen."""
    if choices.get("experiment") or presets.arguments.config_name != "config":
        searchpath = presets.compose(composed).hydra.searchpath
        composed = {k: v for k, v in composed.items() if k != "experiment" and "hydra" not in k}
        composed |= {group: to_text(choices[group]) for group in _COMPONENTS if choices.get(group)}
        composed |= {"hydra.searchpath": to_text(list(searchpath))} if searchpath else {}
    plain = presets.tree(composed, "config")
    for key, name in choices.items():
        nested = re.fullmatch(r"(task|model)@\1\.(\w+)", key)
        if nested and name and name != plain["hydra"]["runtime"]["choices"].get(key):
            _nest_preset(presets, plain, nested[1], nested[2], name)
    return plain


def _nest_preset(presets: Presets, plain: dict[str, Any], group: str, key: str, name: Any) -> None:
    """A preset's name says it all: in `model.player=x`, the keys of x are not changes."""
    if isinstance(before := plain[group].get(key), dict):
        preset = presets.tree({_source(group): to_text(name)}, "config")[_source(group)]
        plain[group][key] = preset | {"name": before.get("name")}


def _source(group: str) -> str:
    """The group whose presets can be nested in this one's."""
    return "model" if group == "method" else group


def _add_model(tree: dict[str, Any], plain: dict[str, Any], key: str) -> None:
    """A model of the method that is null, such as the writer, starts as a copy of `model`."""
    method = tree["method"]
    if method.get(key) is None and may_hold(target_class(method, "method"), key, Model):
        method[key], plain["method"][key] = deepcopy(tree["model"]), deepcopy(tree["model"])


def _set(
    presets: Presets, tree: dict[str, Any], plain: dict[str, Any], key: str, text: str | None
) -> LmactError | None:
    steps = key.split(".")
    group, last, node = steps[0], steps[-1], tree
    if group == "method" and len(steps) > 1 and TARGET in tree["method"]:
        _add_model(tree, plain, steps[1])
    for depth, step in enumerate(steps):
        if group in _COMPONENTS and TARGET in node and step != TARGET:
            path = ".".join(steps[:depth])
            if step not in (names := setting_names(target_class(node, path))):
                return unknown("key", step, names, f"{path}.")
        if depth < len(steps) - 1:
            if node.get(step) is None:
                node[step] = {}
            if not isinstance(node := node[step], dict):
                raise LmactError(
                    f"Unknown key '{key}': {'.'.join(steps[: depth + 1])} has no keys."
                )
    is_preset = isinstance(node.get(last), dict) and TARGET in node[last]
    if text is None:
        node.pop(last, None)
    elif isinstance(value := read_value(text), str) and is_preset:
        name = presets.name(source := _source(group), value)
        node[last] = presets.tree({source: to_text(name)}, "config")[source]
        if len(steps) == 2:
            _nest_preset(presets, plain, group, last, name)
    else:
        node[last] = value
    return None


def _spelled(tree: dict[str, Any], steps: list[str]) -> Any:
    """The value at `steps`, with what was read as a number as typed wherever text is expected."""
    value: Any = tree
    for step in steps:
        value = value[step]
    if isinstance(value, dict):
        return {key: _spelled(tree, [*steps, key]) for key in value}

    def spell(leaf: Any) -> Any:
        if not isinstance(number := as_number(leaf), int | float):
            return leaf
        if steps[0] in (*_COMPONENTS, "prompt"):
            is_text = holds_text(PromptSettings, steps[1:], tree[steps[0]])
        else:
            is_text = holds_text(Options, steps)
        return as_written(leaf) if is_text else number

    return map_leaves(spell, value)
