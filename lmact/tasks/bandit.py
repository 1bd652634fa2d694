"""Find which of several arms pays most often."""

import random
import string
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Ge, Gt, Le, Lt

from lmact.core import Demonstration, Observation, Step
from lmact.errors import LmactError
from lmact.tasks.actions import ListedActions, evenly_among_best
from lmact.tasks.base import IdealLearner, Layout, Task
from lmact.tasks.env import TaskEnv


class BanditEnv(TaskEnv):
    task: "Bandit"

    def begin(self, start: str) -> None:
        if self.hidden_rule not in self.task.fixed_actions:
            raise LmactError(f"{self.hidden_rule!r} is not one of the bandit's arms.")
        self._tried: set[str] = set()

    def act(self, action: str) -> tuple[float, bool]:
        self._tried.add(action)
        chance = self.task.best_chance if action == self.hidden_rule else 1 - self.task.best_chance
        return float(self.rng.random() < chance), False

    def observe(self) -> str:
        return f"pull {self.steps_taken + 1}" if self.steps_taken < self.max_steps else "over"

    def legal_actions(self) -> ListedActions:
        return ListedActions(self.task.fixed_actions)

    def expert_action(self, rng: random.Random) -> str:
        return self.hidden_rule

    def judge(self, action: str) -> Mapping[str, float]:
        missed = action != self.hidden_rule
        measures = {"optimal": float(not missed), "regret": missed * self.task.gap}
        if self.steps_taken + 1 == self.max_steps:
            measures["arms_tried"] = len({*self._tried, action}) / self.task.arms
        return measures


@dataclass(frozen=True, kw_only=True)
class Bandit(Task):
    name: str = "bandit"
    # How many arms there are, named from `A` on.
    arms: Annotated[int, Ge(2), Le(26)] = 5
    # The best arm pays with chance 0.5 + gap / 2, and the others with 0.5 - gap / 2.
    gap: Annotated[float, Gt(0), Lt(1)] = 0.5
    # The pulls in an episode.
    steps: Annotated[int, Ge(1), Le(10_000)] = 20

    modalities: ClassVar[Mapping[str, Layout]] = {"text": "inline"}
    holds_starts_apart = False
    always_shows_rewards = True

    @property
    def best_chance(self) -> float:
        return (1 + self.gap) / 2

    @property
    def max_steps(self) -> int:
        return self.steps

    @property
    def fixed_actions(self) -> Sequence[str]:
        return tuple(string.ascii_uppercase[: self.arms])

    @property
    def rules(self) -> str:
        return (
            f"At each step you pull one of the arms {', '.join(self.fixed_actions)}. One of them "
            f"pays 1 with a chance of {self.best_chance:g} and the others with a chance of "
            f"{1 - self.best_chance:g}. You are not told which it is."
        )

    @property
    def exact_means(self) -> tuple[float, float]:
        by_chance = 1 - self.best_chance + self.gap / self.arms
        return self.steps * by_chance, self.steps * self.best_chance

    def make_env(self, modality: str, max_steps: int) -> BanditEnv:
        return BanditEnv(self, modality, max_steps)

    def evaluation_starts(self) -> Sequence[str]:
        return ["start"]

    def pool_starts(self) -> Sequence[str]:
        return ["start"]

    def draw_hidden_rule(self, rng: random.Random) -> str:
        return rng.choice(self.fixed_actions)

    def ideal_learner(self, demonstrations: Sequence[Demonstration]) -> IdealLearner:
        """Thompson sampling: each arm is pulled with the exact chance that it is the best."""
        pulls = Counter(step.action for each in demonstrations for step in each.steps)
        candidates = evenly_among_best({arm: pulls[arm] for arm in self.fixed_actions})
        odds = self.best_chance / (1 - self.best_chance)

        def choose(own: Sequence[Step], observation: Observation) -> Mapping[str, float]:
            leads: Counter[str] = Counter()
            for step in own:
                if step.reward is not None:
                    leads[step.action] += 1 if step.reward else -1
            top = max(leads[arm] for arm in candidates)
            weights = {arm: odds ** (leads[arm] - top) for arm in candidates}
            return {arm: weight / sum(weights.values()) for arm, weight in weights.items()}

        return choose
