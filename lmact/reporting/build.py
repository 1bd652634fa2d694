"""Turns a results folder into a static site."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from lmact.reporting.assets import read_ahead, write_assets
from lmact.reporting.figures import overall_chart
from lmact.reporting.filtering import matching
from lmact.reporting.folders import read_folders
from lmact.reporting.grouping import group_runs
from lmact.reporting.latex import write_tables
from lmact.reporting.leaderboards import overall
from lmact.reporting.pages import TaskPage, write_pages
from lmact.reporting.publishing import publishing
from lmact.reporting.questions.best import best_overall
from lmact.reporting.runs import Run, grouped
from lmact.reporting.spreadsheets import write_spreadsheets


def build_report(
    folders: Path | Sequence[Path],
    progress: Callable[[int, int], None] = lambda done, total: None,
    *,
    only: Sequence[str] = (),
    paper: bool = False,
    x: str | None = None,
) -> Path:
    """Writes `report/` in the first of the folders, and returns the path of its first page.

    `only` holds conditions on the runs, such as `task=chess`. `paper` adds the paper's curves. `x`
    is the numeric key to take as the axis, where the runs vary several.
    """
    roots = [folders] if isinstance(folders, Path) else folders
    roots = [root.expanduser().absolute() for root in roots]
    with TemporaryDirectory(prefix="lmact-report-") as name:
        staging = Path(name)
        read_ahead(roots, None if only else staging, progress)
        everything = read_folders(roots)
        results = replace(everything, summaries=matching(everything.summaries, only))
        kept = {summary["folder"] for summary in results.summaries}
        tasks = group_runs(everything.summaries, lambda run: run["folder"] in kept, x)
        runs = [run for task in tasks for run in task.runs]
        entrants, standings = _numbered_entrants(runs), overall(tasks)
        pages = [TaskPage.of(task, entrants, paper) for task in tasks]
        charts = [chart for page in pages for own in page.charts.values() for chart in own]
        leaders = [*best_overall(standings)]
        overall_charts = [overall_chart(standings[0], entrants) for _ in leaders]
        with publishing(roots[0] / "report") as site:
            problems = write_assets(site, staging, runs, [*charts, *overall_charts], progress)
            write_pages(
                site,
                roots,
                results,
                pages,
                problems,
                overall=standings,
                leaders=leaders,
                overall_charts=overall_charts,
                only=only,
            )
            write_spreadsheets(site, results.summaries, pages, leaders)
            write_tables(site, pages, standings)
    return roots[0] / "report" / "index.html"


def _numbered_entrants(runs: Sequence[Run]) -> dict[str, int]:
    """The number picks the colour. Language models come first, for the clearest ones."""
    ranks = {
        name: (not any(run["calls"] for run in own), name == "ideal", -len(own), name)
        for name, own in grouped(runs, lambda run: run.entrant).items()
    }
    return {name: number for number, name in enumerate(sorted(ranks, key=ranks.__getitem__))}
