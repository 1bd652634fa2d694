"""Each entrant's best setting on a task, scored on episodes that did not choose it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TypeVar

from lmact.report.pooling import Pooled, TaskVariant
from lmact.report.runs import grouped
from lmact.results.metrics import total_cost
from lmact.results.samples import Episode, Estimate, Sample, mean_of_independent
from lmact.results.summary import normalize

# A setting with fewer episodes competes only where no other has more.
_ENOUGH_EPISODES = 10


@dataclass(frozen=True, eq=False)
class Best:
    chosen: Pooled
    # The episodes that score it, which had no say in the choice.
    sample: Sample
    score: Estimate
    normalized: Estimate | None
    # The paper's way: the highest mean over all episodes, and of how many settings.
    highest: Pooled
    best_of: int

    @property
    def entrant(self) -> str:
        return self.chosen.entrant

    @property
    def score_best(self) -> float:
        return self.highest.sample.mean


@dataclass(frozen=True, eq=False)
class Standing:
    entrant: str
    # One for each task of its table.
    bests: Sequence[Best]
    score: Estimate
    score_best: float

    @property
    def cost_usd(self) -> float | None:
        return total_cost(best.chosen.cost_usd for best in self.bests)

    @property
    def fewest_episodes(self) -> int:
        return min(len(best.sample) for best in self.bests)

    @property
    def calls(self) -> int:
        return sum(best.chosen.calls for best in self.bests)


@dataclass(frozen=True)
class Overall:
    """The entrants that have a normalised score on every one of these tasks."""

    tasks: Sequence[TaskVariant]
    standings: Sequence[Standing]


_Row = TypeVar("_Row", Best, Standing)


def leaderboard(task: TaskVariant) -> list[Best]:
    plain = (each for each in task.pooled if each.first.plain)
    bests = [_best(own) for own in grouped(plain, lambda each: each.entrant).values()]
    return sorted(bests, key=lambda best: -best.score.mean)


def ranks(rows: Sequence[_Row]) -> dict[_Row, tuple[int, int]]:
    """Each row's rank, and its rank by the paper's best-of. Equal scores share one."""

    def rank(row: _Row, score: Callable[[_Row], float]) -> int:
        return 1 + sum(score(other) > score(row) + 1e-12 for other in rows)

    return {
        row: (rank(row, lambda each: each.score.mean), rank(row, lambda each: each.score_best))
        for row in rows
    }


def _best(tried: Sequence[Pooled]) -> Best:
    candidates = [each for each in tried if not each.first.chose_prompt] or tried
    enough = min(_ENOUGH_EPISODES, max(len(each.sample) for each in candidates))
    # Ties go to the fewest shots.
    candidates = sorted(
        (each for each in candidates if len(each.sample) >= enough), key=lambda each: each["shots"]
    )
    chosen, sample = _across_draws(candidates) or _across_episodes(candidates)
    score = sample.estimate()
    bounds = [normalize(x, chosen["baselines"]) for x in (score.mean, score.low, score.high)]
    known = [bound for bound in bounds if bound is not None]
    rivals = [each for each in tried if len(each.sample) >= enough]
    highest = max(rivals, key=lambda each: (each.sample.mean, -each["shots"]))
    return Best(chosen, sample, score, Estimate(*known) if known else None, highest, len(rivals))


def _across_episodes(candidates: Sequence[Pooled]) -> tuple[Pooled, Sample]:
    """Chooses on the even-numbered episodes, and scores on the others."""
    splittable = [each for each in candidates if each.sample.where(_is_odd)]
    if len(splittable) < 2:
        only = (splittable or candidates)[0]
        return only, only.sample
    chosen = max(splittable, key=lambda each: each.sample.where(lambda e: not _is_odd(e)).mean)
    scoring = chosen.sample.where(_is_odd)
    # On so few episodes the usual interval covers skewed scores only 94 times in 100.
    return chosen, replace(scoring, widening=1 + 2 / len(scoring))


def _is_odd(episode: Episode) -> bool:
    return episode[1] % 2 == 1


def _across_draws(candidates: Sequence[Pooled]) -> tuple[Pooled, Sample] | None:
    """A lucky draw lifts both halves of a seed. So each seed scores what the other seeds chose."""
    several = [each for each in candidates if len(each.runs) > 1]
    if len(several) < 2 or not any(each.sample.one_draw for each in several):
        return None
    scores: dict[Episode, float] = {}
    for seed in {run.seed for each in several for run in each.runs}:
        splits = [_split(each.sample, seed) for each in several]
        own, _ = max((pair for pair in splits if pair[0]), key=lambda pair: pair[1].mean)
        scores |= own.scores
    chosen = max(several, key=lambda each: each.sample.mean)
    sample = replace(chosen.sample, scores=scores, one_draw=True)
    # Seeds that choose for one another agree too well. Among equally good settings, the true
    # variance is about the root of their number times the one that they show.
    return chosen, replace(sample, widening=sample.seeds**0.25)


def _split(sample: Sample, seed: int) -> tuple[Sample, Sample]:
    return sample.where(lambda e: e[0] == seed), sample.where(lambda e: e[0] != seed)


def overall(tasks: Sequence[TaskVariant]) -> list[Overall]:
    """One table for each set of tasks that some entrant covers.

    The widest that a language model covers comes first.
    """
    covered: dict[str, dict[TaskVariant, Best]] = {}
    for task in tasks:
        for best in leaderboard(task) if task.standard else ():
            if best.normalized:
                covered.setdefault(best.entrant, {})[task] = best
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
            score = mean_of_independent([each for best in bests if (each := best.normalized)])
            highest = (normalize(b.score_best, b.highest["baselines"]) or 0.0 for b in bests)
            standings.append(Standing(entrant, bests, score, fmean(highest)))
    return Overall(tasks, sorted(standings, key=lambda each: -each.score.mean))
