"""Does the score rise with demonstrations, with trials, and with the memory of them?"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from lmact.reporting.chart_parts import figure_name
from lmact.reporting.finding import Claims, Finding, Question, curve_name, setting_name
from lmact.reporting.formats import counted, number
from lmact.reporting.pooling import Pooled, TaskVariant
from lmact.results.gain import gains
from lmact.results.paired import difference, shared_means, trend


def _find(task: TaskVariant) -> Iterator[Finding]:
    for curve in task.curves:
        figure = figure_name(task, curve[0]["modality"], "score")
        shown = [each for each in curve if each["shots"]]
        if not curve[0]["shots"]:
            yield from islice(_from_zero(curve[0], shown, figure), 1)
        yield from _over_shots(shown, figure)
    yield from _over_trials(task)
    yield from _from_memory(task)


def _from_zero(zero: Pooled, shown: Sequence[Pooled], figure: str) -> Iterator[Finding]:
    """A point that played other episodes, as that of `prompt=best` does, is passed over."""
    for each in shown:
        if effect := difference(each.sample, zero.sample):
            after, before = shared_means(each.sample, zero.sample)
            yield Finding(
                question="first_shots",
                name=curve_name(zero),
                claims=Claims.of_gain("its first demonstrations"),
                effect=effect,
                unit="against none",
                remark=f"from {_at(before, zero)} to {_at(after, each)}",
                settings=[zero, each],
                figure=figure,
                is_pair=True,
                shots=each["shots"],
            )


def _over_shots(shown: Sequence[Pooled], figure: str) -> Iterator[Finding]:
    if len(shown) > 1 and (effect := trend({math.log2(e["shots"]): e.sample for e in shown})):
        first, *_, last = shown
        yield Finding(
            question="shots",
            name=curve_name(first),
            claims=Claims.of_trend("with more demonstrations"),
            effect=effect,
            unit="for each doubling",
            remark=f"from {_at(first.sample.mean, first)} to {_at(last.sample.mean, last)}",
            settings=shown,
            figure=figure,
        )


def _over_trials(task: TaskVariant) -> Iterator[Finding]:
    for each in (each for each in task.settings if each.first.trials > 1):
        if effect := trend({float(n): sample for n, sample in enumerate(each.by_trial, 1)}):
            first, last = (number(each.by_trial[n].mean) for n in (0, -1))
            yield Finding(
                question="trials",
                name=setting_name(each),
                claims=Claims.of_trend("over trials"),
                effect=effect,
                unit="for each trial",
                remark=f"from {first} in trial 1 to {last} in trial {each.first.trials}",
                settings=[each],
                figure=figure_name(task, each["modality"], "trials"),
                shots=each["shots"],
            )


def _from_memory(task: TaskVariant) -> Iterator[Finding]:
    setting_of = {id(run.summary): each for each in task.settings for run in each.runs}
    for gain in gains([run.summary for each in task.settings for run in each.runs]):
        own, other = setting_of[id(gain.runs[0])], setting_of[id(gain.without[0])]
        remembering, without = map(number, shared_means(own.sample, other.sample))
        yield Finding(
            question="memory",
            name=setting_name(own),
            claims=Claims.of_gain("remembering its trials"),
            effect=gain.effect,
            unit="of the gap to the expert",
            share=True,
            remark=f"from a score of {without} without memory to {remembering} with it",
            settings=[own, other],
            figure=figure_name(task, own["modality"], "trials"),
            shots=own["shots"],
        )


def _at(score: float, setting: Pooled) -> str:
    return f"{number(score)} at {counted(setting['shots'], 'shot')}"


QUESTION = Question("Does more experience help?", _find)
