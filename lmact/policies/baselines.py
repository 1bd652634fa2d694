"""Policies without a language model, to set its scores beside."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from lmact.core import Demonstration, Observation, Step, Trial
from lmact.errors import ImpossibleSetting
from lmact.policies.base import Actor, Briefing, Decision, Policy, SimplePolicy, Turn
from lmact.prompts.builder import PromptSettings
from lmact.tasks.base import Task


@dataclass(frozen=True, kw_only=True)
class Random(SimplePolicy):
    """Picks a legal action uniformly at random."""

    reads_demonstrations = False

    def choose(self, turn: Turn, briefing: Briefing) -> str:
        return turn.legal_actions.sample(briefing.rng)


@dataclass(frozen=True, kw_only=True)
class Expert(SimplePolicy):
    """Plays as the task's expert, which sees the true state."""

    reads_demonstrations = False

    def choose(self, turn: Turn, briefing: Briefing) -> str:
        return turn.expert_action()

    def check_setting(self, task: Task, modality: str, prompt: PromptSettings) -> None:
        if not task.has_expert:
            raise ImpossibleSetting(f"task={task.name} has no expert with these settings")


@dataclass(frozen=True, kw_only=True)
class Nearest(Policy):
    """Copies the action of the closest demonstrated observation, even where it is not legal."""

    compares_observations = True

    def begin(self, briefing: Briefing) -> Actor:
        nearest = NearestSteps(briefing.task, briefing.modality, briefing.demonstrations)

        async def act(turn: Turn) -> Decision:
            if actions := nearest.actions(turn.observation):
                return Decision(action=briefing.rng.choice(actions))
            return Decision(action=turn.legal_actions.sample(briefing.rng))

        return act


@dataclass(frozen=True, kw_only=True)
class Ideal(Policy):
    """The task's best learner. It is shown what a model is shown, and never the hidden rule."""

    def begin(self, briefing: Briefing) -> Actor:
        learner = briefing.task.ideal_learner(
            as_prompted(briefing.demonstrations, briefing.prompts.settings)
        )
        assert learner

        async def act(turn: Turn) -> Decision:
            own = own_steps(turn.past_trials, turn.history, briefing.prompts.settings)
            chances = learner(own, turn.observation)
            return Decision(action=briefing.rng.choices([*chances], [*chances.values()])[0])

        return act

    def check_setting(self, task: Task, modality: str, prompt: PromptSettings) -> None:
        if task.ideal_learner(()) is None:
            raise ImpossibleSetting(f"task={task.name} has no ideal learner; try model=expert")
        if not prompt.past_actions:
            raise ImpossibleSetting("model=ideal needs its own actions (prompt.past_actions)")


def as_prompted(
    demonstrations: Sequence[Demonstration], prompt: PromptSettings
) -> Sequence[Demonstration]:
    """Without the rewards that the prompt does not show."""
    if prompt.rewards:
        return demonstrations
    return [replace(each, steps=(*own_steps((), each.steps, prompt),)) for each in demonstrations]


def own_steps(
    past_trials: Sequence[Trial], history: Sequence[Step], prompt: PromptSettings
) -> list[Step]:
    """The steps of all trials, without the rewards that the prompt does not show."""
    steps = [*(step for trial in past_trials for step in trial.steps), *history]
    return steps if prompt.rewards else [Step(step.observation, step.action) for step in steps]


_features: WeakKeyDictionary[Demonstration, NDArray[np.float32]] = WeakKeyDictionary()


class NearestSteps:
    """Finds the demonstrated steps closest to an observation."""

    def __init__(self, task: Task, modality: str, demonstrations: Sequence[Demonstration]) -> None:
        self._task = task
        self._modality = modality
        self.steps = [step for each in demonstrations for step in each.steps]
        rows = [self._rows_of(each) for each in demonstrations]
        self._rows = np.concatenate(rows) if rows else np.empty((0, 0), np.float32)

    def distances(self, observation: Observation) -> NDArray[np.float32]:
        """The squared distance to each of `steps`."""
        if not self.steps:
            return np.empty(0, np.float32)
        offsets = self._rows - self._task.features(observation, self._modality)
        squares: NDArray[np.float32] = np.einsum("ij,ij->i", offsets, offsets)
        return squares

    def actions(self, observation: Observation) -> list[str]:
        """The action of each step that ties for closest; none without demonstrations."""
        distances = self.distances(observation)
        closest = np.flatnonzero(distances == distances.min(initial=np.inf))
        return [self.steps[row].action for row in closest]

    def _rows_of(self, demonstration: Demonstration) -> NDArray[np.float32]:
        if demonstration not in _features:
            rows = [self._task.features(s.observation, self._modality) for s in demonstration.steps]
            _features[demonstration] = np.stack(rows)
        return _features[demonstration]
