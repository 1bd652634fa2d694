"""Whether each built-in preset can run on this machine."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lmact.errors import LmactError
from lmact.launch.arguments import Arguments
from lmact.launch.building import build_target
from lmact.launch.presets import Presets
from lmact.models.base import Model
from lmact.policies.base import Policy
from lmact.results.labels import flatten
from lmact.tasks.base import Task


@dataclass(frozen=True)
class Readiness:
    name: str
    # With its fix, or None.
    problem: str | None


def check_presets() -> Iterator[Readiness]:
    """Presets that wait for a value, such as `model=api` for its id, are passed over."""
    presets = Presets(Arguments())
    for group in ("task", "model"):
        for name in presets.options(group):
            node = presets.tree({group: name})[group]
            if "???" not in flatten(node).values():
                yield Readiness(f"{group}={name}", _problem(node, group))


def _problem(node: dict[str, Any], group: str) -> str | None:
    try:
        component = build_target(node, group, Task, Model, Policy)
        component.check()
        if isinstance(component, Task):
            component.shut_down()
    except LmactError as error:
        return str(error)
    except ImportError as error:
        return f"{error}. Install lmact again with its dependencies."
    return None
