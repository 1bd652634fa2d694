"""What a launch logs to W&B: a run for each job, and one that sums up the sweep."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from lmact.core import digest
from lmact.results.folder import RunFolder
from lmact.results.observer import Observer
from lmact.results.schema import Summary
from lmact.system import write_atomically
from lmact.tracking.contents import sweep_rows
from lmact.tracking.sync import WandbSettings, WandbSync, is_enabled

FORMAT_VERSION = 1
SWEEPS = ".sweeps"


class WandbObserver(Observer):
    """Episodes reach W&B through their journals, so nothing happens between requests."""

    def __init__(self, settings: WandbSettings) -> None:
        self._settings = settings
        self._sync: WandbSync | None = None

    def run_started(self, folder: RunFolder, summary: Summary) -> None:
        if is_enabled(self._settings):
            self._sync = WandbSync("run", folder.path, self._settings)

    def run_finished(self, folder: RunFolder, summary: Summary) -> None:
        if self._sync:
            self._sync.finish(summary)


def log_sweep(settings: WandbSettings, summaries: Sequence[Summary], output_dir: Path) -> None:
    """Which runs made the sweep is noted even with W&B off, for `lmact wandb` to find."""
    runs = [os.path.relpath(summary["folder"], output_dir) for summary in summaries]
    folder = output_dir / SWEEPS / digest(sorted(runs))[:12]
    document = {"format_version": FORMAT_VERSION, "wandb": asdict(settings), "runs": runs}
    try:
        write_atomically(folder / "sweep.json", json.dumps(document, indent=1) + "\n")
    except OSError as error:
        logging.getLogger(__name__).warning("The sweep gets no summary run in W&B: %s", error)
        return
    if is_enabled(settings):
        WandbSync("sweep", folder, settings).finish(sweep_rows(summaries))
