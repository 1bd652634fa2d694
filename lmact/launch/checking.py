"""Checks every job of a sweep before anything is spent."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from lmact.demos.making import Progress, no_progress
from lmact.demos.pool import EmptyPool
from lmact.demos.sources import open_pool
from lmact.errors import ImpossibleSetting, LmactError, redact_tree
from lmact.launch.arguments import Arguments
from lmact.launch.best_prompt import best_prompt
from lmact.launch.edits import warn_if_edited
from lmact.launch.grid import JobConfig, expand
from lmact.launch.jobs import Job
from lmact.launch.launchers import Launcher, read_launcher
from lmact.launch.settings import Settings, read_settings
from lmact.launch.sweep import Sweep
from lmact.policies.in_context import InContext
from lmact.results.folder import RunFolder
from lmact.results.labels import flatten
from lmact.run.planning import Planner
from lmact.run.spec import RunSpec
from lmact.tasks.base import canonical_modality

_log = logging.getLogger(__name__)
_ONE_PER_LAUNCH = ("budget_usd", "output_dir", "wandb")


@contextmanager
def prepared(
    arguments: Arguments, progress: Progress = no_progress, *, to_run: bool = True
) -> Iterator[Sweep]:
    """The sweep, with what cannot exist marked as skipped. Engines are shut down on leaving.

    Unless it is `to_run`, no key is needed.
    """
    configs = expand(arguments)
    settings = [read_settings(config.values) for config in configs]
    launcher = _one_launcher(configs)
    for component in {type(c): c for each in settings for c in (each.task, each.policy)}.values():
        warn_if_edited(component)
    with ExitStack() as engines:
        tasks = list({repr(each.task): each.task for each in settings}.values())
        for task in tasks:
            engines.callback(task.shut_down)
            task.check()
        made = (_job(*pair, progress) for pair in zip(configs, settings, strict=True))
        jobs = _one_job_per_run(made)
        for job in jobs:
            if to_run and job.episodes_left and not job.skipped:
                job.spec.policy.check()
        most_shots: dict[str, int | None] = {}
        for number, job in enumerate(jobs):
            progress("sizing the prompts", number, len(jobs))
            jobs[number] = _sized(job, most_shots, every=not to_run)
        for caution in dict.fromkeys(caution for job in jobs for caution in job.cautions()):
            _log.warning("%s", caution)
        if to_run:
            _check_prices(jobs)
        yield Sweep(jobs=jobs, launcher=launcher, experiment=configs[0].experiment)


def _one_job_per_run(jobs: Iterable[Job]) -> list[Job]:
    kept: dict[RunFolder, Job] = {}
    for job in jobs:
        twin = kept.setdefault(job.folder, job)
        # A `prompt=best` that found no ablation lands on the folder of `prompt=plain`.
        if bool(twin.skipped) != bool(job.skipped):
            _log.warning("Skipped: %s", twin.skipped or job.skipped)
            kept[job.folder] = job if twin.skipped else twin
        elif job.spec.episodes > twin.spec.episodes:
            kept[job.folder] = job
    return list(kept.values())


def _one_launcher(configs: Sequence[JobConfig]) -> Launcher:
    first = configs[0]
    for config in configs:
        for key in _ONE_PER_LAUNCH:
            if config.values.get(key) != first.values.get(key):
                raise LmactError(f"{key} holds for the whole launch: give it one value, no commas.")
        if config.launcher != first.launcher:
            raise LmactError("hydra/launcher and its keys take one value for the whole launch.")
    return read_launcher(first.launcher)


def _job(config: JobConfig, settings: Settings, progress: Progress) -> Job:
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
        concurrency=options.concurrency,
        changed=_labels(config, settings),
    )
    skipped = None
    try:
        spec = replace(spec, modality=task.resolve_modality(options.modality))
        spec.check()
        pool = open_pool(task, spec.modality, options.demos, progress)
        spec = replace(spec, pool=pool, task=pool.adapt(task))
        if settings.best_prompt:
            spec = replace(spec, prompt=best_prompt(spec, options.output_dir))
        spec.sampler.check(spec.shots)
        if options.shots == "max" and not spec.replay:
            most = Planner(spec).most_shots()
            spec = replace(spec, shots=1 << (most.bit_length() - 1) if most else 0)
        spec.check()
    except ImpossibleSetting as error:
        skipped = str(error)
    return Job(spec=spec, options=options, config=_as_run(config, spec), skipped=skipped)


def _labels(config: JobConfig, settings: Settings) -> dict[str, Any]:
    """The changed keys that can change a result."""
    counted = flatten({"task": settings.task.identity(), "model": settings.policy.identity()})
    labels: dict[str, Any] = {}
    for key, value in config.changed.items():
        if _is_unused(settings, key):
            continue
        if f"{key}.content" in counted:
            labels[key] = Path(value).name
        elif key.count(".") > 1 and key.endswith(".name"):
            labels[key.removesuffix(".name")] = value
        elif key in counted or not _is_operational(settings, key):
            labels[key] = counted.get(key, value)
    return labels


def _owner(settings: Settings, group: str) -> Any:
    """The dataclass whose fields are the `task.*` or the `model.*` keys."""
    if group == "task":
        return settings.task
    return settings.policy.model if isinstance(settings.policy, InContext) else settings.policy


def _is_unused(settings: Settings, key: str) -> bool:
    """Whether the identity leaves it out though it is set, like a coach that is switched off."""
    group, name, *_ = key.split(".")
    owner = _owner(settings, group)
    field = owner.__dataclass_fields__.get(name)
    if field is None or callable(field.default_factory):
        return False
    return name not in owner.identity() and getattr(owner, name) != field.default


def _is_operational(settings: Settings, key: str) -> bool:
    group, *steps = key.split(".")
    node = _owner(settings, group)
    for step in steps:
        field = getattr(node, "__dataclass_fields__", {}).get(step)
        if field and field.metadata.get("operational"):
            return True
        node = getattr(node, step, None)
    return False


def _as_run(config: JobConfig, spec: RunSpec) -> dict[str, Any]:
    """The config to store: with what `max`, `best` and the defaults came to, and no secret."""
    prompt = {key: getattr(spec.prompt, key) for key in spec.prompt.__dataclass_fields__}
    settled = {"modality": spec.modality, "shots": spec.shots, "max_steps": spec.max_steps}
    stored: dict[str, Any] = redact_tree({**config.values, **settled, "prompt": prompt})
    return stored


def _sized(job: Job, most_shots: dict[str, int | None], *, every: bool) -> Job:
    """Skips a job that does not fit, and estimates the others. A finished one needs neither.

    `most_shots` keeps that costly search's result for the other jobs of a series.
    """
    if job.skipped or not (every or job.episodes_left):
        return job
    spec, planner = job.spec, Planner(job.spec)
    too_many = planner.first_misfit(spec.shots)
    if every or too_many is not None:
        if (series := job.description["series"]) not in most_shots:
            most_shots[series] = planner.most_shots()
        job = replace(job, most_shots=most_shots[series])
    if every:
        job = replace(job, largest=planner.fit(spec.shots).largest)
    if too_many is None:
        return replace(job, estimate=planner.estimate(job.episodes_left))
    already = f"already at shots={too_many}, " if too_many < spec.shots else ""
    remedy = (
        "no shot count fits" if job.most_shots is None else f"at most shots={job.most_shots} fit"
    )
    return replace(job, skipped=f"{already}{planner.fit(too_many).misfit}; {remedy}")


def _check_prices(jobs: Sequence[Job]) -> None:
    for job in jobs:
        if job.options.budget_usd is not None and job.estimate and job.estimate.cost is None:
            raise LmactError(
                f"budget_usd needs prices, and those of model={job.spec.policy.name} are unknown. "
                "Give model.prices.input and model.prices.output in dollars per million tokens."
            )
