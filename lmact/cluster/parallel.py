"""What all launchers with other processes share: writing jobs down, and collecting the results."""

import json
import logging
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from lmact.cluster.job_configs import CheckedConfigs
from lmact.cluster.packing import dumps, pack
from lmact.cluster.worker import ABANDON, JobFiles
from lmact.errors import LmactError
from lmact.jobs import Job
from lmact.results.folder import RunFolder
from lmact.results.metrics import measure_episode
from lmact.results.observer import Observer
from lmact.results.schema import Summary
from lmact.run.stopping import Stop
from lmact.system import write_atomically
from lmact.tracking.contents import run_name

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.1
_SECONDS_BETWEEN_READS, _SECONDS_BETWEEN_WARNINGS = 1.0, 5.0


@dataclass(eq=False, kw_only=True)
class Remote:
    """Work in another process, and the folder that it writes."""

    folder: RunFolder
    files: JobFiles
    running: bool = False
    # Once it is over: what to say if it left no result.
    ended: str | None = None
    # The stop that it was last asked for.
    told: str | None = None


@dataclass(eq=False, kw_only=True)
class RemoteJob(Remote):
    """A run's job in another process."""

    job: Job
    # The openings of the warnings passed on so far, whose figures change as it plays.
    warned: set[str] = field(default_factory=set)
    next_read: float = 0.0

    @classmethod
    def of(cls, job: Job, files: JobFiles) -> "RemoteJob":
        return cls(job=job, folder=job.folder, files=files)


@dataclass(frozen=True)
class Handover:
    """Puts into a launch's folder all that another process needs to run a job."""

    folder: Path
    configs: CheckedConfigs
    # What Hydra gives a launcher.
    context: HydraContext
    config: DictConfig
    task: TaskFunction

    def write(
        self, jobs: dict[int, Job], at_once: int, running: Sequence[Job] = ()
    ) -> list[RemoteJob]:
        """`running` are the jobs of earlier launches, which use the same rate limits."""
        shared = share_rate_limits([*jobs.values(), *running], at_once)
        remote = [
            RemoteJob.of(job, JobFiles(self.folder, n))
            for n, job in zip(jobs, shared, strict=False)
        ]
        for each in remote:
            write_atomically(each.files.job, pack(each.job))
            document = self.configs.documents[each.files.number]
            write_atomically(each.files.config, yaml.safe_dump(document, sort_keys=False))
        if remote:
            begin_launch(self.folder)
            write_atomically(
                self.folder / "hydra.pkl", dumps((self.context, self.config, self.task))
            )
        return remote


def begin_launch(folder: Path) -> None:
    """Writes what every job of a launch reads first."""
    search_path = [str(Path(each).absolute()) for each in sys.path]
    write_atomically(folder / "sys-path.json", json.dumps(search_path))
    (folder / "stop").touch()


def has_work(job: Job) -> bool:
    return not job.skipped and job.episodes_left > 0


def share_rate_limits(jobs: Sequence[Job], at_once: int) -> list[Job]:
    """A model's limits are split among as many of its jobs as can run at the same time."""
    models = [{model.id for model in job.spec.policy.models().values()} for job in jobs]
    users = Counter(model for own in models for model in own)
    rivals = [min(at_once, max((users[model] for model in own), default=1)) for own in models]
    return [
        replace(job, allowance=replace(job.allowance, rate_share=1 / count))
        for job, count in zip(jobs, rivals, strict=True)
    ]


def wait_for_jobs(
    remote_jobs: Sequence[RemoteJob],
    update: Callable[[Stop], None],
    stop: Stop,
    observers: Sequence[Observer],
) -> list[Summary]:
    """`update` keeps `running` and `ended` up to date, and starts no further job after a stop."""
    waiting = list(remote_jobs)
    summaries: dict[RemoteJob, Summary] = {}
    progress = _ProgressRelay(observers)
    warned: set[str] = set()
    while waiting:
        relay_stop(waiting, stop)
        update(stop)
        relay_warnings([remote for remote in waiting if remote.running])
        for remote in [remote for remote in waiting if remote.ended]:
            waiting.remove(remote)
            progress.leave(remote)
            summaries[remote] = summary = collect(remote, warned)
            name, status = run_name(summary), summary["status"]
            _log.info("[%d/%d] %s: %s", len(summaries), len(remote_jobs), name, status)
        progress.show(waiting)
        time.sleep(_POLL_SECONDS if waiting else 0)
    return [summaries[remote] for remote in remote_jobs]


def relay_stop(remote_jobs: Sequence[Remote], stop: Stop) -> None:
    reason = ABANDON if stop.abandoned else stop.reason
    for launch in {remote.files.launch for remote in remote_jobs if remote.told != reason}:
        try:
            (launch / "stop").write_text(reason or "")
        except OSError as error:
            _log.warning("Cannot tell the jobs to stop (%s). Ctrl-C again ends them.", error)
    for remote in remote_jobs:
        remote.told = reason


def relay_warnings(remote_jobs: Sequence[RemoteJob]) -> None:
    """Shows what the jobs warn of while stopping them still saves money."""
    for remote in (each for each in remote_jobs if time.monotonic() >= each.next_read):
        remote.next_read = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
        if (summary := _stored(remote)) and summary["status"] == "incomplete":
            for warning in (each for each in summary["warnings"] if each[:20] not in remote.warned):
                remote.warned.add(warning[:20])
                _log.warning("%s: %s", run_name(summary), warning)


def collect(remote: RemoteJob, warned: set[str]) -> Summary:
    """The summary of a job that has ended. Its warnings are logged, unless already `warned` of."""
    result = remote.files.read_result() or {"summary": None, "reason": remote.ended, "warnings": []}
    for warning in result["warnings"]:
        if warning not in warned and warning[:20] not in remote.warned:
            warned.add(warning)
            _log.warning("%s", warning)
    job = remote.job
    summary: Summary | None = result["summary"]
    # A job that an earlier launch submitted may have been asked for another number of episodes.
    if summary and summary["episodes"] == job.spec.episodes:
        return summary
    return job.summary_without_running(
        result["reason"] or "a job of an earlier launch ran it with fewer episodes"
    )


def _stored(remote: RemoteJob) -> Summary | None:
    """On NFS, reading a file while another machine replaces it can fail."""
    with suppress(OSError):
        return remote.job.stored_summary()
    return None


class _ProgressRelay:
    """Observers hear of one run at a time: the first that is running, as its folder shows it."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        self._observers = observers
        self._remote: RemoteJob | None = None
        self._told: set[int] = set()
        self._cost = self._next_read = 0.0

    def show(self, remote_jobs: Sequence[RemoteJob]) -> None:
        if self._remote and not self._remote.running:
            self.leave(self._remote)
        if not self._observers or time.monotonic() < self._next_read:
            return
        self._next_read = time.monotonic() + _SECONDS_BETWEEN_READS
        remote = self._remote or next((each for each in remote_jobs if each.running), None)
        if remote is None or not (summary := _stored(remote)):
            return
        if self._remote is None:
            self._remote, self._told, self._cost = remote, set(), summary["cost_usd"] or 0.0
            for observer in self._observers:
                observer.run_started(remote.job.folder, {**summary, **remote.job.description})
        for number in sorted(set(summary["episode_numbers"]) - self._told):
            # On a network file system the journal may show later than the summary.
            with suppress(LmactError, OSError, ValueError):
                episode = measure_episode(remote.job.folder.journal(number))
                self._told.add(number)
                for observer in self._observers:
                    for _ in range(episode.steps):
                        observer.step_finished()
                    observer.episode_finished(episode)
        if (cost := summary["cost_usd"] or 0.0) != self._cost:
            for observer in self._observers:
                observer.spent(cost - self._cost)
            self._cost = cost

    def leave(self, remote: RemoteJob) -> None:
        if remote is self._remote:
            self._remote = None
            summary = _stored(remote) or remote.job.summary_without_running("it left no summary")
            for observer in self._observers:
                observer.run_finished(remote.job.folder, summary)
