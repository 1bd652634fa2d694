"""Turns a sweep's configs into jobs, and checks every one before anything is spent."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, is_dataclass, replace
from functools import cache
from typing import Any

import yaml

from lmact.code import fixed_code
from lmact.demos.making import Progress, no_progress
from lmact.demos.pool import EmptyPool
from lmact.demos.sources import open_pool
from lmact.errors import ImpossibleSetting, LmactError, redact_tree
from lmact.launch.arguments import Arguments
from lmact.launch.best_prompt import with_best_prompt
from lmact.launch.grid import JobConfig, expand
from lmact.launch.labels import labels_for
from lmact.launch.settings import Settings, read_settings
from lmact.launch.sizing import check_precision, check_prices, sized
from lmact.policies.method import method_of
from lmact.results.folder import RunFolder
from lmact.run.changes import StoredRuns
from lmact.run.finetuning import check_training
from lmact.run.jobs import Job
from lmact.run.planning import Planner
from lmact.run.spec import RunSpec
from lmact.system import CONF, cache_dir
from lmact.tasks.base import canonical_modality

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class CheckedSweep:
    # One for each run, and the config that it came from.
    jobs: list[Job]
    configs: list[JobConfig]
    # One for each config that was checked, before those for the same run were merged.
    unmerged: list[Job]


def prepared(
    arguments: Arguments, progress: Progress = no_progress, *, to_run: bool = True
) -> AbstractContextManager[CheckedSweep]:
    """The checked jobs of a command line, without launching them."""
    return checked(expand(arguments), progress, to_run=to_run)


@contextmanager
def checked(
    configs: Sequence[JobConfig], progress: Progress, *, to_run: bool = True
) -> Iterator[CheckedSweep]:
    """The jobs, with what cannot exist marked as skipped. Engines are shut down on leaving.

    Unless they are `to_run`, no key is needed.
    """
    settings = [read_settings(config.values) for config in configs]
    if not any(method_of(each.policy) for each in settings) and any(map(_sets_method, configs)):
        _log.warning("method is for language models, and has no effect on these policies.")
    with fixed_code(), ExitStack() as engines:
        with explaining_the_cache():
            for task in {repr(each.task): each.task for each in settings}.values():
                engines.callback(task.shut_down)
                task.check()
            unmerged = [make_job(*pair, progress) for pair in zip(configs, settings, strict=True)]
        stored = cache(StoredRuns)
        for index, job in enumerate(unmerged):
            runs = stored(job.options.output_dir, job.options.on_change)
            unmerged[index] = _beside_stored_runs(job, configs[index], runs, to_run=to_run)
        kept = _one_job_per_run(unmerged)
        jobs = [unmerged[index] for index in kept]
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
        yield CheckedSweep(jobs=jobs, configs=[configs[i] for i in kept], unmerged=unmerged)


def _beside_stored_runs(job: Job, config: JobConfig, stored: StoredRuns, *, to_run: bool) -> Job:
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
    return job if spec is job.spec else replace(job, spec=spec, config=_as_run(config, spec))


@contextmanager
def explaining_the_cache() -> Iterator[None]:
    """Names the remedy when the cache cannot be written, as in a read-only home."""
    try:
        yield
    except OSError as error:
        path, cache = str(error.filename), str(cache_dir())
        if not (path.startswith(cache) or cache.startswith(path)):
            raise
        raise LmactError(
            f"Cannot write to the cache, {cache}: {error.strerror}. Export LMACT_CACHE=DIR with "
            "a folder that you can write to."
        ) from None


def _sets_method(config: JobConfig) -> bool:
    return any(key.partition(".")[0] == "method" for key in config.overrides)


def _one_job_per_run(jobs: Sequence[Job]) -> list[int]:
    """The positions of the jobs to keep: for each run, the one with the most episodes."""
    kept: dict[RunFolder, int] = {}
    for index, job in enumerate(jobs):
        twin = jobs[kept.setdefault(job.folder, index)]
        # A `prompt=best` that found no ablation lands on the folder of `prompt=plain`.
        if bool(twin.skipped) != bool(job.skipped):
            _log.warning("Skipped: %s", twin.skipped or job.skipped)
            if twin.skipped:
                kept[job.folder] = index
        elif _demand(job) > _demand(twin):
            kept[job.folder] = index
    return list(kept.values())


def _demand(job: Job) -> tuple[int, float]:
    return job.spec.episodes, -(job.options.precision or 0)


def make_job(config: JobConfig, settings: Settings, progress: Progress) -> Job:
    """Opens the pool, and settles `shots=max` and `prompt=best`."""
    task, options = settings.task, settings.options
    spec = RunSpec(
        task=task,
        policy=settings.policy,
        pool=EmptyPool(),
        modality=canonical_modality(options.modality or next(iter(task.modalities))),
        prompt=settings.prompt,
        demos=options.demos,
        shots=int(options.replay) if options.shots == "max" else options.shots,
        episodes=options.episodes,
        max_steps=options.max_steps or task.max_steps,
        seed=options.seed,
        replay=options.replay,
        tag=options.tag,
        trials=options.trials,
        label=options.label,
        concurrency=options.concurrency,
        changed=labels_for(config.changed, settings),
        given=_given(config),
    )
    skipped = None
    try:
        spec = replace(spec, modality=task.resolve_modality(options.modality))
        spec.check()
        pool = open_pool(task, spec.modality, options.demos, progress)
        spec = replace(spec, pool=pool, task=pool.adapt(task))
        if settings.best_prompt:
            spec = with_best_prompt(spec, options.output_dir)
        spec.sampler.check(spec.shots)
        if options.shots == "max" and not spec.replay:
            most = Planner(replace(spec)).most_shots() or 0
            if most and spec.policy.most_shown is None:
                most = 1 << (most.bit_length() - 1)
            spec = replace(spec, shots=most)
            spec.sampler.check(most)
        spec.check()
        check_training(spec)
    except ImpossibleSetting as error:
        skipped = str(error)
    return Job(spec=spec, options=options, config=_as_run(config, spec), skipped=skipped)


def _given(config: JobConfig) -> frozenset[str]:
    """The keys that the user set, under the names that they have in an identity."""
    given = {
        re.sub(r"(?<=^method\.wording)\..*", "", key)
        for key in (*config.overrides, *config.changed)
    }
    if config.values["prompt"].get("wording") != default_wording():
        given.add("wording")
    return frozenset(given)


def _as_run(config: JobConfig, spec: RunSpec) -> dict[str, Any]:
    """The config to store: with what `max`, `best` and the defaults came to, and no secret."""
    prompt = {key: getattr(spec.prompt, key) for key in spec.prompt.__dataclass_fields__}
    settled = {"modality": spec.modality, "shots": spec.shots, "max_steps": spec.max_steps}
    settled["seed"] = spec.seed
    settled["method"] = config.values["method"] if spec.method else None
    components = {"task": spec.task, "model": spec.method.model if spec.method else spec.policy}
    for group, component in {**components, "method": spec.method}.items() if spec.continues else ():
        if component:
            settled[group] = _as_played(config.values[group], component)
    stored: dict[str, Any] = redact_tree({**config.values, **settled, "prompt": prompt})
    return stored


def _as_played(node: dict[str, Any], component: object) -> dict[str, Any]:
    """A config node with the plain settings that a continued run has taken over."""
    played = dict(node)
    for key, value in node.items():
        own = getattr(component, key, value)
        if is_dataclass(own) and isinstance(value, dict):
            played[key] = _as_played(value, own)
        elif isinstance(own, str | int | float | None):
            played[key] = own
    return played


@cache
def default_wording() -> Any:
    return yaml.safe_load((CONF / "prompt" / "wording" / "default.yaml").read_bytes())
