"""What the SLURM and local launchers share: handing out jobs, and waiting for their results."""

import json
import logging
import sys
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from lmact.errors import LmactError
from lmact.files import write_atomically
from lmact.launch.cluster.packing import WITHHELD, pack
from lmact.launch.cluster.ticket import ABANDON, Ticket
from lmact.launch.jobs import Job, run_job
from lmact.results.folder import Summary
from lmact.results.metrics import measure_episode
from lmact.run.observer import Observer
from lmact.run.stopping import Stop
from lmact.tracking.contents import run_name

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.1
_SECONDS_BETWEEN_READS = 1.0


@dataclass(eq=False)
class Errand:
    """A job in another process."""

    job: Job
    ticket: Ticket
    running: bool = False
    # Once it is over: what to say if it left no result.
    ended: str | None = None


class Dispatch(ABC):
    """The processes of one launch."""

    errands: list[Errand]

    @abstractmethod
    def update(self, stop: Stop) -> None:
        """Brings `running` and `ended` up to date. After a stop, no further job may start."""


def needs_a_process(job: Job) -> bool:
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


def write_errands(jobs: Sequence[Job], folder: Path) -> tuple[list[Errand], dict[str, str]]:
    """Also returns what must be added to the jobs' environment."""
    errands = [Errand(job, Ticket(folder, number)) for number, job in enumerate(jobs)]
    withheld: list[str] = []
    for errand in errands:
        write_atomically(errand.ticket.job_path, pack(errand.job, withheld))
    if errands:
        search_path = [str(Path(each).absolute()) for each in sys.path]
        write_atomically(errands[0].ticket.search_path, json.dumps(search_path))
        errands[0].ticket.order_path.touch()
    return errands, {WITHHELD: json.dumps(withheld)}


def see_through(
    jobs: Sequence[Job], dispatch: Dispatch, stop: Stop, observers: Sequence[Observer]
) -> list[Summary]:
    """Waits for the dispatched jobs. The others have nothing to play, and are settled here."""
    waiting = list(dispatch.errands)
    sent = {errand.job.folder for errand in waiting}
    own = [job for job in jobs if job.folder not in sent]
    summaries = {}
    spotlight = _Spotlight(observers)
    warned: set[str] = set()
    ordered = None
    while waiting or own:
        if (order := ABANDON if stop.abandoned else stop.reason) != ordered:
            _give_order(waiting, ordered := order)
        dispatch.update(stop)
        for errand in [errand for errand in waiting if errand.ended]:
            waiting.remove(errand)
            spotlight.leave(errand)
            summaries[errand.job.folder] = summary = _collect(errand, warned)
            name, done = run_name(summary), len(sent) - len(waiting)
            _log.info("[%d/%d] %s: %s", done, len(sent), name, summary["status"])
        spotlight.show(waiting)
        if own:
            job = own.pop(0)
            stopped = None if job.skipped else stop.reason
            summaries[job.folder] = (
                job.summary_without_running(stopped) if stopped else run_job(job, stop)
            )
        elif waiting:
            time.sleep(_POLL_SECONDS)
    return [summaries[job.folder] for job in jobs]


def _give_order(errands: Iterable[Errand], order: str | None) -> None:
    for path in {errand.ticket.order_path for errand in errands}:
        try:
            path.write_text(order or "")
        except OSError as error:
            _log.warning("Cannot tell the jobs to stop (%s). Ctrl-C again ends them.", error)


def _collect(errand: Errand, warned: set[str]) -> Summary:
    result = errand.ticket.result() or {"summary": None, "reason": errand.ended, "warnings": []}
    for warning in result["warnings"]:
        if warning not in warned:
            warned.add(warning)
            _log.warning("%s", warning)
    job, summary = errand.job, result["summary"]
    # A job that an earlier launch submitted may have been asked for another number of episodes.
    if summary and summary["episodes"] == job.spec.episodes:
        return dict(summary)
    return job.summary_without_running(
        result["reason"] or "a job of an earlier launch ran it with fewer episodes"
    )


def _stored(errand: Errand) -> Summary:
    """On NFS, reading a file while another machine replaces it can fail."""
    with suppress(OSError):
        return errand.job.stored_summary()
    return {}


class _Spotlight:
    """Observers hear of one run at a time: the first that is running, as its folder shows it."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        self._observers = observers
        self._errand: Errand | None = None
        self._told: set[int] = set()
        self._next_read = 0.0

    def show(self, errands: Sequence[Errand]) -> None:
        if self._errand and not self._errand.running:
            self.leave(self._errand)
        if not self._observers or time.monotonic() < self._next_read:
            return
        self._next_read = time.monotonic() + _SECONDS_BETWEEN_READS
        errand = self._errand or next((each for each in errands if each.running), None)
        if errand is None or not (summary := _stored(errand)):
            return
        if self._errand is None:
            self._errand, self._told = errand, set()
            for observer in self._observers:
                observer.run_started(errand.job.folder, {**summary, **errand.job.description})
        for number in sorted(set(summary["episode_numbers"]) - self._told):
            # On a network file system the journal may show later than the summary.
            with suppress(LmactError, OSError, ValueError):
                episode = measure_episode(errand.job.folder.journal(number))
                self._told.add(number)
                for observer in self._observers:
                    for _ in range(episode.steps):
                        observer.step_finished()
                    observer.episode_finished(episode)

    def leave(self, errand: Errand) -> None:
        if errand is self._errand:
            self._errand = None
            for observer in self._observers:
                observer.run_finished(errand.job.folder, _stored(errand))
