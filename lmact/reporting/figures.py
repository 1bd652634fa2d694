"""Which figures a task gets, and what each of them shows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, TypeAlias

from lmact.reporting.chart_parts import basis_of, figure_name, references, score_point
from lmact.reporting.charts import Chart, Curve, Point, Reference
from lmact.reporting.comparisons import Comparison
from lmact.reporting.formats import counted, counted_between
from lmact.reporting.leaderboards import Overall, leaderboard, ranks
from lmact.reporting.methods import name_with_method, with_methods
from lmact.reporting.paper import paper_curves, paper_scores
from lmact.reporting.pooling import Pooled, TaskVariant
from lmact.reporting.runs import grouped

# Settings that make one line.
_Series: TypeAlias = Sequence[Pooled]
_Points: TypeAlias = Callable[[Pooled], Iterable[Point]]

_RUN_LENGTHS = ((1, 1), (2, 2), (3, 4), (5, 8), (9, 16), (17, 32), (33, 64), (65, None))
# The name of each figure of cost, the measure of `Pooled` that it shows, and its axis.
_COSTS = (
    ("dollars", "dollars", "Dollars an episode"),
    ("tokens", "tokens", "Tokens an episode, with its share of the training"),
    ("training", "training_seconds", "Seconds of training"),
)
_YARDSTICKS = {
    "ideal": "ideal learner (ceiling)",
    "blind": "one demonstration replayed blindly",
}
_OWN_ACTIONS = "prompt.past_actions"
# With more lines than these, controls are left to their own section.
_MOST_LINES = 8
_OTHER_READING = "Replies are read leniently here, and were read strictly in the paper."
_SHOTS = "Expert demonstrations (episodes)"


class TaskCharts:
    """`entrants` gives each its colour. `paper` adds the results of the paper's models."""

    def __init__(self, task: TaskVariant, entrants: Mapping[str, int], paper: bool = False) -> None:
        self._task = task
        self._entrants = entrants
        self._paper = paper
        self._with_methods = set(with_methods(task))
        in_order = sorted(
            task.curves,
            key=lambda c: (bool(c[0].role), entrants[c[0].entrant], not c[0].first.plain),
        )
        self._curves = dict(sorted(grouped(in_order, lambda curve: curve[0]["modality"]).items()))

    def learning(self) -> Iterator[Chart]:
        """Score against shots, against trials, and against both."""
        for modality, curves in self._curves.items():
            if shown := _worth_drawing(curves):
                yield self._over_shots(modality, shown)
            if tried := [[each] for each in chain(*curves) if each.first.trials > 1]:
                yield self._over_trials(modality, tried)
                yield from self._over_experience(modality, curves)

    def behaviour(self) -> Iterator[Chart]:
        for modality, curves in self._curves.items():
            if shown := _worth_drawing([curve for curve in curves if curve[0].first.plain]):
                charts = [*self._rates(modality, shown), self._run_lengths(modality, shown)]
                yield from (chart for chart in charts if any(line.points for line in chart.lines))

    def costs(self) -> Iterator[Chart]:
        """The methods' scores against each kind of cost that at least two settings have."""
        for modality, curves in self._curves.items():
            shown = [curve for curve in curves if curve[0] in self._with_methods]
            for name, measure, x_label in _COSTS if shown else ():
                chart = self._scores(
                    f"methods-{name}", modality, "against cost", shown, _against(measure)
                )
                if sum(len(line.points) for line in chart.lines) > 1:
                    caption = (
                        "A line joins a method's shots. Settings with no such cost are left out."
                    )
                    yield replace(chart, kind="cost", x_label=x_label, caption=caption)

    def ablations(self) -> Iterator[Chart]:
        """The paper's figure of past actions."""
        for modality, curves in self._curves.items():
            hidden = [c for c in curves if c[0].first.controls.keys() == {_OWN_ACTIONS}]
            if uses := {curve[0].first.use_of_prompt for curve in hidden}:
                plain = [c for c in curves if c[0].first.plain and c[0].first.use_of_prompt in uses]
                topic = "with and without its own past actions"
                yield self._scores("past-actions", modality, topic, plain + hidden, _score)

    def best_scores(self) -> Iterator[Chart]:
        bests = leaderboard(self._task)
        places = ranks(bests)
        lines = [
            Curve(
                _YARDSTICKS.get(best.chosen.role or "", best.entrant)
                + ("" if places[best][0] else " (no rank)"),
                self._entrants[best.entrant],
                0,
                [
                    score_point(0, best.score, best.chosen),
                    Point(0, best.score_best, note="best of all"),
                ],
                best.chosen.role,
            )
            for best in bests
        ]
        if self._paper and (paper := paper_scores(self._task.runs[0]["task"])):
            lines += [
                Curve(
                    f"{name} (Ruoss et al.)", 0, 0, [Point(0, score, note="best of all")], "paper"
                )
                for name, score in sorted(paper.models.items(), key=lambda pair: -pair[1])
            ]
        if bests and len(lines) > 1:
            caption = "The crosses are the paper's measure, the highest mean of any setting."
            if self._paper and self._task.reads_leniently:
                caption = f"{caption} {_OTHER_READING}"
            episodes = counted_between([len(best.sample) for best in bests], "episode")
            yield Chart(
                name=f"{self._task.slug}-best-scores",
                kind="rows",
                title=f"{self._task.title}: each model at its best setting",
                basis=f"Scored on {episodes} that did not choose the setting, with 95% intervals",
                caption=caption,
                x_label="Score",
                lines=lines,
                references=references(self._task),
            )

    def replays(self) -> Iterator[Chart]:
        replays = (Pooled([run]) for run in self._task.runs if run["replay_accuracy_by_step"])
        for modality, own in grouped(replays, lambda each: each["modality"]).items():
            lines = self._lines([[each] for each in own], _accuracy_by_step)
            yield Chart(
                **self._naming("replay", modality, "copying one demonstration"),
                kind="steps",
                basis=basis_of(own),
                caption="The share of replies that match the demonstration, at each step.",
                x_label="Step",
                y_label="Replay accuracy",
                lines=[replace(ln, label=ln.label.replace(", replay", "")) for ln in lines],
                shares=True,
            )

    def controls(self, comparisons: Sequence[Comparison]) -> Iterator[Chart]:
        """One figure for each setting that has several controls."""
        tested = (each for each in comparisons if not each.difference.untested)
        for plain, rows in grouped(tested, lambda each: each.against).items():
            if len(rows) > 1:
                episodes = counted_between([each.difference.episodes for each in rows], "episode")
                yield Chart(
                    name=f"{self._task.slug}-controls-{plain.first.key[:6]}",
                    kind="rows",
                    title=f"{self._task.title}: controls of {plain.entrant}",
                    basis=f"{plain.setting}; paired over {episodes}, with corrected 95% intervals",
                    caption="Each control minus the setting without it.",
                    x_label="Paired difference in score",
                    lines=[Curve(each.own.first.detail, 0, 0, [_gap(each)]) for each in rows],
                    references=[Reference("expert", "no difference", 0)],
                )

    def _over_shots(self, modality: str, curves: Sequence[_Series]) -> Chart:
        chart = self._scores("score", modality, "against demonstrations", curves, _score)
        theirs = paper_curves(curves[0][0]["task"], modality) if self._paper else {}
        if self._task.reads_leniently and theirs:
            chart = replace(chart, caption=f"{chart.caption} {_OTHER_READING}")
        overlay = [
            Curve(f"{name} (Ruoss et al.)", 0, nth, [Point(*p) for p in points.items()], "paper")
            for nth, (name, points) in enumerate(theirs.items())
        ]
        if overlay:
            caption = (
                f"{chart.caption} The paper's models are in grey. They met its own prompts, "
                "demonstrations and task settings, so the comparison is rough."
            )
            return replace(chart, lines=[*chart.lines, *overlay], caption=caption)
        if self._paper and (paper := self._task.paper):
            best = Reference("paper", "best in Ruoss et al.", paper.best)
            caption = f"{chart.caption} The paper's best is over all modalities."
            return replace(chart, references=[*chart.references, best], caption=caption)
        return chart

    def _over_trials(self, modality: str, tried: Sequence[_Series]) -> Chart:
        chart = self._scores("trials", modality, "over trials", tried, _by_trial)
        shots = any(each["shots"] for (each,) in tried)
        lines = [
            replace(line, label=_without_trials(line.label, each) + _with_shots(each) * shots)
            for line, (each,) in zip(chart.lines, tried, strict=True)
        ]
        return replace(chart, kind="trials", x_label="Trial", lines=lines)

    def _over_experience(self, modality: str, curves: Sequence[_Series]) -> Iterator[Chart]:
        plain = [curve for curve in curves if curve[0].first.plain]
        shown = [curve for curve in plain if curve[0].first.trials == 1 and curve[-1]["shots"]]
        tried = [[each] for each in chain(*plain) if each.first.trials > 1]
        if not (shown and tried):
            return
        chart = self._scores("experience", modality, "against experience", shown + tried, _seen)
        lines = [
            replace(line, label=f"{_without_trials(line.label, first)}: {_source(first)}")
            for line, (first, *_) in zip(chart.lines, shown + tried, strict=True)
        ]
        yield replace(
            chart,
            x_label="Episodes seen before the one that is scored",
            caption="Demonstrations and the model's own earlier trials, on one axis.",
            lines=lines,
        )

    def _scores(
        self, figure: str, modality: str, topic: str, curves: Sequence[_Series], points: _Points
    ) -> Chart:
        settings = list(chain(*curves))
        return Chart(
            **self._naming(figure, modality, f"score {topic}"),
            kind="shots",
            basis=f"{basis_of(settings)}, with 95% intervals",
            caption=f"The mean score {topic}.",
            x_label=_SHOTS,
            y_label="Score",
            lines=self._lines(curves, points),
            references=references(self._task, blind=all(each.role != "blind" for each in settings)),
        )

    def _rates(self, modality: str, curves: Sequence[_Series]) -> Iterator[Chart]:
        for name, key, y_label, caption in (
            ("illegal", "illegal_action_rate", "Illegal actions", "Replies that were not legal."),
            ("repeat", "repeat_action_fraction", "Repeated actions", "Steps that repeat the last."),
        ):
            yield Chart(
                **self._naming(name, modality, y_label.lower()),
                kind="shots",
                basis=basis_of(list(chain(*curves))),
                caption=caption,
                x_label=_SHOTS,
                y_label=y_label,
                lines=self._lines(curves, _measure(key)),
                shares=True,
            )

    def _run_lengths(self, modality: str, curves: Sequence[_Series]) -> Chart:
        largest = [max(curve, key=lambda each: (each.complete, each["shots"])) for curve in curves]
        lines = self._lines([[each] for each in largest], _run_lengths)
        bins = max(3, *(p.x + 1 for line in lines for p in line.points if p.y), 0)
        return Chart(
            **self._naming("run-lengths", modality, "runs of equal actions"),
            kind="bars",
            basis=basis_of(largest),
            caption="How long the same action was kept up, at each series' most shots.",
            x_label="Length of the run of equal actions",
            y_label="Share of all actions",
            lines=[
                replace(line, label=line.label + _with_shots(each))
                for line, each in zip(lines, largest, strict=True)
            ],
            categories=[_bin_name(*each) for each in _RUN_LENGTHS[: int(bins)]],
            shares=True,
        )

    def _naming(self, figure: str, modality: str, topic: str) -> dict[str, Any]:
        name = figure_name(self._task, modality, figure)
        return {"name": name, "title": f"{self._task.title}: {topic}"}

    def _lines(self, curves: Sequence[_Series], points: _Points) -> list[Curve]:
        mixed = len({curve[0]["prompt"] for curve in curves if curve[0].calls}) > 1
        lines: list[Curve] = []
        for first, *rest in curves:
            name = name_with_method(first) if first in self._with_methods else first.name
            if first.role and first.entrant == first.role:
                name = name.replace(first.role, _YARDSTICKS[first.role], 1)
                # Under a control it is the ceiling of nothing else in the figure.
                name = name if first.first.plain else name.replace(" (ceiling)", "")
            if mixed and first.calls and first["prompt"] == "plain":
                name += ", plain prompt"
            colour = self._entrants[first.entrant]
            nth = sum(line.entrant == colour for line in lines)
            own = [point for each in (first, *rest) for point in points(each)]
            lines.append(Curve(name, colour, nth, own, first.role))
        return lines


def overall_chart(table: Overall, entrants: Mapping[str, int]) -> Chart:
    lines = []
    for each in table.standings:
        complete = all(best.chosen.complete for best in each.bests)
        point = Point(0, each.score.mean, (each.score.low, each.score.high), complete)
        lines.append(Curve(each.entrant, entrants[each.entrant], 0, [point], each.chosen.role))
    return Chart(
        name="overall",
        kind="rows",
        title=f"Each model at its best setting, over {counted(len(table.tasks), 'task')}",
        basis=f"{', '.join(task.title for task in table.tasks)}; with 95% intervals",
        caption="The mean normalised score.",
        x_label="Normalised score",
        lines=lines,
        references=[Reference("random", "random play", 0), Reference("expert", "expert", 1)],
    )


def _worth_drawing(curves: Sequence[_Series]) -> list[_Series]:
    """Beside an entrant's curves, its lone points are left out, unless they are a few controls."""
    kept: list[_Series] = []
    for own in grouped(curves, lambda curve: curve[0].entrant).values():
        # Trials have figures of their own.
        own = [curve for curve in own if curve[0].first.trials == 1] or own
        plain = [curve for curve in own if curve[0].first.plain]
        controls = [curve for curve in own if curve not in plain]
        kept += [curve for curve in plain if len(curve) > 1] or plain
        kept += [c for c in controls if len(c) > 1 or len(controls) <= 2 or not plain]
    plain = [curve for curve in kept if curve[0].first.plain]
    return plain if plain and len(kept) > _MOST_LINES else kept


def _with_shots(setting: Pooled) -> str:
    return f", {counted(setting['shots'], 'shot')}"


def _without_trials(label: str, setting: Pooled) -> str:
    return label.replace(f", {setting.first.trials} trials", "")


def _source(setting: Pooled) -> str:
    if setting.first.trials == 1:
        return "demonstrations"
    return (
        f"{counted(setting['shots'], 'demonstration')}, then " * bool(setting["shots"]) + "trials"
    )


def _score(setting: Pooled) -> list[Point]:
    return [score_point(setting["shots"], setting.score, setting)]


def _by_trial(setting: Pooled) -> list[Point]:
    return [score_point(n, each.estimate(), setting) for n, each in enumerate(setting.by_trial, 1)]


def _seen(setting: Pooled) -> list[Point]:
    return [replace(point, x=setting["shots"] + point.x - 1) for point in _by_trial(setting)]


def _against(cost: str) -> _Points:
    def points(setting: Pooled) -> list[Point]:
        x = getattr(setting, cost)
        return (
            [
                replace(
                    score_point(x, setting.score, setting), note=counted(setting["shots"], "shot")
                )
            ]
            if x
            else []
        )

    return points


def _measure(key: str) -> _Points:
    def points(setting: Pooled) -> list[Point]:
        mean = setting.mean_of(key)
        return [] if mean is None else [Point(setting["shots"], mean, None, setting.complete)]

    return points


def _accuracy_by_step(setting: Pooled) -> list[Point]:
    shares = enumerate(setting["replay_accuracy_by_step"], 1)
    return [Point(step, share, None, setting.complete) for step, share in shares]


def _gap(comparison: Comparison) -> Point:
    gap = comparison.difference
    return Point(0, gap.mean, (gap.low, gap.high), comparison.complete)


def _run_lengths(setting: Pooled) -> list[Point]:
    shares = setting.run_lengths
    totals = (
        sum(share for length, share in shares.items() if low <= length <= (high or length))
        for low, high in _RUN_LENGTHS
    )
    return [Point(x, total, None, setting.complete) for x, total in enumerate(totals) if total]


def _bin_name(low: int, high: int | None) -> str:
    return f"{low}+" if high is None else str(low) if low == high else f"{low}\N{EN DASH}{high}"
