"""The difference between two runs on the same episodes, and the mean of several runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from lmact.results.intervals import interval95, student_interval

_RESAMPLES = 5000
_DRAWS_AT_ONCE = 1_000_000
# With fewer, not even a clean sweep is rarer than 5% by chance, whatever the bootstrap says.
_FEWEST_DIFFERING = 6


@dataclass(frozen=True)
class Estimate:
    """A mean and its 95% interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Difference(Estimate):
    # The episodes in which the first run scored higher, the same and lower.
    wins: int
    ties: int
    losses: int

    @property
    def pairs(self) -> int:
        return self.wins + self.ties + self.losses

    @property
    def clear(self) -> bool:
        return (self.low > 0 or self.high < 0) and self.wins + self.losses >= _FEWEST_DIFFERING


def paired_difference(
    first: Mapping[int, float], second: Mapping[int, float], span: float = 1.0
) -> Difference | None:
    """First minus second over the episodes that both finished; None if there are none.

    The interval is a seeded percentile bootstrap. If all differences agree that would have no
    width, so it is Wilson's for differences of up to `span` either way.
    """
    shared = sorted(first.keys() & second.keys())
    if not shared:
        return None
    gaps = [round(first[episode] - second[episode], 12) + 0.0 for episode in shared]
    low, high = _bootstrap(gaps) if len(set(gaps)) > 1 else interval95(gaps, (-span, span))
    wins, losses = sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps)
    return Difference(fmean(gaps), low, high, wins, len(gaps) - wins - losses, losses)


def mean_of_independent(estimates: Sequence[Estimate]) -> Estimate:
    """The margins add in quadrature, each side by itself (Zou and Donner's MOVER method)."""
    mean = fmean(each.mean for each in estimates)
    below = math.hypot(*(each.mean - each.low for each in estimates))
    above = math.hypot(*(each.high - each.mean for each in estimates))
    return Estimate(mean, mean - below / len(estimates), mean + above / len(estimates))


def mean_over_seeds(estimates: Sequence[Estimate], bounds: Sequence[float] | None) -> Estimate:
    """Each seed draws other demonstrations, which moves all of its episodes at once.

    So the interval is Student's over the seeds' means, kept within `bounds`. Where the episodes
    alone leave more doubt, as when the seeds agree by chance, it is widened to theirs.
    """
    pooled, means = mean_of_independent(estimates), [each.mean for each in estimates]
    if len(estimates) == 1:
        return pooled
    low, high = student_interval(means)
    if bounds:
        low, high = max(low, bounds[0]), min(high, bounds[1])
    return Estimate(pooled.mean, min(low, pooled.low), max(high, pooled.high))


def _bootstrap(gaps: Sequence[float]) -> tuple[float, float]:
    values, rng = np.array(gaps), np.random.default_rng(0)
    batch = max(_DRAWS_AT_ONCE // len(gaps), 1)
    sizes = (min(batch, _RESAMPLES - done) for done in range(0, _RESAMPLES, batch))
    means = [rng.choice(values, (size, len(gaps))).mean(axis=1) for size in sizes]
    # Rounded, or a bound that is zero could come out a hair to one side of it.
    low, high = np.quantile(np.concatenate(means), [0.025, 0.975]).round(12) + 0.0
    return float(low), float(high)
