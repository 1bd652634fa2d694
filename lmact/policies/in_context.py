"""The benchmark's own method: a language model with all the demonstrations in its context."""

import asyncio
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le

from lmact.core import Demonstration
from lmact.errors import ImpossibleSetting
from lmact.identity import CODE
from lmact.policies.base import Actor, Briefing, Decision, Turn
from lmact.policies.method import AGENT, DEFAULT_METHOD, Method
from lmact.prompts.builder import PromptSettings
from lmact.prompts.templates import require_slots
from lmact.tasks.base import Task


@dataclass(frozen=True, kw_only=True)
class InContext(Method):
    # `drawn` shows the demonstrations as they were drawn, and `return` sorts them from the lowest
    # summed reward to the highest.
    order: Literal["drawn", "return"] = "drawn"
    # The line that heads each demonstration when `method.order` is `return`.
    return_heading: str = "Return: {return}\n"
    # How many replies are sampled and paid for at each step, of which the commonest action is
    # played, whether it is legal or not.
    votes: Annotated[int, Ge(1), Le(100)] = 1

    shows_padding = True

    @property
    def reads_rewards(self) -> bool:
        return self.order == "return"

    @property
    def asks_at_once(self) -> bool:
        return self.votes > 1

    def identity(self) -> dict[str, Any]:
        # Under `model=`, it and its subclasses have always been known by their model.
        own = {} if self.preset else self.own_identity()
        keys = ("history", "order", "return_heading", "votes")
        code = {"method_code": own[CODE]} if CODE in own else {}
        return self.model.identity() | {key: own[key] for key in keys if key in own} | code

    def own_identity(self) -> dict[str, Any]:
        own = super().own_identity()
        if self.order != "return":
            own.pop("return_heading", None)
        return {} if own == {"preset": DEFAULT_METHOD} else own

    def check_setting(self, task: Task, modality: str, prompt: PromptSettings) -> None:
        super().check_setting(task, modality, prompt)
        require_slots("method.return_heading", self.return_heading, "return")
        if self.votes > 1 and self.model.is_greedy:
            raise ImpossibleSetting(
                "at temperature 0 all of method.votes would be alike; raise model.temperature"
            )

    def begin(self, briefing: Briefing) -> Actor:
        shown = briefing.demonstrations
        if self.order == "return":
            shown = self._by_return(shown)

        async def act(turn: Turn) -> Decision:
            request = self.request(briefing, turn, shown)
            # The first goes alone, so that the others can read it from the provider's cache.
            replies = [await briefing.ask(AGENT, request)]
            if others := [briefing.ask(AGENT, request) for _ in range(self.votes - 1)]:
                replies += await asyncio.gather(*others)
            return _commonest([self.read(briefing, turn, reply) for reply in replies])

        return act

    def _by_return(self, demonstrations: Sequence[Demonstration]) -> list[Demonstration]:
        return [
            replace(each, heading=self.return_heading.replace("{return}", f"{_return(each):g}"))
            for each in sorted(demonstrations, key=_return)
        ]


def _return(demonstration: Demonstration) -> float:
    return round(math.fsum(step.reward or 0.0 for step in demonstration.steps), 4) + 0.0


def _commonest(decisions: Sequence[Decision]) -> Decision:
    """Of actions that tie, the one asked for first wins. An illegal one can win too."""
    if len(decisions) == 1:
        return decisions[0]
    votes = Counter(each.action for each in decisions)
    winner = max(decisions, key=lambda each: votes[each.action])
    count = f"{votes[winner.action]} of {len(decisions)}"
    return replace(winner, notes={**winner.notes, "votes": count})
