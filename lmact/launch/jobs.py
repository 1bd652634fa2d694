"""One job of a sweep, and all that happens in its run's folder. Cluster jobs enter here too."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from lmact.analysis.diagnosis import diagnose_episode
from lmact.errors import LmactError, redact_tree
from lmact.launch.settings import Options
from lmact.models.base import Size
from lmact.results.folder import DamagedFile, Diagnosis, RunFolder, Summary
from lmact.results.metrics import EpisodeMetrics
from lmact.results.summary import Tally, summarize
from lmact.run.observer import Observer
from lmact.run.planning import Estimate
from lmact.run.runner import Allowance, describe_failure, play_episodes
from lmact.run.spec import RunSpec
from lmact.run.stopping import Stop
from lmact.run.watch import Watch
from lmact.tracking.runs import WandbObserver

_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_SUMMARIES = 1.0


@dataclass(frozen=True, kw_only=True)
class Job:
    spec: RunSpec
    options: Options
    # As it is stored with the run.
    config: dict[str, Any]
    # Why the setting cannot exist, or None.
    skipped: str | None = None
    largest: Size | None = None
    most_shots: int | None = None
    # For the episodes that are left.
    estimate: Estimate | None = None
    allowance: Allowance = field(default_factory=Allowance)

    @cached_property
    def folder(self) -> RunFolder:
        return self.spec.folder(self.options.output_dir.absolute())

    @cached_property
    def description(self) -> dict[str, Any]:
        described: dict[str, Any] = redact_tree(self.spec.description())
        return described

    @cached_property
    def episodes_left(self) -> int:
        """When the sweep was checked."""
        finished = set(self.stored_summary().get("episode_numbers", ()))
        return len(set(range(self.spec.episodes)) - (finished & set(self.folder.episodes())))

    def stored_summary(self) -> Summary:
        """Empty if there is none, or only a damaged one, which the journals will replace."""
        with suppress(DamagedFile):
            return self.folder.read_summary() or {}
        return {}

    def summary_without_running(self, reason: str) -> Summary:
        """How the run stands on disk, for a job that could not start or has died."""
        tally = Tally()
        with suppress(LmactError, OSError):
            tally = Tally.read(self.folder, self.spec.episodes)
        summary = summarize(self.description, tally, reason=reason)
        return {**summary, "folder": str(self.folder.path)}


def run_job(job: Job, stop: Stop, observers: Sequence[Observer] = ()) -> Summary:
    """Brings the run as far as it will go. A failure becomes the summary's status."""
    try:
        if job.skipped:
            return _skip(job)
        with job.folder.locked():
            return _Run(job, stop, [*observers, WandbObserver(job.options.wandb)]).finish()
    except Exception as error:
        reason = describe_failure(error, job.folder.path)
        # Even if its episodes are all there, this launch could not confirm or store the result.
        return {**job.summary_without_running(reason), "status": "incomplete", "reason": reason}
    finally:
        job.spec.task.shut_down()


def _skip(job: Job) -> Summary:
    summary = summarize(job.description, Tally(), reason=job.skipped, skipped=True)
    # Episodes from before a limit was lowered keep their summary.
    if not job.folder.episodes():
        job.folder.write_config(job.config)
        job.folder.write_summary(summary)
    return {**summary, "folder": str(job.folder.path)}


class _Run:
    def __init__(self, job: Job, stop: Stop, observers: Sequence[Observer]) -> None:
        self._job = job
        self._folder = job.folder
        self._stop = stop
        self._observers = observers
        stored = job.stored_summary()
        # Asking for fewer episodes than are stored must not shrink the stored result.
        self._episodes = max(job.spec.episodes, _finished_in_a_row(stored, job.folder))
        self._tally = Tally.read(job.folder, self._episodes)
        versions = {pair for each in self._tally.spending() for pair in each.model_versions}
        self._watch = Watch(stored.get("warnings", ()), versions)
        self._diagnosis: Diagnosis = {}
        with suppress(DamagedFile):
            known = job.folder.read_diagnosis()
            self._diagnosis = {n: known[n] for n in known if n in self._tally.finished}
        self._last_written = -_SECONDS_BETWEEN_SUMMARIES

    def finish(self) -> Summary:
        job, folder = self._job, self._folder
        folder.write_config({**job.config, "episodes": self._episodes})
        for warning in job.spec.pool.warnings:
            self._watch.warn(warning)
        summary = self._store()
        for observer in self._observers:
            observer.run_started(folder, summary)
            for episode in self._tally.finished.values():
                observer.episode_finished(episode)
        reason = None
        try:
            reason = self._play()
            self._tally = Tally.read(folder, self._episodes)
            if job.options.diagnose:
                self._diagnose()
        except Exception as error:
            reason = describe_failure(error, folder.path)
        summary = self._summarize(self._tally, self._episodes, reason)
        try:
            folder.write_summary(summary)
        finally:
            for observer in self._observers:
                observer.run_finished(folder, summary)
        if self._episodes > job.spec.episodes:
            _log.info("%s keeps all its %d episodes.", folder.path, self._episodes)
            summary = self._summarize(
                Tally.read(folder, job.spec.episodes), job.spec.episodes, reason
            )
        return {**summary, "folder": str(folder.path)}

    def _play(self) -> str | None:
        missing = [n for n in range(self._episodes) if n not in self._tally.finished]
        if not missing or self._stop.reason:
            return self._stop.reason
        return play_episodes(
            self._job.spec,
            self._folder,
            missing,
            allowance=self._job.allowance,
            stop=self._stop,
            watch=self._watch,
            on_step=self._on_step,
            on_episode=self._on_episode,
        )

    def _on_step(self) -> None:
        for observer in self._observers:
            observer.step_finished()

    def _on_episode(self, episode: EpisodeMetrics) -> None:
        self._tally.finished[episode.episode] = episode
        for observer in self._observers:
            observer.episode_finished(episode)
        if time.monotonic() - self._last_written >= _SECONDS_BETWEEN_SUMMARIES:
            self._store()

    def _diagnose(self) -> None:
        missing = sorted(self._tally.finished.keys() - self._diagnosis.keys())
        try:
            for done, episode in enumerate(missing):
                if self._stop.reason:
                    break
                for observer in self._observers:
                    observer.diagnosing(done, len(missing))
                self._diagnosis[episode] = diagnose_episode(self._job.spec, self._folder, episode)
        except Exception as error:
            _log.warning("No diagnosis: %s", describe_failure(error, self._folder.path))
        if missing:
            self._folder.write_diagnosis(self._diagnosis)

    def _store(self) -> Summary:
        summary = self._summarize(self._tally, self._episodes, None)
        self._folder.write_summary(summary)
        self._last_written = time.monotonic()
        return summary

    def _summarize(self, tally: Tally, episodes: int, reason: str | None) -> Summary:
        # A mean over only some episodes would pass for the run's.
        diagnosed = tally.finished.keys() <= self._diagnosis.keys()
        return summarize(
            {**self._job.description, "episodes": episodes},
            tally,
            reason=reason,
            warnings=self._watch.warnings,
            diagnosis=self._diagnosis if diagnosed else None,
        )


def _finished_in_a_row(stored: Summary, folder: RunFolder) -> int:
    finished = set(stored.get("episode_numbers", ())) & set(folder.episodes())
    return next(number for number in range(len(finished) + 1) if number not in finished)
