"""The W&B run that sums up a sweep. Its files lie in output_dir/.sweeps/."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from lmact.core import digest
from lmact.files import write_atomically
from lmact.results.folder import Summary
from lmact.tracking.contents import sweep_rows
from lmact.tracking.courier import Delivery, is_enabled
from lmact.tracking.settings import WandbSettings

FORMAT_VERSION = 1
SWEEPS = ".sweeps"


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
        Delivery("sweep", folder, settings).finish(sweep_rows(summaries))
