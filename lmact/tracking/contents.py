"""Stored results as the plain data that W&B is given."""

from collections.abc import Sequence
from typing import Any

from lmact.results.folder import RunFolder
from lmact.results.gain import gains
from lmact.results.labels import as_overrides, flatten, variants
from lmact.results.metrics import EpisodeMetrics, measure_episode
from lmact.results.schema import Summary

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
    """The results table. Runs share a `series` only if they differ in shots alone."""
    names: dict[str, str] = {}
    rows: list[dict[str, Any]] = []
    gained = {run["folder"]: gain.effect for gain in gains(summaries) for run in gain.runs}
    for summary, variant in zip(summaries, variants(summaries), strict=True):
        if summary["series"] not in names:
            name = f"{summary['model']} {summary['modality']} {variant}".rstrip()
            taken = any(row["series"] == name and row["task"] == summary["task"] for row in rows)
            names[summary["series"]] = f"{name} {summary['series'][:6]}" if taken else name
        known = {"trials": 1, **summary, **results(summary)}
        trials: dict[str, Any] = {}
        if known["trials"] != 1:
            trials["trial_scores"] = summary.get("trial_scores")
        if gain := gained.get(summary.get("folder")):
            trials |= {"gain": gain.mean, "gain_low": gain.low, "gain_high": gain.high}
        rows.append(
            {
                "series": names[summary["series"]],
                **{key: known.get(key) for key in _COLUMNS.split()},
                **trials,
                **flatten({key: known.get(key, {}) for key in ("tokens", "training", "diagnosis")}),
            }
        )
    return rows
