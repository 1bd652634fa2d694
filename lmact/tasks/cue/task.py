"""The cue task's episodes, starts, expert and ideal learner."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from lmact.core import Demonstration, Observation, Pixels, Step, random_stream
from lmact.errors import LmactError
from lmact.tasks.actions import ListedActions, evenly_among_best
from lmact.tasks.base import IdealLearner, Layout, Task
from lmact.tasks.cue import objects
from lmact.tasks.cue.rules import ACTIONS, WORDS, Kind, rules_of
from lmact.tasks.env import TaskEnv

CUES = 4
_STARTS = 1000


class CueEnv(TaskEnv):
    task: "Cue"

    def begin(self, start: str) -> None:
        self._rules, self._cues = rules_of(self.task.rule), start.split(", ")
        if len(self._cues) != CUES or not self._rules.columns.keys() >= {*self._cues}:
            raise LmactError(f"A start of task=cue lists {CUES} of its cues, not {start!r}.")
        if self.hidden_rule not in self._rules.rows:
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
        rules = self._rules
        return ACTIONS[int(rules.answers[rules.rows[self.hidden_rule], rules.columns[self._cue]])]


@dataclass(frozen=True, kw_only=True)
class Cue(Task):
    name: str = "cue"
    rule: Kind = "lookup"

    max_steps = CUES
    fixed_actions = ACTIONS
    success_score = 1.0
    exact_means = (1 / len(ACTIONS), 1.0)
    image_size = (objects.IMAGE_SIZE, objects.IMAGE_SIZE)

    @property
    def modalities(self) -> Mapping[str, Layout]:  # type: ignore[override]
        return (
            {"text": "inline"} if self.rule == "lookup" else {"text": "inline", "image": "inline"}
        )

    @property
    def holds_starts_apart(self) -> bool:  # type: ignore[override]
        return self.rule != "lookup"

    @property
    def rules(self) -> str:
        what = {
            "lookup": "Each word has one right action",
            "attribute": "An object's count, fill, colour or shape decides the right action",
            "pair": "Two of an object's count, fill, colour and shape decide the right action",
        }[self.rule]
        return (
            f"You answer {CUES} cues, each with left, right, up or down. {what}, by a rule that "
            f"you are not told. A right answer earns {1 / CUES:g}."
        )

    def make_env(self, modality: str, max_steps: int) -> CueEnv:
        return CueEnv(self, modality, max_steps)

    def evaluation_starts(self) -> Sequence[str]:
        return _word_starts()[1::2] if self.rule == "lookup" else _object_starts(held_out=True)

    def pool_starts(self) -> Sequence[str]:
        return _word_starts()[::2] if self.rule == "lookup" else _object_starts(held_out=False)

    def draw_hidden_rule(self, rng: random.Random) -> str:
        return rng.choice([*rules_of(self.rule).rows])

    def features(self, observation: Observation, modality: str) -> NDArray[np.float32]:
        """The distance between two objects grows with the attributes in which they differ."""
        cue = _cue(observation)
        values = [WORDS.index(cue)] if self.rule == "lookup" else [*objects.OBJECTS[cue]]
        return np.eye(len(WORDS), dtype=np.float32)[values].ravel()

    def ideal_learner(self, demonstrations: Sequence[Demonstration]) -> IdealLearner:
        """Takes the likeliest answer under the rules that the evidence contradicts least."""
        rules = rules_of(self.rule)

        def contradictions(evidence: Iterable[tuple[Step, bool]]) -> NDArray[np.int64]:
            counts = np.zeros(len(rules.rows), np.int64)
            for step, was_right in evidence:
                answers = rules.answers[:, rules.columns[_cue(step.observation)]]
                counts += (answers == ACTIONS.index(step.action)) != was_right
            return counts

        # Where its reward is not shown, the expert is taken to be right.
        shown = contradictions((s, s.reward != 0) for each in demonstrations for s in each.steps)

        def choose(own: Sequence[Step], observation: Observation) -> Mapping[str, float]:
            counts = shown + contradictions((s, s.reward > 0) for s in own if s.reward is not None)
            answers = rules.answers[counts == counts.min(), rules.columns[_cue(observation)]]
            votes = np.bincount(answers, minlength=len(ACTIONS)).tolist()
            return evenly_among_best(dict(zip(ACTIONS, votes, strict=True)))

        return choose


def _cue(observation: Observation) -> str:
    return observation if isinstance(observation, str) else objects.recognise(observation)


@cache
def _word_starts() -> Sequence[str]:
    starts = [", ".join(words) for words in permutations(WORDS, CUES)]
    random_stream("cue", "words").shuffle(starts)
    return starts


@cache
def _object_starts(*, held_out: bool) -> Sequence[str]:
    names = [name for name in objects.OBJECTS if objects.is_held_out(name) == held_out]
    rng = random_stream("cue", "objects", held_out)
    return [*dict.fromkeys(", ".join(rng.sample(names, CUES)) for _ in range(_STARTS))]
