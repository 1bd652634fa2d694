"""The results as CSV files."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lmact.reporting.formats import visible
from lmact.reporting.leaderboards import ranks
from lmact.reporting.pages import TaskPage
from lmact.reporting.pooling import Pooled
from lmact.results.labels import flatten
from lmact.results.paired import Effect

_SETTING = ("label", "task", "model", "method", "modality", "shots", "prompt", "replay", "status")
_RESULTS = (
    *_SETTING,
    *("reason", "episodes", "episodes_completed", "score_mean", "score_sem", "score_ci95_low"),
    *("score_ci95_high", "score_normalized", "success_rate", "illegal_action_rate"),
    *("repeat_action_fraction", "replay_accuracy", "steps", "calls", "cost_usd", "series"),
    *("illegal_action_rate_strict", "episodes_counted", "flaw"),
)
_NESTED = (
    *("variant", "baselines", "illegal_action_rates", "tokens", "training"),
    *("diagnosis", "counts"),
)
_COMPARISONS = (
    *("kind", "label", "against", "mean", "low", "high"),
    *("wins", "ties", "losses", "verdict", "seeds", "episodes", "p", "tests", "complete"),
    "untested",
)
_FINDINGS = (
    *("task", "model", "label", "question", "estimate", "low", "high", "p", "verdict"),
    *("modality", "shots", "episodes", "seeds", "one_draw", "tests", "complete", "game"),
    "untested",
)
_LEADERBOARD = (
    *("task", "model", "label", "score", "low", "high", "best_of", "score_best"),
    *("rank", "rank_best", "normalized", "setting", "setting_best", "episodes", "complete", "game"),
)
# Where a spreadsheet would begin a formula. Some split a line at semicolons instead of commas.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[=+\-@])')


def write_spreadsheets(
    site: Path, summaries: Sequence[Mapping[str, Any]], pages: Sequence[TaskPage]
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
    for name, columns, rows in (
        ("comparisons", _COMPARISONS, _comparisons),
        ("findings", _FINDINGS, _findings),
        ("leaderboard", _LEADERBOARD, _leaderboard),
    ):
        _write(site / f"{name}.csv", columns, (row for page in pages for row in rows(page)))


def _comparisons(page: TaskPage) -> Iterator[dict[str, Any]]:
    for kind, rows in page.comparisons.items():
        for row in rows:
            counts = {key: getattr(row, key) for key in ("wins", "ties", "losses", "complete")}
            yield {"kind": kind, **_pair(row.own, row.against), **_effect(row.difference), **counts}
    for gain in (each for each in page.findings if each.question == "memory"):
        own = {"kind": "gain", "complete": gain.complete}
        yield own | _pair(*gain.settings) | _effect(gain.effect)


def _findings(page: TaskPage) -> Iterator[dict[str, Any]]:
    for each in page.findings:
        first = each.settings[0]
        own = {"question": each.question, "estimate": each.effect.mean, "complete": each.complete}
        shots = {} if each.question == "shots" else {"shots": each.settings[-1]["shots"]}
        yield _named(page, first) | {"label": first.name} | own | shots | _effect(each.effect)


def _leaderboard(page: TaskPage) -> Iterator[dict[str, Any]]:
    for best, (rank, rank_best) in ranks(page.bests).items():
        yield _named(page, best.chosen) | {
            "label": best.entrant,
            "score": best.score.mean,
            "low": best.score.low,
            "high": best.score.high,
            "best_of": best.best_of,
            "score_best": best.score_best,
            "rank": rank,
            "rank_best": rank_best,
            "normalized": best.normalized and best.normalized.mean,
            "setting": best.chosen.setting,
            "setting_best": best.highest.setting,
            "episodes": len(best.sample),
            "complete": best.chosen.complete,
        }


def _named(page: TaskPage, setting: Pooled) -> dict[str, Any]:
    return {key: setting[key] for key in ("task", "model", "modality")} | {"game": page.task.title}


def _pair(*settings: Pooled) -> dict[str, Any]:
    """Pooled seeds go by the label of the first."""
    return dict(zip(("label", "against"), (each["label"] for each in settings), strict=True))


def _effect(effect: Effect) -> dict[str, Any]:
    keys = ("mean", "low", "high", "p", "verdict", "episodes", "seeds", "one_draw", "tests")
    return {key: getattr(effect, key) for key in (*keys, "untested")}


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
