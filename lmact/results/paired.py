"""Tests on paired episodes: a difference, a trend and a share of a gap. See docs/statistics.md."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import fmean
from typing import Literal, TypeAlias

from lmact.results.samples import Episode, Sample, by_draw, obstacle

LEVEL = 0.05
ONE_DRAW = "only one draw of demonstrations was tested"

Verdict: TypeAlias = Literal["better", "worse", "unclear"]


@dataclass(frozen=True, kw_only=True)
class Effect:
    """An estimate, with an interval, a p-value and a verdict that all come from one t test."""

    mean: float
    # Standard errors with their degrees of freedom. The one that leaves the most doubt counts.
    errors: Sequence[tuple[float, int]]
    # The largest effect there could be, and whether that is certain.
    reach: float
    bounded: bool
    episodes: int
    seeds: int
    one_draw: bool
    # How many tests share the 5% chance of a false verdict (Bonferroni's correction).
    tests: int = 1
    # The lowest and the highest effect that the scores of failed episodes could give.
    extremes: Sequence["Effect"] = ()
    # Why there is no test. The interval then holds every effect that there could be.
    untested: str | None = None

    def among(self, tests: int) -> "Effect":
        return replace(self, tests=tests, extremes=[each.among(tests) for each in self.extremes])

    def __neg__(self) -> "Effect":
        return replace(self, mean=0.0 - self.mean, extremes=[-e for e in reversed(self.extremes)])

    @property
    def low(self) -> float:
        return min([self._clipped(self.mean - self._margin), *(e.low for e in self.extremes)])

    @property
    def high(self) -> float:
        return max([self._clipped(self.mean + self._margin), *(e.high for e in self.extremes)])

    @property
    def p(self) -> float:
        """Two-sided, and corrected like the interval."""
        from scipy.special import stdtr

        if self.untested or any(each.mean * self.mean <= 0 for each in self.extremes):
            return 1.0
        tails = (
            float(stdtr(freedom, -abs(self.mean) / error)) if freedom else 1.0
            for error, freedom in self.errors
        )
        return max([min(2 * max(tails) * self.tests, 1.0), *(each.p for each in self.extremes)])

    @property
    def verdict(self) -> Verdict:
        return "better" if self.low > 0 else "worse" if self.high < 0 else "unclear"

    @cached_property
    def _margin(self) -> float:
        # Imported late, which spares a run with nothing to compare a quarter of its start-up.
        from scipy.special import stdtrit

        if self.untested:
            return math.inf
        share = 1 - LEVEL / 2 / self.tests
        return max(
            error * float(stdtrit(freedom, share)) if freedom else math.inf
            for error, freedom in self.errors
        )

    def _clipped(self, bound: float) -> float:
        reach = max(self.reach, abs(self.mean))
        return min(max(bound, -reach), reach) if self.bounded or math.isinf(bound) else bound


def shared_episodes(first: Sample, second: Sample) -> set[Episode]:
    return first.scores.keys() & second.scores.keys()


def shared_means(first: Sample, second: Sample) -> tuple[float, float]:
    """The mean score of each, on the episodes that both have."""
    shared = shared_episodes(first, second).__contains__
    one_draw = first.one_draw or second.one_draw
    own, other = (replace(each.where(shared), one_draw=one_draw) for each in (first, second))
    return own.mean, other.mean


def unpaired(first: Sample, second: Sample) -> Effect:
    """The difference of two means that cannot be paired, and so get no test."""
    marks = [*first.span, *second.span]
    return Effect(
        mean=first.mean - second.mean,
        errors=[],
        reach=max(marks) - min(marks) or 1.0,
        bounded=False,
        episodes=min(len(first), len(second)),
        seeds=min(first.seeds, second.seeds),
        one_draw=first.one_draw or second.one_draw,
        untested="they played different episodes",
    )


def mean_of_effects(effects: Sequence[Effect], scales: Sequence[float]) -> Effect:
    """The mean of independent effects, each times its scale."""
    pairs = [(each, scale / len(effects)) for each, scale in zip(effects, scales, strict=True)]
    error = math.hypot(*(weight * max(each.errors, default=(0, 0))[0] for each, weight in pairs))
    freedom = min((own for each in effects for _, own in each.errors), default=0)
    ends = zip(*(each.extremes or (each, each) for each in effects), strict=True)
    failed = any(each.extremes for each in effects)
    return Effect(
        mean=math.fsum(weight * each.mean for each, weight in pairs),
        errors=[(error, freedom)],
        reach=math.fsum(weight * each.reach for each, weight in pairs),
        bounded=all(each.bounded for each in effects),
        episodes=sum(each.episodes for each in effects),
        seeds=min(each.seeds for each in effects),
        one_draw=any(each.one_draw for each in effects),
        extremes=[mean_of_effects(end, scales) for end in ends] if failed else (),
        untested=next(filter(None, (each.untested for each in effects)), None),
    )


def difference(first: Sample, second: Sample) -> Effect | None:
    """First minus second over the episodes that both have; None if there are none."""

    def gaps(episodes: Sequence[Episode]) -> list[float]:
        return [first.scores[each] - second.scores[each] for each in episodes]

    effect = _effect(gaps, shared_episodes(first, second), [first, second], 1.0)
    return _with_extremes(effect, first, second, difference)


def trend(curve: Mapping[float, Sample]) -> Effect | None:
    """The least-squares slope of the score within episodes; None if no episode is at two points.

    Each episode has its own intercept, and counts at the points that played it.
    """
    points = defaultdict(list)
    for x, sample in curve.items():
        for episode, score in sample.scores.items():
            points[episode].append((x, score))
    sums = {}
    for episode, own in points.items():
        if len(own) > 1:
            centre = fmean(x for x, _ in own)
            sums[episode] = (
                math.fsum((x - centre) * (score - own[0][1]) for x, score in own),
                math.fsum((x - centre) ** 2 for x, _ in own),
            )
    # A step halfway gives the steepest line, which then rises by up to 1.5 times the step.
    steepest = (1.5 if len(curve) > 2 else 1) / (max(curve) - min(curve) or 1)
    whole = [points[episode] for episode in sums if len(points[episode]) == len(curve)]
    outlier = _furthest_slope(curve, whole)
    effect = _effect(
        lambda keys: _ratio([sums[k] for k in keys]), sums, curve.values(), steepest, outlier
    )
    if effect and any(sample.failed for sample in curve.values()):
        extremes = (trend(_tilted(curve, rising=each)) for each in (False, True))
        effect = replace(effect, extremes=[*filter(None, extremes)])
    # Episodes that are at only some of the points may give a steeper one.
    return effect and replace(effect, bounded=effect.bounded and len(whole) == len(sums))


def _tilted(curve: Mapping[float, Sample], *, rising: bool) -> dict[float, Sample]:
    """Gives the failed episodes the scores that make the slope highest, or lowest."""

    def filled(x: float, sample: Sample) -> Sample:
        low, high = sample.span

        def score_of(episode: Episode) -> float:
            begun = [at for at, s in curve.items() if episode in s.scores or episode in s.failed]
            return high if (x > fmean(begun)) == rising else low

        return sample.filled(score_of)

    return {x: filled(x, sample) for x, sample in curve.items()}


def _with_extremes(
    effect: Effect | None,
    first: Sample,
    second: Sample,
    test: Callable[[Sample, Sample], Effect | None],
) -> Effect | None:
    if not effect or not (first.failed or second.failed):
        return effect
    (own_worst, own_best), (other_worst, other_best) = first.extremes(), second.extremes()
    lowest, highest = test(own_worst, other_best), test(own_best, other_worst)
    if not (lowest and highest):
        return replace(effect, untested=effect.untested or "too many episodes failed")
    return replace(effect, extremes=[lowest, highest])


def _furthest_slope(
    curve: Mapping[float, Sample], episodes: Sequence[Sequence[tuple[float, float]]]
) -> float:
    """How far the most surprising score would move its episode's slope at an end of the curve.

    In the middle it hardly moves it, and that would pass for certainty.
    """
    if not episodes:
        return 0.0
    means = {x: fmean(sample.scores.values()) for x, sample in curve.items()}
    surprise = 0.0
    for own in episodes:
        residuals = [score - means[x] for x, score in own]
        total = math.fsum(residuals)
        surprise = max(surprise, *(abs(r - (total - r) / (len(own) - 1)) for r in residuals))
    offsets = [x - fmean(curve) for x in curve]
    return surprise * max(map(abs, offsets)) / math.fsum(offset**2 for offset in offsets)


def share_of_gap(first: Sample, second: Sample, goal: float) -> Effect | None:
    """(first - second) / (goal - second). None unless the second is clearly short of the goal."""
    shared = shared_episodes(first, second)
    base = second.where(shared.__contains__)
    if not shared or base.estimate().high >= goal:
        return None

    def shares(episodes: Sequence[Episode]) -> list[float]:
        gap = goal - base.mean
        mean = (first.where(shared.__contains__).mean - base.mean) / gap
        pairs = ((first.scores[each], base.scores[each]) for each in episodes)
        return [mean + (own - other - mean * (goal - other)) / gap for own, other in pairs]

    effect = _effect(shares, shared, [first, second], 1 / (goal - base.mean))
    effect = effect and replace(effect, bounded=False)
    return _with_extremes(effect, first, second, partial(share_of_gap, goal=goal))


def _ratio(parts: Sequence[tuple[float, float]]) -> list[float]:
    """Values whose mean is a ratio of sums, and whose spread gives its error (the delta method)."""
    above, below = (fmean(side) for side in zip(*parts, strict=True))
    return [above / below + (top - above / below * bottom) / below for top, bottom in parts]


def _effect(
    values_of: Callable[[Sequence[Episode]], list[float]],
    episodes: Collection[Episode],
    samples: Collection[Sample],
    scale: float,
    least_outlier: float = 0.0,
) -> Effect | None:
    """The mean of a value for each episode. `scale` turns the scores' span into the values'."""
    if not episodes:
        return None
    one_draw = any(sample.one_draw for sample in samples)
    draws = [values_of(draw) for draw in by_draw(episodes, one_draw)]
    marks = [
        mark
        for sample in samples
        for mark in (*sample.scores.values(), *(sample.score_range or ()), *sample.baselines)
    ]
    reach = scale * (max(marks) - min(marks) or 1.0)
    means = [fmean(values) for values in draws]
    errors = [_guarded_error([value for values in draws for value in values], reach, least_outlier)]
    if len(draws) > 1 and (between := _error(means)):
        errors.append((between, len(draws) - 1))
    widening = max(sample.widening for sample in samples)
    return Effect(
        mean=round(fmean(means), 12) + 0.0,
        errors=[(widening * error, freedom) for error, freedom in errors],
        reach=reach,
        bounded=all(sample.score_range for sample in samples),
        episodes=len(episodes),
        seeds=len({seed for seed, _ in episodes}),
        one_draw=one_draw,
        untested=obstacle(samples) or (ONE_DRAW if one_draw and len(draws) == 1 else None),
    )


def _guarded_error(values: Sequence[float], reach: float, least: float) -> tuple[float, int]:
    """As if two more values lay as far out as the furthest, or as far as can be if all agree.

    The plain standard error is too small when few episodes differ, and zero when none do.
    """
    mean = fmean(values)
    furthest = max(abs(value - mean) for value in values)
    furthest = max(furthest, least) if furthest > 1e-9 * reach else reach
    return _error(values, 2 * furthest**2), len(values) - 1


def _error(values: Sequence[float], added: float = 0.0) -> float:
    mean, n = fmean(values), len(values)
    return math.sqrt(
        (math.fsum((value - mean) ** 2 for value in values) + added) / n / (n - 1 or 1)
    )
