"""Puts a run's episodes together into its summary."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, get_args

from lmact.results.folder import FORMAT_VERSION, Diagnosis, RunFolder, Summary
from lmact.results.intervals import interval95, standard_error
from lmact.results.journal import IllegalKind, read_journal
from lmact.results.metrics import (
    EpisodeMetrics,
    Spending,
    measure_episode,
    measure_spending,
    total_cost,
)


@dataclass
class Tally:
    """The finished episodes of a run, and all that it has spent, on unfinished ones too."""

    finished: dict[int, EpisodeMetrics] = field(default_factory=dict)
    other_spending: list[Spending] = field(default_factory=list)

    @classmethod
    def read(cls, folder: RunFolder, episodes: int) -> "Tally":
        tally = cls(other_spending=[measure_spending(read_journal(folder.shared_journal_path))])
        for episode in folder.episodes():
            if episode >= episodes:
                break
            journal = folder.journal(episode)
            if journal.finished:
                tally.finished[episode] = measure_episode(journal)
            else:
                tally.other_spending.append(measure_spending(journal))
        return tally

    def spending(self) -> list[Spending]:
        return [*(each.spending for each in self.finished.values()), *self.other_spending]


def summarize(
    description: Mapping[str, Any],
    tally: Tally,
    *,
    reason: str | None = None,
    skipped: bool = False,
    warnings: Iterable[str] = (),
    diagnosis: Diagnosis | None = None,
) -> Summary:
    """`description` says what was run. An earlier summary of the same run serves as one."""
    episodes = [tally.finished[index] for index in sorted(tally.finished)]
    complete = len(episodes) >= description["episodes"] and not skipped
    return {
        "format_version": FORMAT_VERSION,
        **description,
        "status": "skipped" if skipped else "complete" if complete else "incomplete",
        "reason": None if complete else reason or "still running, or its process was killed",
        "warnings": list(dict.fromkeys(warnings)),
        "episodes_completed": len(episodes),
        "episode_numbers": [each.episode for each in episodes],
        **_scores([each.score for each in episodes], description),
        "success_rate": _mean(_success(each, description["success_score"]) for each in episodes),
        **_behaviour(episodes, replay=description["replay"]),
        **_replay_accuracy(episodes if description["replay"] else []),
        "diagnosis": _diagnosis([(diagnosis or {}).get(each.episode, []) for each in episodes]),
        **_spending(tally.spending()),
    }


def normalize(score: float, baselines: Mapping[str, float] | None) -> float | None:
    """0 is random play and 1 is the pool's mean."""
    if baselines is None or baselines["expert"] <= baselines["random"]:
        return None
    return (score - baselines["random"]) / (baselines["expert"] - baselines["random"])


def _mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None


def _scores(scores: Sequence[float], description: Mapping[str, Any]) -> dict[str, Any]:
    baselines = description["baselines"]
    landmarks = (baselines or {}).values()
    interval = scores and interval95(scores, description["score_range"], landmarks)
    return {
        "scores": scores,
        "score_mean": _mean(scores),
        "score_sem": standard_error(scores),
        "score_ci95": list(interval) or None,
        "score_normalized": normalize(fmean(scores), baselines) if scores else None,
    }


def _success(episode: EpisodeMetrics, goal: float | None) -> bool | None:
    if episode.success is None and goal is not None:
        return episode.score >= goal
    return episode.success


def _behaviour(episodes: Sequence[EpisodeMetrics], *, replay: bool) -> dict[str, Any]:
    # In a replay the actions are forced and no reply is tested for legality.
    played = [] if replay else episodes
    by_run_length: Counter[int] = sum((each.actions_by_run_length for each in played), Counter())
    return {
        "steps": sum(each.steps for each in episodes),
        "illegal_action_rate": _mean(each.illegal_action_rate for each in played),
        "illegal_action_rates": {
            kind: _mean(each.illegal[kind] / each.steps for each in played)
            for kind in get_args(IllegalKind)
        },
        "repeat_action_fraction": _mean(each.repeat_action_fraction for each in played),
        "run_length_histogram": {
            str(length): count / by_run_length.total()
            for length, count in sorted(by_run_length.items())
        },
        "counts": dict(sum((Counter(each.counts) for each in episodes), Counter())),
    }


def _replay_accuracy(episodes: Sequence[EpisodeMetrics]) -> dict[str, Any]:
    by_step = [
        fmean(each.matches[step] for each in episodes if step < each.steps)
        for step in range(max((each.steps for each in episodes), default=0))
    ]
    return {
        "replay_accuracy": _mean(match for each in episodes for match in each.matches),
        "replay_accuracy_by_step": by_step or None,
    }


def _diagnosis(episodes: Sequence[Sequence[Mapping[str, float]]]) -> dict[str, float]:
    measures = defaultdict(list)
    for steps in episodes:
        for step in steps:
            for name, value in step.items():
                measures[name].append(value)
    return {name: fmean(values) for name, values in sorted(measures.items())}


def _spending(spending: Sequence[Spending]) -> dict[str, Any]:
    versions = defaultdict(list)
    for role, version in sorted({pair for each in spending for pair in each.model_versions}):
        versions[role].append(version)
    return {
        "calls": sum(each.calls for each in spending),
        "tokens": {
            kind: sum(each.tokens[kind] for each in spending)
            for kind in ("input", "cached", "cache_write", "output")
        },
        "cost_usd": total_cost(each.cost_usd for each in spending),
        "model_versions": dict(versions),
    }
