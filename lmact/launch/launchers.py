"""Where a sweep's jobs run."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lmact.errors import LmactError
from lmact.launch.building import TARGET, build_target
from lmact.launch.jobs import Job, run_job
from lmact.results.folder import Summary
from lmact.run.observer import Observer
from lmact.run.stopping import Stop


@dataclass(frozen=True, kw_only=True)
class Launcher(ABC):
    """The fields are its config keys, under `hydra.launcher`."""

    @abstractmethod
    def launch(
        self, jobs: Sequence[Job], folder: Path, stop: Stop, observers: Sequence[Observer]
    ) -> list[Summary]:
        """One summary for each job, in order. `folder` is this launch's own, and not yet made."""


@dataclass(frozen=True, kw_only=True)
class InProcess(Launcher):
    """Hydra's `basic` launcher: one job after another."""

    def launch(
        self, jobs: Sequence[Job], folder: Path, stop: Stop, observers: Sequence[Observer]
    ) -> list[Summary]:
        return [
            job.summary_without_running(stop.reason)
            if stop.reason and not job.skipped
            else run_job(job, stop, observers)
            for job in jobs
        ]


def read_launcher(node: Mapping[str, Any]) -> Launcher:
    if not str(node.get(TARGET)).endswith(".BasicLauncher"):
        launcher: Launcher = build_target(node, "hydra.launcher", Launcher)
        return launcher
    if keys := sorted(node.keys() - {TARGET}):
        raise LmactError(f"hydra.launcher.{keys[0]} needs hydra/launcher=slurm or local. Add one.")
    return InProcess()
