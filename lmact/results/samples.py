"""The scores of one setting, pooled over its seeds, and the uncertainty of their mean."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, TypeAlias

from lmact.core import digest
from lmact.results.counting import counted_episodes
from lmact.results.intervals import interval95, student_interval, within_scale
from lmact.results.precision import StoppingRule
from lmact.results.scales import score_range_of

# The seed and the episode's number. Together they fix its start, rule, chances and draw.
Episode: TypeAlias = tuple[int, int]
# A model with its role, and a version that it reported.
_Version: TypeAlias = tuple[str, str]
# The part of a local model's version that names its adapter, which each draw trains anew.
_ADAPTER = re.compile(r"\+\w+(?=/\w+$)")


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
    # Episodes that could not be played to their end, and might have had any score.
    failed: frozenset[Episode] = frozenset()
    versions: frozenset[_Version] = frozenset()
    # Why some scores are not the model's own.
    flaw: str | None = None

    @classmethod
    def of(cls, summaries: Sequence[Mapping[str, Any]], trial: int | None = None) -> "Sample":
        """Pools runs that differ only in their seed. `trial` counts from 0; None is the last."""
        scores: dict[Episode, float] = {}
        for summary in summaries:
            several = summary.get("episode_trial_scores") if trial is not None else None
            own = [each[trial] for each in several] if several else summary["scores"]
            by_number = dict(zip(summary["episode_numbers"], own, strict=True))
            scores |= {(seed_of(summary), n): by_number[n] for n in counted_episodes(summary)}
        first = summaries[0]
        one_draw = bool(first["shots"]) and any(map(takes_one_draw, summaries))
        baselines = [*(first["baselines"] or {}).values()]
        rule = next(filter(None, map(StoppingRule.of, summaries)), None)
        return cls(
            scores,
            one_draw,
            score_range_of(first),
            baselines,
            rule,
            failed=frozenset(
                (seed_of(each), n) for each in summaries for n in each.get("failed_episodes", ())
            ),
            versions=frozenset(version for each in summaries for version in _versions(each)),
            flaw=next(filter(None, (each.get("flaw") for each in summaries)), None),
        )

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def mean(self) -> float:
        """Each draw of demonstrations weighs the same."""
        return fmean(map(fmean, self._draws()))

    @property
    def seeds(self) -> int:
        return len({seed for seed, _ in self.scores})

    def where(self, keep: Callable[[Episode], bool]) -> "Sample":
        scores = {key: each for key, each in self.scores.items() if keep(key)}
        return replace(self, scores=scores, failed=frozenset(filter(keep, self.failed)))

    @property
    def span(self) -> tuple[float, float]:
        """The lowest and the highest score known. Only a `score_range` makes them certain."""
        marks = [*self.scores.values(), *(self.score_range or self.baselines)]
        return min(marks), max(marks)

    def filled(self, score_of: Callable[[Episode], float]) -> "Sample":
        """As if the failed episodes had had these scores."""
        given = {episode: score_of(episode) for episode in self.failed}
        return replace(self, scores={**self.scores, **given}, failed=frozenset())

    def extremes(self) -> tuple["Sample", "Sample"]:
        """With every failed episode at its worst, and at its best."""
        low, high = self.span
        return self.filled(lambda _: low), self.filled(lambda _: high)

    @property
    def possible_means(self) -> tuple[float, float]:
        """What the mean could be, had every episode been measured."""
        if obstacle([self]):
            return -math.inf, math.inf
        worst, best = self.extremes() if self.failed else (self, self)
        return worst.mean, best.mean

    def estimate(self) -> Estimate:
        """The interval holds for any scores of the failed episodes."""
        if self.failed:
            worst, best = (each.estimate() for each in self.extremes())
            return Estimate(self.mean, min(worst.low, self.mean), max(best.high, self.mean))
        usual = self._usual_estimate()
        if self.widening == 1:
            return usual
        mean = usual.mean
        widened = (mean + self.widening * (end - mean) for end in (usual.low, usual.high))
        return Estimate(mean, *self._within_scale(widened))

    def _usual_estimate(self) -> Estimate:
        """With one draw for each seed, the interval is Student's over the seeds' means.

        It is widened to that of the episodes where they leave more doubt, as when the seeds agree
        by chance.
        """
        each = [Estimate(fmean(scores), *self._interval(scores)) for scores in self._draws()]
        if len(each) == 1:
            return each[0]
        pooled = mean_of_independent(each)
        low, high = self._within_scale(student_interval([estimate.mean for estimate in each]))
        return Estimate(pooled.mean, min(low, pooled.low), max(high, pooled.high))

    def _within_scale(self, interval: Iterable[float]) -> tuple[float, float]:
        return within_scale(interval, self.scores.values(), self.score_range, self.baselines)

    def _draws(self) -> list[list[float]]:
        return [[self.scores[key] for key in draw] for draw in by_draw(self.scores, self.one_draw)]

    def _interval(self, scores: Sequence[float]) -> tuple[float, float]:
        if self.rule:
            return self.rule.interval(scores)
        return interval95(scores, self.score_range, self.baselines)


def obstacle(samples: Collection[Sample]) -> str | None:
    """Why these scores can have no rank and no verdict, however they turned out."""
    versions = {version for sample in samples for version in sample.versions}
    if len(versions) > len(dict(versions)):
        return "the model's version changed"
    if any(sample.failed and not sample.score_range for sample in samples):
        return "episodes failed, and their scores have no bounds"
    return next(filter(None, (sample.flaw for sample in samples)), None)


def _versions(summary: Mapping[str, Any]) -> Iterator[_Version]:
    for role, versions in summary.get("model_versions", {}).items():
        model = summary["identity"]["model"]
        # Another revision or dtype that the user asked for is another model.
        asked = [model.get(key) for key in ("id", "revision", "dtype")] if "id" in model else model
        name = digest([asked, role])
        yield from ((name, _ADAPTER.sub("", version)) for version in versions)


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


def seed_of(summary: Mapping[str, Any]) -> int:
    return int(summary["identity"].get("seed", 0))


def takes_one_draw(summary: Mapping[str, Any]) -> bool:
    # A summary from before `one_draw` shows it by its settings or its training.
    resamples = summary["identity"].get("demos", {}).get("resample", True)
    return bool(summary.get("one_draw", not resamples or "training" in summary))
