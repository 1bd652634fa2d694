"""A checked sweep, and its launch."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from lmact.core import digest
from lmact.launch.jobs import Job
from lmact.launch.launchers import Launcher
from lmact.results.folder import Summary
from lmact.run.observer import Observer
from lmact.run.runner import Allowance
from lmact.run.stopping import Stop, stopping_on_signals
from lmact.tracking.courier import dismiss_couriers
from lmact.tracking.sweeps import log_sweep


@dataclass(frozen=True, kw_only=True)
class Sweep:
    jobs: Sequence[Job]
    launcher: Launcher
    experiment: str | None

    @property
    def name(self) -> str:
        """The same for the same runs, so that a resumed sweep keeps its W&B group."""
        specs = [job.spec for job in self.jobs]
        shared = ({spec.task.name for spec in specs}, {spec.policy.name for spec in specs})
        words = [self.experiment, *(names.pop() for names in shared if len(names) == 1)]
        runs = digest(sorted(job.folder.path.name for job in self.jobs))
        return "-".join([*filter(None, words), runs[:6]])

    def launch(self, observers: Sequence[Observer] = (), stop: Stop | None = None) -> list[Summary]:
        options = self.jobs[0].options
        output_dir = options.output_dir.absolute()
        # A single run keeps the group of the sweep that it was last part of.
        group = options.wandb.group or (self.name if len(self.jobs) > 1 else None)
        wandb = replace(options.wandb, group=group)
        launch_id = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        folder = output_dir / ".launches" / launch_id
        allowance = Allowance(ledger=folder, budget_usd=options.budget_usd)
        jobs = [
            replace(
                job,
                options=replace(job.options, wandb=wandb),
                config={**job.config, "wandb": asdict(wandb)},
                allowance=allowance,
            )
            for job in self.jobs
        ]
        try:
            with stopping_on_signals(stop := stop or Stop()):
                summaries = self.launcher.launch(jobs, folder, stop, observers)
            if len(jobs) > 1 and not stop.reason:
                log_sweep(wandb, summaries, output_dir)
        finally:
            dismiss_couriers()
        return summaries
