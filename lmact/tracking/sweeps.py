"""The W&B run that sums up a sweep."""

from collections.abc import Sequence
from pathlib import Path

from lmact.results.folder import Summary
from lmact.tracking.settings import WandbSettings


def log_sweep(settings: WandbSettings, summaries: Sequence[Summary], output_dir: Path) -> None:
    pass
