"""The uncertainty of a mean score."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, pvariance, stdev

_Z = 1.959963984540054
# Student's t at 97.5% for 1 to 7 degrees of freedom, where the series below is too coarse.
_T_FOR_FEW = (12.706205, 4.302653, 3.182446, 2.776445, 2.570582, 2.446912, 2.364624)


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
    margin = _student_t(len(scores) - 1) * stdev(scores) / math.sqrt(len(scores))
    return fmean(scores) - margin, fmean(scores) + margin


def _wilson(scores: Sequence[float], low: float, high: float) -> tuple[float, float]:
    """With the scores' own variance in place of p(1 - p), which it equals for 0/1 scores."""
    shares = [(score - low) / (high - low) for score in scores]
    n = len(shares)
    centre = (sum(shares) + _Z**2 / 2) / (n + _Z**2)
    margin = _Z * math.sqrt(n * pvariance(shares) + _Z**2 / 4) / (n + _Z**2)
    lower, upper = (low + (high - low) * (centre + sign * margin) for sign in (-1, 1))
    # Rounding must not leave the mean outside, nor a bound beyond the range.
    mean = fmean(scores)
    return min(max(lower, low), mean), max(min(upper, high), mean)


def _student_t(degrees: int) -> float:
    """The Cornish-Fisher series, which spares every run the import of SciPy."""
    if degrees <= len(_T_FOR_FEW):
        return _T_FOR_FEW[degrees - 1]
    z = _Z
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return sum(term / degrees**power for power, term in enumerate(terms))
