"""Interpolations that stand in a config for what Hydra must not write down or round off.

`${withheld:NAME}` stands for text with a secret, which stays in the environment variable NAME.
`${typed:1.10,1.1}` stands for a number whose spelling matters if its setting is text.
"""

import os
import re
import uuid
from collections.abc import Callable
from typing import Any

from omegaconf import Container, OmegaConf

from lmact.errors import LmactError, redact, secret_parts

_PREFIX = "LMACT_WITHHELD_"
# With or without its scheme. Which setting it is for is not yet known where it is read.
_ADDRESS = re.compile(r"\s*(https?://|(localhost|[\w-]+(\.[\w-]+)+|\S+:\d+)/|[\w-]+/\S+/v1)")
_PLACEHOLDER = re.compile(r"\$\{withheld:(\w+)\}|\$\{typed:([^,]*),[^}]*\}")


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_leaves(function, item) for item in value]
    return function(value)


def is_secret(value: object) -> bool:
    return isinstance(value, str) and redact(value) != value


def export_secret(text: str) -> str:
    """The name of an environment variable that holds the text, for jobs to inherit."""
    known = (name for name in os.environ if name.startswith(_PREFIX) and os.environ[name] == text)
    name = next(known, _PREFIX + uuid.uuid4().hex)
    os.environ[name] = text
    return name


def read_secret(name: str) -> str:
    if name not in os.environ:
        raise LmactError("the job did not inherit the environment: do not limit SLURM's export")
    return os.environ[name]


def withhold(value: Any) -> Any:
    has_path = isinstance(value, str) and _ADDRESS.match(value) and secret_parts(value)
    return f"${{withheld:{export_secret(value)}}}" if has_path or is_secret(value) else value


def keep_spelling(text: str, value: object) -> str | None:
    """A placeholder, if `text` was read as a number or truth value that prints otherwise."""
    if isinstance(value, int | float) and text != str(value).lower():
        return f"${{typed:{text},{value}}}"
    return None


def as_written(value: Any) -> str:
    """The text that was typed for a value or its placeholder."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return _PLACEHOLDER.sub(lambda match: match[2] or read_secret(match[1]), text)


def as_number(value: Any) -> Any:
    """What Hydra would have read in place of a `typed` placeholder."""
    is_typed = isinstance(value, str) and value.startswith("${typed:")
    return OmegaConf.create([value])[0] if is_typed else value


def literal(value: Any) -> Any:
    """Text that OmegaConf will not take for an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _resolve_withheld(name: str, *, _root_: Container) -> Any:
    # The text may hold interpolations of its own.
    return OmegaConf.create([read_secret(name)], parent=_root_)[0]  # type: ignore[call-overload]


OmegaConf.register_new_resolver("withheld", _resolve_withheld, replace=True)
OmegaConf.register_new_resolver("typed", lambda text, value: value, replace=True)
