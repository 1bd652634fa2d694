"""`lmact status`: how each stored run stands. It changes nothing in their folders."""

import logging
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lmact.errors import LmactError
from lmact.results.folder import SLURM_CLAIM, RunFolder, find_runs
from lmact.results.labels import as_overrides
from lmact.results.loading import current_summary
from lmact.results.schema import Summary
from lmact.results.writer import Writer, find_writer
from lmact.terminal.output import dollars, say, show_table
from lmact.terminal.progress import progress_bar

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Standing:
    state: str
    note: str = ""
    summary: Summary | None = None


def status(options: Namespace) -> int:
    root = options.directory
    if not root.is_dir():
        raise LmactError(f"There is no folder {root}. Give the output_dir of a sweep.")
    if not (folders := list(find_runs(root.absolute(), queued=True))):
        raise LmactError(f"{root} holds no runs. Give the output_dir of a sweep.")
    jobs, standings = _slurm_jobs(folders), []
    with progress_bar() as bar:
        for folder in folders:
            standings.append(_standing(folder, jobs))
            bar("Reading the journals", len(standings), len(folders))
    rows = [_row(root, *pair) for pair in zip(folders, standings, strict=True)]
    show_table(("run", "setting", "state", "note", "episodes", "score", "cost"), rows, 4)
    say(_totals(standings))
    return 0


def _slurm_jobs(folders: Sequence[RunFolder]) -> dict[RunFolder, tuple[str, str]] | None:
    """None if SLURM cannot be asked."""
    if not (claimed := [each for each in folders if (each.path / SLURM_CLAIM).exists()]):
        return {}
    from lmact.cluster.slurm_queue import live_jobs

    try:
        return live_jobs(claimed)
    except LmactError as error:
        _log.debug("%s", error)
        return None


def _standing(folder: RunFolder, jobs: dict[RunFolder, tuple[str, str]] | None) -> _Standing:
    # Before the journals, or a run that ends in between would look killed.
    writer = find_writer(folder.path)
    summary, damage = None, ""
    try:
        summary = current_summary(folder)
    except (LmactError, OSError) as error:
        damage = str(error)
    if jobs and folder in jobs:
        slurm_id, state = jobs[folder]
        note = f"SLURM job {slurm_id} is {state.lower()}"
        return _Standing("running" if state == "RUNNING" else "queued", note, summary)
    if writer and writer.alive:
        return _Standing("running", writer.name or "", summary)
    if summary and summary["status"] != "incomplete":
        warned = "has warnings" if summary["warnings"] else ""
        return _Standing(summary["status"], summary["reason"] or warned, summary)
    # A run that began after the first look is not one that was killed.
    if (writer := find_writer(folder.path)) and writer.alive:
        return _Standing("running", writer.name or "", summary)
    unasked = jobs is None and (folder.path / SLURM_CLAIM).exists()
    doubt = "; SLURM cannot be asked from here whether its job is still queued" * unasked
    if summary:
        return _Standing("stopped", _why_stopped(summary, writer) + doubt, summary)
    if folder.episodes() or (folder.path / "summary.json").exists():
        return _Standing("damaged", damage)
    return _Standing("stopped", "it has not begun" + doubt)


def _why_stopped(summary: Summary, writer: Writer | None) -> str:
    if writer:
        seen = time.strftime("%Y-%m-%d %H:%M", time.localtime(writer.seen))
        return f"killed: {writer.name} was last alive at {seen}"
    return "killed" if "running_or_killed" in summary["causes"] else str(summary["reason"])


def _row(root: Path, folder: RunFolder, standing: _Standing) -> list[str]:
    name = folder.path.relative_to(root.absolute()).as_posix()
    row = [folder.path.name if name == "." else name]
    if not (run := standing.summary):
        return [*row, "", standing.state, standing.note, "", "", ""]
    label = {"label": run["given_label"]} if run.get("given_label") else {}
    return [
        *row,
        as_overrides(label | run["variant"]),
        standing.state,
        standing.note,
        f"{run['episodes_completed']}/{run['episodes']}" * (run["status"] != "skipped"),
        # Without its interval, the mean of a few episodes would mislead.
        f"{run['score_mean']:.3f}" if run["status"] == "complete" else "",
        dollars(run["cost_usd"]) if run["calls"] else "",
    ]


def _totals(standings: Sequence[_Standing]) -> str:
    states = Counter(each.state for each in standings)
    costs = [each.summary["cost_usd"] for each in standings if each.summary]
    unknown = costs.count(None) + states["damaged"]
    return (
        f"{', '.join(f'{count} {state}' for state, count in sorted(states.items()))}. "
        f"Spent: {dollars(sum(filter(None, costs)))}"
        + f", without {unknown} whose cost is unknown" * bool(unknown)
        + "."
        + " A stopped run's command continues it." * bool(states["stopped"])
    )
