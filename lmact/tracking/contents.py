"""Stored results as the plain data that W&B is given."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from lmact.core import digest
from lmact.results.axes import swept_lines
from lmact.results.folder import RunFolder
from lmact.results.gain import gains
from lmact.results.labels import as_overrides, flatten, under_label, variants, without
from lmact.results.metrics import EpisodeMetrics, measure_episode
from lmact.results.samples import seed_of, takes_one_draw
from lmact.results.schema import Summary

# A row's places on the lines along swept keys. They are charted, and are no column of the table.
LINES = "lines"
# Settings, which are in the run's config, and lists, which are in its history.
_NOT_RESULTS = (
    "format_version lmact_version folder task model method modality shots prompt replay variant "
    "series identity run episodes score_range success_score scores episode_numbers "
    "trials episode_trial_scores one_draw given_label"
)
_COLUMNS = (
    "task model method modality shots trials prompt replay status reason episodes_completed "
    "score_mean score_sem score_ci95_low score_ci95_high score_normalized success_rate "
    "illegal_action_rate illegal_action_rate_strict repeat_action_fraction replay_accuracy "
    "cost_usd episodes_counted flaw"
)


def run_name(summary: Summary) -> str:
    words = (summary["task"], summary["model"], summary["modality"], f"shots={summary['shots']}")
    return " ".join([*words, as_overrides(summary["variant"])]).rstrip()


def config(folder: RunFolder, summary: Summary) -> dict[str, Any]:
    """`series` is the same for runs that differ in shots alone, so a chart can group by it."""
    stored = folder.read_config()
    for key in ("format_version", "output_dir", "wandb"):
        stored.pop(key, None)
    stored["prompt"] = {"name": summary["prompt"], **stored["prompt"]}
    return {**stored, **{key: summary[key] for key in ("series", "lmact_version")}}


def point(episode: EpisodeMetrics) -> dict[str, Any]:
    """Its keys are not the summary's: W&B would show the last episode's value as the run's."""
    spending = episode.spending
    values = {
        "episode": episode.episode,
        "reward": episode.score,
        "episode_steps": episode.steps,
        "episode_illegal_action_rate": episode.illegal_action_rate,
        "episode_repeat_action_fraction": episode.repeat_action_fraction,
        **{f"episode_tokens_{k}": spending.tokens[k] for k in ("input", "cached", "output")},
        "episode_cost_usd": spending.cost_usd,
    }
    if len(episode.trial_scores) > 1:
        values |= {f"reward_trial_{n}": score for n, score in enumerate(episode.trial_scores, 1)}
    return {key: value for key, value in values.items() if value is not None}


def points(folder: RunFolder, episodes: Sequence[int]) -> dict[int, dict[str, Any]]:
    return {episode: point(measure_episode(folder.journal(episode))) for episode in episodes}


def results(summary: Summary) -> dict[str, Any]:
    low, high = summary["score_ci95"] or (None, None)
    kept = {key: value for key, value in summary.items() if key not in _NOT_RESULTS.split()}
    return {**kept, "score_ci95_low": low, "score_ci95_high": high}


def worth_watching(summary: Summary) -> dict[str, int]:
    ranked = [n for _, n in sorted(zip(summary["scores"], summary["episode_numbers"], strict=True))]
    if not ranked:
        return {}
    return {"best": ranked[-1], "median": ranked[len(ranked) // 2], "worst": ranked[0]}


def sweep_rows(summaries: Sequence[Summary]) -> list[dict[str, Any]]:
    """The results table. Runs share a `series` only if they differ in shots and seed alone."""
    gained = {run["folder"]: gain.effect for gain in gains(summaries) for run in gain.runs}
    swept = _swept(summaries)
    rows: list[dict[str, Any]] = []
    for summary, series in zip(summaries, _series(summaries), strict=True):
        known = {"trials": 1, **summary, **results(summary)}
        trials: dict[str, Any] = {}
        if known["trials"] != 1:
            trials["trial_scores"] = summary.get("trial_scores")
        if gain := gained.get(summary.get("folder")):
            trials |= {"gain": gain.mean, "gain_low": gain.low, "gain_high": gain.high}
        rows.append(
            {
                "series": series,
                **{key: known.get(key) for key in _COLUMNS.split()},
                "seed": seed_of(summary),
                "one_draw": bool(summary["shots"]) and takes_one_draw(summary),
                **trials,
                **flatten({key: known.get(key, {}) for key in ("tokens", "training", "diagnosis")}),
                **swept.get(id(summary), {}),
            }
        )
    return rows


def _series(summaries: Sequence[Mapping[str, Any]], *keys: str) -> list[str]:
    """A name for each run, which leaves out its shots, its seed and these keys."""
    shown = [
        under_label(without(each, "seed", *keys), each.get("given_label")) for each in summaries
    ]
    names: dict[tuple[str, str], str] = {}
    found = []
    for summary, variant in zip(shown, variants(shown), strict=True):
        task, own = summary["task"], digest({**summary["identity"], "shots": None})
        if (task, own) not in names:
            name = f"{summary['model']} {summary['modality']} {variant}".rstrip()
            taken = any(other == task and names[other, key] == name for other, key in names)
            names[task, own] = f"{name} {own[:6]}" if taken else name
        found.append(names[task, own])
    return found


def _swept(summaries: Sequence[Summary]) -> dict[int, dict[str, Any]]:
    """By the id of each complete run: its place on each line along a key, and that line's trend."""
    lines = swept_lines([s for s in summaries if s["status"] == "complete" and not s["replay"]])
    columns: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    for key in sorted({line.key for line in lines}):
        own = [line for line in lines if line.key == key]
        lasts = [line.runs[max(line.runs)][0] for line in own]
        for line, last, name in zip(own, lasts, _series(lasts, key), strict=True):
            about: dict[str, Any] = {"series": f"{name} shots={last['shots']}"}
            if effect := line.effect and line.effect.among(len(lines)):
                about |= {"trend": effect.mean, "low": effect.low, "high": effect.high}
                about |= {"p": effect.p, "verdict": effect.verdict, "untested": effect.untested}
            for value, runs in line.runs.items():
                for run in runs:
                    # The run at the key's default may be on several lines.
                    columns[id(run)].setdefault(LINES, []).append(
                        {"key": key, "value": value, **about}
                    )
    return columns


def pooled(
    rows: Sequence[Mapping[str, Any]], keys: Sequence[str], measure: str
) -> list[dict[str, Any]]:
    """The mean of `measure` over the seeds, for each value of `keys`, weighed as in the report."""
    alike = defaultdict(list)
    for row in rows:
        weight = 1 if row["one_draw"] else row["episodes_counted"] or row["episodes_completed"]
        alike[tuple(row[key] for key in keys)].append((row[measure], weight))
    return [
        {**dict(zip(keys, values, strict=True)), measure: fmean(*zip(*own, strict=True))}
        for values, own in alike.items()
    ]
