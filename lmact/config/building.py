"""Turns a config node into its dataclass, checking every key against the field's annotation."""

import dataclasses
import difflib
import importlib
import inspect
import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from lmact.errors import LmactError, redact
from lmact.models.base import Model

_T = TypeVar("_T")
TARGET = "_target_"
_LENIENCE = ConfigDict(
    coerce_numbers_to_str=True, allow_inf_nan=False, arbitrary_types_allowed=True
)


def unknown(kind: str, name: str, known: Iterable[str], prefix: str = "") -> LmactError:
    """The error for a name that does not exist, with the closest one that does."""
    options = sorted(known)
    close = difflib.get_close_matches(name.lower(), options, n=1)
    guess = f" Did you mean {prefix}{close[0]}?" if close else ""
    choices = f" Choose from: {', '.join(options)}." if options else " Leave it out."
    return LmactError(f"Unknown {kind} '{prefix}{name[:100]}'.{guess}{choices}")


def target_class(node: Mapping[str, Any], path: str) -> type:
    if TARGET not in node:
        raise LmactError(f"The YAML file of this {path} needs `_target_: module.ClassName`.")
    if isinstance(node[TARGET], type):
        return cast(type, node[TARGET])
    module, _, name = str(node[TARGET]).rpartition(".")
    try:
        found = getattr(importlib.import_module(module), name)
    except Exception as error:
        raise LmactError(
            f"Cannot load {path}._target_={node[TARGET]}: {type(error).__name__}: {error}. Its "
            "module must be installed, or lie in the working directory or the --config-dir."
        ) from error
    if not (isinstance(found, type) and dataclasses.is_dataclass(found)):
        raise LmactError(f"{node[TARGET]} must be a subclass of lmact.Task, Policy or Method.")
    return found


def setting_names(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.init]


def changed_settings(component: Any) -> dict[str, Any]:
    """A dataclass's settings that are not at their defaults."""
    settings = {name: getattr(component, name) for name in setting_names(type(component))}
    fields = component.__dataclass_fields__
    return {name: value for name, value in settings.items() if not is_default(fields[name], value)}


def is_default(field: "dataclasses.Field[Any]", value: object) -> bool:
    default = field.default_factory() if callable(field.default_factory) else field.default
    # An array answers `==` with an array.
    return value is default or (type(value) is type(default) and (value == default) is True)


def with_names(node: Mapping[str, Any], path: str = "") -> dict[str, Any]:
    """A node with a `name`, by default its class's in snake case. A model's `id` is its name."""
    kind = target_class(node, path)
    own = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind.__name__).lower()
    named = {**node, "name": node.get("name") or getattr(kind, "name", "") or own}
    if issubclass(kind, Model) and not node.get("id"):
        named["id"] = getattr(kind, "id", "") or named["name"]
    return named


def may_hold(kind: type, name: str, wanted: type) -> bool:
    """Whether the setting `name` of the class `kind` takes a `wanted`."""
    hint = _hints(kind).get(name)
    return wanted in (get_args(hint) or (hint,))


def holds_text(hint: Any, steps: Sequence[str], node: Any = None) -> bool:
    """Whether the setting that `steps` lead to takes only text or paths, alone or in a list.

    `hint` is the type that they start from, unless its config `node` names a `_target_`.
    """
    if isinstance(node, Mapping) and TARGET in node:
        # Building the class will report what is wrong with it.
        with suppress(LmactError):
            hint = target_class(node, "")
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and steps:
        inner = node.get(steps[0]) if isinstance(node, Mapping) else None
        return holds_text(_hints(hint).get(steps[0]), steps[1:], inner)
    kinds = [kind for kind in get_args(hint) if kind not in (type(None), ...)]
    return all(holds_text(kind, steps) for kind in kinds) if kinds else hint in (str, Path)


def build_target(node: Mapping[str, Any], path: str, *expected: type, **given: Any) -> Any:
    """An instance of the class that the node's `_target_` names. `given` fields are no keys."""
    kind = target_class(node, path)
    if not issubclass(kind, expected):
        raise LmactError(f"{path} must be a {expected[0].__name__}, and {kind.__name__} is not.")
    if inspect.isabstract(kind):
        missing = ", ".join(sorted(kind.__abstractmethods__))  # type: ignore[attr-defined]
        raise LmactError(f"{kind.__name__} must still define: {missing}.")
    if set(inspect.signature(kind).parameters) != set(setting_names(kind)):
        raise LmactError(
            f"{kind.__name__} has an __init__ of its own. Declare its settings as the fields of a "
            "@dataclass(frozen=True, kw_only=True), so that they count in a run's identity."
        )
    node = node if "name" in given or kind.__module__.startswith("lmact.") else with_names(node)
    return build(kind, {key: value for key, value in node.items() if key != TARGET}, path, **given)


def build(kind: type[_T], node: object, path: str, **given: Any) -> _T:
    prefix = f"{path}." if path else ""
    names = [name for name in setting_names(kind) if name not in given]
    if not isinstance(node, Mapping):
        raise LmactError(f"{path} is a group of settings. Set one, as in {prefix}{names[0]}=...")
    hints = _hints(kind, include_extras=True)
    values = dict(given)
    for key, value in node.items():
        if key not in names:
            raise unknown("key", str(key), names, prefix)
        if not (isinstance(value, str) and value == "???"):
            values[key] = _validate(value, hints[key], prefix + key)
    for name, parameter in inspect.signature(kind).parameters.items():
        is_needed = parameter.default is parameter.empty or name in node
        lacks_id = name == "id" and issubclass(kind, Model) and not values.get(name)
        if lacks_id or (name not in values and is_needed):
            raise LmactError(f"{prefix}{name} needs a value. Add {prefix}{name}=...")
    return kind(**values)


def _validate(value: object, hint: Any, path: str) -> object:
    kinds = get_args(hint) or (hint,)
    nested = next((k for k in kinds if isinstance(k, type) and dataclasses.is_dataclass(k)), None)
    if nested and isinstance(value, nested):
        return value
    if nested and not (value is None and type(None) in kinds):
        if isinstance(value, Mapping) and TARGET in value:
            return build_target(value, path, nested)
        return build(nested, value, path)
    if isinstance(value, str) and (get_origin(hint) or hint) is Callable:
        value = _imported(value, path)
    try:
        valid = _adapter(hint).validate_python(value)
    except ValidationError as error:
        problems = dict.fromkeys(each["msg"].removeprefix("Input ") for each in error.errors())
        problem = " or ".join(problems).partition(", unable")[0]
        raise LmactError(redact(f"{path}={str(value)[:100]} is not valid: it {problem}.")) from None
    if isinstance(value, bool) and not isinstance(valid, bool):
        raise LmactError(f"{path}={str(value).lower()} is not valid: it should be a number.")
    return valid.expanduser().absolute() if isinstance(valid, Path) else valid


def _imported(name: str, path: str) -> object:
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise LmactError(
            f"Cannot import {path}={name}: {type(error).__name__}: {error}."
        ) from error


_hints: Callable[..., dict[str, Any]] = lru_cache(maxsize=256)(get_type_hints)


@cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(hint, config=_LENIENCE)
