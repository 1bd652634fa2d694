"""Turns a results folder into a static site."""

from collections.abc import Callable, Sequence
from pathlib import Path

from lmact.report.assets import write_assets
from lmact.report.grouping import group_runs
from lmact.report.pages import TaskPage, write_pages
from lmact.report.publishing import publishing
from lmact.report.runs import Run, grouped
from lmact.report.spreadsheets import write_spreadsheets
from lmact.results.loading import read_results


def build_report(
    root: Path, progress: Callable[[int, int], None] = lambda done, total: None
) -> Path:
    """Writes `root/report`, and returns the path of its first page."""
    results = read_results(root)
    root = root.expanduser().absolute()
    tasks = group_runs(results.summaries)
    runs = [run for task in tasks for run in task.runs]
    entrants = _numbered_entrants(runs)
    with publishing(root / "report") as site:
        pages = [TaskPage.of(task, entrants) for task in tasks]
        charts = [chart for page in pages for chart in page.charts()]
        write_pages(site, root, results, pages, write_assets(site, runs, charts, progress))
        comparisons = (
            (kind, each) for page in pages for kind, own in page.comparisons.items() for each in own
        )
        of_methods = (each for page in pages for each in page.method_comparisons)
        write_spreadsheets(site, results.summaries, comparisons, of_methods)
    return root / "report" / "index.html"


def _numbered_entrants(runs: Sequence[Run]) -> dict[str, int]:
    """The number picks the colour. Language models come first, for the clearest ones."""
    ranks = {
        name: (not any(run["calls"] for run in own), -len(own), name)
        for name, own in grouped(runs, lambda run: run.entrant).items()
    }
    return {name: number for number, name in enumerate(sorted(ranks, key=ranks.__getitem__))}
