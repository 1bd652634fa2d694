"""The uncertainty of a mean score."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, pvariance, stdev

_Z = 1.959963984540054


def standard_error(scores: Sequence[float]) -> float | None:
    return stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else None


def interval95(
    scores: Sequence[float],
    score_range: Sequence[float] | None = None,
    landmarks: Iterable[float] = (),
) -> tuple[float, float]:
    """A 95% interval for the mean, which keeps a width when all scores agree.

    Games that are won or lost give their `score_range` and get Wilson's interval. Graded scores
    get Student's; if they all agree, Wilson's over the span of `landmarks`, such as the baselines.
    """
    distinct = set(scores)
    if score_range is None and distinct == {0, 1}:
        score_range = (0, 1)
    if score_range is not None:
        return _wilson(scores, min(score_range[0], *distinct), max(score_range[1], *distinct))
    if len(distinct) == 1:
        span = {*distinct, *landmarks}
        return _wilson(scores, min(*span, 0), max(*span, 1))
    return student_interval(scores)


def student_interval(scores: Sequence[float]) -> tuple[float, float]:
    # Imported late, which spares games that are won or lost a quarter of their start-up.
    from scipy.special import stdtrit

    margin = float(stdtrit(len(scores) - 1, 0.975)) * stdev(scores) / math.sqrt(len(scores))
    return fmean(scores) - margin, fmean(scores) + margin


def _wilson(scores: Sequence[float], low: float, high: float) -> tuple[float, float]:
    """Wilson's interval, with the scores' variance in place of p(1 - p), as for 0/1 scores."""
    shares = [(score - low) / (high - low) for score in scores]
    n = len(shares)
    centre = (sum(shares) + _Z**2 / 2) / (n + _Z**2)
    margin = _Z * math.sqrt(n * pvariance(shares) + _Z**2 / 4) / (n + _Z**2)
    lower, upper = (low + (high - low) * (centre + sign * margin) for sign in (-1, 1))
    # Rounding must not leave the mean outside, nor a bound beyond the range.
    mean = fmean(scores)
    return min(max(lower, low), mean), max(min(upper, high), mean)
