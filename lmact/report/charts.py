"""What each figure shows, as plain data. drawing.py turns it into files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from lmact.report.comparisons import Comparison
from lmact.report.grouping import file_name
from lmact.report.methods import Pooled
from lmact.report.runs import Run, TaskVariant, grouped

_RUN_LENGTHS = ((1, 1), (2, 2), (3, 4), (5, 8), (9, 16), (17, 32), (33, 64), (65, None))

_NOT_THE_METHOD = ("demos.", "prompt.", "pool", "wording", "shots", "seed")
# The name of each figure of cost, the measure of `Pooled` that it shows, and its axis.
_COSTS = (
    ("dollars", "dollars", "Dollars an episode"),
    ("tokens", "tokens", "Tokens an episode, with its share of the training"),
    ("training", "training_seconds", "Seconds of training"),
)


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    interval: tuple[float, float] | None = None
    complete: bool = True
    note: str = ""


@dataclass(frozen=True)
class Curve:
    label: str
    # An entrant keeps its number through the report, and its lines in a figure are numbered too.
    entrant: int
    nth: int
    points: Sequence[Point]


@dataclass(frozen=True, kw_only=True)
class Chart:
    # Of its files, without the suffix.
    name: str
    kind: Literal["shots", "cost", "steps", "bars", "differences"]
    title: str
    caption: str
    x_label: str
    y_label: str = ""
    lines: Sequence[Curve]
    # Labels and heights of horizontal lines: random, expert, then the paper's best.
    references: Sequence[tuple[str, float] | None] = ()
    categories: Sequence[str] = ()
    shares: bool = False


class TaskCharts:
    def __init__(self, task: TaskVariant, entrants: Mapping[str, int]) -> None:
        self._task = task
        self._entrants = entrants

    def by_modality(self) -> dict[str, list[Chart]]:
        in_order = sorted(self._task.plain_runs, key=lambda run: self._entrants[run.entrant])
        return {
            modality: [
                chart
                for chart in self._behaviour(modality, _curves(runs))
                if any(line.points for line in chart.lines)
            ]
            for modality, runs in sorted(grouped(in_order, lambda run: run["modality"]).items())
        }

    def replays(self) -> list[Chart]:
        replays = (run for run in self._task.runs if run["replay_accuracy_by_step"])
        return [
            Chart(
                **self._naming("replay", modality),
                kind="steps",
                caption="The share of replies that match the demonstration, at each step.",
                x_label="Step",
                y_label="Replay accuracy",
                lines=[
                    replace(line, label=line.label.replace(" replay=true", ""))
                    for line in self._lines([[run] for run in runs], _accuracy_by_step)
                ],
                shares=True,
            )
            for modality, runs in grouped(replays, lambda run: run["modality"]).items()
        ]

    def controls(self, comparisons: Sequence[Comparison]) -> list[Chart]:
        """One figure for each plain run that has controls."""
        return [
            Chart(
                name=f"{self._task.slug}-controls-{plain.key[:6]}",
                kind="differences",
                title=f"{self._task.title}: {plain.entrant}, {plain.setting}",
                caption="Each control minus the plain setting, with its 95% interval.",
                x_label="Paired difference in score",
                lines=[Curve(each.run.detail, 0, 0, [_difference(each)]) for each in controls],
            )
            for plain, controls in grouped(comparisons, lambda each: each.against).items()
            if len(controls) > 1
        ]

    def methods(self, settings: Sequence[Pooled]) -> Iterator[Chart]:
        """Score against shots, then against each kind of cost that some setting has."""
        for modality, own in grouped(settings, lambda each: each.first["modality"]).items():
            curves = list(grouped(own, lambda each: each.name).values())
            counts = [len(each.runs) for each in own]
            seeds = " to ".join(map(str, sorted({min(counts), max(counts)})))
            seeds += " seed" if seeds == "1" else " seeds"
            chart = Chart(
                **self._naming("methods", modality),
                kind="shots",
                caption=f"Mean score over {seeds}, with its 95% interval.",
                x_label="Demonstrations",
                y_label="Score",
                lines=self._pooled_lines(curves, None),
                references=self._references()[:2],
            )
            yield chart
            for name, measure, x_label in _COSTS:
                lines = self._pooled_lines(curves, measure)
                if sum(len(line.points) for line in lines) > 1:
                    yield replace(
                        chart,
                        name=f"{chart.name}-{name}",
                        kind="cost",
                        caption=f"{chart.caption} Each point is marked with its shots, and those "
                        "with no such cost are left out.",
                        x_label=x_label,
                        lines=lines,
                    )

    def _pooled_lines(self, curves: Sequence[Sequence[Pooled]], cost: str | None) -> list[Curve]:
        def points(each: Pooled) -> list[Point]:
            shots, score = each.first["shots"], each.score
            x = getattr(each, cost) if cost else shots
            point = Point(x, score.mean, (score.low, score.high), note=str(shots))
            return [] if cost and not x else [point]

        # Each seed is an entrant, so the entrants' own numbers would soon repeat a colour.
        by_method = grouped(curves, lambda curve: curve[0].first.settings_without(*_NOT_THE_METHOD))
        return [
            Curve(curve[0].name, colour, nth, [p for e in curve for p in points(e)])
            for colour, own in enumerate(by_method.values())
            for nth, curve in enumerate(own)
        ]

    def _behaviour(self, modality: str, curves: Sequence[Sequence[Run]]) -> Iterator[Chart]:
        score = Chart(
            **self._naming("score", modality),
            kind="shots",
            caption="Mean score, with its 95% interval."
            + " The paper's best is over all modalities." * bool(self._task.paper),
            x_label="Demonstrations",
            y_label="Score",
            lines=self._lines(curves, _score),
            references=self._references(),
        )
        yield score
        for name, key, y_label, caption in (
            ("illegal", "illegal_action_rate", "Illegal actions", "Replies that were not legal."),
            ("repeat", "repeat_action_fraction", "Repeated actions", "Steps that repeat the last."),
        ):
            yield replace(
                score,
                name=self._naming(name, modality)["name"],
                caption=caption,
                y_label=y_label,
                lines=self._lines(curves, _measure(key)),
                references=(),
                shares=True,
            )
        largest = [max(runs, key=lambda run: (run.complete, run["shots"])) for runs in curves]
        lines = self._lines([[run] for run in largest], _run_lengths)
        bins = max(3, *(p.x + 1 for line in lines for p in line.points if p.y), 0)
        yield Chart(
            **self._naming("run-lengths", modality),
            kind="bars",
            caption="How long the same action was kept up, at each series' most shots.",
            x_label="Length of the run of equal actions",
            y_label="Share of all actions",
            lines=[
                replace(line, label=f"{line.label} shots={run['shots']}")
                for line, run in zip(lines, largest, strict=True)
            ],
            categories=[_bin_name(*each) for each in _RUN_LENGTHS[: int(bins)]],
            shares=True,
        )

    def _naming(self, figure: str, modality: str) -> dict[str, Any]:
        task = self._task
        name = f"{task.slug}-{file_name(modality)}-{figure}"
        return {"name": name, "title": f"{task.title} ({modality})"}

    def _lines(
        self, curves: Sequence[Sequence[Run]], points: Callable[[Run], list[Point]]
    ) -> list[Curve]:
        return [
            Curve(
                runs[0].series_name,
                self._entrants[entrant],
                nth,
                [p for r in runs for p in points(r)],
            )
            for entrant, own in grouped(curves, lambda runs: runs[0].entrant).items()
            for nth, runs in enumerate(own)
        ]

    def _references(self) -> list[tuple[str, float] | None]:
        baselines, paper = self._task.baselines, self._task.paper
        return [
            ("random play", baselines["random"]) if baselines else None,
            ("expert demonstrations", baselines["expert"]) if baselines else None,
            ("best in Ruoss et al.", paper.best) if paper else None,
        ]


def _curves(runs: Sequence[Run]) -> list[list[Run]]:
    """Beside an entrant's shot sweep, the single points of its prompt ablation are left out."""
    curves = []
    for own in grouped(runs, lambda run: run.entrant).values():
        series = list(grouped(own, lambda run: run.series).values())
        curves += [each for each in series if len(each) > 1] or series
    return curves


def _score(run: Run) -> list[Point]:
    return [Point(run["shots"], run.score.mean, (run.score.low, run.score.high), run.complete)]


def _measure(key: str) -> Callable[[Run], list[Point]]:
    return lambda run: (
        [] if run[key] is None else [Point(run["shots"], run[key], None, run.complete)]
    )


def _accuracy_by_step(run: Run) -> list[Point]:
    shares = enumerate(run["replay_accuracy_by_step"], 1)
    return [Point(step, share, None, run.complete) for step, share in shares]


def _difference(comparison: Comparison) -> Point:
    gap = comparison.difference
    return Point(0, gap.mean, (gap.low, gap.high), comparison.verdict != "incomplete")


def _run_lengths(run: Run) -> list[Point]:
    shares = {int(length): share for length, share in run["run_length_histogram"].items()}
    totals = (
        sum(share for length, share in shares.items() if low <= length <= (high or length))
        for low, high in _RUN_LENGTHS
    )
    return [Point(x, total, None, run.complete) for x, total in enumerate(totals) if total]


def _bin_name(low: int, high: int | None) -> str:
    return f"{low}+" if high is None else str(low) if low == high else f"{low}\N{EN DASH}{high}"
