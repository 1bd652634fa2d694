"""Sends results that are already on disk to W&B."""

import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from lmact.errors import LmactError
from lmact.results.folder import RunFolder, find_runs
from lmact.results.journal import check_format
from lmact.results.loading import current_summary
from lmact.results.training import read_progress, read_training
from lmact.system import TRAINING_PROGRESS
from lmact.tracking.contents import sweep_rows
from lmact.tracking.hooks import FORMAT_VERSION, SWEEPS
from lmact.tracking.record import Record
from lmact.tracking.sync import SyncResult, WandbSettings, WandbSync, stop_workers

_log = logging.getLogger(__name__)
_MOST_FAILURES_IN_A_ROW = 2
_UNREADABLE = (LmactError, OSError, ValueError, KeyError, TypeError, yaml.YAMLError)


def send_stored(
    root: Path, overrides: Mapping[str, Any], *, again: bool = False
) -> Iterator[SyncResult]:
    """A result for each run, sweep and training under `root`, until W&B seems to be down.

    `overrides` replace the `wandb.*` settings that each was launched with. `again` makes new W&B
    runs, whatever was sent before.
    """
    work = [(_send_run, folder.path) for folder in find_runs(root)]
    for pattern in (f"{SWEEPS}/*/sweep.json", f"*/{SWEEPS}/*/sweep.json"):
        work += [(_send_sweep, path.parent) for path in sorted(root.glob(pattern))]
    trainings = (
        path.parent for depth in range(3) for path in root.glob("*/" * depth + TRAINING_PROGRESS)
    )
    work += [(_send_training, folder) for folder in sorted(trainings) if read_progress(folder)]
    failures_in_a_row = 0
    try:
        for send, path in work:
            try:
                with RunFolder(path).locked():
                    if again:
                        Record(group=Record.read(path).group).write(path)
                    result = send(path, overrides)
            except _UNREADABLE as error:
                _log.warning("Not sending %s: %s", path, error)
                yield SyncResult(error=str(error))
                continue
            if result:
                yield result
                failures_in_a_row = failures_in_a_row + 1 if result.error else 0
                if failures_in_a_row == _MOST_FAILURES_IN_A_ROW:
                    return
                # The fault may be that one run's, so the next tries the server afresh.
                if result.error:
                    stop_workers()
    finally:
        stop_workers()


def _send_run(path: Path, overrides: Mapping[str, Any]) -> SyncResult | None:
    folder = RunFolder(path)
    summary = current_summary(folder)
    if summary["status"] == "skipped":
        return None
    settings = WandbSettings(**{**folder.read_config().get("wandb", {}), **overrides})
    return WandbSync("run", path, settings).finish(summary)


def _send_training(path: Path, overrides: Mapping[str, Any]) -> SyncResult | None:
    progress = read_progress(path)
    assert progress
    settings = WandbSettings(**{**progress["wandb"], **overrides})
    return WandbSync("training", path, settings).finish({"training": read_training(path)})


def _send_sweep(path: Path, overrides: Mapping[str, Any]) -> SyncResult | None:
    document = json.loads((path / "sweep.json").read_bytes())
    check_format(path / "sweep.json", document, FORMAT_VERSION)
    folders = (RunFolder(path.parents[1] / run) for run in document["runs"])
    if not (rows := sweep_rows([current_summary(each) for each in folders if each.read_summary()])):
        return None
    return WandbSync("sweep", path, WandbSettings(**{**document["wandb"], **overrides})).finish(
        rows
    )
