"""Composes one run's config from its presets and overrides."""

import re
from typing import Any

from lmact.config.arguments import (
    Overrides,
    RunOverrides,
    Value,
    is_hydras,
    quoted,
    read_value,
    to_text,
)
from lmact.config.building import (
    TARGET,
    holds_text,
    is_default,
    may_hold,
    setting_names,
    target_class,
    unknown,
    with_names,
)
from lmact.config.commands import command_for
from lmact.config.placeholders import as_number, as_written, literal, map_leaves
from lmact.config.presets import Presets
from lmact.errors import LmactError
from lmact.models.base import Model
from lmact.prompts.builder import PromptSettings
from lmact.results.labels import flatten
from lmact.run.spec import Options, Source

_COMPONENTS = ("task", "model", "method")
_GROUPS = (*_COMPONENTS, "prompt")
# The choices that a command need not name.
_USUAL = (None, "in_context", "plain")


def compose_run(presets: Presets, overrides: RunOverrides) -> tuple[Source, dict[str, LmactError]]:
    """Also returns the error for each key that this run's task, model or method lacks."""
    composed = presets.composed_by_hydra(overrides)
    tree = presets.tree(composed)
    choices, _ = tree.pop("hydra")["runtime"]["choices"], tree.pop("arms", None)
    if not all(isinstance(tree.get(group), dict) for group in _GROUPS):
        raise LmactError(
            "task, model, method and prompt choose presets under `defaults:` or in the grid."
        )
    plain = _plain_presets(presets, composed, choices)
    from_files = _set_by_files(tree, plain, choices) if _has_own_file(presets, choices) else {}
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
    config = presets.resolve(
        {key: _spelled(tree, [key]) for key in tree}, presets.compose(composed)
    )
    applied = {key: given for key, given in overrides.items() if key not in refused}
    alone = {
        k: v for k, v in (from_files | applied).items() if k != "experiment" and not is_hydras(k)
    }
    source = Source(
        config=config,
        overrides={key: _as_typed(given) for key, given in applied.items()},
        composed=composed,
        choices=choices,
        changed=_changed(plain, tree, config),
        command=command_for(presets.arguments, alone),
    )
    return source, refused


def _as_typed(given: str | Value | None) -> str | None:
    return quoted(given.code) if isinstance(given, Value) else given


def _changed(plain: dict[str, Any], tree: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    before, after = (
        flatten({g: _spelled(each, [g]) for g in _COMPONENTS}) for each in (plain, tree)
    )
    resolved = flatten(config)
    return {
        key: resolved.get(key, value)
        for key, value in after.items()
        if _is_data(value) and before.get(key) != value
    }


def _is_data(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_data, value))
    return isinstance(value, str | int | float | dict | None)


def _has_own_file(presets: Presets, choices: dict[str, Any]) -> bool:
    return bool(choices.get("experiment")) or presets.arguments.config_name != "config"


def _set_by_files(
    tree: dict[str, Any], plain: dict[str, Any], choices: dict[str, Any]
) -> Overrides:
    """The overrides that stand for what an experiment or a user's primary config sets."""
    before = flatten(plain)
    chosen = {group: choices[group] for group in _GROUPS if choices.get(group) not in _USUAL}
    chosen |= {key.partition("@")[2]: name for key, name in choices.items() if "@" in key and name}
    changed = {key: value for key, value in flatten(tree).items() if before.get(key) != value}
    return {key: to_text(value) for key, value in (chosen | changed).items()}


def _plain_presets(
    presets: Presets, composed: Overrides, choices: dict[str, Any]
) -> dict[str, Any]:
    """The run's config as its presets have it, however they were chosen."""
    if _has_own_file(presets, choices):
        searchpath = presets.compose(composed).hydra.searchpath
        composed = {k: v for k, v in composed.items() if k != "experiment" and "hydra" not in k}
        composed |= {group: to_text(choices[group]) for group in _GROUPS if choices.get(group)}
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
        for each in (tree, plain):
            each["method"][key] = map_leaves(lambda leaf: leaf, tree["model"])


def _set(
    presets: Presets,
    tree: dict[str, Any],
    plain: dict[str, Any],
    key: str,
    given: str | Value | None,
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
    if given is None:
        node.pop(last, None)
        return None
    value = map_leaves(literal, given.data) if isinstance(given, Value) else read_value(given)
    if key in _COMPONENTS:
        tree[key], plain[key] = value, _defaults_of(value, key)
    elif isinstance(value, str) and is_preset:
        name = presets.name(source := _source(group), value)
        node[last] = presets.tree({source: to_text(name)}, "config")[source]
        if len(steps) == 2:
            _nest_preset(presets, plain, group, last, name)
    else:
        node[last] = value
    return None


def _defaults_of(node: dict[str, Any], group: str) -> dict[str, Any]:
    """What stands for a preset where an object was given: its names, and its class's defaults."""
    fields = target_class(node, group).__dataclass_fields__  # type: ignore[attr-defined]
    named = with_names({TARGET: node[TARGET], "name": node.get("name")}) | {
        "preset": node.get("preset")
    }
    kept = {k: v for k, v in node.items() if k in fields and is_default(fields[k], v)}
    return kept | named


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
