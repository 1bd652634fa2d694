"""The part of `lmact plan` that designs an experiment: its cost, its time and what it can show."""

import math
import shlex
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from lmact.core import digest
from lmact.cost.forecasts import ASSUMED_REPLY_SHARE, ASSUMED_SPREAD, Forecast
from lmact.cost.pilots import ENOUGH_EPISODES, reply_settings
from lmact.jobs import Job
from lmact.results.bills import stored_costs
from lmact.results.power import detectable, episodes_to_detect
from lmact.run.budget import TOTAL_LEDGER, total_used
from lmact.terminal.output import dollars, duration, say, show_table

_PILOT_EPISODES = 10
_MOST_PILOTS_OFFERED = 6


def show_design(planned: Sequence[Job], detect: float | None) -> None:
    jobs = [job for job in planned if job.forecast]
    asking = [job for job in jobs if job.spec.policy.models()]
    runs = forecasts(asking or jobs)
    if any(each.episodes for each in forecasts(asking)):
        _show_subtotals(asking)
        if words := _if_cache_fails(runs):
            say(words)
        _show_assumptions(asking)
        _show_budget(asking)
    if difference := _detects(runs, None):
        say(f"Two settings can be told apart if their normalised scores differ by {difference}.")
    if detect:
        say(_needed_to_detect(asking or jobs, detect))


def forecasts(jobs: Sequence[Job]) -> list[Forecast]:
    return [job.forecast for job in jobs if job.forecast]


def expected_in_words(jobs: Sequence[Job]) -> str:
    runs = forecasts(jobs)
    cost = f"{_cost(runs)} ({_range(runs)}) and " if any(each.usd for each in runs) else ""
    basis = "from stored runs" if all(each.pilot_episodes for each in runs) else "without a pilot"
    expected = f"Expected, {basis}: {cost}{duration(sum(each.seconds for each in runs))}."
    return f"{expected} {_if_cache_fails(runs)}".rstrip()


def _cost(runs: Sequence[Forecast]) -> str:
    unpriced = [each for each in runs if each.episode_usd is None]
    if len(unpriced) == len(runs):
        return dollars(None)
    return ("at least " if unpriced else "") + dollars(sum(each.usd for each in runs))


def _range(runs: Sequence[Forecast]) -> str:
    low, high = sum(each.low for each in runs), sum(each.high for each in runs)
    return f"{dollars(low)} to {dollars(high)}" if high else ""


def _if_cache_fails(runs: Sequence[Forecast]) -> str:
    """Empty where the range does not count on a cache."""
    top = dollars(sum(each.uncached_high for each in runs))
    if top == dollars(sum(each.high for each in runs)):
        return ""
    alone = dollars(sum(each.uncached_input for each in runs))
    return f"If the cache fails, the input alone costs {alone}, and the range ends at {top}."


def _show_subtotals(jobs: Sequence[Job]) -> None:
    groups = defaultdict(list)
    for job in jobs:
        groups[job.spec.label or job.spec.policy.name].append(job)
    rows = []
    totals = [("all", jobs)] if len(groups) > 1 else []
    for name, own in [*groups.items(), *totals]:
        runs = forecasts(own)
        measured = sum(bool(each.pilot_episodes) for each in runs)
        episodes, seconds = sum(e.episodes for e in runs), sum(e.seconds for e in runs)
        counts = [f"{len(runs):,}", f"{measured:,}", f"{episodes:,}"]
        rows.append([name, *counts, _cost(runs), _range(runs), duration(seconds)])
    header = ("model", "runs", "with a\npilot", "episodes\nleft", "expected\ncost", "range")
    say()
    show_table((*header, "time, one\nrun at a time"), rows, 1)


def _show_assumptions(jobs: Sequence[Job]) -> None:
    """Offers the cheapest setting of each model and task that has too few stored episodes."""
    unmeasured = defaultdict(list)
    for job, run in zip(jobs, forecasts(jobs), strict=True):
        if run.episodes and run.pilot_episodes < min(ENOUGH_EPISODES, job.spec.episodes):
            key = job.folder.path.parent, digest(reply_settings(job.description))
            unmeasured[key].append((run.episode_usd or 0.0, job))
    if not unmeasured:
        return
    models = (model for job in jobs for model in job.spec.policy.models().values())
    waits = " or ".join(f"{each:g}" for each in sorted({m.seconds_per_request for m in models}))
    if not all(run.pilot_episodes for run in forecasts(jobs)):
        say(
            "Without a pilot, this assumes that episodes run to the step limit, and that a reply "
            f"takes {waits} s and {ASSUMED_REPLY_SHARE:.0%} of model.max_tokens (none to all of it "
            "for the range)."
        )
    say(
        f"With under {ENOUGH_EPISODES} stored episodes, scores are taken to vary as a coin does, "
        f"or by {ASSUMED_SPREAD} if graded. A pilot measures this, and counts towards the sweep:"
    )
    for candidates in [*unmeasured.values()][:_MOST_PILOTS_OFFERED]:
        usd, job = min(candidates, key=lambda pair: pair[0])
        episodes = min(_PILOT_EPISODES, job.spec.episodes)
        others = [
            word
            for word in shlex.split(job.spec.source.command)
            if not word.startswith("episodes=")
        ]
        command = shlex.join([*others, f"episodes={episodes}"])
        say(f"  {command}" + (f"  # about {dollars(episodes * usd)}" if usd else ""))
    if (more := len(unmeasured) - _MOST_PILOTS_OFFERED) > 0:
        say(f"  and {more} more. Adding episodes={_PILOT_EPISODES} to the sweep runs them all.")


def _show_budget(jobs: Sequence[Job]) -> None:
    runs, caps, root = forecasts(jobs), jobs[0].caps, jobs[0].spec.output_dir
    if not caps or not any(each.usd for each in runs):
        return
    left = dict(caps)
    if "total_budget_usd" in left:
        left["total_budget_usd"] -= total_used(root / TOTAL_LEDGER, stored_costs(root))
    key = min(left, key=left.__getitem__)
    name = f"{key}={caps[key]:g}"
    if left[key] < caps[key]:
        name += f", of which {dollars(max(left[key], 0))} is left,"
    # The last request needs room for its worst case.
    usable = left[key] - max(
        (job.episode_cost.last_request for job in jobs if job.episode_cost), default=0.0
    )
    if sum(each.usd for each in runs) <= usable:
        end = "."
        if sum(each.high for each in runs) > usable:
            end = ", but not the range's top."
        elif sum(each.uncached_high for each in runs) > usable:
            end = ", but not the range's top if the cache fails."
        say(f"{name} covers the expected cost{end}")
        return
    levels = range(1, max(each.played + each.episodes for each in runs))
    level = bisect_right(levels, usable, key=lambda each: _price(runs, each, capped=True))
    detects = f", which detects a difference of {words}" if (words := _detects(runs, level)) else ""
    say(f"{name} brings every run to about {level:,} episodes{detects}.")


def _price(runs: Sequence[Forecast], level: int, *, capped: bool) -> float:
    """Of bringing each run to so many episodes, or if `capped` to those that it asks for."""
    return sum(
        min(max(level - each.played, 0), each.episodes if capped else math.inf)
        * (each.episode_usd or 0.0)
        for each in runs
    )


def _detects(runs: Sequence[Forecast], most: int | None) -> str | None:
    found = [
        detectable(each.spread, episodes if most is None else min(episodes, max(most, each.played)))
        for each in runs
        if each.spread is not None and (episodes := each.played + each.episodes)
    ]
    if not found or math.isinf(max(found)):
        return None
    return " to ".join(dict.fromkeys(f"{each:.2f}" for each in (min(found), max(found))))


def _needed_to_detect(jobs: Sequence[Job], difference: float) -> str:
    runs = forecasts(jobs)
    spreads = [each.spread for each in runs if each.spread is not None]
    if not spreads:
        return "--detect needs normalised scores, and these settings have no baselines."
    episodes = episodes_to_detect(max(spreads), difference)
    words = f"Detecting a difference of {difference:g} takes episodes={episodes}"
    if any(job.spec.precision for job in jobs):
        words += " without precision"
    if any(each.episode_usd for each in runs):
        unpriced = any(each.episode_usd is None for each in runs)
        usd = dollars(_price(runs, episodes, capped=False))
        words += f", which costs {'at least' if unpriced else 'about'} {usd} more"
    return f"{words}."
