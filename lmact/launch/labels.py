"""Which of a job's changed `task.*` and `model.*` keys go into its label."""

from pathlib import Path
from typing import Any

from lmact.launch.settings import Settings
from lmact.policies.in_context import InContext
from lmact.results.labels import flatten


def labels_for(changed: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """The changed keys that can change a result."""
    counted = flatten({"task": settings.task.identity(), "model": settings.policy.identity()})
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
    """The dataclass whose fields are the `task.*` or the `model.*` keys."""
    if group == "task":
        return settings.task
    return settings.policy.model if isinstance(settings.policy, InContext) else settings.policy


def _is_unused(settings: Settings, key: str) -> bool:
    """Whether the identity leaves it out though it is set, like a coach that is switched off."""
    group, name, *_ = key.split(".")
    owner = _owner(settings, group)
    field = owner.__dataclass_fields__.get(name)
    if field is None or callable(field.default_factory):
        return False
    return name not in owner.identity() and getattr(owner, name) != field.default


def _is_operational(settings: Settings, key: str) -> bool:
    group, *steps = key.split(".")
    node = _owner(settings, group)
    for step in steps:
        field = getattr(node, "__dataclass_fields__", {}).get(step)
        if field and field.metadata.get("operational"):
            return True
        node = getattr(node, step, None)
    return False
