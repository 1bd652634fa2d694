"""Did the model learn the task, or only how to answer?

Its most shots are set against a setting that already answers in the right form. Episodes that start
in a state which a demonstration passes through are set apart, since copying solves them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from lmact.reporting.chart_parts import figure_name, references, score_point
from lmact.reporting.charts import Chart, Curve
from lmact.reporting.finding import Claims, Finding, Question, curve_name
from lmact.reporting.formats import counted, number
from lmact.reporting.pooling import Pooled, TaskVariant
from lmact.reporting.runs import grouped
from lmact.results.paired import difference, shared_episodes, shared_means
from lmact.results.samples import Sample

_SHUFFLED = "demos.shuffle_actions"
# A setting answers as well as another if its share of unreadable replies is at most this higher.
_AS_WELL = 0.05
_NO_CONTROL = f"fewer shots answer worse; run {_SHUFFLED}=true to tell"


def _find(task: TaskVariant) -> Iterator[Finding]:
    for *fewer, most in task.curves:
        if most["shots"] and task.competes(most) and not most.is_yardstick:
            earlier = [each for each in fewer if shared_episodes(each.sample, most.sample)]
            yield from _learned(task, earlier, most)


def _learned(task: TaskVariant, fewer: Sequence[Pooled], most: Pooled) -> Iterator[Finding]:
    shuffled = [each for each in task.settings if _is_shuffled(each, most)]
    fluent = [each for each in fewer if _unreadable(each) <= _unreadable(most) + _AS_WELL]
    if not (base := next(iter([*shuffled, *fluent, *fewer]), None)):
        return
    fresh = _fresh(most)
    if not (effect := difference(fresh, base.sample)):
        return
    if not (shuffled or fluent) and effect.verdict == "better":
        effect = replace(effect, untested=_NO_CONTROL)
    first = next(iter(fewer), most)
    own, other = map(number, shared_means(fresh, base.sample))
    remark = f"from {other} to {own}"
    unclear = "shows no clear sign of learning the task"
    if _unreadable(first) > _unreadable(most) + _AS_WELL:
        unclear = "learned how to answer, and shows no clear sign of learning the task"
        remark += (
            f". Its unreadable replies fell from {_unreadable(first):.0%} at "
            f"{counted(first['shots'], 'shot')} to {_unreadable(most):.0%}"
        )
    yield Finding(
        question="learning",
        name=curve_name(most),
        claims=Claims(
            "learned the task, not only how to answer",
            "plays the task worse for its demonstrations",
            unclear,
            "gets no verdict on whether it learned the task",
        ),
        effect=effect,
        unit=f"at {counted(most['shots'], 'shot')} against {_base_name(base, most)}",
        remark=". ".join(filter(None, [remark, _set_apart(most)])),
        settings=[most, base],
        figure=figure_name(task, most["modality"], "learning"),
        is_pair=len(fresh) == len(most.sample),
        # The replies pick the setting to compare with, and they also move the scores.
        choices=1 if shuffled or not any(map(_unreadable, fewer)) else len(fewer),
        shots=most["shots"],
    )


def _is_shuffled(other: Pooled, plain: Pooled) -> bool:
    alike = {each.first.settings_without(_SHUFFLED, "seed") for each in (other, plain)}
    controlled = _SHUFFLED in other.first.controls.keys() - plain.first.controls.keys()
    return controlled and len(alike) == 1 and other.first.copy == plain.first.copy


def _unreadable(setting: Pooled) -> float:
    """A well-formed but illegal move is a mistake in the task, and does not count."""
    kinds = ("empty", "cut_off", "malformed")
    return sum(setting.mean_of("illegal_action_rates", kind) or 0.0 for kind in kinds)


def _fresh(setting: Pooled) -> Sample:
    """The episodes whose start is in no demonstration, or all of them if there are none."""
    seen = setting.starts_in_demonstrations or frozenset()
    return setting.sample.where(lambda episode: episode not in seen) or setting.sample


def _seen(setting: Pooled) -> Sample:
    return setting.sample.where((setting.starts_in_demonstrations or frozenset()).__contains__)


def _set_apart(setting: Pooled) -> str:
    if setting.starts_in_demonstrations is None:
        return "Starts inside a demonstration were not looked for"
    if len(seen := _seen(setting)) == len(setting.sample):
        return "Every episode starts inside a demonstration, so copying may explain it"
    if not seen:
        return ""
    episodes = counted(len(seen), "episode")
    return f"Set apart: {episodes} with a start inside a demonstration, at {number(seen.mean)}"


def _base_name(base: Pooled, most: Pooled) -> str:
    return "shuffled actions" if base["shots"] == most["shots"] else counted(base["shots"], "shot")


def _draw(
    task: TaskVariant, found: Sequence[Finding], colours: Mapping[str, int]
) -> Iterator[Chart]:
    for name, own in grouped(found, lambda each: each.figure).items():
        yield Chart(
            name=name,
            kind="rows",
            title=f"{task.title}: the task, or only how to answer",
            basis=f"Observations as {own[0].settings[0]['modality']}, with 95% intervals",
            caption="The most shots, beside a setting that answers as well if there is one.",
            x_label="Score",
            lines=[row for each in own for row in _rows(each, colours)],
            references=references(task),
        )


def _rows(finding: Finding, colours: Mapping[str, int]) -> Iterator[Curve]:
    most, base = finding.settings
    fresh, shots = _fresh(most), counted(most["shots"], "shot")
    rows = [(_base_name(base, most), base.sample.where(fresh.scores.__contains__), base)]
    rows.append((shots, fresh, most))
    if len(fresh) < len(most.sample):
        rows.append((f"{shots}, start in a demonstration", _seen(most), most))
    for words, sample, setting in rows:
        point = score_point(0, sample.estimate(), setting)
        yield Curve(f"{most.name}: {words}", colours[most.entrant], 0, [point])


QUESTION = Question("Did it learn the task, or only how to answer?", _find, _draw)
