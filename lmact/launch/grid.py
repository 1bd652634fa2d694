"""Expands a command line, and the experiment that it names, into one config for each job."""

import itertools
import math
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from hydra.core.override_parser.types import Glob
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lmact.errors import LmactError
from lmact.launch.arguments import MOST_JOBS, Arguments, Deleted, parse_override
from lmact.launch.building import TARGET, setting_names, target_class
from lmact.launch.presets import Presets
from lmact.launch.settings import read_settings
from lmact.launch.suggestions import unknown
from lmact.results.labels import flatten

_COMPONENTS = ("task", "model")


@dataclass(frozen=True, kw_only=True)
class JobConfig:
    # Resolved, and without Hydra's own keys.
    values: dict[str, Any]
    launcher: dict[str, Any]
    experiment: str | None
    # The `task.*` and `model.*` keys whose values are not those of their presets.
    changed: dict[str, Any]


def expand(arguments: Arguments) -> list[JobConfig]:
    # A user's classes may lie beside their YAML files or in the working directory.
    for folder in map(str, (*arguments.config_dirs, Path.cwd()) if arguments.config_dirs else ()):
        if folder not in sys.path:
            sys.path.append(folder)
    presets = Presets(arguments.config_dirs)
    configs: list[JobConfig] = []
    lacking: dict[str, LmactError] = {}
    used: set[str] = set()
    for overrides in _combinations(presets, arguments.overrides):
        config, refused = _configure(presets, overrides)
        configs += _each_modality(config)
        lacking = {**refused, **lacking}
        used |= overrides.keys() - refused.keys()
    # A key that only some of the swept models or tasks have applies to those.
    for key, error in lacking.items():
        if key not in used:
            raise error
    return configs


def _each_modality(config: JobConfig) -> list[JobConfig]:
    """`modality=all` stands for each modality of the job's own task."""
    if str(config.values.get("modality")).lower() != "all":
        return [config]
    task = read_settings({**config.values, "modality": None}).task
    return [replace(config, values={**config.values, "modality": name}) for name in task.modalities]


def _combinations(
    presets: Presets, typed: Mapping[str, list[Any] | Glob]
) -> Iterator[dict[str, Any]]:
    for experiment in _values(presets, "experiment", typed.get("experiment", [None])):
        sweeps: dict[str, list[Any] | Glob] = {}
        arms: list[list[str]] = [[]]
        if (name := presets.resolve("experiment", experiment)) != "null":
            tree = presets.compose({"experiment": name})
            params = tree["hydra"]["sweeper"].get("params") or {}
            sweeps = dict(parse_override(f"{key}={text}") for key, text in params.items())
            sweeps["experiment"], arms = [name], tree.get("arms") or arms
        sweeps.update({key: values for key, values in typed.items() if key != "experiment"})
        axes = {key: _values(presets, key, values) for key, values in sweeps.items()}
        if math.prod(map(len, axes.values())) * len(arms) > MOST_JOBS:
            raise LmactError(f"This sweep has more than {MOST_JOBS:,} jobs. Split it up.")
        for combination in itertools.product(*axes.values()):
            overrides = dict(zip(axes, combination, strict=True))
            yield from (_with_arm(overrides, arm) for arm in arms)


def _values(presets: Presets, key: str, values: list[Any] | Glob) -> list[Any]:
    values = values.filter(presets.options(key)) if isinstance(values, Glob) else values
    if not values:
        raise LmactError(f"The sweep over {key} has no values.")
    return values


def _with_arm(overrides: dict[str, Any], arm: list[str]) -> dict[str, Any]:
    """An arm's overrides come last. `key=${other}` takes the value that `other` is swept with."""
    combined = dict(overrides)
    for word in arm:
        key, values = parse_override(word)
        if isinstance(values, Glob) or len(values) != 1:
            raise LmactError(f"An arm sets one value for each key, unlike {word}.")
        other = re.fullmatch(r"\$\{([\w.]+)\}", str(values[0]))
        if other and other[1] in overrides:
            combined[key] = overrides[other[1]]
            below = {k.removeprefix(other[1]): v for k, v in overrides.items()}
            combined |= {key + rest: v for rest, v in below.items() if rest.startswith(".")}
        else:
            combined[key] = values[0]
    return combined


def _configure(
    presets: Presets, overrides: Mapping[str, Any]
) -> tuple[JobConfig, dict[str, LmactError]]:
    """Also returns the error for each key that this job's task or model does not have."""
    choices = {
        key: presets.resolve(key, value) for key, value in overrides.items() if presets.options(key)
    }
    tree = presets.compose(choices)
    tree.pop("arms", None)
    plain = presets.compose({k: v for k, v in choices.items() if k != "experiment"})
    refused = {}
    for key in sorted((key for key in overrides if key not in choices), key=_outermost_first):
        if error := _override(presets, tree, plain, key, overrides[key]):
            refused[key] = error
    if tree.get("replay") is True and "shots" not in overrides:
        tree["shots"] = tree["shots"] or 1
    hydra = tree.pop("hydra")
    before, after = (flatten({key: each[key] for key in _COMPONENTS}) for each in (plain, tree))
    try:
        resolved = OmegaConf.to_container(
            OmegaConf.create({**tree, "hydra": hydra["launcher"]}), resolve=True
        )
    except OmegaConfBaseException as error:
        raise LmactError(f"Cannot resolve {error.full_key}: {str(error).splitlines()[0]}") from None
    values = cast(dict[str, Any], resolved)
    config = JobConfig(
        launcher=values.pop("hydra"),
        values=values,
        experiment=choices.get("experiment"),
        changed={key: value for key, value in after.items() if before.get(key) != value},
    )
    return config, refused


def _outermost_first(key: str) -> tuple[int, bool]:
    """A preset such as `model.player=x`, or a class, is chosen before its own keys are set."""
    return key.count("."), not key.endswith(TARGET)


def _override(
    presets: Presets, tree: dict[str, Any], plain: dict[str, Any], key: str, value: Any
) -> LmactError | None:
    *parents, last = steps = key.split(".")
    if steps[0] == "hydra" or "/" in key:
        if key == "hydra.mode":
            return None
        if steps[:2] != ["hydra", "launcher"] or len(steps) < 3:
            raise LmactError(
                f"{key} has no effect here. Use output_dir=DIR to choose where results go, "
                "--config-dir for your own configs and hydra/launcher for a cluster."
            )
    node = tree
    for depth, step in enumerate(steps):
        if steps[0] in _COMPONENTS and TARGET in node and step != TARGET:
            path = ".".join(steps[:depth])
            if step not in (names := setting_names(target_class(node, path))):
                return unknown("key", step, names, f"{path}.")
        if depth < len(parents):
            if node.get(step) is None:
                node[step] = {}
            if not isinstance(node := node[step], dict):
                raise LmactError(
                    f"Unknown key '{key}': {'.'.join(steps[: depth + 1])} has no keys."
                )
    if value is Deleted:
        node.pop(last, None)
    elif isinstance(value, str) and isinstance(node.get(last), dict) and TARGET in node[last]:
        group = steps[0]
        node[last] = presets.compose({group: presets.resolve(group, value)})[group]
        # The preset's name says it all: its own keys are not changes.
        if len(parents) == 1 and isinstance(before := plain[group].get(last), dict):
            plain[group][last] = {**node[last], "name": before.get("name")}
    else:
        node[last] = value
    return None
