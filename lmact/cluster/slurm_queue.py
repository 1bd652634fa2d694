"""Follows jobs through squeue, which unlike sacct needs no accounting database."""

import json
import logging
import os
import re
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from lmact.cluster.parallel import Remote
from lmact.cluster.worker import JobFiles
from lmact.errors import LmactError
from lmact.results.folder import SLURM_CLAIM, RunFolder
from lmact.run.stopping import Stop
from lmact.system import write_atomically

_log = logging.getLogger(__name__)
_R = TypeVar("_R", bound=Remote)
FORMAT_VERSION = 1
_OVER = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"
_MOST_SECONDS_BETWEEN_POLLS = 30.0
_SECONDS_WITHOUT_SLURM = 1800.0
# How long a network file system may take to show a job's result.
_SECONDS_FOR_A_RESULT = 60.0


@dataclass(frozen=True)
class _Entry:
    state: str
    reason: str
    script: str

    @property
    def over(self) -> bool:
        return self.state in _OVER.split()


def _ask(*command: str) -> str:
    # Variables such as SQUEUE_PARTITION would hide jobs.
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, env=plain, timeout=90, start_new_session=True
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LmactError(f"{command[0]} failed: {error}") from None
    if done.returncode:
        raise LmactError(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


def _read_queue() -> dict[str, _Entry]:
    everything = ("--all", "--array", "--states=all", f"--user={os.getuid()}")
    lines = _ask("squeue", *everything, "--noheader", "--format=%i|%T|%r|%o").splitlines()
    rows = (line.strip().split("|", 3) for line in lines)
    return {row[0]: _Entry(*row[1:]) for row in rows if len(row) == 4}


def largest_array() -> int:
    """The most jobs that the cluster takes as one array. SLURM's default is 1,001."""
    with suppress(LmactError):
        pattern = r"(?:MaxArraySize|max_array_tasks) *= *(\d+)"
        return max(
            1, min(map(int, re.findall(pattern, _ask("scontrol", "show", "config"))), default=1001)
        )
    return 1001


def _claim_path(folder: RunFolder) -> Path:
    return folder.path / SLURM_CLAIM


@dataclass(frozen=True)
class _Claim:
    id: str
    state: str
    files: JobFiles
    logs: str


def _live_claims(folders: Sequence[RunFolder]) -> dict[RunFolder, _Claim]:
    claimed = [folder for folder in folders if _claim_path(folder).exists()]
    queue, live = _read_queue() if claimed else {}, {}
    for folder in claimed:
        with suppress(OSError, ValueError, KeyError, TypeError):
            claim = json.loads(_claim_path(folder).read_bytes())
            files = JobFiles(Path(claim["launch"]), claim["number"])
            entry = queue[claim["id"]]
            # On another cluster, or much later, the id may be some other job's.
            logs = claim.get("logs", str(files.launch / "logs"))
            marks = (files.launch.name, logs.partition("%")[0])
            if not entry.over and any(mark in entry.script for mark in marks):
                live[folder] = _Claim(claim["id"], entry.state, files, logs)
    return live


def live_jobs(folders: Sequence[RunFolder]) -> dict[RunFolder, tuple[str, str]]:
    """The id and the state of each job that is in the queue for one of these runs."""
    return {folder: (claim.id, claim.state) for folder, claim in _live_claims(folders).items()}


class SlurmQueue(Generic[_R]):
    """Begins with the jobs that earlier launches left in the queue for the same folders.

    `wanted` has, for each folder, what makes its job from the files of such a launch.
    """

    def __init__(self, wanted: Mapping[RunFolder, Callable[[JobFiles], _R]]) -> None:
        self.remote_jobs: list[_R] = []
        self._logs: dict[_R, str] = {}
        self._ids: dict[_R, str] = {}
        self._began = self._last_answer = time.monotonic()
        self._next_poll = 0.0
        self._left_at: dict[_R, float] = {}
        self._last_report = ""
        self._stage: tuple[str | None, bool] = (None, False)
        for folder, claim in _live_claims([*wanted]).items():
            self._follow(wanted[folder](claim.files), claim.id, claim.logs)

    def add(self, remote: _R, slurm_id: str, logs: str) -> None:
        """Follows a job, and notes in its run's folder that it is in the queue."""
        self._follow(remote, slurm_id, logs)
        claim = {
            "id": slurm_id,
            "launch": str(remote.files.launch),
            "number": remote.files.number,
            "logs": logs,
        }
        # Without the claim, the run's lock still keeps a second job out.
        with suppress(OSError):
            document = json.dumps({"format_version": FORMAT_VERSION, **claim})
            write_atomically(_claim_path(remote.folder), document)

    def arrays(self) -> str:
        return " ".join(dict.fromkeys(each.partition("_")[0] for each in self._ids.values()))

    def update(self, stop: Stop) -> None:
        now, stage = time.monotonic(), (stop.reason, stop.abandoned)
        waiting = [remote for remote in self.remote_jobs if not remote.ended]
        if not waiting or (now < self._next_poll and stage == self._stage):
            return
        self._stage = stage
        try:
            if stop.reason:
                self._cancel(waiting, running_too=stop.abandoned)
            queue = _read_queue()
        except LmactError as error:
            self._bear_silence(waiting, error, give_up=stop.abandoned)
        else:
            self._last_answer = now
            for remote in waiting:
                self._note(remote, queue.get(self._ids[remote]), stop)
            self._report([queue.get(self._ids[remote]) for remote in waiting])
        # Quick for short sweeps, and gentle on the controller in long ones.
        pause = 1.0 if stop.reason else max(1.0, (now - self._began) / 30)
        self._next_poll = time.monotonic() + min(pause, _MOST_SECONDS_BETWEEN_POLLS)

    def _follow(self, remote: _R, slurm_id: str, logs: str) -> None:
        self.remote_jobs.append(remote)
        self._ids[remote], self._logs[remote] = slurm_id, logs

    def _cancel(self, remote_jobs: list[_R], *, running_too: bool) -> None:
        # scancel complains of jobs that have just ended.
        with suppress(LmactError):
            only = [] if running_too else ["--state=PENDING"]
            _ask("scancel", "--quiet", *only, *(self._ids[remote] for remote in remote_jobs))

    def _note(self, remote: _R, entry: _Entry | None, stop: Stop) -> None:
        remote.running = bool(entry and entry.state == "RUNNING")
        if entry and not entry.over:
            self._left_at.pop(remote, None)
            return
        waited = time.monotonic() - self._left_at.setdefault(remote, time.monotonic())
        result_is_due = not stop.reason and (not entry or entry.state == "COMPLETED")
        if result_is_due and not remote.files.read_result() and waited < _SECONDS_FOR_A_RESULT:
            return
        how = f"ended as {entry.state}" if entry else "left the queue"
        logs = Path(f"{self._logs[remote]}/%j_0_log.out".replace("%j", self._ids[remote]))
        remote.ended = stop.reason or f"SLURM job {self._ids[remote]} {how}" + (
            f"; see {logs}" if logs.exists() else " before it started"
        )
        with suppress(OSError):
            _claim_path(remote.folder).unlink()

    def _bear_silence(self, remote_jobs: list[_R], error: LmactError, *, give_up: bool) -> None:
        if str(error) != self._last_report:
            self._last_report = str(error)
            _log.warning("%s. The jobs go on.", error)
        if give_up or time.monotonic() - self._last_answer > _SECONDS_WITHOUT_SLURM:
            for remote in remote_jobs:
                remote.ended = f"SLURM does not answer; job {self.arrays()} may still be running"

    def _report(self, entries: list[_Entry | None]) -> None:
        live = [entry for entry in entries if entry and not entry.over]
        pending = Counter(entry.reason for entry in live if entry.state == "PENDING")
        reasons = ", ".join(reason for reason in pending if reason != "None")
        report = f"SLURM: {len(live) - pending.total()} running, {pending.total()} waiting"
        report += f" ({reasons})" if reasons else ""
        if live and report != self._last_report:
            self._last_report = report
            _log.info("%s", report)
