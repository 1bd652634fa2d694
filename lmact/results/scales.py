"""The lowest and the highest score that a run's task can give."""

from collections.abc import Mapping, Sequence
from typing import Any

# Tasks whose steps earn 0 or 1, with the number of steps that an identity leaves out.
_POINT_A_STEP = {"bandit": 20, "dark_room": 20}
_SHARES = ("cue", "babyai")


def score_range_of(description: Mapping[str, Any]) -> Sequence[float] | None:
    """The stored `score_range`, or else that of a built-in task with graded scores."""
    stored: Sequence[float] | None = description["score_range"]
    identity = description.get("identity", {})
    task = identity.get("task", {})
    if stored or "class" in task:
        return stored
    if (name := description.get("task")) in _POINT_A_STEP:
        steps = identity.get("max_steps") or task.get("steps", _POINT_A_STEP[name])
        return [0.0, float(steps)]
    return [0.0, 1.0] if name in _SHARES else None
