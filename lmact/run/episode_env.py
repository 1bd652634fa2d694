"""What an episode is played against: a live environment, or a demonstration to replay."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from lmact.core import Demonstration, LegalActions, Observation, as_observation, random_stream
from lmact.demos.sampling import EpisodeSampler
from lmact.policies.base import Decision
from lmact.results.journal import IllegalKind
from lmact.run.spec import RunSpec
from lmact.tasks.actions import ListedActions
from lmact.tasks.base import Task
from lmact.tasks.env import TaskEnv


@dataclass(frozen=True, kw_only=True)
class Outcome:
    # Under its true name.
    action: str
    illegal: IllegalKind | None
    reward: float
    done: bool
    success: bool | None = None
    # Where another trial has just begun: its start, and the state in which the last one ended.
    next_start: str | None = None
    final_observation: Observation | None = None


class EpisodeEnv(ABC):
    """The game as the episode loop sees it. Actions have the names that the policy is shown."""

    # The current state. There is no observation after a replay's last step.
    observation: Observation | None
    legal_actions: LegalActions
    start: str | None = None
    hidden_rule: str | None = None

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
    """Plays the episode's trials one after the other, on one engine."""

    def __init__(self, env: TaskEnv, sampler: EpisodeSampler, episode: int, start: str) -> None:
        super().__init__(sampler.action_names(episode))
        self.start = start
        self.hidden_rule = sampler.hidden_rule(episode)
        self._env, self._sampler, self._episode = env, sampler, episode
        self._true_names = {name: action for action, name in self._names.items()}
        self._trial = 0
        self._begin(start)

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
        outcome = Outcome(action=action, illegal=illegal, reward=reward, done=done, success=success)
        if done and self._trial + 1 < self._sampler.trials:
            self._trial += 1
            start, final = self._sampler.start(self._episode, self._trial), self.observation
            self._begin(start)
            return replace(outcome, done=False, next_start=start, final_observation=final)
        return outcome

    def expert_action(self) -> str:
        return self.shown(self._env.expert_action(self._expert_ties))

    def close(self) -> None:
        self._env.close()

    def _begin(self, start: str) -> None:
        seed = self._sampler.trial_seed(self._episode, self._trial)
        self._fallback = random_stream(seed, "fallback")
        self._expert_ties = random_stream(seed, "expert")
        options = {"start": start, "hidden_rule": self.hidden_rule}
        self.observation = as_observation(self._env.reset(seed=seed, options=options)[0])
        self._look()

    def _look(self) -> None:
        self._legal = self._env.legal_actions()
        self.legal_actions = renamed(self._legal, self._names)

    def _why_illegal(self, decision: Decision) -> IllegalKind:
        if decision.cut_off:
            return "cut_off"
        if not decision.action:
            return "empty"
        return "illegal" if self._env.task.well_formed(decision.action) else "malformed"


class _RecordedActions(ListedActions):
    """A recording holds no rules, so whatever must pick from a list picks among its actions."""

    def __init__(self, actions: Iterable[str], task: Task) -> None:
        super().__init__(sorted(set(actions)))
        self._task = task

    def meanings(self, text: str) -> list[str]:
        # Text that has an action's form may be another action, as `Bxc3` is beside `bxc3`.
        alike = [action for action in self if action.casefold() == text.casefold()]
        return [] if self._task.well_formed(text) else alike


class ReplayEnv(EpisodeEnv):
    """The expert's actions are forced, and the rewards add up to the share that was matched."""

    def __init__(
        self, task: Task, demonstration: Demonstration, max_steps: int, names: Mapping[str, str]
    ) -> None:
        super().__init__(names)
        self._steps = demonstration.steps[:max_steps]
        self._position = 0
        self.observation = self._steps[0].observation
        actions = (self.shown(step.action) for step in demonstration.steps)
        self.legal_actions = _RecordedActions(actions, task)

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
    if spec.replay:
        # As it was recorded, whatever the controls make of the copy that is shown.
        recorded = spec.demonstration(episode, sampler.draw(episode, 1)[0])
        return ReplayEnv(spec.task, recorded, spec.max_steps, sampler.action_names(episode))
    env = spec.task.make_env(spec.modality, spec.max_steps)
    return LiveEnv(env, sampler, episode, start or sampler.start(episode))
