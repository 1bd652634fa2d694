"""Which of a job's changed `task.*`, `model.*` and `method.*` keys go into its label."""

from pathlib import Path
from typing import Any

from lmact.launch.settings import Settings
from lmact.policies.method import method_of
from lmact.results.labels import flatten


def labels_for(changed: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """The changed keys that can change a result."""
    counted = flatten({group: _identity(settings, group) for group in ("task", "model", "method")})
    labels: dict[str, Any] = {}
    for key, value in changed.items():
        if _is_unused(settings, key):
            continue
        if f"{key}.content" in counted:
            labels[key] = Path(value).name
        elif key.count(".") > 1 and key.endswith(".name"):
            labels[key.removesuffix(".name")] = value
        elif key in counted or not _is_operational(settings, key):
            labels[key] = counted.get(key, value)
    return labels


def _owner(settings: Settings, group: str) -> Any:
    """The dataclass whose fields are the group's keys. A baseline has no method."""
    method = method_of(settings.policy)
    model = method.model if method else settings.policy
    return {"task": settings.task, "model": model, "method": method}[group]


def _identity(settings: Settings, group: str) -> dict[str, Any]:
    if (owner := _owner(settings, group)) is None:
        return {}
    return dict(owner.own_identity() if group == "method" else owner.identity())


def _is_unused(settings: Settings, key: str) -> bool:
    """Whether the identity leaves it out though it is set, like a coach that is switched off."""
    group, name, *_ = key.split(".")
    if (owner := _owner(settings, group)) is None:
        return True
    field = owner.__dataclass_fields__.get(name)
    if field is None or callable(field.default_factory):
        return False
    return name not in _identity(settings, group) and getattr(owner, name) != field.default


def _is_operational(settings: Settings, key: str) -> bool:
    group, *steps = key.split(".")
    node = _owner(settings, group)
    for step in steps:
        field = getattr(node, "__dataclass_fields__", {}).get(step)
        if field and field.metadata.get("operational"):
            return True
        node = getattr(node, step, None)
    return False
