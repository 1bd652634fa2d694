"""What did a swept numeric key do to the score?"""

import re
from collections.abc import Iterator, Mapping, Sequence

from lmact.reporting.chart_parts import basis_of, figure_name, references, score_point
from lmact.reporting.charts import Chart, Curve, Point
from lmact.reporting.finding import Claims, Finding, Question
from lmact.reporting.formats import counted, number, quantity
from lmact.reporting.grouping import file_name
from lmact.reporting.pooling import Swept, TaskVariant
from lmact.reporting.runs import TASK_KEYS, grouped
from lmact.results.labels import in_words

# The paper has its own name for this figure.
_FIGURES = {"model.max_tokens": "output-length"}


def _find(task: TaskVariant) -> Iterator[Finding]:
    for each in task.swept:
        if effect := each.line.effect:
            key, (first, *_, last) = each.line.key, each.settings.items()
            ends = (f"{number(own.sample.mean)} at {quantity(x)}" for x, own in (first, last))
            yield Finding(
                question=key,
                name="{} ({})".format(*_names(each)),
                claims=Claims.of_trend(f"as {key} grows"),
                effect=effect,
                unit="over its whole range",
                remark=f"from {' to '.join(ends)}",
                settings=[*each.settings.values()],
                figure=_figure(task, each),
                is_pair=len(each.settings) == 2,
                shots=first[1]["shots"],
                game=_without(key, task.title),
            )


def _figure(task: TaskVariant, swept: Swept) -> str:
    key, first = swept.line.key, next(iter(swept.settings.values()))
    return figure_name(task, first["modality"], _FIGURES.get(key, file_name(key.replace(".", "_"))))


def _without(key: str, name: str) -> str:
    return re.sub(rf" ({re.escape(key)}|{re.escape(key.partition('.')[2])})=\S+", "", name)


def _names(swept: Swept) -> tuple[str, str]:
    """The entrant and the setting, without the key."""
    key, (*_, (value, last)) = swept.line.key, swept.settings.items()
    entrants = {_without(key, each.entrant) for each in swept.settings.values()}
    details = (part for part in last.first.detail.split(", ") if part != in_words({key: value}))
    setting = ", ".join(filter(None, [last["modality"], counted(last["shots"], "shot"), *details]))
    # Each value may have a label of its own.
    return entrants.pop() if len(entrants) == 1 else last["model"], setting


def _draw(
    task: TaskVariant, found: Sequence[Finding], colours: Mapping[str, int]
) -> Iterator[Chart]:
    for name, own in grouped(task.swept, lambda each: _figure(task, each)).items():
        key, lines = own[0].line.key, list[Curve]()
        for each in own:
            first = next(iter(each.settings.values()))
            colour = min(colours[setting.entrant] for setting in each.settings.values())
            nth = sum(line.entrant == colour for line in lines)
            points = [
                score_point(x, setting.score, setting) for x, setting in each.settings.items()
            ]
            entrant, setting = _names(each)
            label = f"{entrant}, {setting.partition(', ')[2]}"
            lines.append(Curve(label, colour, nth, points, first.role))
        settings = [setting for each in own for setting in each.settings.values()]
        other_games = key.startswith(TASK_KEYS)
        yield Chart(
            name=name,
            kind="key",
            title=f"{_without(key, task.title)}: score against {key}",
            basis=f"{basis_of(settings)}, with 95% intervals",
            caption=f"The mean score against {key}.",
            x_label=key,
            y_label="Score",
            lines=[*lines, *_baselines(own[0])] if other_games else lines,
            references=[] if other_games else references(task),
        )


def _baselines(swept: Swept) -> Iterator[Curve]:
    """Where the key changes the game, it moves the scores of random play and of the expert too."""
    known = {x: each["baselines"] for x, each in swept.settings.items() if each["baselines"]}
    for role, label in (("random", "random play"), ("expert", "expert")):
        yield Curve(label, 0, 0, [Point(x, scores[role]) for x, scores in known.items()], role)


QUESTION = Question("What did the swept key do?", _find, _draw)
