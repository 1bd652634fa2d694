"""Measures each job's prompts against its model's limits, and estimates its cost."""

from collections.abc import Sequence
from dataclasses import replace

from lmact.cost.episodes import EpisodeCost
from lmact.cost.forecasts import Forecast, make_forecast
from lmact.cost.pilots import find_pilot
from lmact.cost.plans import Planner
from lmact.errors import ImpossibleSetting, LmactError
from lmact.jobs import Job
from lmact.results.precision import unit_of
from lmact.results.summary import Tally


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
            plan = planner.plan(job.episodes_left)
        except ImpossibleSetting as error:
            return replace(job, skipped=str(error))
        # The fit is tried on a few demonstrations where a method fills its prompts by itself.
        sizes = filter(None, [job.largest, job.largest and plan.largest])
        largest = max(sizes, key=lambda size: size.tokens, default=None)
        forecast = _forecast(job, planner) if every or plan.requests else None
        price = EpisodeCost.of(replace(spec), plan) if job.caps else None
        return replace(job, plan=plan, largest=largest, forecast=forecast, episode_cost=price)
    already = f"already at shots={too_many}, " if too_many < spec.shots else ""
    if spec.demos.is_padded:
        already += "with the padding, "
    remedy = (
        "no shot count fits" if job.most_shots is None else f"at most shots={job.most_shots} fit"
    )
    return replace(job, skipped=f"{already}{planner.dry_run.fit(too_many).too_large}; {remedy}")


def _forecast(job: Job, planner: Planner) -> Forecast | None:
    """None for a run whose journals are missing or refused, as it will play nothing."""
    try:
        tally = Tally.read(job.folder, job.description)
    except LmactError:
        return None
    if len(tally.missing(job.description)) != job.episodes_left:
        return None
    pilot = find_pilot(job.folder, job.description, job.config)
    return make_forecast(job.spec, job.description, tally, planner, pilot)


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
        if (caps := job.caps) and job.plan and job.plan.cost is None:
            raise LmactError(
                f"{min(caps)} needs prices, and those of model={job.spec.policy.name} are unknown. "
                "For a new model, run: lmact prices --update. Or give model.prices.input and "
                "model.prices.output in dollars per million tokens."
            )
