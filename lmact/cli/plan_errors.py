"""`lmact plan-errors`: each model plans Zork from some of its rules, and its errors are counted."""

import argparse
from collections.abc import Sequence

from lmact.cli import run, tables
from lmact.cli.terminal import dollars
from lmact.errors import LmactError
from lmact.results.folder import Summary

_COLUMNS = {
    "planned_commands": "commands\nplanned",
    "movement_errors": "movement\nerrors",
    "expert_movement_commands": "expert's\nmovements",
    "other_errors": "other\nerrors",
    "expert_other_commands": "expert's\nothers",
}


def main(words: Sequence[str]) -> int:
    argparse.ArgumentParser(
        "lmact plan-errors",
        usage="%(prog)s model=MODEL[,MODEL] [OVERRIDES]",
        description="LookALike's plan-error experiment. Takes the overrides of any other run.",
        allow_abbrev=False,
    ).parse_known_args(words)
    if not any(word.startswith("model=") for word in words):
        raise LmactError("Name the models that are to plan: lmact plan-errors model=MODEL,MODEL")
    return run.main(["experiment=plan_errors", *words], _show)


def _show(summaries: Sequence[Summary]) -> None:
    rows = []
    for summary in summaries:
        means = summary["diagnosis"]
        rows.append(
            [
                *(f"{round(means[key], 1):g}" if key in means else "" for key in _COLUMNS),
                dollars(summary["cost_usd"]) if summary["calls"] else "",
                "" if summary["status"] == "complete" else summary["status"],
            ]
        )
    tables.show_runs(summaries, (*_COLUMNS.values(), "cost", "status"), rows)
