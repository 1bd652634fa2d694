"""Expands a command or a call, and the experiment that it names, into one spec for each run."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from lmact.config.arguments import (
    MOST_JOBS,
    TOO_MANY_JOBS,
    Overrides,
    RunOverrides,
    is_sweep,
    parse_override,
    parse_params,
    sweep_values,
)
from lmact.config.composing import compose_run
from lmact.config.placeholders import as_written
from lmact.config.presets import Presets
from lmact.config.specs import read_spec
from lmact.errors import LmactError
from lmact.run.spec import RunSpec, Source

ONE_PER_LAUNCH = ("budget_usd", "total_budget_usd", "output_dir", "wandb")


def expand(
    presets: Presets, typed: Overrides | None = None, *, one_each: bool = False
) -> list[RunSpec]:
    """The spec of each run. `typed` takes the place of the arguments' own overrides."""
    return [read_spec(each) for each in expand_sources(presets, typed, one_each=one_each)]


def expand_sources(
    presets: Presets, typed: Overrides | None = None, *, one_each: bool = False
) -> list[Source]:
    """With `one_each`, a point of the grid must be one run, since a trial has one score."""
    sources: list[Source] = []
    lacking: dict[str, LmactError] = {}
    for overrides in _combinations(
        presets, presets.arguments.overrides if typed is None else typed
    ):
        source, refused = compose_run(presets, overrides)
        sources += _each_modality(presets, overrides, source)
        lacking = refused | lacking
        if one_each and (sources[-1] is not source or grid_and_arms(presets, source.composed)[1]):
            raise LmactError(
                "arms and modality=all need lmact's own sweeper. Leave one of them out."
            )
    # A key that only some of the swept tasks, models or methods have applies to those.
    for key, error in lacking.items():
        if not any(key in source.overrides for source in sources):
            raise error
    for source, key in itertools.product(sources, ONE_PER_LAUNCH):
        if str(source.config.get(key)) != str(sources[0].config.get(key)):
            raise LmactError(f"{key} holds for the whole launch: give it one value, no commas.")
    return sources


def trial_spec(presets: Presets, trial: Overrides) -> RunSpec:
    """The run that another sweeper, such as Optuna's, has chosen."""
    if any(len(axis) > 1 for axis in presets.arguments.axes):
        raise LmactError("Another sweeper takes its ranges as overrides, and not as lists.")
    overrides: RunOverrides = {
        **presets.composed_by_hydra(presets.arguments.overrides, sweeps=False)
    }
    overrides.update(trial)
    for (chosen,) in presets.arguments.axes:
        overrides.update(chosen)
    return read_spec(compose_run(presets, overrides)[0])


def grid_and_arms(presets: Presets, typed: Overrides) -> tuple[Overrides, list[Any]]:
    """The config's `hydra.sweeper.params` with the typed overrides on top, and its `arms`."""
    tree = presets.tree(presets.composed_by_hydra(typed, sweeps=False))
    params, arms = tree["hydra"]["sweeper"].get("params") or {}, tree.get("arms") or []
    if not (isinstance(arms, list) and all(isinstance(arm, list) for arm in arms)):
        raise LmactError("arms is a list of lists of overrides, as in [[shots=0], [seed=1]].")
    if not isinstance(params, dict):
        raise LmactError("hydra.sweeper.params is a group of keys, as in `shots: 0,1`.")
    return parse_params(params) | typed, arms


def _combinations(presets: Presets, typed: Overrides) -> Iterator[RunOverrides]:
    text, keywords = typed.get("experiment"), presets.arguments.axes
    replaced = {key for axis in keywords for key in axis[0] if all(key in each for each in axis)}
    for experiment in sweep_values("experiment", text, presets.options("experiment")):
        grid, arms = grid_and_arms(presets, typed | ({"experiment": experiment} if text else {}))
        axes: list[list[RunOverrides]] = [
            [{key: value} for value in sweep_values(key, values, presets.options(key))]
            for key, values in grid.items()
            if key not in replaced
        ]
        if math.prod(map(len, axes + keywords)) * max(len(arms), 1) > MOST_JOBS:
            raise LmactError(TOO_MANY_JOBS)
        for combination in itertools.product(*axes, *keywords):
            overrides = {key: value for chosen in combination for key, value in chosen.items()}
            yield from (_with_arm(overrides, arm) for arm in arms or [[]])


def _with_arm(overrides: RunOverrides, arm: Iterable[Any]) -> RunOverrides:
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


def _each_modality(presets: Presets, overrides: RunOverrides, source: Source) -> list[Source]:
    """`modality=all` stands for each modality of the run's own task."""
    if str(source.config.get("modality")).lower() != "all":
        return [source]
    task = read_spec(compose_run(presets, overrides | {"modality": "null"})[0]).task
    return [compose_run(presets, overrides | {"modality": each})[0] for each in task.modalities]
