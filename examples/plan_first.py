"""A method of your own: the model writes a plan at the first step, and then acts on it."""

from dataclasses import dataclass

import lmact


@dataclass(frozen=True, kw_only=True)
class PlanFirst(lmact.Method):
    question: str = "Write a short plan for an episode that starts like this:\n"

    def begin(self, briefing):
        plan = ""

        async def act(turn):
            nonlocal plan
            if not turn.history:
                question = lmact.Request.of(self.question, turn.observation)
                plan = (await briefing.ask("agent", question)).text
            request = self.request(briefing, turn, briefing.demonstrations, f"Your plan: {plan}")
            return self.read(briefing, turn, await briefing.ask("agent", request))

        return act
