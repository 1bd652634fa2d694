"""The uncertainty of a mean score."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev


def standard_error(scores: Sequence[float]) -> float | None:
    return stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else None


def interval95(
    scores: Sequence[float],
    score_range: Sequence[float] | None = None,
    landmarks: Iterable[float] = (),
) -> tuple[float, float]:
    """A 95% interval for the mean, which allows for rare scores that were not seen.

    They may lie anywhere in `score_range`. Without one they may lie as far out as any score or
    landmark, such as a baseline, and the interval is no narrower than Student's.
    """
    distinct = set(scores)
    if score_range is None and distinct == {0, 1}:
        score_range = (0, 1)
    if score_range is not None:
        return _bounded(scores, min(score_range[0], *distinct), max(score_range[1], *distinct))
    span = {*distinct, *landmarks}
    if len(distinct) == 1:
        return _bounded(scores, min(*span, 0), max(*span, 1))
    bounds = [*_bounded(scores, min(span), max(span)), *student_interval(scores)]
    return min(bounds), max(bounds)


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
