"""Puts a run's episodes together into its summary."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, cast, get_args

from lmact.core import derive_seed, digest
from lmact.errors import LmactError
from lmact.results.folder import FORMAT_VERSION, Diagnosis, RunFolder
from lmact.results.intervals import interval95, standard_error
from lmact.results.journal import Header, IllegalKind, read_journal
from lmact.results.metrics import (
    EpisodeMetrics,
    Spending,
    measure_episode,
    measure_spending,
    total_cost,
)
from lmact.results.precision import StoppingRule
from lmact.results.problems import carried_over, journal_warnings
from lmact.results.schema import Summary
from lmact.results.training import Training, read_training

# A step's entry in the diagnosis that stands in for `Move.readable`.
READABLE = "readable_leniently"


class ForeignJournal(LmactError):
    def __init__(self, folder: RunFolder, episode: int, sign: str) -> None:
        super().__init__(
            f"{folder.journal_path(episode)} is not this run's journal of episode {episode}: "
            f"{sign}. Move it away, or restore the right one"
        )


@dataclass
class Tally:
    """A run's finished episodes, and all that it has spent, as its journals show them."""

    finished: dict[int, EpisodeMetrics] = field(default_factory=dict)
    # By unfinished episode, and under -1 for the calls that episodes share.
    other_spending: dict[int, Spending] = field(default_factory=dict)
    # The finished episodes whose journals, in version 1, do not name their run.
    unnamed: set[int] = field(default_factory=set)
    training: Training | None = None

    @classmethod
    def read(cls, folder: RunFolder, description: Mapping[str, Any]) -> "Tally":
        """Raises `ForeignJournal` for one that does not belong to the run described."""
        tally = cls(other_spending={-1: measure_spending(read_journal(folder.shared_journal_path))})
        tally.training = read_training(folder.path)
        for episode in folder.episodes():
            journal = folder.journal(episode)
            if journal.header and (sign := _foreign(journal.header, episode, description)):
                raise ForeignJournal(folder, episode, sign)
            try:
                if journal.header and journal.finished:
                    tally.finished[episode] = measure_episode(journal)
                    tally.unnamed |= set() if journal.header.run else {episode}
                else:
                    tally.other_spending[episode] = measure_spending(journal)
            except (TypeError, ValueError, AttributeError) as error:
                path = folder.journal_path(episode)
                raise LmactError(f"{path} holds a value of the wrong kind ({error})") from None
        return tally

    def first(self, episodes: int) -> "Tally":
        return Tally(
            {number: each for number, each in self.finished.items() if number < episodes},
            {number: each for number, each in self.other_spending.items() if number < episodes},
            {number for number in self.unnamed if number < episodes},
            self.training,
        )

    def finished_in_a_row(self) -> int:
        return next(n for n in range(len(self.finished) + 1) if n not in self.finished)

    def scores_in_a_row(self) -> list[float]:
        return [self.finished[number].score for number in range(self.finished_in_a_row())]

    def episodes_wanted(self, description: Mapping[str, Any]) -> int:
        """The run's `episodes`, or fewer if those already give its `precision`."""
        most: int = description["episodes"]
        rule = StoppingRule.of(description)
        return (rule and rule.settled_at(self.scores_in_a_row()[:most])) or most

    def missing(self, description: Mapping[str, Any]) -> list[int]:
        return [n for n in range(self.episodes_wanted(description)) if n not in self.finished]

    def spending(self) -> list[Spending]:
        finished = {number: each.spending for number, each in self.finished.items()}
        return [each for _, each in sorted((self.other_spending | finished).items())]


def _foreign(header: Header, episode: int, description: Mapping[str, Any]) -> str | None:
    identity = description["identity"]
    if header.episode != episode:
        return f"it holds episode {header.episode}"
    if header.run:
        own = description.get("run") or digest(identity)[:12]
        return None if header.run == own else f"it is from the run {header.run}"
    if header.seed != derive_seed(identity.get("seed", 0), episode, "episode"):
        return "it was played with another seed"
    if len(header.demonstrations) != description["shots"]:
        return f"it was played with {len(header.demonstrations)} shots"
    return None


def summarize(
    description: Mapping[str, Any],
    tally: Tally,
    *,
    reason: str | None = None,
    skipped: bool = False,
    warnings: Iterable[str] = (),
    diagnosis: Diagnosis | None = None,
) -> Summary:
    """Builds a summary. `description` says what was run, and may be an earlier summary."""
    wanted = tally.episodes_wanted(description)
    episodes = [each for _, each in sorted(tally.first(wanted).finished.items())]
    spending = tally.spending()
    # A lone model, unlike a policy of several, is by default shown the whole episode at each step.
    identity = description["identity"]
    lone_model = "id" in identity["model"] and "method" not in identity
    counts = [count_readable(each, diagnosis or {}) for each in episodes]
    readable = None if None in counts else sum(filter(None, counts))
    replies = (each.replies for each in spending)
    found = journal_warnings(replies, growing_prompts=lone_model, readable=readable or 0)
    complete = len(episodes) >= wanted and not skipped
    summary = {
        "format_version": FORMAT_VERSION,
        **description,
        "status": "skipped" if skipped else "complete" if complete else "incomplete",
        "reason": None if complete else reason or "still running, or its process was killed",
        "warnings": list(dict.fromkeys([*carried_over(warnings), *found])),
        "episodes_completed": len(episodes),
        "episode_numbers": [each.episode for each in episodes],
        **_scores([each.score for each in episodes], description),
        **_trial_scores([each.trial_scores for each in episodes]),
        "success_rate": _mean(_success(each, description["success_score"]) for each in episodes),
        **_behaviour(episodes, replay=description["replay"]),
        "illegal_replies": sum(each.illegal.total() for each in episodes),
        "illegal_replies_readable": readable,
        **_replay_accuracy(episodes if description["replay"] else []),
        "diagnosis": _diagnosis([(diagnosis or {}).get(each.episode, []) for each in episodes]),
        **_spending(spending),
        **({"training": tally.training} if tally.training else {}),
    }
    return cast(Summary, summary)


def normalize(score: float, baselines: Mapping[str, float] | None) -> float | None:
    """0 is random play and 1 is the pool's mean."""
    if baselines is None or baselines["expert"] <= baselines["random"]:
        return None
    return (score - baselines["random"]) / (baselines["expert"] - baselines["random"])


def count_readable(episode: EpisodeMetrics, diagnosis: Diagnosis) -> int | None:
    """Where a journal of an earlier release does not say, its diagnosis may."""
    if episode.readable is not None:
        return episode.readable
    found = [step[READABLE] for step in diagnosis.get(episode.episode, []) if READABLE in step]
    return int(sum(found)) if found else None


def _mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None


def _scores(scores: Sequence[float], description: Mapping[str, Any]) -> dict[str, Any]:
    baselines = description["baselines"]
    landmarks = (baselines or {}).values()
    if rule := StoppingRule.of(description):
        interval = scores and rule.interval(scores)
    else:
        interval = scores and interval95(scores, description["score_range"], landmarks)
    return {
        "scores": scores,
        "score_mean": _mean(scores),
        "score_sem": standard_error(scores),
        "score_ci95": list(interval) or None,
        "score_normalized": normalize(fmean(scores), baselines) if scores else None,
    }


def _trial_scores(episodes: Sequence[Sequence[float]]) -> dict[str, Any]:
    means = [fmean(trial) for trial in zip(*episodes, strict=True)]
    each = {"episode_trial_scores": list(map(list, episodes))} if len(means) > 1 else {}
    return {"trial_scores": means, **each}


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
    return {name: fmean(values) for name, values in sorted(measures.items()) if name != READABLE}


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
