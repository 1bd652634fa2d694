"""Draws a chart with matplotlib, five inches wide."""

import math
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter
from matplotlib.transforms import Bbox

from lmact.reporting.charts import Chart, Curve, Point
from lmact.reporting.formats import quantity, visible
from lmact.results.axes import places

# Okabe and Ito's colours, which the colour-blind can tell apart, and three of Paul Tol's.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#882255", "#56b4e9", "#999933", "#332288"),
)
_MARKERS = "osD^vPX<>p"
_DASHES = ("-", "--", ":", "-.")
_HATCHES = ("", "////", "....", "xxxx")
_REFERENCES: dict[str, dict[str, Any]] = {
    "random": {"color": "0.35", "linestyle": (0, (1, 2))},
    "expert": {"color": "0.35", "linestyle": (0, (5, 3))},
    "blind": {"color": "#8c6d31", "linestyle": (0, (4, 1.5, 1, 1.5, 1, 1.5))},
    "paper": {"color": "0.6", "linestyle": (0, (7, 2, 1, 2))},
}
_YARDSTICKS = {"ideal": "0.1", "blind": "#8c6d31", "paper": "0.62"}
_STYLE = {
    "font.size": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.linewidth": 0.7,
    "grid.color": "0.92",
    "lines.linewidth": 1.5,
    "lines.markersize": 4.2,
    "hatch.linewidth": 0.5,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "legend.handlelength": 2.6,
    "legend.columnspacing": 1.4,
    # A dollar sign in a tag is not the start of a formula.
    "text.parse_math": False,
    # Publishers refuse the default Type 3 fonts.
    "pdf.fonttype": 42,
}
# In inches. Fixed margins take half the time of a layout engine, and line figures up.
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _BELOW = 5.0, 2.3, 0.68, 0.15, 0.48
_LEGEND_CHARACTERS = 80
_NOTE_SIZE = 6.5

_Legend = list[tuple[Artist, str]]


def draw(chart: Chart, folder: Path) -> Figure:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = _figure(chart)
        figure.savefig(folder / f"{chart.name}.png", dpi=250, pil_kwargs={"compress_level": 3})
        figure.savefig(folder / f"{chart.name}.pdf", metadata={"CreationDate": None})
    return figure


def _figure(chart: Chart) -> Figure:
    figure = Figure()
    FigureCanvasAgg(figure)
    axes = figure.add_axes((0, 0, 1, 1))
    legend = _PAINTERS[chart.kind](axes, chart)
    references: _Legend = []
    upright = chart.kind == "rows"
    for each in chart.references:
        across = axes.axvline if upright else axes.axhline
        references.append(
            (across(each.score, lw=0.9, zorder=1, **_REFERENCES[each.role]), each.label)
        )
        axes.update_datalim([(each.score, each.score)], updatex=upright, updatey=not upright)
    axes.autoscale_view()
    bottom, top = axes.get_ylim()
    if 0 < bottom < top / 4:
        axes.set_ylim(bottom=0)
    if chart.shares:
        highest = max(point.y for line in chart.lines for point in line.points)
        top = 1.0 if chart.kind == "steps" else min(math.ceil(highest * 10 + 0.01) / 10, 1.0)
        axes.set_ylim(0 if chart.kind == "bars" else -0.03 * top, 1.03 * top)
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    axes.grid(axis="x" if upright else "y")
    _lay_out(figure, axes, chart, [each for each in (legend, references) if each])
    if chart.kind == "cost":
        _label_points(axes, chart)
    return figure


def _lay_out(figure: Figure, axes: Axes, chart: Chart, legends: Sequence[_Legend]) -> None:
    """From the bottom up. The figure grows with its legends, so the axes keep their size."""
    below = 0.06
    for legend in reversed(legends):
        labels = [_wrapped(label, _LEGEND_CHARACTERS - 12) for _, label in legend]
        columns = max(min(_LEGEND_CHARACTERS // (max(map(len, labels)) + 5), 4), 1)
        rows = math.ceil(len(labels) / columns) + sum(label.count("\n") for label in labels)
        below += 0.16 * rows + 0.02
        figure.legend(
            [handle for handle, _ in legend],
            labels,
            loc="upper center",
            bbox_to_anchor=(_WIDTH / 2, below + 0.04),
            bbox_transform=figure.dpi_scale_trans,
            ncols=columns,
        )
    below += _BELOW
    left, height = _LEFT, _HEIGHT
    if chart.kind == "rows":
        left, height = (
            2.05,
            (0.4 if max(len(ln.label) for ln in chart.lines) > 50 else 0.3) * len(chart.lines)
            + 0.2,
        )
    title, basis = _wrapped(chart.title, 56), _wrapped(chart.basis, 88)
    above = 0.16 * (title.count("\n") + 1) + 0.1
    total = below + height + above + 0.13 * len(basis.splitlines()) + 0.08
    figure.set_size_inches(_WIDTH, total)
    axes.set_position((left / _WIDTH, below / total, 1 - (left + _RIGHT) / _WIDTH, height / total))
    # Not in bold, since embedding a second font would take a quarter of the time.
    figure.text(0.5, 1 - 0.08 / total, title, ha="center", va="top", size=10)
    figure.text(0.5, 1 - above / total, basis, ha="center", va="top", size=7, color="0.35")


def _placing(kind: str, values: Sequence[float]) -> Callable[[float], float]:
    if kind == "key":
        # As wide as eight doublings, for the same margins.
        return {value: 8 * place for value, place in places(values).items()}.__getitem__
    return float if kind == "trials" else _doublings


def _doublings(shots: float) -> float:
    """The axis of a curve over shots. The step from none to one is as long as a doubling."""
    return math.log2(shots) + 1 if shots else 0.0


def _curves(axes: Axes, chart: Chart) -> _Legend:
    """Points are joined within a band. A lone point has a bar, and an incomplete one is hollow."""
    counts = sorted({point.x for line in chart.lines for point in line.points})
    place = _placing(chart.kind, counts)
    legend: _Legend = []
    alone: defaultdict[float, list[tuple[Point, dict[str, Any]]]] = defaultdict(list)
    for line in (line for line in chart.lines if line.points):
        style, joined = _line_style(line), line.points
        if len(joined) == 1:
            alone[joined[0].x].append((joined[0], style))
            joined, style["linestyle"] = [], "none"
        xs = [place(point.x) for point in joined]
        (handle,) = axes.plot(xs, [p.y for p in joined], **style, markevery=len(joined) // 20 + 1)
        legend.append((handle, line.label))
        if bounds := [point.interval for point in joined if point.interval]:
            lows, highs = zip(*bounds, strict=True)
            alpha = 0.05 if line.role else 0.09 if line.nth else 0.16
            axes.fill_between(xs, lows, highs, color=style["color"], alpha=alpha, lw=0)
        for point in (point for point in joined if not point.complete):
            axes.plot([place(point.x)], [point.y], **style, mfc="white")
    for points in alone.values():
        # Side by side, or their bars would hide each other.
        gap = min(0.12, 0.5 / len(points))
        for index, (point, style) in enumerate(points):
            x = place(point.x) + gap * (index - (len(points) - 1) / 2)
            if point.interval:
                axes.plot([x] * 2, point.interval, color=style["color"], lw=0.9)
            axes.plot([x], [point.y], **style, mfc=None if point.complete else "white")
    ticks = counts[:1]
    room = (place(counts[-1]) - place(counts[0])) / min(14, 64 / (len(quantity(counts[-1])) + 2))
    for count in counts[1:]:
        if place(count) - place(ticks[-1]) >= room:
            ticks.append(count)
    axes.set_xticks([place(count) for count in ticks], map(quantity, ticks))
    axes.set_xlim(place(counts[0]) - 0.3, place(counts[-1]) + 0.3)
    return legend + _hollow_marker(chart)


def _cost(axes: Axes, chart: Chart) -> _Legend:
    """A line joins a method's points in the order of their shots."""
    legend: _Legend = []
    for line in (line for line in chart.lines if line.points):
        style = _line_style(line)
        ink: dict[str, Any] = {"color": style["color"]}
        if len(line.points) == 1:
            style["linestyle"] = "none"
        (handle,) = axes.plot([p.x for p in line.points], [p.y for p in line.points], **style)
        legend.append((handle, line.label))
        for point in line.points:
            axes.plot([point.x] * 2, point.interval or (point.y, point.y), lw=0.9, alpha=0.5, **ink)
            if not point.complete:
                axes.plot([point.x], [point.y], **style, mfc="white")
    costs = [point.x for line in chart.lines for point in line.points]
    low, high = min(costs) / 1.6, max(costs) * 1.6
    axes.set(xscale="log", xlim=(low, high))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 200 else (1,)))
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:,.10f}".rstrip("0").rstrip("."))
    axes.minorticks_off()
    return legend + _hollow_marker(chart)


def _label_points(axes: Axes, chart: Chart) -> None:
    """Each note takes the first free corner of its point. One that finds none is left out."""
    em = _NOTE_SIZE * axes.figure.dpi / 72
    at = axes.transData.transform
    points = [(line, point) for line in chart.lines for point in reversed(line.points)]
    taken = [Bbox([at((p.x, p.y))] * 2).padded(0.35 * em) for _, p in points]
    for line, point in points:
        x, y = at((point.x, point.y))
        width = 0.6 * em * len(point.note)
        for right, up in product((0.5 * em, -0.5 * em - width), (0.5 * em, -1.5 * em)):
            box = Bbox.from_bounds(x + right, y + up, width, em)
            if (
                box.x1 < axes.figure.bbox.x1
                and box.x0 > axes.bbox.x0
                and not box.count_overlaps(taken)
            ):
                taken.append(box.padded(0.3 * em))
                left, foot = axes.transData.inverted().transform(box.p0)
                axes.text(left, foot, point.note, size=_NOTE_SIZE, color=_colour(line), va="bottom")
                break


def _steps(axes: Axes, chart: Chart) -> _Legend:
    legend: _Legend = []
    for line in chart.lines:
        steps, shares = [p.x for p in line.points], [p.y for p in line.points]
        (handle,) = axes.plot(steps, shares, **_line_style(line), markevery=len(steps) // 15 + 1)
        legend.append((handle, _marked(line)))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return legend


def _bars(axes: Axes, chart: Chart) -> _Legend:
    legend: _Legend = []
    width = 0.8 / len(chart.lines)
    for index, line in enumerate(chart.lines):
        style: dict[str, Any] = {"facecolor": _colour(line), "edgecolor": "white", "lw": 0.3}
        style["hatch"] = _HATCHES[(line.nth + line.entrant // len(_COLOURS)) % len(_HATCHES)]
        xs = [point.x - 0.4 + width * (index + 0.5) for point in line.points]
        axes.bar(xs, [point.y for point in line.points], width, **style)
        legend.append((Patch(**style), _marked(line)))
    axes.set_xticks(range(len(chart.categories)), chart.categories)
    axes.set_xlim(-0.55, len(chart.categories) - 0.45)
    return legend


def _rows(axes: Axes, chart: Chart) -> _Legend:
    """A row for each line. A point with a note is a cross, which the note explains."""
    notes: dict[str, Artist] = {}
    for row, line in enumerate(chart.lines):
        colour = _colour(line)
        for point in line.points:
            if point.note:
                (notes[point.note],) = axes.plot([point.y], [row], "x", color="0.3", zorder=3)
                continue
            axes.plot(point.interval or (point.y, point.y), [row, row], color=colour)
            axes.plot([point.y], [row], "o", color=colour, mfc=None if point.complete else "white")
    labels = [_wrapped(line.label, 31, most_lines=3) for line in chart.lines]
    axes.set_yticks(range(len(labels)), labels, size=7.5)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    return [(handle, note) for note, handle in notes.items()] + _hollow_marker(chart)


_PAINTERS = {
    "shots": _curves,
    "trials": _curves,
    "key": _curves,
    "cost": _cost,
    "steps": _steps,
    "bars": _bars,
    "rows": _rows,
}


def _colour(line: Curve) -> str:
    return _YARDSTICKS.get(line.role or "", _COLOURS[line.entrant % len(_COLOURS)])


def _line_style(line: Curve) -> dict[str, Any]:
    style = {
        "color": _colour(line),
        "marker": _MARKERS[(line.entrant + line.nth) % len(_MARKERS)],
        "linestyle": _DASHES[line.nth % len(_DASHES)],
    }
    if line.role in ("random", "expert"):
        return {**_REFERENCES[line.role], "lw": 0.9, "zorder": 1}
    if line.role == "paper":
        return {**style, "linestyle": "-", "lw": 0.7, "ms": 3.2, "zorder": 1.5}
    return {**style, "lw": 1.1, "ms": 3} if line.role else style


def _marked(line: Curve) -> str:
    return line.label + " (incomplete)" * any(not point.complete for point in line.points)


def _hollow_marker(chart: Chart) -> _Legend:
    if all(point.complete for line in chart.lines for point in line.points):
        return []
    return [(Line2D([], [], marker="o", ls="none", color="0.3", mfc="white"), "incomplete run")]


def _wrapped(text: str, width: int, most_lines: int = 3) -> str:
    return textwrap.fill(visible(text), width, max_lines=most_lines, placeholder=" ...")
