"""What an episode is played against: a live environment, or a demonstration to replay."""

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from lmact.core import Demonstration, LegalActions, Observation, as_observation, random_stream
from lmact.policies.base import Decision
from lmact.results.journal import IllegalKind
from lmact.run.spec import RunSpec
from lmact.tasks.actions import ListedActions
from lmact.tasks.env import TaskEnv


@dataclass(frozen=True, kw_only=True)
class Outcome:
    # Under its true name.
    action: str
    illegal: IllegalKind | None
    reward: float
    done: bool
    success: bool | None = None


class EpisodeEnv(ABC):
    """The game as the episode loop sees it. Actions have the names that the policy is shown."""

    # The current state. There is no observation after a replay's last step.
    observation: Observation | None
    legal_actions: LegalActions
    start: str | None = None

    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = names

    @abstractmethod
    def play(self, decision: Decision) -> Outcome: ...

    @abstractmethod
    def expert_action(self) -> str: ...

    def close(self) -> None:  # noqa: B027
        pass

    def shown(self, action: str) -> str:
        return self._names.get(action, action)


def renamed(legal: LegalActions, names: Mapping[str, str]) -> LegalActions:
    """The legal actions under the names that the policy knows."""
    if not names:
        return legal
    # In the usual order of the names, or their order would give the permutation away.
    shown = {names.get(action, action) for action in legal.listed() or ()}
    return ListedActions(name for name in names if name in shown)


class LiveEnv(EpisodeEnv):
    def __init__(self, env: TaskEnv, start: str, seed: int, names: Mapping[str, str]) -> None:
        super().__init__(names)
        self.start = start
        self._env = env
        self._true_names = {name: action for action, name in names.items()}
        self._fallback: random.Random = random_stream(seed, "fallback")
        self._expert_ties = random_stream(seed, "expert")
        self.observation = as_observation(env.reset(seed=seed, options={"start": start})[0])
        self._look()

    def play(self, decision: Decision) -> Outcome:
        action = self._true_names.get(decision.action, decision.action)
        illegal = None if action in self._legal else self._why_illegal(decision)
        if illegal:
            action = self._legal.sample(self._fallback)
        observation, reward, terminated, truncated, _ = self._env.step(action)
        self.observation = as_observation(observation)
        if not (done := terminated or truncated):
            self._look()
        success = self._env.success if done else None
        return Outcome(action=action, illegal=illegal, reward=reward, done=done, success=success)

    def expert_action(self) -> str:
        return self.shown(self._env.expert_action(self._expert_ties))

    def close(self) -> None:
        self._env.close()

    def _look(self) -> None:
        self._legal = self._env.legal_actions()
        self.legal_actions = renamed(self._legal, self._names)

    def _why_illegal(self, decision: Decision) -> IllegalKind:
        if decision.cut_off:
            return "cut_off"
        if not decision.action:
            return "empty"
        return "illegal" if self._env.task.well_formed(decision.action) else "malformed"


class ReplayEnv(EpisodeEnv):
    """The expert's actions are forced, and the rewards add up to the share that was matched."""

    def __init__(
        self, demonstration: Demonstration, max_steps: int, names: Mapping[str, str]
    ) -> None:
        super().__init__(names)
        self._steps = demonstration.steps[:max_steps]
        self._position = 0
        self.observation = self._steps[0].observation
        # A recording holds no rules, so whatever must pick from a list picks among its actions.
        self.legal_actions = ListedActions(
            sorted({self.shown(step.action) for step in demonstration.steps})
        )

    def play(self, decision: Decision) -> Outcome:
        matched = decision.action == self.expert_action()
        action = self._steps[self._position].action
        self._position += 1
        done = self._position == len(self._steps)
        self.observation = None if done else self._steps[self._position].observation
        return Outcome(action=action, illegal=None, reward=matched / len(self._steps), done=done)

    def expert_action(self) -> str:
        return self.shown(self._steps[self._position].action)


def open_env(spec: RunSpec, episode: int, start: str | None = None) -> EpisodeEnv:
    """Opens an episode's game. A resumed episode gives the `start` that its journal recorded."""
    sampler = spec.sampler
    names = sampler.action_names(episode)
    if spec.replay:
        # As it was recorded, whatever the controls make of the copy that is shown.
        return ReplayEnv(spec.demonstration(sampler.draw(episode, 1)[0]), spec.max_steps, names)
    env = spec.task.make_env(spec.modality, spec.max_steps)
    return LiveEnv(env, start or sampler.start(episode), sampler.episode_seed(episode), names)
