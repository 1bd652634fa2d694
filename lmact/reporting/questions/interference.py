"""Why do more demonstrations hurt? The answer of `experiment=interference`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lmact.reporting.chart_parts import figure_name
from lmact.reporting.charts import Chart, Curve, Point, Reference
from lmact.reporting.finding import Claims, Finding, Question, curve_name
from lmact.reporting.formats import counted, number
from lmact.reporting.pooling import Pooled, TaskVariant
from lmact.results.interference import (
    Arm,
    Cause,
    Habits,
    Interference,
    experiments,
    read_interference,
)
from lmact.results.paired import shared_means

_CAUSES: dict[Cause, str] = {
    "length": "the prompt's length alone",
    "distance": "the distance to the demonstrations",
    "similar_material": "similar but useless material",
    "repetition": "the repetition of the task's own steps",
    "variety": "the variety of the demonstrations",
    "commonest_action": "copying the commonest action",
    "own_actions": "copying its own actions",
}
_ARMS: dict[Arm, str] = {
    "before": "text before the demonstrations",
    "after": "text after the demonstrations",
    "other_task": "another task's episodes",
    "other_rule": "another rule's episodes",
    "repeat": "the same demonstrations repeated",
    "many_without_history": "many shots without its own history",
}
_HABITS: dict[Cause, str] = {
    "commonest_action": "plays the commonest demonstrated action",
    "own_actions": "repeats its last action",
}


@dataclass(frozen=True, kw_only=True)
class _Drop(Finding):
    """The change from few shots to many. Only a clear drop is taken apart."""

    experiment: Interference
    arms: Mapping[Arm, Pooled]

    def follow_ups(self) -> list[Finding]:
        return [*self._shares(), *self._habits()] if self.verdict == "worse" else []

    def _shares(self) -> Iterator[Finding]:
        for arm, share in self.experiment.shares.items():
            words, setting = _ARMS[arm], self.arms[arm]
            yield Finding(
                question=f"interference.{arm}",
                name=self.name,
                claims=Claims(
                    f"gets better with {words}",
                    f"gets worse with {words}",
                    f"shows no clear change with {words}",
                    f"gets no verdict on {words}",
                ),
                effect=share,
                unit="of the drop",
                share=True,
                is_harm=True,
                remark=f"with a score of {number(setting.sample.mean)}",
                settings=[setting, *self.settings],
                figure=self.figure,
                shots=setting["shots"],
            )

    def _habits(self) -> Iterator[Finding]:
        for cause, rise in self.experiment.rises.items():
            yield Finding(
                question=f"interference.{cause}",
                name=self.name,
                claims=Claims(
                    f"{_HABITS[cause]} less often at many shots",
                    f"{_HABITS[cause]} more often at many shots",
                    f"shows no clear change in how often it {_HABITS[cause]}",
                    f"gets no verdict on how often it {_HABITS[cause]}",
                ),
                effect=rise,
                unit="of its actions",
                share=True,
                is_harm=True,
                remark=_habit_in_words(cause, self.experiment.habits),
                settings=self.settings,
                figure=self.figure,
                shots=self.shots,
            )


def _habit_in_words(cause: Cause, habits: Mapping[Arm, Habits]) -> str:
    few, many = habits["few"], habits["many"]
    if cause == "own_actions":
        return "from {:.0%} to {:.0%}".format(*shared_means(few.repeated, many.repeated))
    demonstrated = f"where the demonstrations have {many.demonstrated.mean:.0%}"
    if not few.commonest.scores:
        return f"at {many.commonest.mean:.0%} {demonstrated}"
    before, after = shared_means(few.commonest, many.commonest)
    return f"from {before:.0%} to {after:.0%}, {demonstrated}"


def _find(task: TaskVariant) -> Iterator[Finding]:
    setting_of = {id(run.summary): each for each in task.settings for run in each.runs}
    for runs in experiments([run.summary for each in task.settings for run in each.runs]):
        experiment = read_interference(runs)
        if not experiment.change:
            continue
        arms = {arm: setting_of[id(own[0])] for arm, own in runs.items()}
        few, many = arms["few"], arms["many"]
        before, after = map(number, shared_means(few.sample, many.sample))
        span = f"from {few['shots']:,} to {counted(many['shots'], 'shot')}"
        yield _Drop(
            question="interference",
            name=curve_name(few),
            claims=Claims(
                f"improves {span}, so there is no drop to explain",
                f"gets worse {span}, {_cause_in_words(experiment.causes)}",
                f"does not clearly get worse {span}, so there is no drop to explain",
                f"gets no verdict {span}",
            ),
            effect=experiment.change,
            unit="in score",
            remark=f"from {before} to {after}",
            settings=[few, many],
            figure=figure_name(task, few["modality"], f"interference-{few.first.key[:6]}")
            + f"-{many['shots']}",
            is_pair=True,
            shots=many["shots"],
            experiment=experiment,
            arms=arms,
        )


def _cause_in_words(causes: Sequence[Cause]) -> str:
    if not causes:
        return "but no cause is clear"
    named = " and ".join(_CAUSES[each] for each in causes)
    return f"and the {'causes are' if causes[1:] else 'cause is'} {named}"


def _draw(
    task: TaskVariant, found: Sequence[Finding], colours: Mapping[str, int]
) -> Iterator[Chart]:
    for drop in (each for each in found if isinstance(each, _Drop)):
        few, many = drop.settings
        at_few, at_many = (counted(each["shots"], "shot") for each in drop.settings)
        shares = drop.experiment.shares if drop.verdict == "worse" else {}
        if shares := {arm: each for arm, each in shares.items() if not each.untested}:
            points = {
                _ARMS[arm]: Point(
                    0, 100 * e.mean, (100 * e.low, 100 * e.high), drop.arms[arm].complete
                )
                for arm, e in shares.items()
            }
            marks = [Reference("random", "no drop", 0), Reference("expert", "the whole drop", 100)]
        else:
            names: dict[Arm, str] = {"few": at_few, "many": at_many, **_ARMS}
            arms = ((name, drop.arms[arm]) for arm, name in names.items() if arm in drop.arms)
            points = {
                name: Point(0, e.score.mean, (e.score.low, e.score.high), e.complete)
                for name, e in arms
            }
            marks = [Reference("expert", f"the score at {at_few}", few.score.mean)]
        yield Chart(
            name=drop.figure,
            kind="rows",
            title=f"{task.title}: {few.entrant} from {at_few} to {many['shots']:,}",
            basis=f"{at_few} padded to the length of {many['shots']:,}; "
            f"{counted(drop.effect.episodes, 'paired episode')}, with 95% intervals",
            caption="How much of the drop each arm reproduces. These intervals are corrected for "
            "the suspects alone, since they are looked at only after a clear drop."
            if shares
            else "The score of each arm.",
            x_label="Share of the drop (%)" if shares else "Score",
            lines=[Curve(name, colours[few.entrant], 0, [p]) for name, p in points.items()],
            references=marks,
        )


QUESTION = Question("Why do more demonstrations hurt?", _find, _draw)
