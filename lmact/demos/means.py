"""What random play and a shipped pool score within each number of steps.

`python -m benchmarks.means` writes the table. Reading it needs no engine, so it also serves stored
runs.
"""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

TABLE = Path(__file__).with_name("pools") / "means.json"


def shipped_means(task: Mapping[str, Any], pool: str | None, steps: int | None) -> dict[str, float]:
    """The `random`, `expert` and, for some tasks, `blind` mean. Empty for any other pool.

    Args:
        task: The task's identity.
        pool: The pool's digest, or None for the shipped one.
        steps: The run's `max_steps`, or None for whole episodes.
    """
    entry = _entry(task, pool)
    if not entry or (steps or 0) > len(entry["means"]["random"]):
        return {}
    return {name: means[(steps or 0) - 1] for name, means in entry["means"].items()}


def exact_random_mean(task: Mapping[str, Any], pool: str | None) -> float | None:
    """Over the evaluation starts, where it was computed and not measured."""
    entry = _entry(task, pool)
    return entry["means"]["random"][-1] if entry and entry["exact"] else None


def _entry(task: Mapping[str, Any], pool: str | None) -> Any:
    return next((e for e in _table() if e["task"] == task and pool in (None, e["pool"])), None)


@cache
def _table() -> Any:
    return json.loads(TABLE.read_bytes())
