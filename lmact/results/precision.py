"""The rule by which `precision=` ends a run. docs/cost.md gives its coverage in simulation."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from lmact.results.intervals import interval95, within_scale
from lmact.results.scales import score_range_of

FEWEST_EPISODES = 15
# An interval over n episodes is widened by this over n.
_STRETCH_EPISODES = 3
# The rule looks again after this share of further episodes, which keeps it quick in long runs.
_GROWTH_BETWEEN_LOOKS = 0.04


def unit_of(description: Mapping[str, Any]) -> float | None:
    """The score that a normalised 1 stands for: from random play to the expert, or the range."""
    baselines, score_range = description["baselines"], description["score_range"]
    if baselines and baselines["expert"] > baselines["random"]:
        return float(baselines["expert"] - baselines["random"])
    return float(score_range[1] - score_range[0]) if score_range else None


def mostly_agree(scores: Sequence[float]) -> bool:
    """Whether half of them are one value, so that the mean may hang on a rare other one."""
    return 2 * max(Counter(scores).values()) >= len(scores)


@dataclass(frozen=True)
class StoppingRule:
    """Its `scores` are those of a run's first episodes, in their order and without a gap."""

    # How far the interval may reach on each side of the mean, in raw score.
    margin: float
    score_range: Sequence[float] | None = None
    baselines: Sequence[float] = ()

    @classmethod
    def of(cls, description: Mapping[str, Any]) -> "StoppingRule | None":
        if not (precision := description.get("precision")) or not (unit := unit_of(description)):
            return None
        baselines = [*(description["baselines"] or {}).values()]
        return cls(precision * unit, score_range_of(description), baselines)

    def interval(self, scores: Sequence[float]) -> tuple[float, float]:
        """A 95% interval that allows for the stop.

        A run stops when its scores happen to lie close, so the usual interval is stretched.
        """
        mean, stretch = fmean(scores), 1 + _STRETCH_EPISODES / len(scores)
        usual = interval95(scores, self.score_range, self.baselines)
        stretched = (mean + stretch * (bound - mean) for bound in usual)
        return within_scale(stretched, scores, self.score_range, self.baselines)

    def settled_at(self, scores: Sequence[float]) -> int | None:
        """The number of episodes with which the run ends, or None if these are too few."""
        look = FEWEST_EPISODES
        while look <= len(scores):
            if self._reach(scores[:look]) <= self.margin:
                return look
            look += max(1, int(look * _GROWTH_BETWEEN_LOOKS))
        return None

    def worth_starting(self, scores: Sequence[float]) -> int:
        """How many episodes an unsettled run will very likely need: halfway to the projection."""
        if len(scores) < FEWEST_EPISODES:
            return FEWEST_EPISODES
        projected = len(scores) * (self._reach(scores) / self.margin) ** 2
        return max(len(scores) + 1, int(min((len(scores) + projected) / 2, 2 * len(scores))))

    def _reach(self, scores: Sequence[float]) -> float:
        low, high = self.interval(scores)
        return max(fmean(scores) - low, high - fmean(scores))
