"""The benchmark's own policy: a language model with the demonstrations in its context."""

from dataclasses import dataclass
from typing import Any

from lmact.core import Prompt, Request
from lmact.policies.base import Actor, Briefing, Decision, Turn
from lmact.policies.method import AGENT, DEFAULT_METHOD, Method


@dataclass(frozen=True, kw_only=True)
class InContext(Method):
    def identity(self) -> dict[str, Any]:
        # Under `model=`, it and its subclasses have always been known by their model.
        own = {} if self.preset else self.own_identity()
        return self.model.identity() | {k: own[k] for k in ("history",) if k in own}

    def own_identity(self) -> dict[str, Any]:
        own = super().own_identity()
        return {} if own == {"preset": DEFAULT_METHOD} else own

    def begin(self, briefing: Briefing) -> Actor:
        prompts = briefing.prompts
        frozen = prompts.frozen(briefing.demonstrations)
        history = [prompts.separator]

        async def act(turn: Turn) -> Decision:
            history.extend(map(prompts.past_step, turn.history[len(history) - 1 :]))
            few_shot = bool(briefing.demonstrations)
            tail = prompts.tail(turn.observation, turn.legal_actions, few_shot=few_shot)
            request = Request(
                prompt=Prompt(frozen=frozen, history=tuple(history), tail=tail),
                choices=turn.legal_actions.listed() if self.model.needs_choices else None,
                answer_marker=prompts.action_marker if prompts.settings.chain_of_thought else None,
            )
            if self.history is not None:
                request = self.request(briefing, turn, briefing.demonstrations)
            return self.read(briefing, turn, await briefing.ask(AGENT, request))

        return act
