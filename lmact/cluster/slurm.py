"""`hydra/launcher=slurm`: a sweep as a job array, through submitit."""

import io
import logging
import os
import shutil
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Le

from lmact.cluster import parallel
from lmact.cluster.parallel import Remote, RemoteJob
from lmact.cluster.slurm_queue import SlurmQueue, largest_array
from lmact.cluster.worker import JobFiles, run_on_slurm, run_through_hydra
from lmact.errors import LmactError, redact
from lmact.jobs import Job
from lmact.results.observer import Observer
from lmact.results.schema import Summary
from lmact.run.stopping import Stop

_log = logging.getLogger(__name__)
_PASSED_ON = (
    *("partition", "account", "qos", "constraint", "exclude", "comment", "gres", "cpus_per_gpu"),
    *("gpus_per_task", "mem_per_gpu", "mem_per_cpu", "stderr_to_stdout"),
)


@dataclass(frozen=True, kw_only=True)
class Slurm:
    """The keys are named as in hydra-submitit-launcher."""

    # The name of the jobs in SLURM's queue.
    name: str = "lmact"
    # The partition that runs the jobs.
    partition: str | None = None
    # The account that is charged for the jobs.
    account: str | None = None
    # The quality of service to ask for.
    qos: str | None = None
    # The features that a node must have.
    constraint: str | None = None
    # The nodes that must not be used.
    exclude: str | None = None
    # A comment that SLURM keeps with the jobs.
    comment: str | None = None
    # The time limit in minutes. A job that needs longer goes back into the queue and continues.
    timeout_min: Annotated[int, Ge(1)] = 240
    # The CPUs for each job.
    cpus_per_task: Annotated[int, Ge(1)] | None = 2
    # The memory for each job, in GB.
    mem_gb: Annotated[float, Gt(0)] | None = 8
    # The GPUs for each job.
    gpus_per_node: Annotated[int, Ge(0)] | str | None = None
    # Generic resources, as for sbatch's --gres.
    gres: str | None = None
    # The CPUs for each GPU, in place of `cpus_per_task`.
    cpus_per_gpu: Annotated[int, Ge(1)] | None = None
    # The GPUs for each job, as for sbatch's --gpus-per-task.
    gpus_per_task: Annotated[int, Ge(0)] | None = None
    # The memory for each GPU, such as 32G, in place of `mem_gb`.
    mem_per_gpu: str | None = None
    # The memory for each CPU, such as 4G, in place of `mem_gb`.
    mem_per_cpu: str | None = None
    # This must be 1, because a run has one writer.
    nodes: Literal[1] = 1
    # This must also be 1, since a second task would have nothing to do.
    tasks_per_node: Literal[1] = 1
    # Where the logs go, by default the launch's `logs` folder.
    submitit_folder: Path | None = None
    # Whether errors go into the same log as other output.
    stderr_to_stdout: bool = True
    # How many jobs run at a time. They share each model's rate limits.
    array_parallelism: Annotated[int, Ge(1)] = 4
    # How many seconds before its time limit a job begins to stop, at most a quarter of the limit.
    signal_delay_s: Annotated[int, Ge(1), Le(65_535)] = 300
    # How often a job may have been requeued and still requeue itself.
    max_num_timeout: Annotated[int, Ge(0)] = 30
    # Shell lines that each job runs first. They are stored, so one that holds a key is refused.
    setup: tuple[str, ...] | str | None = None
    # Further arguments for srun.
    srun_args: tuple[str, ...] = ()
    # Any other options of sbatch, such as `{nice: 100}`.
    additional_parameters: dict[str, Any] = field(default_factory=dict)

    def launch(
        self,
        jobs: dict[int, Job],
        handover: parallel.Handover,
        stop: Stop,
        observers: Sequence[Observer],
    ) -> dict[int, Summary]:
        """The summaries of the jobs that had work to do or were queued, by their numbers."""
        self.check(handover.folder)
        queue = SlurmQueue(
            {j.folder: partial(RemoteJob.of, j) for j in jobs.values() if not j.skipped}
        )
        if adopted := {remote.job.folder: remote.job for remote in queue.remote_jobs}:
            _log.info(
                "Following %d jobs of an earlier launch, which keep its budget and settings.",
                len(adopted),
            )
        new = {n: j for n, j in jobs.items() if parallel.has_work(j) and j.folder not in adopted}
        at_once = self.array_parallelism + min(len(adopted), self.array_parallelism)
        logs = str((self.submitit_folder or handover.folder / "logs").resolve())
        refused = self._submit_all(handover.write(new, at_once, [*adopted.values()]), queue, logs)
        if queue.remote_jobs:
            _log.info(
                "SLURM job %s, with logs in %s. Ctrl-C stops it. Closing this terminal does not: "
                "the same command follows it again, and `scancel %s` ends it.",
                queue.arrays(),
                logs if new else queue.remote_jobs[-1].files.launch / "logs",
                queue.arrays(),
            )
        with leaving_on_hang_up():
            followed = [*queue.remote_jobs, *refused]
            summaries = parallel.wait_for_jobs(followed, queue.update, stop, observers)
        numbers = {job.folder: number for number, job in jobs.items()}
        return {numbers[r.job.folder]: s for r, s in zip(followed, summaries, strict=True)}

    def _submit_all(
        self, remote_jobs: list[RemoteJob], queue: SlurmQueue[RemoteJob], logs: str
    ) -> list[RemoteJob]:
        """Returns the jobs that SLURM refused after it had taken others.

        Each array waits for the one before, so that `array_parallelism` holds over all of them.
        """
        size, previous = largest_array() if remote_jobs else 1, None
        for start in range(0, len(remote_jobs), size):
            try:
                slurm_ids = self.submit(array := remote_jobs[start : start + size], logs, previous)
            except LmactError as error:
                if not start:
                    raise
                for remote in remote_jobs[start:]:
                    remote.ended = str(error)
                return remote_jobs[start:]
            for remote, slurm_id in zip(array, slurm_ids, strict=True):
                queue.add(remote, slurm_id, logs)
            previous = slurm_ids[0].partition("_")[0]
        return []

    def check(self, folder: Path) -> None:
        for program in ("sbatch", "srun", "squeue", "scancel"):
            if not shutil.which(program):
                raise LmactError(
                    f"hydra/launcher=slurm needs SLURM, and {program} is not on the PATH. Launch "
                    "from a cluster's login node, or use hydra/launcher=local on this machine."
                )
        if "%" in str(folder):
            raise LmactError("SLURM reads a % in a path as a pattern. Choose another output_dir.")

    def submit(
        self,
        remote_jobs: Sequence[Remote],
        logs: str,
        after: str | None = None,
        work: Callable[[JobFiles], None] = run_through_hydra,
    ) -> list[str]:
        """Queues one array, whose jobs each call `work`. Returns their ids."""
        import submitit

        executor = submitit.SlurmExecutor(logs)
        # SLURM's warning must leave a short job most of its time.
        warning_seconds = min(self.signal_delay_s, self.timeout_min * 60 // 4)
        extra = {"ntasks": 1, "export": "ALL", "requeue": True, **self.additional_parameters}
        if after:
            extra["dependency"] = ",".join(
                filter(None, [extra.get("dependency"), f"afterany:{after}"])
            )
        # SLURM takes only one way to count the CPUs, and one for the memory.
        cpus = None if self.cpus_per_gpu else self.cpus_per_task
        memory = None if self.mem_per_cpu or self.mem_per_gpu else self.mem_gb
        executor.update_parameters(
            **{key: getattr(self, key) for key in _PASSED_ON},
            job_name=self.name,
            time=self.timeout_min,
            cpus_per_task=cpus,
            mem=memory and f"{round(memory * 1024)}M",
            gpus_per_node=self.gpus_per_node or None,
            array_parallelism=self.array_parallelism,
            signal_delay_s=warning_seconds,
            setup=[self.setup] if isinstance(self.setup, str) else list(self.setup or ()),
            srun_args=["--export=ALL", *[f"--cpus-per-task={cpus}"] * bool(cpus), *self.srun_args],
            wckey=None,
            additional_parameters=extra,
        )
        run = partial(
            run_on_slurm,
            work=work,
            warning_seconds=warning_seconds,
            most_requeues=self.max_num_timeout,
        )
        with ExitStack() as stack:
            # Inside an allocation, its own SLURM_* variables would shape the new jobs.
            if "SLURM_JOB_ID" in os.environ:
                stack.enter_context(submitit.helpers.clean_env())
            stack.enter_context(redirect_stderr(io.StringIO()))
            try:
                submitted = executor.map_array(run, [remote.files for remote in remote_jobs])
            except submitit.core.utils.FailedJobError as error:
                raise LmactError(
                    f"SLURM refused the jobs: {redact(' '.join(str(error).split()))}. Check the "
                    "hydra.launcher.* keys, such as partition, account, mem_gb and timeout_min."
                ) from None
        return [each.job_id for each in submitted]


@contextmanager
def leaving_on_hang_up() -> Iterator[None]:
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
