"""Fills the HTML templates. Everything that goes into one is escaped."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from lmact.reporting import formats
from lmact.reporting.charts import Chart
from lmact.reporting.comparisons import Comparison, ablations, compare
from lmact.reporting.episodes import write_script
from lmact.reporting.figures import TaskCharts
from lmact.reporting.findings import Finding, findings
from lmact.reporting.folders import common_parent
from lmact.reporting.leaderboards import Best, Overall, leaderboard, ranks
from lmact.reporting.methods import name_with_method, with_methods
from lmact.reporting.paper import CREDIT
from lmact.reporting.pooling import TaskVariant
from lmact.reporting.runs import Run, grouped
from lmact.results.labels import in_words
from lmact.results.loading import Results
from lmact.system import VERSION

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class TaskPage:
    task: TaskVariant
    findings: Sequence[Finding]
    bests: Sequence[Best]
    comparisons: Mapping[str, Sequence[Comparison]]
    # By the section that shows them.
    charts: Mapping[str, Sequence[Chart]]

    @classmethod
    def of(cls, task: TaskVariant, entrants: Mapping[str, int], paper: bool = False) -> "TaskPage":
        comparisons, figures = compare(task), TaskCharts(task, entrants, paper)
        charts = {
            "learning": figures.learning(),
            "best": figures.best_scores(),
            "costs": figures.costs(),
            "behaviour": figures.behaviour(),
            "ablations": figures.ablations(),
            "controls": figures.controls(comparisons["controls"]),
            "replays": figures.replays(),
        }
        listed = {section: list(own) for section, own in charts.items()}
        return cls(task, findings(task), leaderboard(task), comparisons, listed)

    @property
    def cover(self) -> Chart | None:
        """The figure of scores with the most in it."""
        charts = self.charts["learning"]
        return max(charts, key=lambda c: sum(len(line.points) for line in c.lines), default=None)


def write_pages(
    site: Path,
    roots: Sequence[Path],
    results: Results,
    pages: Sequence[TaskPage],
    problems: Mapping[Run, Sequence[str]],
    *,
    overall: Sequence[Overall],
    only: Sequence[str],
) -> None:
    """`problems` says what the player cannot show of each run."""
    shutil.copytree(_HERE / "static", site / "static", copy_function=shutil.copyfile)
    # A read-only installation must not make a folder that the next build cannot replace.
    shutil.copymode(site, site / "static")
    tasks = [page.task for page in pages]
    write_script(site, "static/runs", [_for_player(t, run) for t in tasks for run in t.runs])
    templates = _templates()
    shared = {
        "name": " and ".join(root.resolve().name for root in roots),
        "relative": partial(os.path.relpath, start=common_parent(roots)),
        "pages": pages,
        "results": results,
        "only": only,
        "by_status": grouped(results.summaries, lambda summary: summary["status"]),
        "problems": {run: texts for run, texts in problems.items() if texts},
    }

    def write(name: str, template: str, **own: Any) -> None:
        html = templates.get_template(template).render(**shared, **own, here=name)
        (site / name).write_text(html, encoding="utf-8")

    write("index.html", "overview.html", overall=overall)
    write("runs.html", "runs.html")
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
        "warnings": run["warnings"],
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
        signed=formats.signed,
        p_value=formats.p_value,
        counted=formats.counted,
        heading=lambda key: key.replace("_", " ").capitalize(),
        prompt_in_words=lambda name: in_words({"prompt": name}),
        with_method=name_with_method,
    )
    templates.globals.update(
        ranks=ranks,
        ablations=ablations,
        with_methods=with_methods,
        nothing=formats.NOTHING,
        credit=CREDIT,
        version=VERSION,
        built=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    )
    return templates
