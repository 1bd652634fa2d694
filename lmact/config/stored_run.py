"""Makes a stored run's settings again from its config.yaml."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import yaml

from lmact.config.arguments import (
    Arguments,
    Overrides,
    is_sweep,
    parse_arguments,
    read_value,
    to_text,
)
from lmact.config.building import TARGET
from lmact.config.commands import command_for
from lmact.config.placeholders import literal, map_leaves
from lmact.config.presets import Presets
from lmact.config.specs import read_spec
from lmact.demos.making import Progress
from lmact.errors import LmactError
from lmact.launch.preparing import playable
from lmact.results.folder import FORMAT_VERSION, RunFolder
from lmact.results.journal import check_format
from lmact.results.labels import flatten
from lmact.results.migration import upgraded_config
from lmact.results.provenance import Provenance, read_provenance
from lmact.run.spec import RunSpec, Source

_GROUPS = ("task", "model", "method")


@contextmanager
def stored_spec(folder: RunFolder, words: Sequence[str], progress: Progress) -> Iterator[RunSpec]:
    """`words` may hold --config-dir, and overrides for files that have moved. No key is needed."""
    arguments = parse_arguments(words)
    # This puts a user's own classes on the path.
    Presets(arguments)
    values = _stored_values(folder)
    for key, text in arguments.overrides.items():
        _replace(values, key, text)
    with (
        _finding_own_classes(folder),
        playable(read_spec(Source(config=_without_functions(values))), progress) as spec,
    ):
        yield spec


def command_from_config(folder: RunFolder) -> str:
    """For a run that recorded no command: today's presets, and its settings where they differ."""
    values, presets = _stored_values(folder), Presets(Arguments())
    if "id" not in values["model"]:
        del values["method"]
    chosen: Overrides = {}
    for group, key in (("task", "name"), ("model", "name"), ("method", "preset")):
        if (name := values.get(group, {}).get(key)) in presets.options(group):
            chosen[group] = to_text(name)
    tree = presets.tree(chosen)
    # A class that no preset names has all its settings spelled out.
    today = flatten({key: tree[key] for key in tree if key in chosen or key not in _GROUPS})
    stored = flatten(values | {"output_dir": str(folder.path.parents[2])})
    changed = {
        key: to_text(map_leaves(_as_text, value))
        for key, value in stored.items()
        if key not in today or today[key] != value
    }
    return command_for(Arguments(), {**chosen, **changed})


def _as_text(leaf: object) -> object:
    return literal(leaf) if isinstance(leaf, str) else leaf


@contextmanager
def _finding_own_classes(folder: RunFolder) -> Iterator[None]:
    """Puts the folders that were on Python's path when the run was played back on it."""
    recorded = (read_provenance(folder) or Provenance()).import_paths
    added = [path for path in recorded if path not in sys.path]
    sys.path += added
    try:
        yield
    finally:
        sys.path[:] = [path for path in sys.path if path not in added]


def _without_functions(node: Any) -> Any:
    """A replay calls no model, so a model's function is not imported, which may run a script."""
    if not isinstance(node, dict):
        return node
    if "function" in node and "id" in node and str(node.get(TARGET)).startswith("lmact."):
        return node | {"function": _never_called}
    return {key: _without_functions(value) for key, value in node.items()}


def _never_called(messages: object) -> str:
    raise LmactError("A stored run's model is not called.")


def _stored_values(folder: RunFolder) -> dict[str, Any]:
    path = folder.path / "config.yaml"
    try:
        values = dict(folder.read_config())
        check_format(path, values, FORMAT_VERSION)
        values = upgraded_config(values)
        groups = {group: dict(values[group]) for group in _GROUPS}
    except (yaml.YAMLError, ValueError, KeyError, TypeError):
        raise LmactError(f"{path} is damaged. The run's command writes it again.") from None
    # Where the run was written says nothing about it, and may now be anything.
    return {k: v for k, v in (values | groups).items() if k not in ("format_version", "output_dir")}


def _replace(values: dict[str, Any], key: str, text: str | None) -> None:
    *groups, last = key.split(".")
    node: Any = values
    for group in groups:
        node = node.get(group) if isinstance(node, dict) else None
    if not isinstance(node, dict) or isinstance(node.get(last), dict) or not text or is_sweep(text):
        raise LmactError(
            f"Cannot set {key} here. Give one value for a key of the run's config.yaml, such as "
            "the new place of a file: demos.path=..."
        )
    node[last] = read_value(text)
