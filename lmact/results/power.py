"""The difference between two settings that so many episodes detect, and the other way round.

Both are for one two-sided test at 5% with 80% power. They take pairing to gain nothing.
"""

import math
from bisect import bisect_left

_POWER = 0.8


def detectable(spread: float, episodes: int) -> float:
    """`spread` is the standard deviation of either setting's scores."""
    from scipy.special import stdtrit

    if episodes < 2:
        return math.inf
    quantiles = float(stdtrit(episodes - 1, 0.975) + stdtrit(episodes - 1, _POWER))
    return quantiles * spread * math.sqrt(2 / episodes)


def episodes_to_detect(spread: float, difference: float) -> int:
    return bisect_left(range(10**12), True, key=lambda n: detectable(spread, n) <= difference)
