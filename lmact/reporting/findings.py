"""Does it learn? One test for each curve, and its answer in a sentence."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from lmact.reporting.formats import counted, counted_between, number, signed, visible
from lmact.reporting.grouping import group_runs
from lmact.reporting.pooling import Pooled, TaskVariant
from lmact.results.gain import gains
from lmact.results.paired import Effect, difference, trend
from lmact.results.samples import Sample
from lmact.results.schema import Summary

_CLAIMS = {
    "first_shots": ("gains from", "is harmed by", "shows no clear gain from"),
    "shots": ("improves with", "gets worse with", "shows no clear trend with"),
    "trials": ("improves over", "gets worse over", "shows no clear trend over"),
    "memory": ("gains from", "is harmed by", "shows no clear gain from"),
}
_SUBJECTS = {
    "first_shots": "its first demonstrations",
    "shots": "more demonstrations",
    "trials": "trials",
    "memory": "remembering its trials",
}
UNITS = {
    "first_shots": "against none",
    "shots": "for each doubling",
    "trials": "for each trial",
    "memory": "of the gap to the expert",
}


@dataclass(frozen=True)
class Finding:
    # `first_shots` is the step from no demonstration to the fewest, and `shots` the slope from
    # there on. `memory` is the gain over the same trials with no memory.
    question: Literal["first_shots", "shots", "trials", "memory"]
    # Of the entrant and its setting.
    name: str
    settings: Sequence[Pooled]
    # The scores at each number of shots or each trial; for `memory`, without it and with it.
    points: Mapping[int, Sample]
    effect: Effect

    @property
    def verdict(self) -> str:
        return self.effect.verdict

    @property
    def complete(self) -> bool:
        return all(each.complete for each in self.settings)

    @property
    def claim(self) -> str:
        if self.effect.untested:
            return f"gets no verdict on {_SUBJECTS[self.question]}"
        verb = _CLAIMS[self.question][("better", "worse", "unclear").index(self.verdict)]
        return f"{verb} {_SUBJECTS[self.question]}"

    @property
    def evidence(self) -> str:
        mean, low, high = signed(self.effect)
        ends = (f"{number(self.points[x].mean)} {self._at(x)}" for x in self.ends)
        doubt = self.effect.untested or f"{low} to {high}"
        return f"{mean} {UNITS[self.question]} ({doubt}), from {' to '.join(ends)}"

    @property
    def basis(self) -> str:
        effect = self.effect
        words = [counted_between([len(each) for each in self.points.values()], "episode")]
        if failed := sum(len(each.sample.failed) for each in self.settings):
            words.append(f"{failed:,} failed")
        if effect.one_draw:
            words.append(f"{counted(effect.seeds, 'draw')} of demonstrations")
        elif effect.seeds > 1:
            words.append(f"{effect.seeds} seeds")
        return ", ".join(words + ["incomplete"] * (not self.complete))

    @property
    def ends(self) -> tuple[int, int]:
        return min(self.points), max(self.points)

    def _at(self, x: int) -> str:
        if self.question == "memory":
            return "with" if x else "without"
        return f"in trial {x}" if self.question == "trials" else f"at {counted(x, 'shot')}"


def findings(task: TaskVariant) -> list[Finding]:
    """The task's findings. Language models come first, and yardsticks last.

    They share half of their page's 5%, and less where the first page shows those of many tasks.
    """
    found = [*_over_shots(task), *_over_trials(task), *_from_memory(task)]
    found.sort(key=lambda each: _place(each.settings[0]))
    tests = len(found) * max(task.tasks_with_curves, 2)
    return [replace(each, effect=each.effect.among(tests)) for each in found]


def finding_sentences(summaries: Sequence[Summary]) -> list[str]:
    """Lines of plain text for a terminal. There are none if the runs make no curve."""
    lines = [
        visible(f"{task.title}: {each.name} {each.claim}: {each.evidence}; {each.basis}.")
        for task in group_runs(summaries)
        for each in findings(task)
    ]
    note = "In brackets are 95% intervals, corrected for the number of findings."
    return [line.replace("\N{MINUS SIGN}", "-") for line in [*lines, note]] if lines else []


def _place(setting: Pooled) -> tuple[bool, bool, str, bool]:
    return not setting.calls, bool(setting.role), setting.entrant, not setting.first.plain


def _over_shots(task: TaskVariant) -> Iterator[Finding]:
    for curve in task.curves:
        shown = [each for each in curve if each["shots"]]
        if not curve[0]["shots"]:
            yield from islice(_from_zero(curve[0], shown), 1)
        points = {each["shots"]: each.sample for each in shown}
        if len(points) > 1 and (effect := trend({math.log2(n): s for n, s in points.items()})):
            yield Finding("shots", _name(curve[0]), shown, points, effect)


def _from_zero(zero: Pooled, shown: Sequence[Pooled]) -> Iterator[Finding]:
    """A point that played other episodes, as that of `prompt=best` does, is passed over."""
    for each in shown:
        if effect := difference(each.sample, zero.sample):
            points = {
                0: zero.sample.where(each.sample.scores.__contains__),
                each["shots"]: each.sample.where(zero.sample.scores.__contains__),
            }
            yield Finding("first_shots", _name(zero), [zero, each], points, effect)


def _over_trials(task: TaskVariant) -> Iterator[Finding]:
    for each in (each for each in task.settings if each.first.trials > 1):
        points = dict(enumerate(each.by_trial, 1))
        if effect := trend({float(trial): sample for trial, sample in points.items()}):
            yield Finding("trials", _name(each, with_shots=True), [each], points, effect)


def _from_memory(task: TaskVariant) -> Iterator[Finding]:
    setting_of = {id(run.summary): each for each in task.settings for run in each.runs}
    for gain in gains([run.summary for each in task.settings for run in each.runs]):
        own, other = setting_of[id(gain.runs[0])], setting_of[id(gain.without[0])]
        points = {
            0: other.sample.where(own.sample.scores.__contains__),
            1: own.sample.where(other.sample.scores.__contains__),
        }
        yield Finding("memory", _name(own, with_shots=True), [own, other], points, gain.effect)


def _name(pooled: Pooled, *, with_shots: bool = False) -> str:
    without = ", ".join(filter(None, [pooled["modality"], pooled.first.detail]))
    return f"{pooled.entrant} ({pooled.setting if with_shots else without})"
