"""What is measured of one episode."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby, pairwise

from lmact.errors import LmactError
from lmact.results.journal import Journal
from lmact.results.migration import count_repaired
from lmact.results.problems import ReplyCounts


@dataclass(frozen=True, kw_only=True)
class Spending:
    """The model calls of a journal, finished or not."""

    calls: int
    tokens: Counter[str]
    # None if any call's price is unknown.
    cost_usd: float | None
    # Pairs of a role and a version that its provider reported.
    model_versions: frozenset[tuple[str, str]]
    replies: ReplyCounts


@dataclass(frozen=True, kw_only=True)
class EpisodeMetrics:
    episode: int
    # That of the last trial.
    score: float
    trial_scores: tuple[float, ...]
    # None where the score decides.
    success: bool | None = None
    steps: int
    illegal: Counter[str]
    # The illegal steps that the lenient reading would read. None if the journal does not say.
    readable: int | None = None
    # The legal steps that only the lenient reading found. None if the journal does not say.
    repaired: int | None = 0
    # None for an episode of one step.
    repeat_action_fraction: float | None
    # How many actions fell in runs of each length.
    actions_by_run_length: Counter[int]
    # Whether each step's proposal was the action executed, which is the replay control's figure.
    matches: tuple[bool, ...]
    counts: Mapping[str, int]
    spending: Spending

    @property
    def illegal_action_rate(self) -> float:
        return self.illegal.total() / self.steps


def total_cost(costs: Iterable[float | None]) -> float | None:
    amounts = list(costs)
    return None if None in amounts else math.fsum(cost or 0.0 for cost in amounts)


def measure_spending(journal: Journal) -> Spending:
    tokens: Counter[str] = Counter()
    for call in journal.calls:
        tokens.update(call.usage)
    return Spending(
        calls=sum(not call.is_copy for call in journal.calls),
        tokens=tokens,
        cost_usd=total_cost(
            [*(call.cost_usd for call in journal.calls), *(c.cost_usd for c in journal.charges)]
        ),
        model_versions=frozenset(
            (call.role, call.model_version) for call in journal.calls if call.model_version
        ),
        replies=ReplyCounts.of(journal),
    )


def unusable_reward(journal: Journal) -> str | None:
    """Names a reward that is no finite number, as an earlier release may have stored it."""
    for move in journal.moves:
        if journal.header and not math.isfinite(move.reward):
            return (
                f"the reward at step {move.step} of episode {journal.header.episode} is "
                f"{move.reward}, and a reward must be a finite number"
            )
    return None


def measure_episode(journal: Journal) -> EpisodeMetrics:
    if journal.header is None or not journal.finished:
        raise ValueError("the episode is not finished")
    if problem := unusable_reward(journal):
        raise LmactError(problem)
    moves, names = journal.moves, journal.header.action_names
    trials = journal.trials()
    # Rounded so that a replay's equal shares add up to exactly 1.
    scores = tuple(round(math.fsum(move.reward for move in each), 12) + 0.0 for each in trials)
    actions = [[move.action for move in each] for each in trials]
    repeats = [before == after for each in actions for before, after in pairwise(each)]
    by_run_length: Counter[int] = Counter()
    for length in (len(list(run)) for each in actions for _, run in groupby(each)):
        by_run_length[length] += length
    readable = [move.readable for move in moves if move.illegal]
    counts = Counter("refused_replies" for call in journal.calls if call.finish == "refusal")
    for move in moves:
        counts.update(move.counts)
    return EpisodeMetrics(
        episode=journal.header.episode,
        score=scores[-1],
        trial_scores=scores,
        success=moves[-1].success,
        steps=len(moves),
        illegal=Counter(move.illegal for move in moves if move.illegal),
        readable=None if None in readable else readable.count(True),
        repaired=count_repaired(journal, journal.header),
        repeat_action_fraction=sum(repeats) / len(repeats) if repeats else None,
        actions_by_run_length=by_run_length,
        matches=tuple(move.proposed == names.get(move.action, move.action) for move in moves),
        counts=counts,
        spending=measure_spending(journal),
    )
