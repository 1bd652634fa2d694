"""Each entrant's best setting on a task, scored on episodes that did not choose it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TypeAlias, TypeVar

from lmact.reporting.pooling import Pooled, TaskVariant
from lmact.reporting.runs import grouped
from lmact.results.metrics import total_cost
from lmact.results.samples import Episode, Estimate, Sample, mean_of_independent, obstacle
from lmact.results.summary import normalize

# A setting with fewer episodes competes only where no other has more.
_ENOUGH_EPISODES = 10

_Span: TypeAlias = tuple[float, float]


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

    def possible(self, *, highest: bool = False) -> _Span:
        """What its score, or that by the paper's measure, could be if no episode had failed."""
        return (self.highest.sample if highest else self.sample).possible_means

    @property
    def why_unranked(self) -> str:
        return obstacle([self.sample]) or "its place depends on the episodes that failed"


@dataclass(frozen=True, eq=False)
class Standing:
    entrant: str
    # One for each task of its table.
    bests: Sequence[Best]
    score: Estimate
    score_best: float

    @property
    def chosen(self) -> Pooled:
        """On its first task."""
        return self.bests[0].chosen

    def possible(self, *, highest: bool = False) -> _Span:
        spans = (
            [normalize(x, best.chosen["baselines"]) or 0.0 for x in best.possible(highest=highest)]
            for best in self.bests
        )
        low, high = map(fmean, zip(*spans, strict=True))
        return low, high

    @property
    def why_unranked(self) -> str:
        return min(
            self.bests, key=lambda best: best.possible()[0] - best.possible()[1]
        ).why_unranked

    @property
    def dollars(self) -> float | None:
        """For one episode of each task."""
        return total_cost(best.chosen.dollars for best in self.bests)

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
    plain = filter(task.competes, task.pooled)
    bests = [_best(own) for own in grouped(plain, lambda each: each.entrant).values()]
    return _in_order(bests)


def contenders(rows: Sequence[_Row]) -> list[_Row]:
    """The leader, and then the entrants with another model that it must beat to be the best.

    They are the language models if there are several, and yardsticks only if nobody else is left.
    """
    by_score = sorted(rows, key=lambda row: -row.score.mean)
    learners = [row for row in by_score if not row.chosen.is_yardstick]
    models = [row for row in by_score if row.chosen.calls]
    for field in (models, learners, by_score):
        if len({row.chosen.first.model for row in field}) > 1:
            model = field[0].chosen.first.model
            return [row for row in field if row is field[0] or row.chosen.first.model != model]
    return by_score[:1]


def ranks(rows: Sequence[_Row]) -> dict[_Row, tuple[int | None, int | None]]:
    """Each row's rank, and its rank by the paper's best-of. Equal scores share one.

    A row with failed episodes has a rank only if it is the same for any scores of theirs.
    """
    own, highest = (_ranks([row.possible(highest=each) for row in rows]) for each in (False, True))
    return dict(zip(rows, zip(own, highest, strict=True), strict=True))


def _ranks(spans: Sequence[_Span]) -> list[int | None]:
    bounded = {n: span for n, span in enumerate(spans) if math.isfinite(span[0])}

    def is_sure(n: int, low: float, high: float) -> bool:
        others = [span for other, span in bounded.items() if other != n]
        return low == high or (bool(others) and all(a > high or b < low for a, b in others))

    sure = {n: low for n, (low, high) in bounded.items() if is_sure(n, low, high)}
    places = {n: 1 + sum(x > own + 1e-12 for x in sure.values()) for n, own in sure.items()}
    return [places.get(n) for n in range(len(spans))]


def _in_order(rows: Sequence[_Row]) -> list[_Row]:
    """Those without a rank come last."""
    places = ranks(rows)
    return sorted(rows, key=lambda row: (places[row][0] is None, -row.score.mean))


def _best(tried: Sequence[Pooled]) -> Best:
    candidates = [each for each in tried if not each.first.chose_prompt] or tried
    # With nothing to learn from, a method is not at work.
    candidates = [each for each in candidates if not _is_idle(each)] or candidates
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
    highest = max(rivals, key=lambda each: (_merit(each.sample), -each["shots"]))
    return Best(chosen, sample, score, Estimate(*known) if known else None, highest, len(rivals))


def _is_idle(setting: Pooled) -> bool:
    return "method" in setting["variant"] and not setting["shots"] and setting.first.trials == 1


def _across_episodes(candidates: Sequence[Pooled]) -> tuple[Pooled, Sample]:
    """Chooses on the even-numbered episodes, and scores on the others."""
    splittable = [each for each in candidates if all(map(each.sample.where, (_is_even, _is_odd)))]
    if len(splittable) < 2:
        only = (splittable or candidates)[0]
        return only, only.sample
    chosen = max(splittable, key=lambda each: _merit(each.sample.where(_is_even)))
    # Episodes that failed in either half leave doubt about the setting.
    return chosen, replace(chosen.sample.where(_is_odd), failed=chosen.sample.failed)


def _merit(sample: Sample) -> tuple[float, float]:
    """A setting is chosen by the least that it can have scored."""
    return sample.possible_means[0], sample.mean


def _is_even(episode: Episode) -> bool:
    return episode[1] % 2 == 0


def _is_odd(episode: Episode) -> bool:
    return episode[1] % 2 == 1


def _across_draws(candidates: Sequence[Pooled]) -> tuple[Pooled, Sample] | None:
    """A lucky draw lifts both halves of a seed. So each seed scores what the other seeds chose."""
    several = [each for each in candidates if each.sample.seeds > 1]
    if len(several) < 2 or not any(each.sample.one_draw for each in several):
        return None
    parts = []
    for seed in {seed for each in several for seed, _ in each.sample.scores}:
        splits = [_split(each.sample, seed) for each in several]
        own, _ = max((pair for pair in splits if pair[0]), key=lambda pair: _merit(pair[1]))
        parts.append(own)
    chosen = max(several, key=lambda each: _merit(each.sample))
    sample = replace(
        chosen.sample,
        scores={episode: score for own in parts for episode, score in own.scores.items()},
        one_draw=True,
        failed=chosen.sample.failed.union(*(own.failed for own in parts)),
        versions=frozenset().union(*(own.versions for own in parts)),
        flaw=next(filter(None, (own.flaw for own in parts)), None),
    )
    # Seeds that choose for one another agree too well. Among equally good settings, the true
    # variance is about the root of their number times the one that they show.
    return chosen, replace(sample, widening=sample.seeds**0.25)


def _split(sample: Sample, seed: int) -> tuple[Sample, Sample]:
    return sample.where(lambda e: e[0] == seed), sample.where(lambda e: e[0] != seed)


def overall(tasks: Sequence[TaskVariant]) -> list[Overall]:
    """One table for each set of tasks that some entrant covers.

    Those that compare language models come first, and of these the widest.
    """
    covered: dict[str, dict[TaskVariant, Best]] = {}
    for task in tasks:
        for best in leaderboard(task) if task.standard else ():
            if best.normalized:
                covered.setdefault(best.entrant, {})[task] = best
    task_sets = dict.fromkeys(tuple(bests) for bests in covered.values())
    return sorted((_overall(each, covered) for each in task_sets), key=_interest, reverse=True)


def _interest(table: Overall) -> tuple[int, bool, int]:
    models = sum(bool(each.calls) for each in table.standings)
    return min(models, 2), len(table.standings) > 1, len(table.tasks)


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
    return Overall(tasks, _in_order(standings))
