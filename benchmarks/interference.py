"""Whether a planted cause of a drop is named: python -m benchmarks.interference [SEED]

Scripted players meet simulated prompts, and the experiment's own statistics judge their scores.
Seed 0 is for tuning, and seed 7 is the one to report.
"""

import random
import sys
from collections import Counter
from collections.abc import Iterator
from operator import eq
from statistics import fmean
from typing import NamedTuple, get_args

from benchmarks.measuring import Row
from lmact.core import random_stream
from lmact.results.interference import Arm, Cause, Habits, Interference
from lmact.results.samples import Sample

ACTIONS = ("left", "right", "up", "down")
FEW, MANY, STEPS = 3, 12, 4
# A page with one such experiment corrects its drop for this many tests.
TESTS_ON_A_PAGE = 10
_EPISODES, _EXPERIMENTS, _WITHOUT_A_CAUSE = 100, 100, 400
# How often any player acts at random, and how often a planted cause takes hold.
_LAPSES, _STRONG, _WEAK = 0.15, 0.5, 0.3
_LEAST_NAMED, _MOST_FALSE = 0.9, 0.05


class Context(NamedTuple):
    """What a scripted player notices of its prompt. Amounts are in demonstrations."""

    length: float
    # From the first of its own task's demonstrations to the end.
    distance: float
    episodes: float
    own_episodes: float
    different_episodes: float


_CONTEXTS: dict[Arm, Context] = {
    "few": Context(FEW, FEW, FEW, FEW, FEW),
    "many": Context(MANY, MANY, MANY, MANY, MANY),
    "few_without_history": Context(FEW, FEW, FEW, FEW, FEW),
    "many_without_history": Context(MANY, MANY, MANY, MANY, MANY),
    "before": Context(MANY, FEW, FEW, FEW, FEW),
    "after": Context(MANY, MANY, FEW, FEW, FEW),
    "other_task": Context(MANY, FEW, MANY, FEW, FEW),
    "repeat": Context(MANY, MANY, MANY, MANY, FEW),
}


def is_set_off(cause: Cause | None, context: Context) -> bool:
    amounts: dict[Cause | None, float] = {
        None: 0,
        "length": context.length,
        "distance": context.distance,
        "similar_material": context.episodes,
        "variety": context.different_episodes,
    }
    return amounts.get(cause, context.own_episodes) > (FEW + MANY) / 2


def planted_action(
    cause: Cause | None, commonest: str, last: str | None, rng: random.Random
) -> str | None:
    """What a player does when its cause takes hold. None leaves it to play as usual."""
    if cause == "commonest_action":
        return commonest
    return last if cause == "own_actions" else rng.choice(ACTIONS)


def simulate(
    cause: Cause | None, strength: float, rng: random.Random, *, graded: bool
) -> Interference:
    """One experiment, whose arms share their episodes and demonstrations, and none of their luck.

    A graded score is the share of right actions, each with its own luck. Otherwise the luck is the
    whole episode's, which is won only if all its actions are right.
    """
    episodes = [
        (rng.choices(ACTIONS, k=STEPS), rng.choices(ACTIONS, k=STEPS * MANY))
        for _ in range(_EPISODES)
    ]
    commonest_of = {
        shots: [Counter(shown[: STEPS * shots]).most_common(1)[0] for _, shown in episodes]
        for shots in (FEW, MANY)
    }
    arms, habits = {}, {}
    for arm, context in _CONTEXTS.items():
        chance, shots = strength if is_set_off(cause, context) else 0, context.different_episodes
        rows = []
        for (answers, _), (commonest, count) in zip(
            episodes, commonest_of[int(shots)], strict=True
        ):
            played: list[str] = []
            for answer in answers:
                if graded or not played:
                    lapses, takes_hold = rng.random() < _LAPSES, rng.random() < chance
                last = played[-1] if played and not arm.endswith("without_history") else None
                action = planted_action(cause, commonest, last, rng) if takes_hold else None
                played.append(action or (rng.choice(ACTIONS) if lapses else answer))
            right = sum(map(eq, played, answers)) / STEPS
            score = right if graded else float(right == 1)
            repeats = sum(map(eq, played, played[1:])) / (STEPS - 1)
            rows.append((score, played.count(commonest) / STEPS, count / STEPS / shots, repeats))
        arms[arm], *shares = (
            Sample(
                {(0, episode): value for episode, value in enumerate(column)}, score_range=(0, 1)
            )
            for column in zip(*rows, strict=True)
        )
        habits[arm] = Habits(*shares)
    return Interference(arms, habits)


def named(experiment: Interference) -> list[Cause]:
    assert experiment.change
    is_drop = experiment.change.among(TESTS_ON_A_PAGE).verdict == "worse"
    return experiment.causes if is_drop else []


def interference(seed: int = 7) -> Iterator[Row]:
    for graded, kind in ((True, "graded"), (False, "won or lost")):
        rng = random_stream("interference", seed, kind)
        runs = (simulate(None, 0, rng, graded=graded) for _ in range(_WITHOUT_A_CAUSE))
        false = fmean(bool(named(each)) for each in runs)
        label = f"interference, {kind}"
        yield Row(
            f"{label}: a cause is named where there is none",
            f"{false:.1%}",
            f"at most {_MOST_FALSE:.0%}",
            false <= _MOST_FALSE,
        )
        for strength in (_STRONG,) if graded else (_STRONG, _WEAK):
            for cause in get_args(Cause):
                yield _planted(label, cause, strength, rng, graded=graded)


def _planted(label: str, cause: Cause, strength: float, rng: random.Random, *, graded: bool) -> Row:
    runs = [simulate(cause, strength, rng, graded=graded) for _ in range(_EXPERIMENTS)]
    found = list(map(named, runs))
    alone = fmean(each == [cause] for each in found)
    wrong = fmean(bool({*each} - {cause}) for each in found)
    drop = fmean(each.arms["few"].mean - each.arms["many"].mean for each in runs)
    measure = f"{label}: {cause}, with a drop of {drop:.2f}, is named alone"
    figure = f"{alone:.1%} (another cause in {wrong:.1%})"
    if strength == _WEAK:
        return Row(measure, figure)
    return Row(measure, figure, f"at least {_LEAST_NAMED:.0%}", alone >= _LEAST_NAMED)


if __name__ == "__main__":
    missed = False
    for row in interference(*map(int, sys.argv[1:2])):
        print(f"| {row.measure} | {row.figure} | {row.target} |", flush=True)
        missed |= row.holds is False
    raise SystemExit(missed)
