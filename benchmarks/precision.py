"""How often the interval of a run with `precision=` holds the true mean, in simulated runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from benchmarks.measuring import Row
from lmact.results.precision import StoppingRule

RUNS = 2000
# The precision asked for, and the most episodes.
SETTINGS = ((0.05, 100), (0.1, 200))


@dataclass(frozen=True)
class Scores:
    """A player's scores, where random play has 0 and the expert 1."""

    name: str
    draw: Callable[[np.random.Generator, int], np.ndarray]
    mean: float
    score_range: tuple[float, float] | None = None


def _won(p: float) -> Scores:
    return Scores(f"wins {p:.0%}", lambda rng, n: 1.0 * (rng.random(n) < p), p, (0, 1))


def _normal(sd: float) -> Scores:
    return Scores(f"normal, sd {sd}", lambda rng, n: rng.normal(0.4, sd, n), 0.4)


def _skewed(mean: float) -> Scores:
    return Scores(f"exponential, mean {mean}", lambda rng, n: rng.exponential(mean, n), mean)


def _counts(rate: float) -> Scores:
    return Scores(f"{rate} of 10 points", lambda rng, n: rng.poisson(rate, n) / 10, rate / 10)


def _rare(p: float, noise: float = 0.0) -> Scores:
    def draw(rng: np.random.Generator, n: int) -> np.ndarray:
        return (rng.random(n) < p) * rng.uniform(0.5, 1, n) + rng.normal(0, noise, n)

    return Scores(f"a reward in {p:.0%}", draw, 0.75 * p)


FAMILIES = {
    "won or lost": [_won(p) for p in (0.02, 0.1, 0.2, 0.5, 0.9)],
    "graded": [*map(_normal, (0.03, 0.07, 0.15, 0.25)), *map(_skewed, (0.05, 0.1)), _counts(3)],
    "rare events": [*map(_rare, (0.01, 0.03, 0.07, 0.15)), *map(_counts, (0.1, 0.5))],
    "rare events among scores that all differ": [_rare(p, noise=0.01) for p in (0.03, 0.1)],
}


def simulate(
    scores: Scores, precision: float, most: int, runs: int, seed: int
) -> tuple[float, float]:
    """The share of runs whose interval holds the mean, and their mean number of episodes."""
    rng, rule = np.random.default_rng(seed), StoppingRule(precision, scores.score_range, (0, 1))
    covered, played = [], []
    for _ in range(runs):
        drawn = scores.draw(rng, most).tolist()
        played.append(rule.settled_at(drawn) or most)
        low, high = rule.interval(drawn[: played[-1]])
        covered.append(low <= scores.mean <= high)
    return fmean(covered), fmean(played)


def precision(runs: int = RUNS, seed: int = 1) -> Iterator[Row]:
    for family, players in FAMILIES.items():
        found = [
            (*simulate(each, width, most, runs, seed), f"{each.name}, precision={width}")
            for each in players
            for width, most in SETTINGS
        ]
        worst, _, name = min(found)
        episodes = [played for _, played, _ in found]
        figure = f"{worst:.1%} ({name}); {min(episodes):.0f} to {max(episodes):.0f} episodes"
        yield Row(f"lowest coverage with precision, {family}", figure, "94%", worst >= 0.94)
