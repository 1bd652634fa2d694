"""A language model that is shown only the experience most like its own situation."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar

import numpy as np
from annotated_types import Ge
from numpy.typing import NDArray

from lmact.core import Demonstration, Step
from lmact.policies.base import Actor, Briefing, Decision, Turn
from lmact.policies.baselines import NearestSteps
from lmact.policies.method import AGENT, Method

_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class Retrieval(Method):
    # Steps are chosen anew at each step, and episodes once, by their first observation.
    unit: Literal["step", "episode"] = "step"
    k: Annotated[int, Ge(1)] = 5
    pick: Literal["nearest", "random", "farthest"] = "nearest"
    history: Annotated[int, Ge(0)] | None = 0

    @property
    def most_shown(self) -> int:
        return self.k

    def begin(self, briefing: Briefing) -> Actor:
        episodes = briefing.demonstrations
        index = NearestSteps(briefing.task, briefing.modality, episodes)
        starts = np.cumsum([0, *(len(each.steps) for each in episodes)])[:-1]
        shown: Sequence[Demonstration | Step] = ()

        async def act(turn: Turn) -> Decision:
            nonlocal shown
            if self.unit == "step":
                shown = self._choose(index.steps, index.distances(turn.observation), briefing.rng)
            elif not turn.history:
                distances = index.distances(turn.observation)[starts]
                shown = self._choose(episodes, distances, briefing.rng)
            reply = await briefing.ask(AGENT, self.request(briefing, turn, shown))
            return self.read(briefing, turn, reply)

        return act

    def _choose(
        self, candidates: Sequence[_T], distances: NDArray[np.float32], rng: random.Random
    ) -> list[_T]:
        """The nearest comes last. Of those that tie, the one drawn first counts as nearer."""
        ranked = np.argsort(distances, kind="stable")
        if self.pick == "random":
            chosen = ranked[sorted(rng.sample(range(len(ranked)), min(self.k, len(ranked))))]
        else:
            chosen = ranked[: self.k] if self.pick == "nearest" else ranked[-self.k :]
        return [candidates[position] for position in chosen[::-1]]
