"""`hydra/launcher=local`: several jobs at a time on this machine."""

import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from annotated_types import Ge

from lmact.launch.cluster import parallel
from lmact.launch.cluster.parallel import Dispatch, Errand
from lmact.launch.jobs import Job
from lmact.launch.launchers import Launcher
from lmact.results.folder import Summary
from lmact.run.observer import Observer
from lmact.run.stopping import Stop


@dataclass(frozen=True, kw_only=True)
class Local(Launcher):
    """Plain processes: submitit's local executor hides GPUs, and on Ctrl-C kills paid requests."""

    array_parallelism: Annotated[int, Ge(1)] = 4

    def launch(
        self, jobs: Sequence[Job], folder: Path, stop: Stop, observers: Sequence[Observer]
    ) -> list[Summary]:
        to_play = [job for job in jobs if parallel.needs_a_process(job)]
        shared = parallel.share_rate_limits(to_play, self.array_parallelism)
        processes = _Processes(*parallel.write_errands(shared, folder), self.array_parallelism)
        try:
            return parallel.see_through(jobs, processes, stop, observers)
        finally:
            processes.release()


class _Processes(Dispatch):
    def __init__(self, errands: list[Errand], environment: dict[str, str], at_once: int) -> None:
        self.errands = errands
        self._environment = {**os.environ, **environment, "PYTHONPATH": os.pathsep.join(sys.path)}
        self._at_once = at_once
        self._running: dict[Errand, subprocess.Popen[bytes]] = {}

    def update(self, stop: Stop) -> None:
        for errand, process in list(self._running.items()):
            if process.poll() is not None:
                process.communicate()
                del self._running[errand]
                code = process.returncode
                how = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
                errand.running, errand.ended = False, f"its process {how}; see {_log_path(errand)}"
        for errand in self.errands:
            if errand.running or errand.ended:
                continue
            if stop.reason:
                errand.ended = stop.reason
            elif len(self._running) < self._at_once:
                self._start(errand)

    def release(self) -> None:
        """A job whose standard input closes stores the replies in flight, and ends."""
        for process in self._running.values():
            if process.stdin:
                process.stdin.close()

    def _start(self, errand: Errand) -> None:
        ticket = errand.ticket
        module = ["-P", "-m", "lmact.launch.cluster.node"]
        try:
            _log_path(errand).parent.mkdir(exist_ok=True)
            with _log_path(errand).open("ab") as log:
                self._running[errand] = subprocess.Popen(
                    [sys.executable, *module, str(ticket.launch), str(ticket.number)],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    env=self._environment,
                    # Ctrl-C is for the launcher, which then stops the jobs gently.
                    start_new_session=True,
                )
            errand.running = True
        except OSError as error:
            errand.ended = f"its process could not start: {error}"


def _log_path(errand: Errand) -> Path:
    return errand.ticket.launch / "logs" / f"{errand.ticket.number}.log"
