"""The results as CSV files."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lmact.reporting.finding import Finding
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
    *("untested", "unit", "sentence", "model_id"),
)
_LEADERBOARD = (
    *("task", "model", "label", "score", "low", "high", "best_of", "score_best"),
    *("rank", "rank_best", "normalized", "setting", "setting_best", "episodes", "complete", "game"),
    "model_id",
)
# Where a spreadsheet would begin a formula. Some split a line at semicolons instead of commas.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[=+\-@])')


def write_spreadsheets(
    site: Path,
    summaries: Sequence[Mapping[str, Any]],
    pages: Sequence[TaskPage],
    leaders: Sequence[Finding] = (),
) -> None:
    """`leaders` are the findings about all the tasks together."""
    ids = {(summary["model"], _model_id(summary)) for summary in summaries}
    shared = {name for name, uses in Counter(name for name, _ in ids).items() if uses > 1}

    def write(name: str, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
        # Several models may be behind one preset, such as `api`.
        named = (
            {**row, "model": row["model_id"] or row["model"]} if row.get("model") in shared else row
            for row in rows
        )
        _write(site / f"{name}.csv", columns, named)

    results = [_result(summary) for summary in summaries]
    nested = sorted({key for row in results for key in row if "." in key})
    write("results", (*_RESULTS, "model_id", *nested), results)
    episodes = (
        {**{key: run[key] for key in (*_SETTING, "model_id")}, "episode": episode, "score": score}
        for run in results
        for episode, score in zip(run["episode_numbers"], run["scores"], strict=True)
    )
    write("episodes", (*_SETTING, "episode", "score", "model_id"), episodes)
    write("comparisons", _COMPARISONS, (row for page in pages for row in _comparisons(page)))
    write("leaderboard", _LEADERBOARD, (row for page in pages for row in _leaderboard(page)))
    found = [_finding(each, page.task.title) for page in pages for each in page.findings]
    overall = [_finding(each, "") | {"task": None, "modality": None} for each in leaders]
    write("findings", _FINDINGS, [*found, *overall])


def _model_id(run: Mapping[str, Any] | Pooled) -> str | None:
    model_id: str | None = run["identity"]["model"].get("id")
    return model_id


def _comparisons(page: TaskPage) -> Iterator[dict[str, Any]]:
    for kind, rows in page.comparisons.items():
        for row in rows:
            counts = {key: getattr(row, key) for key in ("wins", "ties", "losses", "complete")}
            yield {"kind": kind, **_pair(row.own, row.against), **_effect(row.difference), **counts}
    for gain in (each for each in page.findings if each.question == "memory"):
        own = {"kind": "gain", "complete": gain.complete}
        yield own | _pair(*gain.settings) | _effect(gain.effect)


def _finding(finding: Finding, game: str) -> dict[str, Any]:
    first = finding.settings[0]
    own = {key: getattr(finding, key) for key in ("question", "shots", "complete", "unit")}
    own |= {"label": first.name, "estimate": finding.effect.mean}
    own |= {"sentence": f"{finding.name} {finding.claim}: {finding.evidence}."}
    tested = _effect(finding.effect) | {"verdict": finding.verdict}
    return _named(finding.game or game, first) | own | tested


def _leaderboard(page: TaskPage) -> Iterator[dict[str, Any]]:
    for best, (rank, rank_best) in ranks(page.bests).items():
        yield _named(page.task.title, best.chosen) | {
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


def _named(game: str, setting: Pooled) -> dict[str, Any]:
    own = {key: setting[key] for key in ("task", "model", "modality")}
    return own | {"game": game, "model_id": _model_id(setting)}


def _pair(*settings: Pooled) -> dict[str, Any]:
    """Pooled seeds go by the label of the first."""
    return dict(zip(("label", "against"), (each["label"] for each in settings), strict=True))


def _effect(effect: Effect) -> dict[str, Any]:
    keys = ("mean", "low", "high", "p", "verdict", "episodes", "seeds", "one_draw", "tests")
    return {key: getattr(effect, key) for key in (*keys, "untested")}


def _result(summary: Mapping[str, Any]) -> dict[str, Any]:
    low, high = summary["score_ci95"] or (None, None)
    nested = flatten({key: summary.get(key) for key in _NESTED})
    own = {"score_ci95_low": low, "score_ci95_high": high, "model_id": _model_id(summary)}
    return {**summary, **nested, **own}


def _write(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: Any) -> Any:
    return _FORMULA.sub(r"\1'", visible(value)) if isinstance(value, str) else value
