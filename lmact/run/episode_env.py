"""What an episode is played against: a live game or recorded steps, for one trial or several."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from lmact.core import (
    Demonstration,
    LegalActions,
    Observation,
    Step,
    as_observation,
    random_stream,
)
from lmact.demos.sampling import EpisodeSampler
from lmact.policies.base import Decision
from lmact.results.journal import IllegalKind
from lmact.run.spec import RunSpec
from lmact.tasks.actions import ListedActions
from lmact.tasks.base import Task
from lmact.tasks.env import TaskEnv

Recording = Sequence[tuple[Step, LegalActions]]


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
    # False for a recorded step whose reward was not kept.
    has_reward: bool = True

    @property
    def shown_reward(self) -> float | None:
        return self.reward if self.has_reward else None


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

    def begin(self, trial: int) -> str:
        """Starts a later trial, and returns its start."""
        raise NotImplementedError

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


class Wrapper(EpisodeEnv):
    """Adds something to another environment."""

    def __init__(self, env: EpisodeEnv) -> None:
        super().__init__(env._names)
        self._env, self.start, self.hidden_rule = env, env.start, env.hidden_rule
        self._look()

    def expert_action(self) -> str:
        return self._env.expert_action()

    def close(self) -> None:
        self._env.close()

    def _look(self) -> None:
        self.observation, self.legal_actions = self._env.observation, self._env.legal_actions


class Trials(Wrapper):
    """Plays an environment `count` times in a row, as one episode."""

    def __init__(self, env: EpisodeEnv, count: int) -> None:
        super().__init__(env)
        self._later = iter(range(1, count))

    def play(self, decision: Decision) -> Outcome:
        outcome = self._env.play(decision)
        if outcome.done and (trial := next(self._later, None)):
            final, start = self._env.observation, self._env.begin(trial)
            outcome = replace(outcome, done=False, next_start=start, final_observation=final)
        self._look()
        return outcome


class LiveEnv(EpisodeEnv):
    """The task's own game. A random legal action is played in place of an illegal one."""

    def __init__(self, env: TaskEnv, sampler: EpisodeSampler, episode: int, start: str) -> None:
        super().__init__(sampler.action_names(episode))
        self.start = start
        self.hidden_rule = sampler.hidden_rule(episode)
        self._env, self._sampler, self._episode = env, sampler, episode
        self._true_names = {name: action for action, name in self._names.items()}
        self._reset(0, start)

    def play(self, decision: Decision) -> Outcome:
        action = self._true_names.get(decision.action, decision.action)
        is_legal = action in self._legal and not decision.fault
        illegal = None if is_legal else self._why_illegal(decision)
        if illegal:
            action = self._legal.sample(self._fallback)
        observation, reward, terminated, truncated, _ = self._env.step(action)
        self.observation = as_observation(observation)
        if not (done := terminated or truncated):
            self._look()
        success = self._env.success if done else None
        return Outcome(action=action, illegal=illegal, reward=reward, done=done, success=success)

    def begin(self, trial: int) -> str:
        self._reset(trial, start := self._sampler.start(self._episode, trial))
        return start

    def expert_action(self) -> str:
        return self.shown(self._env.expert_action(self._expert_ties))

    def close(self) -> None:
        self._env.close()

    def _reset(self, trial: int, start: str) -> None:
        seed = self._sampler.trial_seed(self._episode, trial)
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
        if decision.fault:
            return "malformed"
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


class RecordedEnv(EpisodeEnv):
    """Steps that were played before. Their actions are forced, whatever the policy decides.

    `recording` gives a trial's steps, each with what was legal, under the actions' true names.
    """

    def __init__(self, recording: Callable[[int], Recording], names: Mapping[str, str]) -> None:
        super().__init__(names)
        self._recording, self.legal_actions = recording, ListedActions()
        self.begin(0)

    def begin(self, trial: int) -> str:
        self._trial, self._steps = trial, self._recording(trial)
        self._go_to(0)
        return f"trial {trial + 1}"

    @property
    def recorded_action(self) -> str:
        return self.shown(self._steps[self._position][0].action)

    def play(self, decision: Decision) -> Outcome:
        step, _ = self._steps[self._position]
        self._go_to(self._position + 1)
        return Outcome(
            action=step.action,
            illegal=None,
            reward=step.reward or 0.0,
            has_reward=step.reward is not None,
            done=self.observation is None,
        )

    def expert_action(self) -> str:
        return self.recorded_action

    def _go_to(self, position: int) -> None:
        self._position, self.observation = position, None
        if position < len(self._steps):
            step, legal = self._steps[position]
            self.observation, self.legal_actions = step.observation, self._as_shown(legal)

    def _as_shown(self, legal: LegalActions) -> LegalActions:
        return renamed(legal, self._names)


class ReplayEnv(RecordedEnv):
    """The replay control, whose rewards add up to the share of the expert's actions matched."""

    def __init__(
        self, task: Task, demonstration: Demonstration, max_steps: int, names: Mapping[str, str]
    ) -> None:
        actions = (names.get(step.action, step.action) for step in demonstration.steps)
        legal = _RecordedActions(actions, task)
        super().__init__(lambda _: [(s, legal) for s in demonstration.steps[:max_steps]], names)

    def play(self, decision: Decision) -> Outcome:
        reward = 1 / len(self._steps) if decision.action == self.recorded_action else 0.0
        return replace(super().play(decision), reward=reward)

    def _as_shown(self, legal: LegalActions) -> LegalActions:
        return legal


def open_env(spec: RunSpec, episode: int, start: str | None = None) -> EpisodeEnv:
    """Opens an episode's game. A resumed episode gives the `start` that its journal recorded."""
    sampler = spec.sampler
    if spec.replay:
        # As it was recorded, whatever the controls make of the copy that is shown.
        recorded = spec.demonstration(episode, sampler.draw(episode, 1)[0])
        return ReplayEnv(spec.task, recorded, spec.max_steps, sampler.action_names(episode))
    env = spec.task.make_env(spec.modality, spec.max_steps)
    return Trials(LiveEnv(env, sampler, episode, start or sampler.start(episode)), spec.trials)
