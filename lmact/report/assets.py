"""Writes the report's costly files, the episodes and the figures, on several cores."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from multiprocessing import get_context
from pathlib import Path
from signal import SIG_IGN, SIGINT, signal

from lmact.errors import LmactError
from lmact.report.charts import Chart
from lmact.report.episodes import export_episodes
from lmact.report.runs import Run
from lmact.results.folder import RunFolder, find_runs
from lmact.results.loading import current_summary
from lmact.results.memo import is_remembered
from lmact.system import usable_cores

# Starting a process costs about as much as three figures.
_JOBS_PER_PROCESS = 20
_MOST_PROCESSES = 8


def read_ahead(root: Path) -> None:
    """Reads the journals of new runs on several cores, so that loading finds them remembered."""
    folders = [each for each in find_runs(root.expanduser().absolute()) if not is_remembered(each)]
    if _processes(len(folders)) > 1:
        with _workers(len(folders)) as workers:
            list(workers.map(_read_quietly, folders))


def _read_quietly(folder: RunFolder) -> None:
    # Loading says what is wrong with it.
    logging.disable()
    with suppress(LmactError, OSError):
        current_summary(folder)


def write_assets(
    site: Path, runs: Sequence[Run], charts: Sequence[Chart], progress: Callable[[int, int], None]
) -> dict[Run, list[str]]:
    """Returns what `export_episodes` says of each run."""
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
    return {run: job.result() for run, job in exports.items()}


def _draw(chart: Chart, site: Path) -> list[str]:
    from lmact.report.drawing import draw

    draw(chart, site / "figures")
    return []


def _processes(jobs: int) -> int:
    return min(usable_cores(), jobs // _JOBS_PER_PROCESS, _MOST_PROCESSES)


@contextmanager
def _workers(jobs: int) -> Iterator[Executor]:
    processes = _processes(jobs)
    workers: Executor = (
        ProcessPoolExecutor(processes, get_context("spawn"), signal, (SIGINT, SIG_IGN))
        if processes > 1
        else ThreadPoolExecutor(1)
    )
    try:
        yield workers
    finally:
        workers.shutdown(cancel_futures=True)
