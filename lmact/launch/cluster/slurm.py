"""`hydra/launcher=slurm`: a sweep as a job array, through submitit."""

import io
import logging
import os
import shutil
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge, Gt, Le

from lmact.errors import LmactError, redact, redact_tree
from lmact.launch.cluster import parallel
from lmact.launch.cluster.node import run_on_slurm
from lmact.launch.cluster.parallel import Errand
from lmact.launch.cluster.slurm_queue import SlurmQueue
from lmact.launch.jobs import Job
from lmact.launch.launchers import Launcher
from lmact.results.folder import Summary
from lmact.run.observer import Observer
from lmact.run.stopping import Stop

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Slurm(Launcher):
    """The keys are named as in hydra-submitit-launcher."""

    name: str = "lmact"
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    exclude: str | None = None
    comment: str | None = None
    timeout_min: Annotated[int, Ge(1)] = 240
    cpus_per_task: Annotated[int, Ge(1)] = 2
    mem_gb: Annotated[float, Gt(0)] | None = 8
    gpus_per_node: Annotated[int, Ge(0)] | str | None = None
    gres: str | None = None
    array_parallelism: Annotated[int, Ge(1)] = 4
    signal_delay_s: Annotated[int, Ge(1), Le(65_535)] = 300
    max_num_timeout: Annotated[int, Ge(0)] = 30
    setup: tuple[str, ...] | str | None = None
    srun_args: tuple[str, ...] = ()
    additional_parameters: dict[str, Any] = field(default_factory=dict)

    def launch(
        self, jobs: Sequence[Job], folder: Path, stop: Stop, observers: Sequence[Observer]
    ) -> list[Summary]:
        self._check(folder)
        queue = SlurmQueue([job for job in jobs if not job.skipped])
        if adopted := {errand.job.folder for errand in queue.errands}:
            _log.info(
                "Following %d jobs of an earlier launch, which keep its budget and settings.",
                len(adopted),
            )
        new = [job for job in jobs if parallel.needs_a_process(job) and job.folder not in adopted]
        if new and not stop.reason:
            rivals = [*new, *(errand.job for errand in queue.errands)]
            at_once = self.array_parallelism + min(len(adopted), self.array_parallelism)
            shared = parallel.share_rate_limits(rivals, at_once)[: len(new)]
            errands, environment = parallel.write_errands(shared, folder)
            for errand, slurm_id in zip(errands, self._submit(errands, environment), strict=True):
                queue.add(errand, slurm_id)
        if queue.errands:
            _log.info(
                "SLURM job %s, with logs in %s. Ctrl-C stops it. Closing this terminal does not: "
                "the same command follows it again, and `scancel %s` ends it.",
                queue.arrays(),
                queue.errands[-1].ticket.launch / "logs",
                queue.arrays(),
            )
        with _leaving_on_hang_up():
            return parallel.see_through(jobs, queue, stop, observers)

    def _check(self, folder: Path) -> None:
        for program in ("sbatch", "srun", "squeue", "scancel"):
            if not shutil.which(program):
                raise LmactError(
                    f"hydra/launcher=slurm needs SLURM, and {program} is not on the PATH. Launch "
                    "from a cluster's login node, or use hydra/launcher=local on this machine."
                )
        if "%" in str(folder):
            raise LmactError("SLURM reads a % in a path as a pattern. Choose another output_dir.")
        for key, value in asdict(self).items():
            if redact_tree(value) != (list(value) if isinstance(value, tuple) else value):
                raise LmactError(
                    f"hydra.launcher.{key} holds a secret, which would be written into the job "
                    "script. Export it in this shell instead: jobs inherit the environment."
                )

    def _submit(self, errands: Sequence[Errand], environment: dict[str, str]) -> list[str]:
        import submitit

        executor = submitit.SlurmExecutor(errands[0].ticket.launch / "logs")
        # SLURM's warning must leave a short job most of its time.
        warning_seconds = min(self.signal_delay_s, self.timeout_min * 60 // 4)
        as_named = ("partition", "account", "qos", "constraint", "exclude", "comment", "gres")
        executor.update_parameters(
            **{key: getattr(self, key) for key in as_named},
            job_name=self.name,
            time=self.timeout_min,
            cpus_per_task=self.cpus_per_task,
            mem=self.mem_gb and f"{round(self.mem_gb * 1024)}M",
            gpus_per_node=self.gpus_per_node or None,
            array_parallelism=self.array_parallelism,
            signal_delay_s=warning_seconds,
            setup=[self.setup] if isinstance(self.setup, str) else list(self.setup or ()),
            srun_args=["--export=ALL", f"--cpus-per-task={self.cpus_per_task}", *self.srun_args],
            stderr_to_stdout=True,
            wckey=None,
            additional_parameters={
                "ntasks": 1,
                "export": "ALL",
                "requeue": True,
                **self.additional_parameters,
            },
        )
        run = partial(
            run_on_slurm, warning_seconds=warning_seconds, most_requeues=self.max_num_timeout
        )
        with ExitStack() as stack:
            # Inside an allocation, its own SLURM_* variables would shape the new jobs.
            if "SLURM_JOB_ID" in os.environ:
                stack.enter_context(submitit.helpers.clean_env())
            for name, value in environment.items():
                os.environ[name] = value
                stack.callback(os.environ.pop, name)
            stack.enter_context(redirect_stderr(io.StringIO()))
            try:
                submitted = executor.map_array(run, [errand.ticket for errand in errands])
            except submitit.core.utils.FailedJobError as error:
                raise LmactError(
                    f"SLURM refused the jobs: {redact(' '.join(str(error).split()))}. Check the "
                    "hydra.launcher.* keys, such as partition, account, mem_gb and timeout_min."
                ) from None
        return [each.job_id for each in submitted]


@contextmanager
def _leaving_on_hang_up() -> Iterator[None]:
    """A lost connection ends the launcher alone: the jobs keep their place in the queue."""
    before = signal.getsignal(signal.SIGHUP)
    applies = callable(before) and threading.current_thread() is threading.main_thread()
    if applies:
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
    try:
        yield
    finally:
        if applies:
            signal.signal(signal.SIGHUP, before)
