"""The scores of one setting, pooled over its seeds, and the uncertainty of their mean."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from statistics import fmean
from typing import Any, TypeAlias

from lmact.results.intervals import interval95, student_interval
from lmact.results.precision import StoppingRule

# The seed and the episode's number. Together they fix its start, rule, chances and draw.
Episode: TypeAlias = tuple[int, int]


@dataclass(frozen=True)
class Estimate:
    """A mean and its 95% interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Sample:
    scores: Mapping[Episode, float]
    # Whether the episodes of a seed share their demonstrations, whose luck then moves them all.
    one_draw: bool = False
    score_range: Sequence[float] | None = None
    baselines: Sequence[float] = ()
    # What `precision=` stopped a run by. Its interval allows for the stop.
    rule: StoppingRule | None = None
    # A factor on the margins of error, for scores that vary together more than they show.
    widening: float = 1.0

    @classmethod
    def of(cls, summaries: Sequence[Mapping[str, Any]], trial: int | None = None) -> "Sample":
        """Pools runs that differ only in their seed. `trial` counts from 0; None is the last."""
        scores = {}
        for summary in summaries:
            several = summary.get("episode_trial_scores") if trial is not None else None
            own = [each[trial] for each in several] if several else summary["scores"]
            for episode in range(unbroken_episodes(summary)):
                scores[seed_of(summary), episode] = own[episode]
        first = summaries[0]
        one_draw = bool(first["shots"]) and any(map(takes_one_draw, summaries))
        baselines = [*(first["baselines"] or {}).values()]
        rule = next(filter(None, map(StoppingRule.of, summaries)), None)
        return cls(scores, one_draw, first["score_range"], baselines, rule)

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def mean(self) -> float:
        """Each draw of demonstrations weighs the same."""
        return fmean(map(fmean, self._draws()))

    @property
    def seeds(self) -> int:
        return len({seed for seed, _ in self.scores})

    def where(self, keep: Callable[[Episode], bool]) -> "Sample":
        return replace(self, scores={key: each for key, each in self.scores.items() if keep(key)})

    def estimate(self) -> Estimate:
        usual = self._usual_estimate()
        if self.widening == 1:
            return usual
        mean = usual.mean
        low, high = (mean + self.widening * (end - mean) for end in (usual.low, usual.high))
        if self.score_range:
            low, high = max(low, self.score_range[0]), min(high, self.score_range[1])
        return Estimate(mean, min(low, usual.low), max(high, usual.high))

    def _usual_estimate(self) -> Estimate:
        """With one draw for each seed, the interval is Student's over the seeds' means.

        It is widened to that of the episodes where they leave more doubt, as when the seeds agree
        by chance.
        """
        each = [Estimate(fmean(scores), *self._interval(scores)) for scores in self._draws()]
        if len(each) == 1:
            return each[0]
        pooled = mean_of_independent(each)
        low, high = student_interval([estimate.mean for estimate in each])
        if self.score_range:
            low, high = max(low, self.score_range[0]), min(high, self.score_range[1])
        return Estimate(pooled.mean, min(low, pooled.low), max(high, pooled.high))

    def _draws(self) -> list[list[float]]:
        return [[self.scores[key] for key in draw] for draw in by_draw(self.scores, self.one_draw)]

    def _interval(self, scores: Sequence[float]) -> tuple[float, float]:
        if self.rule:
            return self.rule.interval(scores)
        return interval95(scores, self.score_range, self.baselines)


def by_draw(episodes: Iterable[Episode], one_draw: bool) -> list[list[Episode]]:
    """A list for each seed if its episodes share a draw, and otherwise one list of them all."""
    draws = defaultdict(list)
    for episode in sorted(episodes):
        draws[episode[0] if one_draw else None].append(episode)
    return list(draws.values())


def mean_of_independent(estimates: Sequence[Estimate]) -> Estimate:
    """The margins add in quadrature, each side by itself (Zou and Donner's MOVER method)."""
    mean = fmean(each.mean for each in estimates)
    below = math.hypot(*(each.mean - each.low for each in estimates))
    above = math.hypot(*(each.high - each.mean for each in estimates))
    return Estimate(mean, mean - below / len(estimates), mean + above / len(estimates))


def unbroken_episodes(summary: Mapping[str, Any]) -> int:
    """How many episodes are finished before the first gap. Those past it favour short ones."""
    finished = set(summary["episode_numbers"])
    return next(number for number in count() if number not in finished)


def seed_of(summary: Mapping[str, Any]) -> int:
    return int(summary["identity"].get("seed", 0))


def takes_one_draw(summary: Mapping[str, Any]) -> bool:
    # A summary from before `one_draw` shows it by its settings or its training.
    resamples = summary["identity"].get("demos", {}).get("resample", True)
    return bool(summary.get("one_draw", not resamples or "training" in summary))
