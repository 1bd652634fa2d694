"""Measures each job's prompts against its model's limits, and estimates its cost."""

from collections.abc import Sequence
from dataclasses import replace

from lmact.errors import ImpossibleSetting, LmactError
from lmact.results.precision import unit_of
from lmact.results.summary import Tally
from lmact.run.jobs import Job
from lmact.run.needs import EpisodePrice
from lmact.run.pilots import find_pilot
from lmact.run.planning import Planner
from lmact.run.projection import Projection, project


def sized(job: Job, most_shots: dict[str, int | None], *, every: bool) -> Job:
    """Skips a job that does not fit, and estimates the others. A finished one needs neither.

    `most_shots` keeps that costly search's result for the other jobs of a series.
    """
    if job.skipped or not (every or job.episodes_left):
        return job
    # A copy, so that what planning caches is not kept for every job of the sweep.
    spec, planner = job.spec, Planner(replace(job.spec))
    too_many = planner.dry_run.first_too_large(spec.shots)
    if every or too_many is not None:
        if (series := job.description["series"]) not in most_shots:
            most_shots[series] = planner.dry_run.most_shots()
        job = replace(job, most_shots=most_shots[series])
    if every:
        job = replace(job, largest=planner.dry_run.fit(spec.shots).largest)
    if too_many is None:
        try:
            estimate = planner.estimate(job.episodes_left)
        except ImpossibleSetting as error:
            return replace(job, skipped=str(error))
        # The fit is tried on a few demonstrations where a method fills its prompts by itself.
        sizes = filter(None, [job.largest, job.largest and estimate.largest])
        largest = max(sizes, key=lambda size: size.tokens, default=None)
        projection = _projection(job, planner) if every or estimate.requests else None
        price = EpisodePrice.of(replace(spec), estimate) if job.caps else None
        return replace(job, estimate=estimate, largest=largest, projection=projection, price=price)
    already = f"already at shots={too_many}, " if too_many < spec.shots else ""
    remedy = (
        "no shot count fits" if job.most_shots is None else f"at most shots={job.most_shots} fit"
    )
    return replace(job, skipped=f"{already}{planner.dry_run.fit(too_many).too_large}; {remedy}")


def _projection(job: Job, planner: Planner) -> Projection | None:
    """None for a run whose journals are missing or refused, as it will play nothing."""
    try:
        tally = Tally.read(job.folder, job.description)
    except LmactError:
        return None
    if len(tally.missing(job.description)) != job.episodes_left:
        return None
    pilot = find_pilot(job.folder, job.description, job.config)
    return project(job.spec, job.description, tally, planner, pilot)


def check_precision(jobs: Sequence[Job]) -> None:
    for job in jobs:
        if job.spec.precision and not job.skipped and not unit_of(job.description):
            raise LmactError(
                "precision is a share of the gap between random play and the expert, which is not "
                f"known for task={job.spec.task.name} with these settings, as with max_steps. "
                "Leave out precision."
            )


def check_prices(jobs: Sequence[Job]) -> None:
    """Refuses a budget that cannot be kept because a price is unknown."""
    for job in jobs:
        if (caps := job.caps) and job.estimate and job.estimate.cost is None:
            raise LmactError(
                f"{min(caps)} needs prices, and those of model={job.spec.policy.name} are unknown. "
                "For a new model, run: lmact prices --update. Or give model.prices.input and "
                "model.prices.output in dollars per million tokens."
            )
