"""The page of config keys, from the dataclasses that check them and the presets in conf/."""

import ast
import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from itertools import takewhile
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import yaml
from annotated_types import Ge, Gt, Le, Lt

from lmact.cluster.local import Local
from lmact.cluster.slurm import Slurm
from lmact.config.building import TARGET, target_class
from lmact.models.base import Model
from lmact.prompts.builder import PromptSettings
from lmact.run.spec import Options
from lmact.run.training import TrainSettings
from lmact.system import CONF
from scripts.reference.markup import listed, prose, table
from scripts.reference.source import attributes, definition

_INTRODUCTION = """\
Set a key as `key=value` on the command line, or as a keyword in Python. A preset is a YAML file
in `conf/` that sets several keys, and is chosen by name, as in `task=chess`.
[Sweeps](../sweeps.md) explains both. Where a description says None, write `null` on the command
line."""
# The headings of keys that many presets share, by the class that declares them.
_SHARED = {
    "Task": "Every task",
    "Policy": "Every policy that is no language model",
    "Model": "Every language model",
    "ApiSettings": "Models behind an API",
    "LocalModel": "Local models",
    "Method": "Every method",
    "PromptSettings": "Every prompt",
}
# lmact fills these fields in.
_NO_KEYS = {"method.name", "method.model", "method.preset"}
_LAUNCHERS = {"local": Local, "slurm": Slurm, "slurm_gpu": Slurm}
_PLAIN: dict[Any, str] = {
    bool: "`true`, `false`",
    NoneType: "`null`",
    int: "an integer",
    float: "a number",
    str: "text",
    Path: "a path",
    date: "a date",
    dict: "a mapping",
    Mapping: "a mapping",
    tuple: "a list",
    Model: "a preset of `model`",
}
_BOUNDS = {Ge: "≥", Gt: ">", Le: "≤", Lt: "<"}
_LONGEST_VALUE = 60
_REQUIRED = "???"


class Key(NamedTuple):
    name: str
    # The class that first declares it.
    owner: type
    values: str
    default: Any
    description: str


class Preset(NamedTuple):
    name: str
    description: str
    keys: list[Key]
    # What its file sets, by each key's full name.
    values: dict[str, Any]


def keys_of(kind: type, prefix: str = "") -> Iterator[Key]:
    """A dataclass's keys, with those of the groups within it."""
    hints = get_type_hints(kind, include_extras=True)
    owners: dict[str, type] = {}
    descriptions: dict[str, str] = {}
    for ancestor in filter(dataclasses.is_dataclass, reversed(kind.__mro__)):
        for name, _, text in attributes(ancestor):
            owners.setdefault(name, ancestor)
            descriptions[name] = text or descriptions.get(name, "")
    for field in dataclasses.fields(kind):
        name, hint, text = prefix + field.name, hints[field.name], descriptions[field.name]
        if not field.init or name in _NO_KEYS:
            continue
        group = next(filter(_is_group, get_args(hint) or (hint,)), None)
        if group:
            # What is said of a group within a preset holds for all its keys, as a unit does.
            if prefix and (text := text or _docstring(group)):
                yield Key(f"{name}.*", owners[field.name], "", dataclasses.MISSING, text)
            yield from (
                key._replace(owner=owners[field.name]) for key in keys_of(group, f"{name}.")
            )
        else:
            default = field.default_factory() if callable(field.default_factory) else field.default
            yield Key(name, owners[field.name], _values(hint), default, text)


def _docstring(kind: type) -> str:
    """The nearest that was written, since a dataclass without one makes up its own."""
    written = (ast.get_docstring(definition(each)) for each in kind.__mro__[:-1])
    return next(filter(None, written), "")


def _is_group(hint: Any) -> bool:
    return isinstance(hint, type) and dataclasses.is_dataclass(hint) and hint is not Model


def _values(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        bounds = (f"{_BOUNDS[type(b)]} {dataclasses.astuple(b)[0]:,.10g}" for b in arguments[1:])
        return prose(f"{_values(arguments[0])} {' and '.join(bounds)}")
    if origin in (Union, UnionType):
        return ", ".join(map(_values, arguments))
    return listed(arguments) if origin is Literal else _PLAIN[origin or hint]


def _shown(value: Any) -> str:
    """As it is written in an override."""
    if value is dataclasses.MISSING:
        return ""
    if value == _REQUIRED:
        return "must be given"
    is_word = isinstance(value, str | Path) and len(str(value).split(" ")) == 1 and str(value)
    text = json.dumps(value, default=str)
    if len(text) > _LONGEST_VALUE:
        return "see its file"
    return "`" + (text.strip('"') if is_word else text) + "`"


def _flattened(node: Mapping[str, Any], prefix: str, names: set[str]) -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if prefix + key in names:
            yield prefix + key, value
        elif isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.", names)


def _file(path: Path) -> dict[str, Any]:
    """A preset's settings, with the presets that its `defaults` name."""
    own = yaml.safe_load(path.read_text(encoding="utf-8"))
    inherited: dict[str, Any] = {}
    for entry in own.pop("defaults", ()):
        if isinstance(entry, dict):
            inherited |= {group.rpartition("@")[2]: name for group, name in entry.items()}
        elif entry != "_self_":
            inherited |= _file(path.with_stem(entry))
    return {**inherited, **own}


def _opening_comment(path: Path) -> str:
    lines = takewhile(lambda s: s.startswith("#"), path.read_text(encoding="utf-8").splitlines())
    return " ".join(line[1:] for line in lines if "@package" not in line)


def _presets(group: str) -> Iterator[Preset]:
    prefix = group.replace("/", ".") + "."
    for path in sorted((CONF / group).glob("*.yaml"), key=lambda path: path.stem):
        node = _file(path)
        if group == "hydra/launcher":
            kind: type = _LAUNCHERS[path.stem]
        else:
            kind = target_class(node, group) if TARGET in node else PromptSettings
        keys = [*keys_of(kind, prefix)]
        values = dict(_flattened(node, prefix, {key.name for key in keys}))
        yield Preset(path.stem, _opening_comment(path), keys, values)


def _key_table(keys: Sequence[Key]) -> str:
    rows = ((f"`{k.name}`", _shown(k.default), k.values, prose(k.description)) for k in keys)
    return table(("key", "default", "values", "meaning"), rows)


def _group(group: str) -> Iterator[str]:
    """Its presets, and then each key once, in a table with the keys that the same presets have."""
    presets = [*_presets(group)]
    holders: dict[tuple[str, type], list[tuple[Preset, Key]]] = {}
    for preset in presets:
        for key in preset.keys:
            holders.setdefault((key.name, key.owner), []).append((preset, key))
    tables: dict[tuple[str, ...], list[Key]] = {}
    departures: dict[str, list[str]] = {preset.name: [] for preset in presets}
    for (name, _), having in holders.items():
        values = {preset.name: preset.values.get(name, key.default) for preset, key in having}
        key, first = having[0][1], next(iter(values.values()))
        if name == f"{group}.name":
            key = key._replace(default=dataclasses.MISSING)
        elif all(value == first for value in values.values()):
            key = key._replace(default=first)
        else:
            for preset_name, value in values.items():
                if value != key.default:
                    departures[preset_name].append(_departure(name, group, value))
        tables.setdefault(tuple(values), []).append(key)
    yield table(
        (f"`{group}=`", "what it is", "where it departs from the defaults below"),
        ((f"`{p.name}`", prose(p.description), ", ".join(departures[p.name])) for p in presets),
    )
    for names, keys in sorted(tables.items(), key=lambda item: -len(item[0])):
        heading = _SHARED.get(keys[-1].owner.__name__)
        yield f"### {heading or listed(f'{group}={name}' for name in names)}"
        if heading and len(names) < len(presets):
            yield f"These are keys of {listed(names)}."
        yield _key_table(keys)


def _departure(name: str, group: str, value: Any) -> str:
    short, shown = name[len(group) + 1 :], _shown(value)
    return f"`{short}={shown[1:]}" if shown.startswith("`") else f"`{short}` {shown}"


_GROUPS = {
    "prompt": "Prompts",
    "task": "Tasks",
    "model": "Models",
    "method": "Methods",
    "hydra/launcher": "Launchers",
}


def all_keys() -> list[Key]:
    of_presets = (key for group in _GROUPS for preset in _presets(group) for key in preset.keys)
    return [*keys_of(Options), *keys_of(TrainSettings, "train."), *of_presets]


def page() -> Iterator[str]:
    yield from ("# Config keys", _INTRODUCTION)
    general = [*keys_of(Options)]
    for heading, prefix in {"Every run": "", "Demonstrations": "demos", "W&B": "wandb"}.items():
        yield f"## {heading}"
        yield _key_table([key for key in general if key.name.rpartition(".")[0] == prefix])
    for group, heading in _GROUPS.items():
        yield f"## {heading}"
        yield from _group(group)
    yield from ("## Training", "These are keys of `lmact train`.")
    yield _key_table([*keys_of(TrainSettings, "train.")])
    experiments = sorted((CONF / "experiment").glob("*.yaml"))
    yield "## Experiments"
    rows = ((f"`{path.stem}`", prose(_opening_comment(path))) for path in experiments)
    yield table(("`experiment=`", "what it is"), rows)
