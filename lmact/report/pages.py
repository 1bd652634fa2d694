"""Fills the HTML templates. Everything that goes into one is escaped."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2

from lmact.report import formats
from lmact.report.charts import Chart, TaskCharts
from lmact.report.comparisons import Comparison, ablations, compare, on_same_episodes
from lmact.report.episodes import write_script
from lmact.report.leaderboards import leaderboard, overall
from lmact.report.methods import MethodComparison, compare_methods, pooled_settings
from lmact.report.paper import CREDIT
from lmact.report.runs import Run, TaskVariant, grouped
from lmact.results.loading import Results
from lmact.system import VERSION

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class TaskPage:
    task: TaskVariant
    comparisons: Mapping[str, Sequence[Comparison]]
    by_modality: Mapping[str, Sequence[Chart]]
    replays: Sequence[Chart]
    controls: Sequence[Chart]
    methods: Sequence[Chart]
    method_comparisons: Sequence[MethodComparison]

    @classmethod
    def of(cls, task: TaskVariant, entrants: Mapping[str, int]) -> "TaskPage":
        comparisons, charts = compare(task), TaskCharts(task, entrants)
        return cls(
            task,
            comparisons,
            charts.by_modality(),
            charts.replays(),
            charts.controls(comparisons["controls"]),
            list(charts.methods(pooled_settings(task))),
            compare_methods(task),
        )

    @property
    def cover(self) -> Chart | None:
        """That of the methods, or else the score figure with the most in it."""
        scores = self.methods[:1] or [charts[0] for charts in self.by_modality.values()]
        return max(scores, key=lambda c: sum(len(line.points) for line in c.lines), default=None)

    def charts(self) -> list[Chart]:
        behaviour = [chart for charts in self.by_modality.values() for chart in charts]
        return [*behaviour, *self.replays, *self.controls, *self.methods]


def write_pages(
    site: Path,
    root: Path,
    results: Results,
    pages: Sequence[TaskPage],
    problems: Mapping[Run, Sequence[str]],
) -> None:
    """`problems` says what the player cannot show of each run."""
    shutil.copytree(_HERE / "static", site / "static", copy_function=shutil.copyfile)
    # A read-only installation must not make a folder that the next build cannot replace.
    shutil.copymode(site, site / "static")
    tasks = [page.task for page in pages]
    write_script(site, "static/runs", [_for_player(t, run) for t in tasks for run in t.runs])
    templates = _templates()
    shared = {
        "name": root.name,
        "pages": pages,
        "results": results,
        "by_status": grouped(results.summaries, lambda summary: summary["status"]),
        "problems": {run: texts for run, texts in problems.items() if texts},
    }

    def write(name: str, template: str, **own: Any) -> None:
        html = templates.get_template(template).render(**shared, **own, here=name)
        (site / name).write_text(html, encoding="utf-8")

    write("index.html", "overview.html", overall=overall(tasks))
    write("runs.html", "runs.html", root=root)
    write("player.html", "player.html")
    for page in pages:
        write(f"task-{page.task.slug}.html", "task.html", page=page, task=page.task)


def _for_player(task: TaskVariant, run: Run) -> dict[str, Any]:
    return {
        "key": run.key,
        "task": task.title,
        "name": f"{run.entrant}: {run.setting}",
        "complete": run.complete,
        "replay": run["replay"],
        "calls": run["calls"],
    }


def _keys_of(runs: Sequence[Run], field: str) -> list[str]:
    return sorted({key for run in runs for key in run[field]})


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: formats.visible(value) if type(value) is str else value,
    )
    templates.filters.update(
        number=formats.number,
        percent=formats.percent,
        dollars=formats.dollars,
        seconds=formats.seconds,
        keys_of=_keys_of,
        in_words=lambda key: key.replace("_", " ").capitalize(),
    )
    templates.globals.update(
        leaderboard=leaderboard,
        ablations=ablations,
        pooled_settings=pooled_settings,
        on_same_episodes=on_same_episodes,
        nothing=formats.NOTHING,
        credit=CREDIT,
        version=VERSION,
        built=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    )
    return templates
