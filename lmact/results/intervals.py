"""The uncertainty of a mean score."""

import math
from collections.abc import Collection, Iterable, Sequence
from statistics import fmean, stdev

# An unseen score may lie this many times as far from the mean as the furthest one seen.
_BEYOND_THE_SEEN = 1.5


def standard_error(scores: Sequence[float]) -> float | None:
    return stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else None


def interval95(
    scores: Sequence[float],
    score_range: Sequence[float] | None = None,
    landmarks: Collection[float] = (),
) -> tuple[float, float]:
    """A 95% interval for the mean, which allows for rare scores that were not seen.

    They may lie anywhere in `score_range`. Without one they may lie as far out as any landmark,
    such as a baseline, or beyond the scores seen, and the interval is also at least Student's.
    """
    distinct = set(scores)
    if score_range is None and distinct == {0, 1}:
        score_range = (0, 1)
    if score_range is not None:
        return _bounded(scores, min(score_range[0], *distinct), max(score_range[1], *distinct))
    span = {*distinct, *landmarks}
    if len(distinct) == 1:
        return _bounded(scores, min(*span, 0), max(*span, 1))
    mean = fmean(scores)
    span |= {mean + _BEYOND_THE_SEEN * (end - mean) for end in (min(scores), max(scores))}
    bounds = [*_bounded(scores, min(span), max(span)), *student_interval(scores)]
    return within_scale((min(bounds), max(bounds)), scores, None, landmarks)


def within_scale(
    interval: Iterable[float],
    scores: Collection[float],
    score_range: Sequence[float] | None,
    baselines: Collection[float],
) -> tuple[float, float]:
    """Without a range, scores are taken not to be negative if no score or baseline is."""
    low, high = interval
    if score_range:
        return max(low, min(*score_range, *scores)), min(high, max(*score_range, *scores))
    if baselines and min(*baselines, *scores) >= 0:
        return max(low, 0.0), high
    return low, high


def student_interval(scores: Sequence[float]) -> tuple[float, float]:
    # Imported late, which spares commands without scores a quarter of their start-up.
    from scipy.special import stdtrit

    mean, n = fmean(scores), len(scores)
    margin = float(stdtrit(n - 1, 0.975)) * math.sqrt(_variance(scores) / (n - 1))
    return mean - margin, mean + margin


def _bounded(scores: Sequence[float], low: float, high: float) -> tuple[float, float]:
    shares = [(score - low) / (high - low) for score in scores]
    lower = low + (high - low) * _lower_bound(shares)
    upper = high - (high - low) * _lower_bound([1 - share for share in shares])
    # Rounding must not leave the mean outside.
    mean = fmean(scores)
    return min(lower, mean), max(upper, mean)


def _lower_bound(shares: Sequence[float]) -> float:
    """Gaffke's bound for values from 0 to 1, which for 0/1 scores is Clopper and Pearson's.

    It is a quantile of the mean of the values and one more 0 under uniformly random weights. A
    beta distribution with the same mean and variance stands in for that mean's.
    """
    from scipy.special import betaincinv

    values = [*shares, 0.0]
    mean, variance = fmean(values), _variance(values) / (len(values) + 1)
    if not variance:
        return 0.0
    weight = mean * (1 - mean) / variance - 1
    return float(betaincinv(mean * weight, (1 - mean) * weight, 0.025))


def _variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return fmean([(value - mean) ** 2 for value in values])
