"""The benchmark's own policy: a language model with the demonstrations in its context."""

from dataclasses import dataclass
from typing import Any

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
        async def act(turn: Turn) -> Decision:
            request = self.request(briefing, turn, briefing.demonstrations)
            return self.read(briefing, turn, await briefing.ask(AGENT, request))

        return act
