"""Tells whether shuffling the demonstrations' actions removes what they teach."""

from collections import Counter
from itertools import combinations, islice
from statistics import fmean

from lmact.core import derive_seed, random_stream
from lmact.demos.pool import Pool
from lmact.tasks.base import Task

_RULES = 8
_ENOUGH_STEPS = 256
_MOST_OF_ONE_ACTION = 2 / 3
# By how much two actions may agree more often under one rule than under two. On `cue`, whose
# actions have one word or two, it is 0.03.
_MOST_EXTRA_AGREEMENT = 0.05


def left_by_shuffling(task: Task, pool: Pool, shots: int) -> str | None:
    """What `shots` different demonstrations still give away once shuffled, or None if nothing.

    It measures a fixed sample, so that the answer is the same for every seed and model.
    """
    pools = [pool]
    if task.has_hidden_rule:
        rng = random_stream("shuffling")
        rules = dict.fromkeys(task.draw_hidden_rule(rng) for _ in range(4 * _RULES))
        # With one seed, they differ by their rules alone.
        pools = [pool.under(rule, derive_seed("shuffling")) for rule in islice(rules, _RULES)]
    samples = [_sample_actions(each) for each in pools]
    counts = [Counter(action for actions in sample for action in actions) for sample in samples]
    share = fmean(_commonest_share(sample, shots) for sample in samples)
    if share > _MOST_OF_ONE_ACTION:
        return f"{share:.0%} of the actions shown are one and the same"
    if len(pools) == 1:
        return None
    if not all(_same_observations(pools, index) for index in range(min(map(len, samples)))):
        return "the observations alone show the hidden rule"
    within = fmean(_agreement(each, each) for each in counts)
    between = fmean(_agreement(*pair) for pair in combinations(counts, 2))
    if within - between > _MOST_EXTRA_AGREEMENT:
        return "how often each action is taken shows the hidden rule"
    return None


def _sample_actions(pool: Pool) -> list[list[str]]:
    """The actions of the pool's first demonstrations."""
    sample, steps = [], 0
    for index in range(len(pool)):
        sample.append(list(pool.actions(index)))
        if (steps := steps + len(sample[-1])) >= _ENOUGH_STEPS:
            break
    return sample


def _commonest_share(sample: list[list[str]], shots: int) -> float:
    """The mean share of the commonest action among those of `shots` demonstrations."""
    size, shares = min(shots, len(sample)), []
    for first in range(0, len(sample) - size + 1, size):
        counts = Counter(action for each in sample[first : first + size] for action in each)
        shares.append(max(counts.values()) / counts.total())
    return fmean(shares)


def _same_observations(pools: list[Pool], index: int) -> bool:
    seen = {tuple(step.observation for step in pool.demonstration(index).steps) for pool in pools}
    return len(seen) == 1


def _agreement(one: Counter[str], other: Counter[str]) -> float:
    """The chance that an action drawn from each is the same."""
    return sum(one[action] * other[action] for action in one) / (one.total() * other.total())
