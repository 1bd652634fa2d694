"""Demonstrations for `task=gym` from a local Minari dataset."""

from lmact.demos.minari.dataset import find_dataset
from lmact.demos.minari.pool import open_dataset, with_recorded_settings

__all__ = ["find_dataset", "open_dataset", "with_recorded_settings"]
