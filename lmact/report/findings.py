"""Does it learn? One test for each curve, and its answer in a sentence."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from lmact.report.formats import counted, counted_between, number, signed, visible
from lmact.report.grouping import group_runs
from lmact.report.pooling import Pooled, TaskVariant
from lmact.results.gain import gains
from lmact.results.paired import Effect, doublings, trend
from lmact.results.samples import Sample
from lmact.results.schema import Summary

_CLAIMS = {
    "shots": ("improves with", "gets worse with", "shows no clear trend with"),
    "trials": ("improves over", "gets worse over", "shows no clear trend over"),
    "memory": ("gains from", "is harmed by", "shows no clear gain from"),
}
_SUBJECTS = {"shots": "more demonstrations", "trials": "trials", "memory": "remembering its trials"}
UNITS = {
    "shots": "for each doubling",
    "trials": "for each trial",
    "memory": "of the gap to the expert",
}


@dataclass(frozen=True)
class Finding:
    # `memory` is the gain over the same trials with no memory.
    question: Literal["shots", "trials", "memory"]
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
        verb = _CLAIMS[self.question][("better", "worse", "unclear").index(self.verdict)]
        return f"{verb} {_SUBJECTS[self.question]}"

    @property
    def evidence(self) -> str:
        mean, low, high = signed(self.effect)
        ends = (f"{number(self.points[x].mean)} {self._at(x)}" for x in self.ends)
        return f"{mean} {UNITS[self.question]} ({low} to {high}), from {' to '.join(ends)}"

    @property
    def basis(self) -> str:
        effect = self.effect
        words = [counted_between([len(each) for each in self.points.values()], "episode")]
        if effect.one_draw:
            draws = f"{effect.seeds} draws" if effect.seeds > 1 else "only one draw"
            words.append(f"{draws} of demonstrations")
        elif effect.seeds > 1:
            words.append(f"{effect.seeds} seeds")
        return ", ".join(words + ["incomplete"] * (not self.complete))

    @property
    def ends(self) -> tuple[int, int]:
        return min(self.points), max(self.points)

    def _at(self, x: int) -> str:
        if self.question == "memory":
            return "with" if x else "without"
        return f"at {counted(x, 'shot')}" if self.question == "shots" else f"in trial {x}"


def findings(task: TaskVariant) -> list[Finding]:
    """The task's findings, corrected together. Language models come first, and controls last."""
    found = [*_over_shots(task), *_over_trials(task), *_from_memory(task)]
    found.sort(key=lambda each: (not each.settings[0].calls, not each.settings[0].first.plain))
    return [replace(each, effect=each.effect.among(len(found))) for each in found]


def finding_sentences(summaries: Sequence[Summary]) -> list[str]:
    """Lines of plain text for a terminal. There are none if the runs make no curve."""
    lines = [
        visible(f"{task.title}: {each.name} {each.claim}: {each.evidence}; {each.basis}.")
        for task in group_runs(summaries)
        for each in findings(task)
    ]
    note = "In brackets are 95% intervals, corrected for the number of findings on the task."
    return [line.replace("\N{MINUS SIGN}", "-") for line in [*lines, note]] if lines else []


def _over_shots(task: TaskVariant) -> Iterator[Finding]:
    for curve in task.curves:
        points = {each["shots"]: each.sample for each in curve}
        if effect := trend({doublings(shots): sample for shots, sample in points.items()}):
            yield Finding("shots", _name(curve[0]), curve, points, effect)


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
