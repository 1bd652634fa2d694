"""Finds the demonstrated steps closest to an observation."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from lmact.core import Demonstration, Observation
from lmact.tasks.base import Task

_features: WeakKeyDictionary[Demonstration, NDArray[np.float32]] = WeakKeyDictionary()


class NearestSteps:
    def __init__(self, task: Task, modality: str, demonstrations: Sequence[Demonstration]) -> None:
        self._task = task
        self._modality = modality
        self._actions = [step.action for each in demonstrations for step in each.steps]
        rows = [self._rows_of(each) for each in demonstrations]
        self._rows = np.concatenate(rows) if rows else np.empty((0, 0), np.float32)

    def actions(self, observation: Observation) -> list[str]:
        """The action of each step that ties for closest; none without demonstrations."""
        if not self._actions:
            return []
        offsets = self._rows - self._task.features(observation, self._modality)
        distances = np.einsum("ij,ij->i", offsets, offsets)
        return [self._actions[row] for row in np.flatnonzero(distances == distances.min())]

    def _rows_of(self, demonstration: Demonstration) -> NDArray[np.float32]:
        if demonstration not in _features:
            rows = [self._task.features(s.observation, self._modality) for s in demonstration.steps]
            _features[demonstration] = np.stack(rows)
        return _features[demonstration]
