"""`report --only KEY=VALUE`: which runs a report keeps."""

from collections.abc import Sequence
from typing import Any

from lmact.errors import LmactError
from lmact.reporting.runs import Run
from lmact.results.schema import Summary


def matching(summaries: Sequence[Summary], conditions: Sequence[str]) -> list[Summary]:
    """The runs that meet every condition. A condition may list several values."""
    kept = [(summary, _facts(summary) if conditions else {}) for summary in summaries]
    for condition in conditions:
        key, equals, values = condition.partition("=")
        if not equals:
            raise LmactError(f"--only takes KEY=VALUE, as in task=chess, not '{condition}'.")
        present = sorted({facts[key] for _, facts in kept if key in facts})
        # The whole text too, since a label may hold a comma.
        wanted = {_text(value) for value in (values, *values.split(","))}
        kept = [(summary, facts) for summary, facts in kept if facts.get(key) in wanted]
        if not kept:
            hint = f"They have {', '.join(present[:12])}." if present else "None has that key."
            raise LmactError(f"No run is left after --only {condition}. {hint}")
    return [summary for summary, _ in kept]


def _facts(summary: Summary) -> dict[str, str]:
    run = Run(summary, "", "")
    shown = {key: run[key] for key in ("task", "model", "modality", "prompt", "status", "replay")}
    own = {"method": summary.get("method"), "label": summary.get("given_label")}
    own |= {"seed": run.seed, "trials": run.trials}  # type: ignore[dict-item]
    return {key: _text(value) for key, value in (run.config | run.settings | shown | own).items()}


def _text(value: Any) -> str:
    """As it would be typed, with `1.0` the same as `1`."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    try:
        return f"{float(value):.15g}"
    except (TypeError, ValueError, OverflowError):
        return str(value)
