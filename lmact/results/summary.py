"""Puts a run's episodes together into its summary."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, cast, get_args

from lmact.core import digest
from lmact.errors import LmactError
from lmact.results.counting import counted_episodes, failed_episodes
from lmact.results.folder import FORMAT_VERSION, Diagnosis, RunFolder
from lmact.results.intervals import standard_error
from lmact.results.journal import Header, IllegalKind, read_journal
from lmact.results.labels import reads_leniently
from lmact.results.metrics import (
    EpisodeMetrics,
    Spending,
    measure_episode,
    measure_spending,
    total_cost,
    unusable_reward,
)
from lmact.results.migration import foreign_without_name
from lmact.results.precision import StoppingRule
from lmact.results.problems import carried_over, flaw_in, journal_warnings
from lmact.results.reasons import Reason, causes_of
from lmact.results.samples import Sample
from lmact.results.scales import score_range_of
from lmact.results.schema import Summary
from lmact.results.training import Training, read_training

# A step's entry in the diagnosis that stands in for `Move.readable`.
READABLE = "readable_leniently"
_UNENDED = Reason("still running, or its process was killed", "running_or_killed")
_REFUSED = (
    "every request was refused, so there is no score. Try another prompt, such as prompt=plain"
)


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
    # Why each episode with an unusable reward can have no score.
    unscorable: dict[int, str] = field(default_factory=dict)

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
                if problem := unusable_reward(journal):
                    tally.unscorable[episode] = problem
                if journal.header and journal.finished and not problem:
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
            {number: each for number, each in self.unscorable.items() if number < episodes},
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
    return foreign_without_name(header, description)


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
    own = tally.first(wanted)
    finished = [each for _, each in sorted(own.finished.items())]
    spending = tally.spending()
    counts = [count_readable(each, diagnosis or {}) for each in finished]
    readable = None if None in counts else sum(filter(None, counts))
    replies = (each.replies for each in spending)
    found = journal_warnings(replies, description["identity"], readable or 0)
    begun = own.other_spending.keys() - own.finished.keys() - {-1}
    failed = failed_episodes(own.finished, begun, causes_of(reason)) | own.unscorable.keys()
    complete = len(finished) >= wanted and not skipped
    if own.unscorable:
        reason = Reason(own.unscorable[min(own.unscorable)], "error")
    if finished and all(each.spending.replies.refused_steps == each.steps for each in finished):
        failed |= own.finished.keys()
        reason, complete = Reason(_REFUSED, "error") if complete else reason, False
    reason = None if complete else reason or _UNENDED
    summary = {
        "format_version": FORMAT_VERSION,
        **description,
        "status": "skipped" if skipped else "complete" if complete else "incomplete",
        "reason": reason and str(reason),
        "causes": [] if skipped else list(causes_of(reason)),
        "warnings": list(dict.fromkeys([*carried_over(warnings), *found])),
        "episodes_completed": len(finished),
        "episode_numbers": [each.episode for each in finished],
        "failed_episodes": sorted(failed),
        "scores": [each.score for each in finished],
    }
    episodes = [own.finished[number] for number in counted_episodes(summary)]
    if any(len(each.trial_scores) > 1 for each in finished):
        summary["episode_trial_scores"] = [list(each.trial_scores) for each in finished]
    by_trial = zip(*(each.trial_scores for each in episodes), strict=True)
    summary |= {
        **score_statistics(summary),
        "trial_scores": [fmean(trial) for trial in by_trial],
        "success_rate": _mean(_success(each, description["success_score"]) for each in episodes),
        "steps": sum(each.steps for each in finished),
        # In a replay the actions are forced and no reply is tested for legality.
        **_behaviour([] if description["replay"] else episodes, description["identity"]),
        "counts": dict(sum((Counter(each.counts) for each in finished), Counter())),
        "illegal_replies": sum(each.illegal.total() for each in finished),
        "illegal_replies_readable": readable,
        **_replay_accuracy(episodes if description["replay"] else []),
        "diagnosis": _diagnosis([(diagnosis or {}).get(each.episode, []) for each in episodes]),
        **_spending(spending),
        **({"training": tally.training} if tally.training else {}),
    }
    return cast(Summary, summary)


def score_statistics(summary: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a summary that follow from its scores, by the report's own rules."""
    sample = Sample.of([summary])
    score = sample.estimate() if sample else None
    score_range = score_range_of(summary)
    return {
        "score_range": score_range and list(score_range),
        "episodes_counted": len(sample),
        "flaw": flaw_in(summary["warnings"]),
        "score_mean": score and score.mean,
        "score_sem": standard_error([*sample.scores.values()]),
        "score_ci95": score and [score.low, score.high],
        "score_normalized": score and normalize(score.mean, summary["baselines"]),
    }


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


def _success(episode: EpisodeMetrics, goal: float | None) -> bool | None:
    if episode.success is None and goal is not None:
        return episode.score >= goal
    return episode.success


def _behaviour(played: Sequence[EpisodeMetrics], identity: Mapping[str, Any]) -> dict[str, Any]:
    repaired = [each.repaired if reads_leniently(identity) else 0 for each in played]
    strict = (
        (each.illegal.total() + (more or 0)) / each.steps
        for each, more in zip(played, repaired, strict=True)
    )
    by_run_length: Counter[int] = sum((each.actions_by_run_length for each in played), Counter())
    return {
        "illegal_action_rate": _mean(each.illegal_action_rate for each in played),
        "illegal_action_rate_strict": None if None in repaired else _mean(strict),
        "illegal_action_rates": {
            kind: _mean(each.illegal[kind] / each.steps for each in played)
            for kind in get_args(IllegalKind)
        },
        "repeat_action_fraction": _mean(each.repeat_action_fraction for each in played),
        "run_length_histogram": {
            str(length): count / by_run_length.total()
            for length, count in sorted(by_run_length.items())
        },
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
                if math.isfinite(value):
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
