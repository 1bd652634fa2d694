"""The turns of `prompt.layout=conversation`: each question, and the model's own reply to it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple
from weakref import finalize

from lmact.core import AssistantText, Observation, OwnTurn, Part, Passage, Reply, Step, Trial
from lmact.prompts.templates import fill, passage


class Question(NamedTuple):
    """What the user's turn asks about."""

    observation: Observation
    legal_actions: str
    few_shot: bool


class Conversation:
    """Makes one passage for each step: the reply before it, what came of that, and its question.

    A request thus ends where a later one will read from the cache.
    """

    def __init__(
        self,
        wording: Mapping[str, str],
        ask: Callable[[Question], list[Part]],
        reward: Callable[[Step], list[Part]],
    ) -> None:
        self._wording, self._ask, self._reward = wording, ask, reward
        self._first = lru_cache(maxsize=1024)(lambda question: passage(ask(question)))
        # By the identity of the step before, which frees them with their episode.
        self._later: dict[int, dict[tuple[Question, bool], Passage]] = {}

    def passages(
        self, trials: Sequence[Trial], history: Sequence[Step], now: Question
    ) -> list[Passage]:
        steps = [*(step for trial in trials for step in trial.steps), *history]
        last_steps = {id(step) for trial in trials for step in trial.steps[-1:]}
        questions = [
            Question(step.observation, step.said.legal_actions if step.said else "", now.few_shot)
            for step in steps
        ]
        first, *later = [*questions, now]
        return [
            self._first(first),
            *(
                self._after(step, question, id(step) in last_steps)
                for step, question in zip(steps, later, strict=True)
            ),
        ]

    def _after(self, step: Step, question: Question, ends_trial: bool) -> Passage:
        if (made := self._later.get(id(step))) is None:
            made = self._later[id(step)] = {}
            finalize(step, self._later.pop, id(step))
        if (question, ends_trial) not in made:
            said, wording = step.said, self._wording
            parts: list[Part] = [self._turn(said.reply) if said else AssistantText(step.action)]
            if said and said.fault:
                reason = wording[f"because_{said.fault}"]
                parts += fill(wording["replaced"], reason=reason, action=step.action)
            parts += self._reward(step)
            if ends_trial:
                parts.append(wording["next_trial"])
            made[question, ends_trial] = passage([*parts, *self._ask(question)])
        return made[question, ends_trial]

    def _turn(self, reply: Reply) -> AssistantText:
        """Providers refuse a turn that is empty, or has reasoning or a call that never ended."""
        if not reply.text_with_calls.strip():
            return AssistantText(self._wording["no_reply"])
        if reply.finish != "stop" or (reply.tool_calls and not reply.raw):
            reply = replace(reply, text=reply.text_with_calls, tool_calls=(), raw=None)
        return OwnTurn.of(reply)
