"""A language model that is shown only the experience most like its own situation."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Literal, TypeVar

import numpy as np
from annotated_types import Ge
from numpy.typing import NDArray

from lmact.core import Demonstration, Step, Trial
from lmact.errors import ImpossibleSetting
from lmact.identity import first_default
from lmact.policies.base import Actor, Briefing, Decision, Turn
from lmact.policies.baselines import NearestSteps
from lmact.policies.method import AGENT, Method
from lmact.prompts.builder import CHANGING_DEMONSTRATIONS, PromptSettings
from lmact.tasks.base import Task

_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class Retrieval(Method):
    # `step` retrieves single steps anew at each step, and `episode` retrieves whole episodes once,
    # by their first observation.
    unit: Literal["step", "episode"] = "step"
    # How many steps or episodes are shown.
    k: Annotated[int, Ge(1)] = 5
    # Whether the `nearest` ones are shown or, as a control, `random` ones or the `farthest`.
    pick: Literal["nearest", "random", "farthest"] = "nearest"
    history: Annotated[int, Ge(0)] | None = field(default=None, metadata=first_default(0))

    compares_observations = True

    @property
    def most_shown(self) -> int:
        return self.k

    def check_setting(self, task: Task, modality: str, prompt: PromptSettings) -> None:
        super().check_setting(task, modality, prompt)
        if prompt.layout == "conversation" and self.unit == "step":
            raise ImpossibleSetting(f"{CHANGING_DEMONSTRATIONS}; set method.unit=episode")

    def begin(self, briefing: Briefing) -> Actor:
        index = NearestSteps(briefing.task, briefing.modality, ())
        # What stands for each step of `index` in a prompt.
        candidates: Sequence[Demonstration | Step] = ()
        shown: Sequence[Demonstration | Step] = ()
        # Kept from one trial to the next, so that each step's features are worked out once.
        pieces = cache(self._pieces)

        async def act(turn: Turn) -> Decision:
            nonlocal index, candidates, shown
            if not turn.history:
                # The latest come first, to win ties.
                own = [piece for each in turn.past_trials for piece in pieces(each)][::-1]
                episodes = [*briefing.demonstrations, *own]
                index = NearestSteps(briefing.task, briefing.modality, episodes)
                candidates = [*index.steps[: len(index.steps) - len(own)], *own]
                if self.unit == "episode":
                    starts = np.cumsum([0, *(len(each.steps) for each in episodes)])[:-1]
                    distances = index.distances(turn.observation)[starts]
                    shown = self._choose(episodes, distances, briefing.rng)
            if self.unit == "step":
                shown = self._choose(candidates, index.distances(turn.observation), briefing.rng)
            request = self.request(briefing, replace(turn, past_trials=()), shown)
            decision = self.read(briefing, turn, await briefing.ask(AGENT, request))
            if not shown or (self.unit == "episode" and turn.history):
                return decision
            return replace(decision, notes={"retrieved": [_described(each) for each in shown]})

        return act

    def _pieces(self, trial: Trial) -> list[Trial]:
        """An earlier attempt, or each of its steps."""
        if self.unit == "episode":
            return [trial]
        return [Trial(trial.id, (step,)) for step in trial.steps]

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


def _described(shown: Demonstration | Step) -> str:
    """For the episode player. A demonstration's pictures are not stored with a run."""
    if isinstance(shown, Step):
        seen = shown.observation.rstrip() if isinstance(shown.observation, str) else "(a picture)"
        return f"{seen}\n\N{RIGHTWARDS ARROW} {shown.action}"
    if len(shown.steps) == 1:
        return f"{shown.id}:\n{_described(shown.steps[0])}"
    return f"{shown.id}, {len(shown.steps)} steps"
