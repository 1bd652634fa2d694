"""One job of a sweep, and all that happens in its run's folder. Cluster jobs enter here too."""

import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from lmact.code import fixed_code
from lmact.cost.episodes import EpisodeCost
from lmact.cost.forecasts import Forecast
from lmact.cost.pilots import find_pilot
from lmact.cost.plans import Plan
from lmact.errors import LmactError, redact_tree
from lmact.models.base import CACHE_IDLE_SECONDS, Size
from lmact.results.folder import DamagedFile, Diagnosis, RunFolder
from lmact.results.loading import NO_JOURNALS, lacks_journals, lost_episodes
from lmact.results.metrics import EpisodeMetrics, total_cost
from lmact.results.observer import Observer
from lmact.results.precision import StoppingRule
from lmact.results.provenance import write_provenance
from lmact.results.reasons import Reason
from lmact.results.schema import RunDescription, Summary
from lmact.results.summary import Tally, count_readable, summarize
from lmact.run.budget import Hold
from lmact.run.changes import provenance_of
from lmact.run.diagnosis import diagnose_episode, lacks_measures
from lmact.run.finetuning import trained
from lmact.run.monitor import RunMonitor
from lmact.run.runner import Allowance, Hooks, describe_failure, play_episodes
from lmact.run.spec import RunSpec
from lmact.run.stopping import Stop, Stopped
from lmact.run.stored_config import config_of
from lmact.tracking.hooks import WandbObserver

_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_SUMMARIES = 1.0
_SECONDS_BETWEEN_COSTS = 5.0


@dataclass(frozen=True, kw_only=True)
class Job:
    spec: RunSpec
    # Why the setting cannot exist, or None.
    skipped: str | None = None
    largest: Size | None = None
    most_shots: int | None = None
    # For the episodes that are left.
    plan: Plan | None = None
    forecast: Forecast | None = None
    # Only where there is a cap, and something to pay for.
    episode_cost: EpisodeCost | None = None
    allowance: Allowance = field(default_factory=Allowance)

    @cached_property
    def folder(self) -> RunFolder:
        return self.spec.folder

    @cached_property
    def config(self) -> dict[str, Any]:
        return config_of(self.spec)

    @cached_property
    def description(self) -> RunDescription:
        described: RunDescription = redact_tree(self.spec.description())
        return described

    @property
    def episodes_left(self) -> int:
        """How many of those allowed the journals lacked when this was first asked."""
        return len(self.allowance.allowed(self._on_disk[0]))

    @property
    def caps(self) -> dict[str, float]:
        """The budgets that are set, by their keys."""
        caps = {key: getattr(self.spec, key) for key in ("budget_usd", "total_budget_usd")}
        return {key: cap for key, cap in caps.items() if cap is not None}

    def cautions(self) -> list[str]:
        """What to warn of before the job spends anything."""
        if self.skipped:
            return []
        models = self.spec.policy.models().values() if self.plan else ()
        found = [caution for model in models for caution in model.billing.cautions()]
        if self.plan and self.plan.outgrown:
            found.append(
                "If every reply is as long as it may be, a conversation outgrows the context, and "
                f"its episode has no score: {self.plan.outgrown}."
            )
        if problem := self._on_disk[1]:
            found.append(f"{self.folder.path}: {problem}")
        return found

    def stored_summary(self) -> Summary | None:
        """The summary on disk, or None if it is missing or damaged."""
        with suppress(DamagedFile):
            return self.folder.read_summary()
        return None

    def skipped_summary(self) -> Summary:
        summary = summarize(self.description, Tally(), reason=self.skipped, skipped=True)
        return {**summary, "folder": str(self.folder.path)}

    def summary_without_running(self, reason: str) -> Summary:
        """How the run stands on disk, for a job that could not start or has died."""
        tally = Tally()
        with suppress(LmactError, OSError):
            tally = Tally.read(self.folder, self.description).first(self.spec.episodes)
            for episode in _unconfirmed(self.stored_summary(), tally):
                del tally.finished[episode]
        summary = summarize(self.description, tally, reason=reason)
        return {**summary, "folder": str(self.folder.path)}

    @cached_property
    def _on_disk(self) -> tuple[list[int], str | None]:
        """The episodes that are left, and what is amiss with the stored ones."""
        stored = self.stored_summary()
        if lacks_journals(self.folder, stored):
            return [], NO_JOURNALS
        try:
            tally = Tally.read(self.folder, self.description)
        except LmactError as error:
            # Running the job will refuse it, and nothing will be sent.
            return [], str(error)
        return tally.missing(self.description), lost_episodes(stored, tally)


def run_job(job: Job, stop: Stop, observers: Sequence[Observer] = ()) -> Summary:
    """Brings the run as far as it will go. A failure becomes the summary's status."""
    try:
        if job.skipped:
            return _skip(job)
        if finished := _finished_and_read_only(job):
            return finished
        with fixed_code(), job.folder.locked():
            if (stored := job.stored_summary()) and lacks_journals(job.folder, stored):
                return _kept(job, stored)
            return _Run(job, stop, [*observers, WandbObserver(job.spec.wandb)]).finish()
    except Exception as error:
        reason = describe_failure(error, job.folder.path)
        # Even if its episodes are all there, this launch could not confirm or store the result.
        return {
            **job.summary_without_running(reason),
            "status": "incomplete",
            "reason": str(reason),
            "causes": list(reason.causes),
        }
    finally:
        job.spec.task.shut_down()


def _finished_and_read_only(job: Job) -> Summary | None:
    """The result of a run that has nothing left to play, in a folder that cannot be written."""
    if not job.folder.path.is_dir() or os.access(job.folder.path, os.W_OK):
        return None
    stored = job.stored_summary()
    if stored and lacks_journals(job.folder, stored):
        return _kept(job, stored)
    summary = job.summary_without_running(f"{job.folder.path} is read-only")
    if stored and summary["scores"] == stored["scores"]:
        summary["warnings"], summary["diagnosis"] = stored["warnings"], stored["diagnosis"]
    return summary


def _skip(job: Job) -> Summary:
    summary = summarize(job.description, Tally(), reason=job.skipped, skipped=True)
    # A result from before a limit was lowered keeps its summary.
    if not (job.folder.episodes() or lacks_journals(job.folder, job.stored_summary())):
        job.folder.write_config(job.config)
        job.folder.write_summary(summary)
    return {**summary, "folder": str(job.folder.path)}


def _kept(job: Job, stored: Summary) -> Summary:
    summary: Summary = {**stored, "warnings": [*stored["warnings"], NO_JOURNALS]}
    precise = (stored.get("precision") or 0) <= (job.spec.precision or 0)
    if stored["status"] == "complete" and stored["episodes"] >= job.spec.episodes and precise:
        return summary
    return {
        **summary,
        "episodes": job.spec.episodes,
        "status": "incomplete",
        "reason": NO_JOURNALS,
        "causes": ["error"],
    }


def _unconfirmed(stored: Summary | None, tally: Tally) -> list[int]:
    """The journals that do not name their run, and that the summary does not know."""
    known = dict(zip(stored["episode_numbers"], stored["scores"], strict=True)) if stored else {}
    return sorted(n for n in tally.unnamed if known.get(n) != tally.finished[n].score)


def _to_store(asked: RunDescription, stored: Summary | None, tally: Tally) -> RunDescription:
    """Asking for fewer episodes than are stored, or less precision, must not shrink the result."""
    if not asked["precision"]:
        return {**asked, "episodes": max(asked["episodes"], tally.finished_in_a_row())}
    # Episodes that were only under way when the run reached its precision were never counted.
    counted = min(tally.episodes_wanted(stored) if stored else 0, tally.finished_in_a_row())
    if not stored or counted <= tally.episodes_wanted(asked):
        return asked
    episodes = counted if tally.missing(stored) else stored["episodes"]
    return {**asked, "episodes": episodes, "precision": stored.get("precision")}


class _Run:
    def __init__(self, job: Job, stop: Stop, observers: Sequence[Observer]) -> None:
        self._job = job
        self._folder = job.folder
        self._stop = stop
        self._observers = observers
        self._stored = job.stored_summary()
        self._read_journals()
        self._description = _to_store(job.description, self._stored, self._tally)
        self._rule = StoppingRule.of(job.description)
        self._enough = Stop(parent=stop)
        versions = {pair for each in self._tally.spending() for pair in each.model_versions}
        warnings = self._stored["warnings"] if self._stored else []
        self._monitor = RunMonitor(warnings, versions, self._on_warning)
        self._diagnosis: Diagnosis = {}
        with suppress(DamagedFile):
            known = job.folder.read_diagnosis()
            self._diagnosis = {n: known[n] for n in known if n in self._tally.finished}
        self._last_written = -_SECONDS_BETWEEN_SUMMARIES
        self._cost = total_cost(each.cost_usd for each in self._tally.spending())

    def finish(self) -> Summary:
        job, folder = self._job, self._folder
        # A cluster's job may reach a server that its launcher could not.
        provenance = provenance_of(job.spec)
        self._check_stored()
        write_provenance(folder, provenance)
        goal = {key: self._description.get(key) for key in ("episodes", "precision")}
        folder.write_config(job.config | goal)
        for warning in job.spec.pool.warnings:
            self._monitor.warn(warning)
        summary = self._store()
        for observer in self._observers:
            observer.run_started(folder, summary)
            for episode in self._counted().values():
                observer.episode_finished(episode)
        reason = None
        try:
            if missing := self._tally.missing(self._description):
                reason = self._stop.reason or self._play(missing)
                self._read_journals()
            if job.spec.diagnose:
                self._diagnose()
        except Exception as error:
            reason = describe_failure(error, folder.path)
        summary = self._summarize(self._tally, self._description, reason)
        try:
            folder.write_summary(summary)
        finally:
            for observer in self._observers:
                observer.run_finished(folder, summary)
        if self._description != job.description:
            _log.info("%s keeps all its %d episodes.", folder.path, summary["episodes_completed"])
            asked = self._tally.first(self._tally.episodes_wanted(job.description))
            summary = self._summarize(asked, job.description, reason)
        return {**summary, "folder": str(folder.path)}

    def _read_journals(self) -> None:
        self._tally = Tally.read(self._folder, self._job.description)

    def _counted(self) -> dict[int, EpisodeMetrics]:
        return self._tally.first(self._tally.episodes_wanted(self._description)).finished

    def _check_stored(self) -> None:
        """Refuses journals of another run, and keeps a summary that the journals contradict."""
        job, folder = self._job, self._folder
        if unconfirmed := _unconfirmed(self._stored, self._tally):
            monitor = RunMonitor((), ())
            if reason := play_episodes(job.spec, folder, unconfirmed, self._stop, monitor):
                raise LmactError(reason)
        path = folder.path / "summary.json"
        if lost_episodes(self._stored, self._tally) or (path.exists() and not self._stored):
            kept = path.rename(path.with_name(f"summary-{time.strftime('%Y%m%d-%H%M%S')}.json"))
            _log.warning("The summary is rebuilt from the journals. The old one is now %s.", kept)

    def _play(self, missing: Sequence[int]) -> str | None:
        allowance = self._job.allowance
        allowed = allowance.allowed(missing)
        if allowed and (reason := self._play_allowed(allowed)):
            return reason
        if len(allowed) == len(missing) or not (cap := allowance.shared_cap):
            return None
        return Reason(f"{cap} is shared evenly among the sweep's runs", cap.key)

    def _play_allowed(self, missing: Sequence[int]) -> str | None:
        job = self._job
        versions = {v for each in self._tally.spending() for _, v in each.model_versions}
        try:
            spec = trained(
                job.spec,
                job.folder,
                job.spec.output_dir,
                versions,
                self._stop,
                self._on_training,
            )
        except Stopped:
            return self._stop.reason
        plan, share = job.plan, job.allowance.rate_share
        if plan and plan.seconds_per_step:
            spec = replace(spec, concurrency=plan.episodes_at_once(spec.concurrency, share))
            if (seconds := plan.seconds_per_step / share) > CACHE_IDLE_SECONDS:
                self._monitor.warn(
                    f"This job's share of the rate limits allows a step every {seconds:.0f} s, and "
                    "a provider's cache may expire in between. Run fewer jobs at a time."
                )
        return play_episodes(
            spec,
            self._folder,
            missing,
            self._enough,
            self._monitor,
            allowance=self._job.allowance,
            hooks=Hooks(
                worth_starting=self._worth_starting,
                to_hold=self._to_hold(),
                on_cost=self._on_cost,
                on_step=self._on_step,
                on_episode=self._on_episode,
                on_interrupt=lambda: self._stop.request("interrupted"),
            ),
        )

    def _to_hold(self) -> Callable[[int], Hold] | None:
        job = self._job
        if not (price := job.episode_cost):
            return None
        pilot = not self._tally.finished and find_pilot(job.folder, job.description, job.config)
        similar = pilot.episodes if pilot and pilot.same_length else []
        return lambda episode: price.to_hold(self._tally, episode, similar)

    def _worth_starting(self, episode: int) -> bool:
        return not self._rule or episode < self._rule.worth_starting(self._tally.scores_in_a_row())

    def _on_warning(self) -> None:
        """Stores the summary, where a launcher in another process reads the new warning."""
        with suppress(OSError, LmactError):
            self._read_journals()
            self._store()

    def _on_training(self, done: int, total: int, loss: float) -> None:
        for observer in self._observers:
            observer.training(done, total, loss)

    def _on_cost(self, usd: float) -> None:
        self._cost = total_cost([self._cost, usd])
        for observer in self._observers:
            observer.spent(usd)
        if time.monotonic() - self._last_written >= _SECONDS_BETWEEN_COSTS:
            with suppress(OSError):
                self._store()

    def _on_step(self) -> None:
        for observer in self._observers:
            observer.step_finished()

    def _on_episode(self, episode: EpisodeMetrics) -> None:
        self._tally.finished[episode.episode] = episode
        if self._rule and self._rule.settled_at(self._tally.scores_in_a_row()):
            self._enough.request("the precision is reached")
        for observer in self._observers:
            observer.episode_finished(episode)
        if time.monotonic() - self._last_written >= _SECONDS_BETWEEN_SUMMARIES:
            self._store()

    def _diagnose(self) -> None:
        missing = [
            number
            for number, episode in sorted(self._counted().items())
            if number not in self._diagnosis
            or count_readable(episode, self._diagnosis) is None
            or lacks_measures(self._diagnosis[number])
        ]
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
        summary = self._summarize(self._tally, self._description, None)
        # The tally lacks the calls of the episodes under way.
        if summary["cost_usd"] is not None:
            summary["cost_usd"] = self._cost
        self._folder.write_summary(summary)
        self._last_written = time.monotonic()
        return summary

    def _summarize(self, tally: Tally, description: RunDescription, reason: str | None) -> Summary:
        # A mean over only some episodes would pass for the run's.
        counted = tally.first(tally.episodes_wanted(description)).finished
        diagnosed = counted.keys() <= self._diagnosis.keys()
        return summarize(
            description,
            tally,
            reason=reason,
            warnings=self._monitor.warnings,
            diagnosis=self._diagnosis if diagnosed else None,
        )
