"""The cue task's episodes, starts, expert and ideal learner."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import permutations
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Le
from numpy.typing import NDArray

from lmact.core import Demonstration, Observation, Pixels, Step, random_stream
from lmact.errors import ImpossibleSetting, LmactError
from lmact.tasks.actions import ListedActions, evenly_among_best
from lmact.tasks.base import IdealLearner, Layout, Task
from lmact.tasks.cue import objects
from lmact.tasks.cue.rules import ACTIONS, WORDS, Evidence, Kind, Rules, rules_of
from lmact.tasks.cue.trees import Trees
from lmact.tasks.env import TaskEnv

CUES = 4
_STARTS = 1000


class CueEnv(TaskEnv):
    task: "Cue"

    def begin(self, start: str) -> None:
        rules, self._cues = self.task.hidden_rules, start.split(", ")
        if len(self._cues) != CUES or not rules.cues.keys() >= {*self._cues}:
            raise LmactError(f"A start of task=cue lists {CUES} of its cues, not {start!r}.")
        self._answers = {cue: rules.answer(self.hidden_rule, cue) or "" for cue in self._cues}
        if not all(self._answers.values()):
            raise LmactError(f"{self.hidden_rule!r} is no rule of task.rule={self.task.rule}.")

    def act(self, action: str) -> tuple[float, bool]:
        return (action == self._answer) / CUES, self.steps_taken + 1 == CUES

    def observe(self) -> str | Pixels:
        return objects.draw(self._cue) if self.modality == "image" else self._cue

    def legal_actions(self) -> ListedActions:
        return ListedActions(ACTIONS)

    def expert_action(self, rng: random.Random) -> str:
        return self._answer

    def judge(self, action: str) -> Mapping[str, float]:
        return {"optimal": float(action == self._answer), "blunder": float(action != self._answer)}

    @property
    def _cue(self) -> str:
        return self._cues[min(self.steps_taken, CUES - 1)]

    @property
    def _answer(self) -> str:
        return self._answers[self._cue]


@dataclass(frozen=True, kw_only=True)
class Cue(Task):
    name: str = "cue"
    # What decides the answer: the word, one attribute, a pair of them, or a decision tree.
    rule: Literal[Kind, "tree"] = "lookup"
    # How many attributes a tree tests on each path. It has 4 to this power of leaves.
    depth: Annotated[int, Ge(1), Le(5)] = 2
    # How many attributes a tree's objects have, which must be more than its depth.
    attributes: Annotated[int, Ge(2), Le(8)] = 4

    max_steps = CUES
    fixed_actions = ACTIONS
    success_score = 1.0
    exact_means = (1 / len(ACTIONS), 1.0)
    image_size = (objects.IMAGE_SIZE, objects.IMAGE_SIZE)

    @property
    def hidden_rules(self) -> Rules | Trees:
        if self.rule != "tree":
            return rules_of(self.rule)
        if self.depth >= self.attributes:
            raise ImpossibleSetting(
                f"a tree of task.depth={self.depth} needs task.attributes={self.depth + 1} or "
                "more, or it would tell nothing about unseen objects"
            )
        return Trees(self.depth, self.attributes)

    @property
    def has_hidden_rule(self) -> bool:
        return True

    @property
    def modalities(self) -> Mapping[str, Layout]:  # type: ignore[override]
        other_objects = self.rule == "tree" and self.attributes != len(objects.ATTRIBUTES)
        if self.rule == "lookup" or other_objects:
            return {"text": "inline"}
        return {"text": "inline", "image": "inline"}

    @property
    def holds_starts_apart(self) -> bool:  # type: ignore[override]
        return self.rule != "lookup"

    @property
    def rules(self) -> str:
        what = {
            "lookup": "Each word has one right action",
            "attribute": "An object's count, fill, colour or shape decides the right action",
            "pair": "Two of an object's count, fill, colour and shape decide the right action",
            "tree": f"A decision tree that tests {self.depth} of an object's {self.attributes} "
            "attributes on each path decides the right action",
        }[self.rule]
        return (
            f"You answer {CUES} cues, each with left, right, up or down. {what}, by a rule that "
            f"you are not told. A right answer earns {1 / CUES:g}."
        )

    def identity(self) -> dict[str, Any]:
        idle = () if self.rule == "tree" else ("depth", "attributes")
        return {key: value for key, value in super().identity().items() if key not in idle}

    def make_env(self, modality: str, max_steps: int) -> CueEnv:
        return CueEnv(self, modality, max_steps)

    def evaluation_starts(self) -> Sequence[str]:
        return (
            _word_starts()[1::2] if self.rule == "lookup" else _object_starts(self, held_out=True)
        )

    def pool_starts(self) -> Sequence[str]:
        return (
            _word_starts()[::2] if self.rule == "lookup" else _object_starts(self, held_out=False)
        )

    def training_start(self, rng: random.Random) -> str:
        if self.rule == "lookup":
            return super().training_start(rng)
        return ", ".join(rng.sample(_objects(self, held_out=False), CUES))

    def draw_hidden_rule(self, rng: random.Random) -> str:
        return self.hidden_rules.draw(rng)

    def features(self, observation: Observation, modality: str) -> NDArray[np.float32]:
        """The distance between two objects grows with the attributes in which they differ."""
        values = [*self.hidden_rules.cues[_cue(observation)]]
        return np.eye(len(WORDS), dtype=np.float32)[values].ravel()

    def ideal_learner(self, demonstrations: Sequence[Demonstration]) -> IdealLearner:
        """Takes the likeliest answer under the rules that the evidence contradicts least."""
        rules = self.hidden_rules
        # Where its reward is not shown, the expert is taken to be right.
        shown = [_evidence(s, s.reward != 0) for each in demonstrations for s in each.steps]

        @lru_cache(maxsize=1)
        def posterior(own: tuple[Evidence, ...]) -> Callable[[str], NDArray[np.float64]]:
            return rules.posterior([*shown, *own])

        def choose(own: Sequence[Step], observation: Observation) -> Mapping[str, float]:
            earned = tuple(_evidence(s, s.reward > 0) for s in own if s.reward is not None)
            # Rounding keeps ties that the order of a sum would break.
            chances = posterior(earned)(_cue(observation)).round(6).tolist()
            return evenly_among_best(dict(zip(ACTIONS, chances, strict=True)))

        return choose


def _evidence(step: Step, was_right: bool) -> Evidence:
    return _cue(step.observation), ACTIONS.index(step.action), was_right


def _cue(observation: Observation) -> str:
    return observation if isinstance(observation, str) else objects.recognise(observation)


@cache
def _word_starts() -> Sequence[str]:
    starts = [", ".join(words) for words in permutations(WORDS, CUES)]
    random_stream("cue", "words").shuffle(starts)
    return starts


@cache
def _objects(task: Cue, *, held_out: bool) -> Sequence[str]:
    cues = task.hidden_rules.cues
    return [name for name, code in cues.items() if objects.is_held_out(code) == held_out]


@cache
def _object_starts(task: Cue, *, held_out: bool) -> Sequence[str]:
    names = _objects(task, held_out=held_out)
    rng = random_stream("cue", "objects", held_out)
    return [*dict.fromkeys(", ".join(rng.sample(names, CUES)) for _ in range(_STARTS))]
