"""The demonstrations of a task with hidden rules, played under each episode's rule when needed."""

from collections.abc import Iterator
from functools import lru_cache
from statistics import fmean

from lmact.core import Demonstration, Step, as_observation, derive_seed, digest, random_stream
from lmact.demos.caching import cached_on_disk
from lmact.demos.making import RANDOM_EPISODES
from lmact.demos.pool import Baselines, Pool
from lmact.errors import LmactError
from lmact.tasks.base import Task

POOL_SIZE = 1000
# As many as are under way at the default concurrency.
_EPISODES_KEPT = 16


class OnDemandPool(Pool):
    """It goes round the task's pool starts, and each demonstration has chances of its own."""

    keeps_demonstrations = True

    def __init__(
        self, task: Task, modality: str, noise: float, rule: str | None = None, seed: int = 0
    ) -> None:
        self.digest = digest([task.identity(), float(noise)])
        self._task, self._modality, self._noise = task, modality, noise
        self._rule, self._seed = rule, seed
        self._starts = task.pool_starts()
        self._played: dict[int, Demonstration] = {}

    def __len__(self) -> int:
        return max(POOL_SIZE, len(self._starts))

    def id(self, index: int) -> str:
        return f"{index:04d}"

    def length(self, index: int) -> int:
        return len(self.demonstration(index).steps)

    def start(self, index: int) -> str:
        return self._starts[index % len(self._starts)]

    def under(self, hidden_rule: str | None, seed: int) -> Pool:
        return _episodes_pool(self, hidden_rule, seed)

    def demonstration(self, index: int) -> Demonstration:
        if index not in self._played:
            start, seed = self.start(index), derive_seed(self._seed, index)
            task, modality = self._task, self._modality
            steps = play_under_rule(task, modality, start, self._rule, seed, self._noise)
            self._played[index] = Demonstration(self.id(index), tuple(steps))
        return self._played[index]


@lru_cache(maxsize=_EPISODES_KEPT)
def _episodes_pool(pool: OnDemandPool, rule: str | None, seed: int) -> Pool:
    return OnDemandPool(pool._task, pool._modality, pool._noise, rule, seed)


def open_on_demand(task: Task, modality: str, noise: float) -> Pool:
    pool = OnDemandPool(task, modality, noise)
    means = task.exact_means or cached_on_disk(["means", task.identity()], lambda: _measure(task))
    pool.baselines = Baselines(*means)
    return pool


def _measure(task: Task) -> list[float]:
    """The mean scores of random play and of the expert, with a new rule in each episode."""
    starts, modality = task.evaluation_starts(), task.resolve_modality(None)

    def score(index: int, noise: float) -> float:
        start, seed = starts[index % len(starts)], derive_seed("random", index)
        steps = play_under_rule(task, modality, start, None, seed, noise)
        return sum(step.reward or 0.0 for step in steps)

    return [fmean(score(index, noise) for index in range(RANDOM_EPISODES)) for noise in (1, 0)]


def play_under_rule(
    task: Task, modality: str, start: str, rule: str | None, seed: int, noise: float
) -> Iterator[Step]:
    """The expert's episode, in which a share `noise` of the actions is random."""
    ties, chance = random_stream(seed, "expert"), random_stream(seed, "noise")
    with task.make_env(modality, task.max_steps) as env:
        seen, _ = env.reset(seed=seed, options={"start": start, "hidden_rule": rule})
        while True:
            by_expert = chance.random() >= noise
            action = env.expert_action(ties) if by_expert else env.legal_actions().sample(chance)
            reward, terminated, truncated, illegal = env.advance(action)
            if illegal:
                raise LmactError(f"The expert of task={task.name} chose the illegal {action!r}.")
            yield Step(as_observation(seen), action, reward)
            if terminated or truncated:
                return
            seen = env.observe()
