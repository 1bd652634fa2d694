"""A run as scripts and notebooks get it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lmact.results.loading import load_results as load_results
from lmact.run.spec import RunSpec


class Run(dict[str, Any]):
    """A run's summary."""

    def __init__(self, summary: Mapping[str, Any], spec: RunSpec | None = None) -> None:
        super().__init__(summary)
        self._spec = spec

    @property
    def folder(self) -> Path:
        return Path(self["folder"])
