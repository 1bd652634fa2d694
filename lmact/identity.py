"""Which settings of a task, model or policy can change a result.

Each of them is a frozen dataclass whose fields are its config keys. A field counts only when it
differs from the default that it was first released with, so a key added in a later release never
orphans a paid run. A field whose default has changed since says so with `first_default`.
"""

import dataclasses
import hashlib
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from lmact.code import code_digest, value_digest
from lmact.core import digest
from lmact.errors import LmactError

# `field(default=..., metadata=OPERATIONAL)` marks a setting that cannot change a result.
OPERATIONAL: Mapping[str, bool] = MappingProxyType({"operational": True})
# The key under which an identity holds the digest of a user's own code.
CODE = "code"


def first_default(value: Any) -> Mapping[str, Any]:
    """The metadata of a field whose default was `value` when it was first released."""
    return {"first_default": value}


def identify(component: Any) -> dict[str, Any]:
    """The settings that count, as JSON data. A `Path` counts by its content, not by its name."""
    kind = type(component)
    identity: dict[str, Any] = {}
    if not _is_ours(kind):
        identity["class"] = kind.__qualname__.rpartition("<locals>.")[2]
    # A user's own defaults may change from one day to the next, so they always count.
    foreign = {
        name
        for ancestor in kind.__mro__
        if not _is_ours(ancestor)
        for name in getattr(ancestor, "__annotations__", {})
    }
    for field in dataclasses.fields(component):
        value = getattr(component, field.name)
        counts = field.init and not field.metadata.get("operational")
        if counts and (field.name in foreign or value != released_default(field)):
            identity[field.name] = _plain(value)
    if code := code_digest(kind):
        identity[CODE] = digest([code, identity[CODE]])[:12] if CODE in identity else code
    return identity


def file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:24]
    except OSError as error:
        raise LmactError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "lmact"


def released_default(field: "dataclasses.Field[Any]") -> Any:
    """The value that an identity leaves out."""
    if "first_default" in field.metadata:
        return field.metadata["first_default"]
    return field.default_factory() if callable(field.default_factory) else field.default


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not callable(value):
        return value.identity() if hasattr(value, "identity") else identify(value)
    if isinstance(value, Path):
        return {"content": file_digest(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str | int | float | None):
        # `temperature=1` and `temperature=1.0` are one setting.
        return int(value) if isinstance(value, float) and value.is_integer() else value
    return {CODE: value_digest(value)}
