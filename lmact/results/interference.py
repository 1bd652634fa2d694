"""Takes apart a drop in score from few shots to many. docs/diagnosis.md gives the reasoning."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, TypeAlias, get_args

from lmact.core import digest
from lmact.errors import LmactError
from lmact.results.folder import RunFolder
from lmact.results.labels import flatten
from lmact.results.paired import Effect, difference
from lmact.results.samples import Episode, Sample, seed_of
from lmact.results.summary import Tally

_Summary: TypeAlias = Mapping[str, Any]
Arm: TypeAlias = Literal[
    "few", "many", "few_without_history", "many_without_history",
    "before", "after", "other_task", "other_rule", "repeat",
]  # fmt: skip
Cause: TypeAlias = Literal[
    "length", "distance", "similar_material", "repetition", "variety",
    "commonest_action", "own_actions",
]  # fmt: skip

# Two measures of the diagnosis: whether an action is the commonest of those demonstrated, and that
# action's share of them.
COPIED_COMMONEST, DEMONSTRATED_COMMONEST = "copied_commonest", "demonstrated_commonest"
# By `demos.filler_kind` and `demos.filler_at`.
PADDED: dict[tuple[str, str], Arm] = {
    ("text", "before"): "before",
    ("text", "after"): "after",
    ("other_task", "before"): "other_task",
    ("other_rule", "before"): "other_rule",
    ("repeat", "before"): "repeat",
}
_MANY, _KIND, _AT = "demos.pad_to_shots", "demos.filler_kind", "demos.filler_at"
_HISTORY = "method.history"
# The suspects share one 5% chance of a false verdict.
_TESTS = len(get_args(Cause))


@dataclass(frozen=True)
class Habits:
    """For each episode, the share of its actions that are of one kind."""

    # The commonest of the demonstrations, and the same share in the demonstrations themselves.
    commonest: Sample
    demonstrated: Sample
    # The same as the action before.
    repeated: Sample


@dataclass(frozen=True)
class Interference:
    """One experiment's scores. It needs the arms "few" and "many", which `habits` are of too."""

    arms: Mapping[Arm, Sample]
    habits: Mapping[Arm, Habits]

    @cached_property
    def change(self) -> Effect | None:
        """Many minus few, uncorrected. All the rest means something only if this is a drop."""
        return difference(self.arms["many"], self.arms["few"])

    @cached_property
    def shares(self) -> dict[Arm, Effect]:
        """How much of the drop each arm reproduces, and how much is left without history."""
        pairs: dict[Arm, Arm] = dict.fromkeys(PADDED.values(), "few")
        pairs["many_without_history"] = "few_without_history"
        found = {arm: self._share({base: 1, arm: -1}) for arm, base in pairs.items()}
        return {arm: share for arm, share in found.items() if share}

    @cached_property
    def rises(self) -> dict[Cause, Effect]:
        """From few to many, in the share of actions that are the commonest, or are repeats."""
        if not self.habits:
            return {}
        few, many = self.habits["few"], self.habits["many"]
        # Zero shots have no commonest action, so the demonstrations' own share stands in.
        usual = few.commonest if few.commonest.scores else many.demonstrated
        found: dict[Cause, Effect | None] = {
            "commonest_action": difference(many.commonest, usual),
            "own_actions": difference(many.repeated, few.repeated),
        }
        return {cause: rise.among(_TESTS) for cause, rise in found.items() if rise}

    @cached_property
    def causes(self) -> list[Cause]:
        """A suspect must pass all of its tests, so their number needs no further correction."""
        others: tuple[Arm, ...] = ("before", "after", "other_task")
        passed: dict[Cause, bool] = {
            "length": self._harms("before", "few"),
            "distance": self._harms("after", "few", "before"),
            "similar_material": self._harms("other_task", "few", "before"),
            "commonest_action": self._copies_commonest(),
            "own_actions": _is_clear(self._due_to_history)
            and _is_clear(self.rises.get("own_actions")),
        }
        # Whatever is copied comes from the task's own steps, so more of them is no second cause.
        if not (passed["commonest_action"] or passed["own_actions"]):
            passed["repetition"] = self._harms("repeat", "few", *others)
        if not any(passed.values()):
            passed["variety"] = self._clears_all_others([*others, "repeat"])
        return [cause for cause, is_named in passed.items() if is_named]

    def _harms(self, arm: Arm, *others: Arm) -> bool:
        return all(_is_clear(self._share({other: 1, arm: -1})) for other in others)

    def _copies_commonest(self) -> bool:
        """More often than at few shots, and than is right, to judge by the demonstrations."""
        if not _is_clear(self.rises.get("commonest_action")):
            return False
        many = self.habits["many"]
        return _is_clear(difference(many.commonest, many.demonstrated))

    @property
    def _due_to_history(self) -> Effect | None:
        hidden: dict[Arm, float] = {"few_without_history": -1, "many_without_history": 1}
        return self._share({"few": 1, "many": -1, **hidden})

    def _clears_all_others(self, padded: Sequence[Arm]) -> bool:
        """Whether every other suspect was tried, and clearly falls short of the whole drop."""
        left = self.shares.get("many_without_history")
        is_short = all(self._harms("many", arm) for arm in padded)
        return is_short and _is_clear(left) and "commonest_action" in self.rises

    def _share(self, weights: Mapping[Arm, float]) -> Effect | None:
        """A weighted sum of the arms' scores over the drop, with the delta method's interval."""
        if not weights.keys() <= self.arms.keys():
            return None
        few, many = self.arms["few"], self.arms["many"]
        above = _combined([(weight, self.arms[arm]) for arm, weight in weights.items()])
        below = _combined([(1, few), (-1, many)])
        shared = (_begun(above) & _begun(below)).__contains__
        above, below = above.where(shared), below.where(shared)
        if not (above.scores and below.scores) or below.mean <= 0:
            return None
        share = above.mean / below.mean
        residual = difference(above, _combined([(share, below)]))
        return residual and _rescaled(residual, share, below.mean).among(_TESTS)


def _is_clear(effect: Effect | None) -> bool:
    return effect is not None and effect.among(_TESTS).verdict == "better"


def _begun(sample: Sample) -> set[Episode]:
    return {*sample.scores, *sample.failed}


def _combined(terms: Sequence[tuple[float, Sample]]) -> Sample:
    """The weighted sum of each episode's scores."""
    samples = [sample for _, sample in terms]
    shared = set.intersection(*map(_begun, samples))
    failed = frozenset(each for sample in samples for each in sample.failed if each in shared)
    ends = [sorted(weight * end for end in sample.span) for weight, sample in terms]
    span = [sum(side) for side in zip(*ends, strict=True)]
    return Sample(
        {key: sum(weight * s.scores[key] for weight, s in terms) for key in shared - failed},
        one_draw=any(sample.one_draw for sample in samples),
        score_range=span if all(sample.score_range for sample in samples) else None,
        baselines=span,
        widening=max(sample.widening for sample in samples),
        failed=failed,
        versions=frozenset().union(*(sample.versions for sample in samples)),
        flaw=next(filter(None, (sample.flaw for sample in samples)), None),
    )


def _rescaled(residual: Effect, share: float, drop: float) -> Effect:
    return replace(
        residual,
        mean=round(share + residual.mean / drop, 12) + 0.0,
        errors=[(error / drop, freedom) for error, freedom in residual.errors],
        reach=residual.reach / drop,
        bounded=False,
        extremes=[_rescaled(each, share, drop) for each in residual.extremes],
    )


def experiments(summaries: Sequence[_Summary]) -> Iterator[dict[Arm, list[_Summary]]]:
    """Each arm's runs, wherever a setting was padded to the length of another that was played."""
    alike = defaultdict(list)
    for summary in summaries:
        alike[_all_but_the_arm(summary)].append((summary, flatten(summary["identity"])))
    for runs in alike.values():
        designs = ((s["shots"], s[_MANY], s.get(_HISTORY)) for _, s in runs if _MANY in s)
        for design in dict.fromkeys(designs):
            arms = defaultdict(list)
            for summary, settings in runs:
                if arm := _arm_of(settings, *design):
                    arms[arm].append(summary)
            if "few" in arms and "many" in arms:
                yield dict(arms)


def _all_but_the_arm(summary: _Summary) -> str:
    varied = ("shots", "seed", _MANY, _KIND, _AT, _HISTORY)
    settings = {"method.preset": summary.get("method"), **flatten(summary["identity"])}
    kept = {key: value for key, value in settings.items() if key not in varied}
    return digest([kept, summary["variant"].get("copy")])


def _arm_of(settings: Mapping[str, Any], few: int, many: int, history: int | None) -> Arm | None:
    shots, own_history = settings["shots"], settings.get(_HISTORY)
    if _MANY in settings:
        if (shots, settings[_MANY], own_history) != (few, many, history):
            return None
        return PADDED.get((settings.get(_KIND, "text"), settings.get(_AT, "before")))
    if shots not in (few, many) or own_history not in (history, 0):
        return None
    if own_history == history:
        return "few" if shots == few else "many"
    return "few_without_history" if shots == few else "many_without_history"


def read_interference(runs: Mapping[Arm, Sequence[_Summary]]) -> Interference:
    """One of `experiments`. The habits come from the runs' folders, if those can be read."""
    arms = {arm: Sample.of(own) for arm, own in runs.items()}
    habits: dict[Arm, Habits] = {}
    with suppress(LmactError, OSError):
        habits = {
            "few": _read_habits(runs["few"], arms["few"]),
            "many": _read_habits(runs["many"], arms["many"]),
        }
    return Interference(arms, habits)


def _read_habits(runs: Sequence[_Summary], scores: Sample) -> Habits:
    shares: defaultdict[str, dict[Episode, float]] = defaultdict(dict)
    for summary in runs:
        folder, seed = RunFolder(Path(summary["folder"])), seed_of(summary)
        for number, episode in Tally.read(folder, summary).finished.items():
            if episode.repeat_action_fraction is not None:
                shares["repeated"][seed, number] = episode.repeat_action_fraction
        for number, steps in folder.read_diagnosis().items():
            for name in (COPIED_COMMONEST, DEMONSTRATED_COMMONEST):
                if values := [step[name] for step in steps if name in step]:
                    shares[name][seed, number] = fmean(values)
    like = replace(scores, score_range=(0.0, 1.0), baselines=())
    names = (COPIED_COMMONEST, DEMONSTRATED_COMMONEST, "repeated")
    counted = _begun(scores).__contains__
    return Habits(*(replace(like, scores=shares[name]).where(counted) for name in names))
