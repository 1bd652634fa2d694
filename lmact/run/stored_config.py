"""The config that is stored with a run, from which its spec can be made again."""

from dataclasses import asdict, is_dataclass
from datetime import date
from typing import Any

from lmact.errors import redact_tree
from lmact.run.spec import RunSpec


def config_of(spec: RunSpec) -> dict[str, Any]:
    """With what `max`, `best` and the defaults came to, and no secret."""
    config = spec.source.config | {"method": None}
    for group, component in spec.components.items():
        node = spec.source.config.get(group, {})
        config[group] = _as_played(node, component) if spec.continues else node
    config |= {key: getattr(spec, key) for key in ("modality", "shots", "max_steps", "seed")}
    config |= {"prompt": asdict(spec.prompt), "wandb": asdict(spec.wandb)}
    stored: dict[str, Any] = redact_tree(_as_data(config))
    return stored


def _as_played(node: dict[str, Any], component: object) -> dict[str, Any]:
    """A config node with the plain settings that a continued run has taken over."""
    played = dict(node)
    for key, value in node.items():
        own = getattr(component, key, value)
        if is_dataclass(own) and isinstance(value, dict):
            played[key] = _as_played(value, own)
        elif isinstance(own, str | int | float | None):
            played[key] = own
    return played


def _as_data(value: Any) -> Any:
    """A class or function stands by its import path, and any other object by that of its class."""
    if isinstance(value, dict):
        return {key: _as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_data(item) for item in value]
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, date):
        return value.isoformat()
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}.{named.__qualname__}"
