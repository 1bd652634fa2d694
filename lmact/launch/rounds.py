"""Shares a budget that may not last among a sweep's runs, so that all get as many episodes.

The runs are launched in rounds, each of which takes them all to the same episode. What a round
cost decides how far the next one goes.
"""

import logging
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from lmact.cost.pilots import ENOUGH_EPISODES
from lmact.errors import LmactError
from lmact.jobs import Job
from lmact.results.reasons import is_budget
from lmact.results.schema import Summary
from lmact.results.summary import Tally
from lmact.run.budget import Budget, Hold
from lmact.run.stopping import Stop

_log = logging.getLogger(__name__)
# Where a round goes by the mean cost so far, it takes this share of what is left at most, and
# multiplies the episodes by this at most.
_SHARE, _GROWTH = 2 / 3, 4
# While a run has few episodes, a later one may cost this much more than they suggest.
_EARLY_MARGIN = 2


@dataclass(frozen=True)
class _Standing:
    missing: list[int]
    to_hold: Hold
    mean_usd: float
    # What an episode is sure to cost at most. The plan's tokens are not trusted before a bill.
    sure_usd: float

    @classmethod
    def of(cls, job: Job, tried: int = 0) -> "_Standing | None":
        """None for a run with nothing left to pay for, or one that will refuse its journals.

        The episodes before `tried` that were begun have failed, and are not waited for.
        """
        if not job.episode_cost:
            return None
        try:
            tally = Tally.read(job.folder, job.description)
        except (LmactError, OSError):
            return None
        failed = {number for number in tally.other_spending if number < tried}
        if not (missing := [n for n in tally.missing(job.description) if n not in failed]):
            return None
        to_hold = job.episode_cost.to_hold(tally, missing[-1])
        costs = [each.spending.cost_usd or 0.0 for each in tally.finished.values()]
        if not costs:
            return cls(missing, to_hold, to_hold.least, max(job.episode_cost.worst, to_hold.most))
        margin = 1 if len(costs) >= ENOUGH_EPISODES else _EARLY_MARGIN
        return cls(missing, to_hold, fmean(costs), margin * to_hold.most)


def run_in_rounds(
    jobs: Sequence[Job],
    budget: Budget,
    launch: Callable[[dict[int, Job]], list[Summary]],
    stop: Stop,
) -> list[Summary]:
    """`launch` runs some of the jobs, which it gets by their positions."""
    left, cap = budget.tightest()
    # A run that cannot have even one episode must not hold up the others.
    sharing = {
        index: each
        for index, job in enumerate(jobs)
        if (each := _Standing.of(job)) and each.to_hold.least + each.to_hold.last_request <= left
    }
    batch = dict(enumerate(jobs))
    summaries: dict[int, Summary] = {}
    while batch:
        level = _next_level([*sharing.values()], left) if len(sharing) > 1 else None
        if level:
            _log.info("%s may not last, so every run first plays up to episode %d.", cap, level)
            for index, each in sharing.items():
                allowance = replace(jobs[index].allowance, episodes=level, shared_cap=cap)
                batch[index] = replace(jobs[index], allowance=allowance)
                if index in summaries and each.missing[0] >= level:
                    del batch[index]
        summaries.update(zip(batch, launch(batch), strict=True))
        if not level or stop.reason:
            break
        tried = {
            index: level for index in sharing if summaries[index]["causes"] == ["failed_episodes"]
        }
        standings = {i: each for i in sharing if (each := _Standing.of(jobs[i], tried.get(i, 0)))}
        sharing = {index: each for index, each in standings.items() if each.missing[0] >= level}
        # A run that failed for a cause of its own drops out, and the others go on.
        if any(is_budget(summaries[index]["causes"]) for index in standings.keys() - sharing):
            break
        batch = {index: jobs[index] for index in sharing}
        left, cap = budget.tightest()
    return [summaries[index] for index in range(len(jobs))]


def _next_level(runs: Sequence[_Standing], left_usd: float) -> int | None:
    """How many episodes each run should have after the next round. None if all surely fit."""
    lowest, highest = min(r.missing[0] for r in runs), max(r.missing[-1] for r in runs) + 1

    def bought(usd: float, prices: Iterable[float]) -> int:
        priced = list(zip(runs, prices, strict=True))

        def cost(level: int) -> float:
            return sum(price * bisect_left(run.missing, level) for run, price in priced)

        return bisect_right(range(highest + 1), usd, key=cost) - 1

    left_usd -= max(run.to_hold.last_request for run in runs)
    if (surely := bought(left_usd, (run.sure_usd for run in runs))) == highest:
        return None
    spare = left_usd - max(run.to_hold.most for run in runs)
    likely = min(bought(_SHARE * spare, (run.mean_usd for run in runs)), _GROWTH * lowest)
    return max(lowest + 1, surely, likely)
