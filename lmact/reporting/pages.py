"""Fills the HTML templates. Everything that goes into one is escaped."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from lmact.reporting import doubts, formats
from lmact.reporting.charts import Chart
from lmact.reporting.comparisons import Comparison, ablations, compare
from lmact.reporting.episodes import write_script
from lmact.reporting.figures import TaskCharts
from lmact.reporting.finding import Finding
from lmact.reporting.findings import QUESTIONS, answers
from lmact.reporting.folders import common_parent
from lmact.reporting.leaderboards import Best, Overall, leaderboard, ranks
from lmact.reporting.methods import name_with_method, with_methods
from lmact.reporting.paper import CREDIT, PaperScores
from lmact.reporting.pooling import TaskVariant
from lmact.reporting.questions import best, method
from lmact.reporting.runs import Run, grouped
from lmact.results.labels import hidden_rule_in_words, in_words
from lmact.results.loading import Results
from lmact.system import VERSION

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class TaskPage:
    task: TaskVariant
    # By the heading of their question.
    answers: Mapping[str, Sequence[Finding]]
    bests: Sequence[Best]
    comparisons: Mapping[str, Sequence[Comparison]]
    # By the section that shows them.
    charts: Mapping[str, Sequence[Chart]]
    paper: PaperScores | None

    @classmethod
    def of(cls, task: TaskVariant, entrants: Mapping[str, int], paper: bool = False) -> "TaskPage":
        comparisons, figures = compare(task), TaskCharts(task, entrants, paper)
        bests, found = leaderboard(task), answers(task)
        charts = {
            "learning": figures.learning(),
            "answers": (c for asked, own in found.items() for c in asked.draw(task, own, entrants)),
            "best": figures.best_scores(),
            "costs": figures.costs(),
            "behaviour": figures.behaviour(),
            "ablations": figures.ablations(),
            "controls": figures.controls(comparisons["controls"]),
            "replays": figures.replays(),
        }
        listed = {section: list(own) for section, own in charts.items()}
        by_heading = {
            best.HEADING: [*best.best_on_task(task, bests, comparisons)],
            method.HEADING: [*method.best_methods(task, comparisons)],
            **{question.heading: own for question, own in found.items()},
        }
        return cls(task, by_heading, bests, comparisons, listed, task.paper if paper else None)

    @property
    def findings(self) -> list[Finding]:
        return [each for own in self.answers.values() for each in own]

    @property
    def address(self) -> str:
        return f"task-{self.task.slug}.html"

    def link_to(self, finding: Finding) -> str:
        """Its figure, or the table of all settings where the runs make none."""
        drawn = any(chart.name == finding.figure for own in self.charts.values() for chart in own)
        return f"{self.address}#{finding.figure if drawn else 'side-by-side'}"

    @property
    def cover(self) -> Chart | None:
        """The figure of scores with the most in it."""
        charts = [*self.charts["learning"], *(c for c in self.charts["answers"] if c.kind == "key")]
        return max(charts, key=lambda c: sum(len(line.points) for line in c.lines), default=None)


class Answer(NamedTuple):
    """A finding as a page shows it."""

    finding: Finding
    game: str
    link: str


def _answers(pages: Sequence[TaskPage], leaders: Sequence[Finding] = ()) -> dict[str, list[Answer]]:
    """Each question's answers. Language models come first, then verdicts, then high scores."""

    def interest(answer: Answer) -> tuple[float, ...]:
        settings = answer.finding.settings
        by_model, plain = any(each.calls for each in settings), settings[0].first.plain
        return (
            not by_model,
            settings[0].is_yardstick,
            not plain,
            answer.finding.verdict == "unclear",
            -max(each.first.normalized or 0 for each in settings),
        )

    found = {}
    for heading in (best.HEADING, method.HEADING, *(each.heading for each in QUESTIONS)):
        own = [
            Answer(each, each.game or page.task.title, page.link_to(each))
            for page in pages
            for each in page.answers.get(heading, ())
        ]
        found[heading] = sorted(own, key=interest)
    found[best.HEADING][:0] = [Answer(each, each.game or "", f"#{each.figure}") for each in leaders]
    return {heading: own for heading, own in found.items() if own}


def write_pages(
    site: Path,
    roots: Sequence[Path],
    results: Results,
    pages: Sequence[TaskPage],
    problems: Mapping[Run, Sequence[str]],
    *,
    overall: Sequence[Overall],
    leaders: Sequence[Finding],
    overall_charts: Sequence[Chart],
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
        "name": ", ".join(root.resolve().name for root in roots),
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

    write(
        "index.html",
        "overview.html",
        overall=overall,
        charts=overall_charts,
        answers=_answers(pages, leaders),
    )
    write("runs.html", "runs.html")
    write("player.html", "player.html")
    for page in pages:
        write(page.address, "task.html", page=page, task=page.task, answers=_answers([page]))


def _for_player(task: TaskVariant, run: Run) -> dict[str, Any]:
    return {
        "key": run.key,
        "task": task.title,
        "name": f"{run.entrant}: {run.setting}",
        "complete": run.complete,
        "replay": run["replay"],
        "calls": run["calls"],
        "doubts": doubts.doubts(run.summary),
        "method": run["method"],
        "hiddenRule": hidden_rule_in_words(run["task"]),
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
        doubts=doubts.doubts,
        other_warnings=doubts.other_warnings,
        in_short=doubts.in_short,
        why_not_normalised=doubts.why_not_normalised,
        in_words=in_words,
    )
    templates.tests.update(doubted=doubts.doubts, noted=doubts.other_warnings)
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
