"""The files in a launch's folder through which the launcher and one of its jobs talk."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ABANDON = "interrupted twice"


@dataclass(frozen=True)
class Ticket:
    launch: Path
    number: int

    @property
    def job_path(self) -> Path:
        return self.launch / "jobs" / f"{self.number}.pkl"

    @property
    def result_path(self) -> Path:
        return self.launch / "jobs" / f"{self.number}.json"

    @property
    def search_path(self) -> Path:
        return self.launch / "sys-path.json"

    @property
    def order_path(self) -> Path:
        """Empty until the jobs are to stop. NFS shows new content sooner than a new file."""
        return self.launch / "stop"

    def order(self) -> str:
        with suppress(OSError, ValueError):
            return self.order_path.read_text().strip()
        return ""

    def result(self) -> dict[str, Any] | None:
        """The job's `summary` (None if it could not start), `reason` and `warnings`."""
        with suppress(OSError, ValueError):
            return dict(json.loads(self.result_path.read_bytes()))
        return None
