"""Each entrant's best plain run on a task, and the mean of those over tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from lmact.report.runs import Run, TaskVariant, grouped
from lmact.results.metrics import total_cost
from lmact.results.paired import Estimate, mean_of_independent


@dataclass(frozen=True)
class Best:
    run: Run
    # How many settings it was the best of.
    out_of: int


@dataclass(frozen=True)
class Standing:
    entrant: str
    # One for each task of its table.
    bests: Sequence[Best]
    normalized: Estimate

    @property
    def cost_usd(self) -> float | None:
        return total_cost(best.run["cost_usd"] for best in self.bests)

    @property
    def fewest_episodes(self) -> int:
        return int(min(best.run["episodes_completed"] for best in self.bests))

    @property
    def calls(self) -> int:
        return sum(best.run["calls"] for best in self.bests)


@dataclass(frozen=True)
class Overall:
    """The entrants that have a complete run on every one of these tasks."""

    tasks: Sequence[TaskVariant]
    standings: Sequence[Standing]

    @property
    def paper(self) -> list[float | None]:
        """The paper's best scores on its own scale: their mean, then one for each task."""
        each = [task.paper.best_normalized if task.paper else None for task in self.tasks]
        known = [value for value in each if value is not None]
        return [fmean(known) if len(known) == len(each) else None, *each] if known else []


def leaderboard(task: TaskVariant) -> list[Best]:
    """An incomplete run stands in only for an entrant with no complete one, and comes last."""
    bests = []
    for runs in grouped(task.plain_runs, lambda run: run.entrant).values():
        if complete := [run for run in runs if run.complete]:
            best = max(complete, key=lambda run: (run["score_mean"], -run["shots"]))
            bests.append(Best(best, len(complete)))
        else:
            bests.append(Best(max(runs, key=lambda run: run["episodes_completed"]), 1))
    return sorted(bests, key=lambda best: (not best.run.complete, -best.run["score_mean"]))


def overall(tasks: Sequence[TaskVariant]) -> list[Overall]:
    """One table for each set of tasks that some entrant covers.

    The widest that a language model covers comes first.
    """
    covered: dict[str, dict[TaskVariant, Best]] = {}
    for task in tasks:
        for best in leaderboard(task) if task.standard else ():
            if best.run.complete and best.run.normalized:
                covered.setdefault(best.run.entrant, {})[task] = best
    task_sets = dict.fromkeys(tuple(bests) for bests in covered.values())
    return sorted(
        (_overall(each, covered) for each in task_sets),
        key=lambda table: (not any(each.calls for each in table.standings), -len(table.tasks)),
    )


def _overall(
    tasks: Sequence[TaskVariant], covered: Mapping[str, Mapping[TaskVariant, Best]]
) -> Overall:
    standings = []
    for entrant, by_task in covered.items():
        if all(task in by_task for task in tasks):
            bests = [by_task[task] for task in tasks]
            scores = [score for best in bests if (score := best.run.normalized)]
            standings.append(Standing(entrant, bests, mean_of_independent(scores)))
    return Overall(tasks, sorted(standings, key=lambda each: -each.normalized.mean))
