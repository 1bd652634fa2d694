"""Turns a sweep's specs into jobs, and checks every one before anything is spent."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from lmact.code import fixed_code
from lmact.demos.making import Progress, no_progress
from lmact.errors import ImpossibleSetting, LmactError
from lmact.jobs import Job
from lmact.launch.best_prompt import with_best_prompt
from lmact.launch.demonstrations import check_borrowed, check_padding
from lmact.launch.sizing import check_precision, check_prices, sized
from lmact.results.folder import RunFolder
from lmact.run.changes import StoredRuns
from lmact.run.dry_run import DryRun
from lmact.run.finetuning import check_training
from lmact.run.pools import open_demonstrations
from lmact.run.spec import RunSpec
from lmact.system import cache_dir

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PreparedSweep:
    # One for each run.
    jobs: list[Job]
    # One for each spec, before those for the same run were merged.
    unmerged: list[Job]


@contextmanager
def prepared(
    specs: Sequence[RunSpec], progress: Progress = no_progress, *, to_run: bool = True
) -> Iterator[PreparedSweep]:
    """The jobs, with what cannot exist marked as skipped. Engines are shut down on leaving.

    Unless they are `to_run`, no key and no server is needed.
    """
    if not any(spec.method for spec in specs) and any(map(_sets_method, specs)):
        _log.warning("method is for language models, and has no effect on these policies.")
    with fixed_code(), ExitStack() as engines:
        with explaining_the_cache():
            for task in {repr(spec.task): spec.task for spec in specs}.values():
                engines.callback(task.shut_down)
                task.check()
            unmerged = [make_job(spec, progress) for spec in specs]
        stored = StoredRuns()
        unmerged = [_beside_stored_runs(job, stored, to_run=to_run) for job in unmerged]
        jobs = _one_job_per_run(unmerged)
        check_precision(jobs)
        for job in jobs:
            if to_run and job.episodes_left and not job.skipped:
                job.spec.policy.check()
        most_shots: dict[str, int | None] = {}
        for number, job in enumerate(jobs):
            progress("sizing the prompts", number, len(jobs))
            jobs[number] = sized(job, most_shots, every=not to_run)
        for caution in dict.fromkeys(caution for job in jobs for caution in job.cautions()):
            _log.warning("%s", caution)
        if to_run:
            check_prices(jobs)
        yield PreparedSweep(jobs=jobs, unmerged=unmerged)


def make_job(spec: RunSpec, progress: Progress = no_progress) -> Job:
    """Opens the pool, and settles `shots=max` and `prompt=best`."""
    try:
        spec = replace(spec, modality=spec.task.resolve_modality(spec.modality))
        spec.check()
        pool = open_demonstrations(spec, progress)
        spec = replace(spec, pool=pool, task=pool.adapt(spec.task))
        if spec.best_prompt:
            spec = with_best_prompt(spec)
        spec.sampler.check(spec.shots)
        check_borrowed(spec)
        if not spec.most_shots or not spec.policy.shows_padding:
            check_padding(spec)
        if spec.most_shots:
            most = DryRun(replace(spec)).most_shots() or 0
            if most and spec.policy.most_shown is None:
                most = 1 << (most.bit_length() - 1)
            spec = replace(spec, shots=most)
            spec.sampler.check(most)
            check_padding(spec)
        spec.check()
        check_training(spec)
    except ImpossibleSetting as error:
        return Job(spec=spec, skipped=str(error))
    return Job(spec=spec)


@contextmanager
def playable(spec: RunSpec, progress: Progress = no_progress) -> Iterator[RunSpec]:
    """One run, settled for use outside a launch. Raises `ImpossibleSetting` if it cannot exist."""
    try:
        with explaining_the_cache():
            spec.task.check()
            job = make_job(spec, progress)
        if job.skipped:
            raise ImpossibleSetting(f"These settings cannot be played: {job.skipped}.")
        yield job.spec
    finally:
        spec.task.shut_down()


@contextmanager
def explaining_the_cache() -> Iterator[None]:
    """Names the remedy when the cache cannot be written, as in a read-only home."""
    try:
        yield
    except OSError as error:
        path, folder = str(error.filename), str(cache_dir())
        if not (path.startswith(folder) or folder.startswith(path)):
            raise
        raise LmactError(
            f"Cannot write to the cache, {folder}: {error.strerror}. Export LMACT_CACHE=DIR with "
            "a folder that you can write to."
        ) from None


def _beside_stored_runs(job: Job, stored: StoredRuns, *, to_run: bool) -> Job:
    if job.skipped:
        return job
    try:
        spec = stored.resolve(job.spec)
    except LmactError as error:
        if to_run:
            raise
        _log.warning("%s The plan is for a new run.", error)
        return job
    if to_run:
        stored.check_servers(spec)
    return job if spec is job.spec else replace(job, spec=spec)


def _sets_method(spec: RunSpec) -> bool:
    return any(key.partition(".")[0] == "method" for key in spec.source.overrides)


def _one_job_per_run(jobs: Sequence[Job]) -> list[Job]:
    """For each run, the job that asks for the most."""
    kept: dict[RunFolder, Job] = {}
    for job in jobs:
        twin = kept.setdefault(job.folder, job)
        # A `prompt=best` that found no ablation lands on the folder of `prompt=plain`.
        if bool(twin.skipped) != bool(job.skipped):
            _log.warning("Skipped: %s", twin.skipped or job.skipped)
            if twin.skipped:
                kept[job.folder] = job
        elif _demand(job) > _demand(twin):
            kept[job.folder] = job
    return list(kept.values())


def _demand(job: Job) -> tuple[int, float]:
    return job.spec.episodes, -(job.spec.precision or 0)
