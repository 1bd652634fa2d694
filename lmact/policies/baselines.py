"""Policies without a language model, to set its scores beside."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from lmact.core import Demonstration, Observation
from lmact.errors import ImpossibleSetting
from lmact.policies.base import Actor, Briefing, Decision, Policy, SimplePolicy, Turn
from lmact.prompts.builder import PromptSettings
from lmact.tasks.base import Task


@dataclass(frozen=True, kw_only=True)
class Random(SimplePolicy):
    reads_demonstrations = False

    def choose(self, turn: Turn, briefing: Briefing) -> str:
        return turn.legal_actions.sample(briefing.rng)


@dataclass(frozen=True, kw_only=True)
class Expert(SimplePolicy):
    reads_demonstrations = False

    def choose(self, turn: Turn, briefing: Briefing) -> str:
        return turn.expert_action()

    def check_setting(self, task: Task, modality: str, prompt: PromptSettings) -> None:
        if not task.has_expert:
            raise ImpossibleSetting(f"task={task.name} has no expert with these settings")


@dataclass(frozen=True, kw_only=True)
class Nearest(Policy):
    """Copies the action of the closest demonstrated observation, even where it is not legal."""

    def begin(self, briefing: Briefing) -> Actor:
        nearest = NearestSteps(briefing.task, briefing.modality, briefing.demonstrations)

        async def act(turn: Turn) -> Decision:
            if actions := nearest.actions(turn.observation):
                return Decision(action=briefing.rng.choice(actions))
            return Decision(action=turn.legal_actions.sample(briefing.rng))

        return act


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
