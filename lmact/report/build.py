"""Turns a results folder into a static site."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from signal import SIG_IGN, SIGINT, signal

from lmact.report.charts import Chart
from lmact.report.episodes import export_episodes
from lmact.report.grouping import group_runs
from lmact.report.pages import TaskPage, write_pages
from lmact.report.publishing import publishing
from lmact.report.runs import Run, grouped
from lmact.report.spreadsheets import write_spreadsheets
from lmact.results.loading import read_results
from lmact.system import usable_cores

# Starting a process costs about as much as three figures.
_JOBS_PER_PROCESS = 20
_MOST_PROCESSES = 8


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
        (site / "figures").mkdir()
        with _workers(len(runs) + len(charts)) as workers:
            exports = {
                run: workers.submit(export_episodes, run.folder, run["episodes"], site, run.key)
                for run in runs
            }
            jobs = [*exports.values(), *(workers.submit(_draw, chart, site) for chart in charts)]
            for done, job in enumerate(as_completed(jobs), 1):
                job.result()
                progress(done, len(jobs))
        write_pages(site, root, results, pages, {run: job.result() for run, job in exports.items()})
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


def _draw(chart: Chart, site: Path) -> list[str]:
    from lmact.report.drawing import draw

    draw(chart, site / "figures")
    return []


@contextmanager
def _workers(jobs: int) -> Iterator[Executor]:
    cores = usable_cores()
    processes = min(cores, jobs // _JOBS_PER_PROCESS, _MOST_PROCESSES)
    workers: Executor = (
        ProcessPoolExecutor(processes, get_context("spawn"), signal, (SIGINT, SIG_IGN))
        if processes > 1
        else ThreadPoolExecutor(1)
    )
    try:
        yield workers
    finally:
        workers.shutdown(cancel_futures=True)
