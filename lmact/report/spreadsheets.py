"""The results as CSV files."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lmact.report.comparisons import Comparison
from lmact.report.formats import visible
from lmact.report.methods import MethodComparison
from lmact.results.labels import flatten

_SETTING = ("label", "task", "model", "method", "modality", "shots", "prompt", "replay", "status")
_RESULTS = (
    *_SETTING,
    *("reason", "episodes", "episodes_completed", "score_mean", "score_sem", "score_ci95_low"),
    *("score_ci95_high", "score_normalized", "success_rate", "illegal_action_rate"),
    *("repeat_action_fraction", "replay_accuracy", "steps", "calls", "cost_usd", "series"),
)
_NESTED = (
    *("variant", "baselines", "illegal_action_rates", "tokens", "training"),
    *("diagnosis", "counts"),
)
_COMPARISONS = (
    *("kind", "label", "against", "mean", "low", "high"),
    *("wins", "ties", "losses", "verdict", "seeds"),
)
# Where a spreadsheet would begin a formula. Some split a line at semicolons instead of commas.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[=+\-@])')


def write_spreadsheets(
    site: Path,
    summaries: Sequence[Mapping[str, Any]],
    comparisons: Iterable[tuple[str, Comparison]],
    of_methods: Iterable[MethodComparison],
) -> None:
    results = [_result(summary) for summary in summaries]
    nested = sorted({key for row in results for key in row if "." in key})
    _write(site / "results.csv", (*_RESULTS, *nested), results)
    episodes = (
        {**{key: summary[key] for key in _SETTING}, "episode": episode, "score": score}
        for summary in summaries
        for episode, score in zip(summary["episode_numbers"], summary["scores"], strict=True)
    )
    _write(site / "episodes.csv", (*_SETTING, "episode", "score"), episodes)
    differences = (
        {"kind": kind, "label": each.run["label"], "against": each.against["label"]}
        | {**asdict(each.difference), "verdict": each.verdict, "seeds": 1}
        for kind, each in comparisons
    )
    pooled = (
        {"kind": "methods", "label": each.run.label, "against": each.against.label}
        | {**asdict(each.difference), "verdict": each.verdict, "seeds": len(each.run.runs)}
        for each in of_methods
    )
    _write(site / "comparisons.csv", _COMPARISONS, [*differences, *pooled])


def _result(summary: Mapping[str, Any]) -> dict[str, Any]:
    low, high = summary["score_ci95"] or (None, None)
    nested = flatten({key: summary.get(key) for key in _NESTED})
    return {**summary, **nested, "score_ci95_low": low, "score_ci95_high": high}


def _write(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: Any) -> Any:
    return _FORMULA.sub(r"\1'", visible(value)) if isinstance(value, str) else value
