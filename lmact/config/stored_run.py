"""Makes a stored run's settings again from its config.yaml."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import yaml

from lmact.config.arguments import is_sweep, parse_arguments, read_value
from lmact.config.presets import Presets
from lmact.config.specs import read_spec
from lmact.demos.making import Progress
from lmact.errors import LmactError
from lmact.launch.preparing import playable
from lmact.policies.method import DEFAULT_METHOD
from lmact.results.folder import FORMAT_VERSION, RunFolder
from lmact.results.journal import check_format
from lmact.run.spec import RunSpec, Source

# Before there were methods, a lone language model always learned in context.
_FIRST_METHOD = {"_target_": "lmact.policies.in_context.InContext", "preset": DEFAULT_METHOD}


@contextmanager
def stored_spec(folder: RunFolder, words: Sequence[str], progress: Progress) -> Iterator[RunSpec]:
    """`words` may hold --config-dir, and overrides for files that have moved. No key is needed."""
    arguments = parse_arguments(words)
    # This puts a user's own classes on the path.
    Presets(arguments)
    values = _stored_values(folder)
    for key, text in arguments.overrides.items():
        _replace(values, key, text)
    with playable(read_spec(Source(config=values)), progress) as spec:
        yield spec


def _stored_values(folder: RunFolder) -> dict[str, Any]:
    path = folder.path / "config.yaml"
    try:
        values = dict(folder.read_config())
        check_format(path, values, FORMAT_VERSION)
        groups = {group: dict(values[group]) for group in ("task", "model", "prompt")}
        groups["method"] = dict(values.get("method") or _FIRST_METHOD)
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
