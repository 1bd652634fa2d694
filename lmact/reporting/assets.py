"""Writes the report's costly files, the episodes and the figures, on several cores.

Those of the last build are taken over where what they are made from has not changed.
"""

import gc
import glob
import json
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from signal import SIG_IGN, SIGINT, signal

from lmact.core import digest
from lmact.errors import LmactError
from lmact.reporting.charts import Chart
from lmact.reporting.episodes import export_episodes
from lmact.reporting.publishing import last_build
from lmact.reporting.runs import Run
from lmact.results.folder import RunFolder, find_runs
from lmact.results.journal import Journal
from lmact.results.loading import current_summary
from lmact.results.memo import code_digest, fingerprint, is_remembered
from lmact.system import usable_cores

# Starting a process costs about as much as three figures.
_JOBS_PER_PROCESS = 20
_MOST_PROCESSES = 8
_MOST_BYTES_KEPT = 50_000_000
# For each asset's `source`, the size and time of each of its files.
_RECORD = ".lmact-assets.json"
# A report may have come from someone else, so its record may name nothing outside it.
_NAME = re.compile(r"(figures|episodes/\w+)/[^/]+")
_Stamps = dict[str, list[int]]


@dataclass(frozen=True, eq=False)
class _Asset:
    # A hash of all that it is made from. None while that is changing.
    source: str | None
    # Patterns for its files.
    files: Sequence[str]
    # Returns what it had to leave out.
    write: Callable[[], list[str]]


@dataclass(frozen=True)
class _ReadOnce(RunFolder):
    """Keeps the journals that the summary has read, for the player."""

    kept: dict[int, Journal] = field(default_factory=dict, compare=False)

    def journal(self, episode: int) -> Journal:
        if episode in self.kept:
            return self.kept.pop(episode)
        journal = super().journal(episode)
        if journal.intact_bytes * (len(self.kept) + 1) < _MOST_BYTES_KEPT:
            self.kept[episode] = journal
        return journal


def read_ahead(
    roots: Sequence[Path], staging: Path | None, progress: Callable[[int, int], None]
) -> None:
    """Reads the journals of new runs on several cores, so that loading finds them remembered.

    Their episodes are written to `staging` meanwhile, for `write_assets` to take over.
    """
    folders = [each for root in roots for each in find_runs(root) if not is_remembered(each)]
    if _processes(len(folders)) < 2:
        return
    record: dict[str, _Stamps] = {}
    with _workers(len(folders)) as workers:
        for done, own in enumerate(workers.map(partial(_read_and_stage, staging), folders), 1):
            record |= own
            progress(done, len(folders))
    if staging:
        _write_record(staging, record)


def _read_and_stage(staging: Path | None, folder: RunFolder) -> dict[str, _Stamps]:
    # Loading says what is wrong with it.
    with suppress(LmactError, OSError):
        before, folder = fingerprint(folder), _ReadOnce(folder.path)
        run = Run(current_summary(folder), "", "")
        if staging and run["scores"]:
            asset = _episodes_of(run, folder, staging)
            if asset.source and fingerprint(folder) == before and not asset.write():
                return {asset.source: _stamps(asset, staging)}
    return {}


def write_assets(
    site: Path,
    staging: Path,
    runs: Sequence[Run],
    charts: Sequence[Chart],
    progress: Callable[[int, int], None],
) -> dict[Run, list[str]]:
    """Returns what `export_episodes` says of each run."""
    (site / "figures").mkdir()
    exports = {run: _episodes_of(run, run.folder, site) for run in runs}
    assets = [*exports.values(), *(_figure_of(chart, site) for chart in charts)]
    record: dict[str, _Stamps] = {}
    for earlier in (staging, last_build(site)):
        record |= _take_over({asset.source for asset in assets} - {*record}, earlier, site)
    needed = [asset for asset in assets if asset.source not in record]
    problems = {}
    with _workers(len(needed)) as workers:
        jobs = {workers.submit(asset.write): asset for asset in needed}
        for job in as_completed(jobs):
            asset = jobs[job]
            problems[asset] = job.result()
            if asset.source and not problems[asset]:
                record[asset.source] = _stamps(asset, site)
            progress(len(problems), len(jobs))
    _write_record(site, record)
    return {run: problems.get(asset, []) for run, asset in exports.items()}


def _episodes_of(run: Run, folder: RunFolder, site: Path) -> _Asset:
    records, pictures = fingerprint(folder), folder.path / "images"
    # A folder's time changes when a file is added to it or removed.
    source = records and digest([records, pictures.is_dir() and _stamp(pictures), run.key])
    write = partial(export_episodes, folder, run["episodes"], site, run.key)
    return _Asset(source, [f"episodes/{run.key}/*"], write)


def _figure_of(chart: Chart, site: Path) -> _Asset:
    files = [f"figures/{glob.escape(chart.name)}.{suffix}" for suffix in ("png", "pdf")]
    return _Asset(digest([code_digest(), repr(chart)]), files, partial(_draw, chart, site))


def _stamps(asset: _Asset, site: Path) -> _Stamps:
    files = (path for pattern in asset.files for path in site.glob(pattern))
    return {path.relative_to(site).as_posix(): _stamp(path) for path in files}


def _stamp(path: Path) -> list[int]:
    stat = path.stat()
    return [stat.st_size, stat.st_mtime_ns]


def _take_over(sources: set[str | None], last: Path, site: Path) -> dict[str, _Stamps]:
    """Puts into `site` the files of those assets that `last` still holds as they were written."""
    taken = {}
    for source, stamps in _read_record(last).items():
        try:
            whole = source in sources and all(
                _NAME.fullmatch(name) and _stamp(last / name) == stamps[name] for name in stamps
            )
        except (OSError, TypeError):
            continue
        if whole and stamps:
            for folder in {name.rpartition("/")[0] for name in stamps}:
                (site / folder).mkdir(parents=True, exist_ok=True)
            for name in stamps:
                _link(last / name, site / name)
            taken[source] = stamps
    return taken


def _write_record(site: Path, record: dict[str, _Stamps]) -> None:
    (site / _RECORD).write_text(json.dumps(record, separators=(",", ":")), encoding="utf-8")


def _read_record(site: Path) -> dict[str, _Stamps]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((site / _RECORD).read_bytes()))
    return {}


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _draw(chart: Chart, site: Path) -> list[str]:
    from lmact.reporting.drawing import draw

    draw(chart, site / "figures")
    return []


def _processes(jobs: int) -> int:
    return min(usable_cores(), jobs // _JOBS_PER_PROCESS, _MOST_PROCESSES)


def _start_worker() -> None:
    signal(SIGINT, SIG_IGN)
    logging.disable()
    # Journals are many small objects without cycles, which the collector would scan in vain.
    gc.set_threshold(200_000)


@contextmanager
def _workers(jobs: int) -> Iterator[Executor]:
    processes = _processes(jobs)
    workers: Executor = (
        ProcessPoolExecutor(processes, get_context("spawn"), _start_worker)
        if processes > 1
        else ThreadPoolExecutor(1)
    )
    try:
        yield workers
    finally:
        workers.shutdown(cancel_futures=True)
