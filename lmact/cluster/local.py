"""`hydra/launcher=local`: several jobs at a time on this machine."""

import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from annotated_types import Ge

from lmact.cluster import parallel
from lmact.cluster.parallel import RemoteJob
from lmact.jobs import Job
from lmact.results.observer import Observer
from lmact.results.schema import Summary
from lmact.run.stopping import Stop

_PROGRAM = "import sys, lmact.cluster.worker as worker; worker.run_locally(*sys.argv[1:])"


@dataclass(frozen=True, kw_only=True)
class Local:
    """Plain processes: submitit's local executor hides GPUs, and on Ctrl-C kills paid requests."""

    # How many jobs run at a time. Each loads its own copy of a local model.
    array_parallelism: Annotated[int, Ge(1)] = 4

    def launch(
        self,
        jobs: dict[int, Job],
        handover: parallel.Handover,
        stop: Stop,
        observers: Sequence[Observer],
    ) -> dict[int, Summary]:
        """The summaries of the jobs that had work to do, by their numbers."""
        new = {number: job for number, job in jobs.items() if parallel.has_work(job)}
        remote = handover.write(new, self.array_parallelism)
        processes = _Processes(remote, self.array_parallelism)
        try:
            summaries = parallel.wait_for_jobs(remote, processes.update, stop, observers)
        finally:
            processes.release()
        return dict(zip(new, summaries, strict=True))


class _Processes:
    def __init__(self, remote_jobs: list[RemoteJob], at_once: int) -> None:
        self._remote_jobs = remote_jobs
        self._at_once = at_once
        self._running: dict[RemoteJob, subprocess.Popen[bytes]] = {}

    def update(self, stop: Stop) -> None:
        for remote, process in list(self._running.items()):
            if process.poll() is not None:
                process.communicate()
                del self._running[remote]
                code = process.returncode
                how = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
                remote.running, remote.ended = False, f"its process {how}; see {_log_path(remote)}"
        for remote in self._remote_jobs:
            if remote.running or remote.ended:
                continue
            if stop.reason:
                remote.ended = stop.reason
            elif len(self._running) < self._at_once:
                self._start(remote)

    def release(self) -> None:
        """A job whose standard input closes stores the replies in flight, and ends."""
        for process in self._running.values():
            if process.stdin:
                process.stdin.close()

    def _start(self, remote: RemoteJob) -> None:
        arguments = (str(remote.files.launch), str(remote.files.number))
        try:
            _log_path(remote).parent.mkdir(exist_ok=True)
            with _log_path(remote).open("ab") as log:
                self._running[remote] = subprocess.Popen(
                    [sys.executable, "-P", "-c", _PROGRAM, *arguments],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                    # Ctrl-C is for the launcher, which then stops the jobs gently.
                    start_new_session=True,
                )
            remote.running = True
        except OSError as error:
            remote.ended = f"its process could not start: {error}"


def _log_path(remote: RemoteJob) -> Path:
    return remote.files.launch / "logs" / f"{remote.files.number}.log"
