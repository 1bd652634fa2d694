"""A method of your own that changes the benchmark's prompt in several ways."""

from dataclasses import dataclass

import lmact


@dataclass(frozen=True, kw_only=True)
class OwnPrompt(lmact.Method):
    def begin(self, briefing):
        shout = self.rewriting(str.upper)
        shortest = sorted(briefing.demonstrations, key=lambda each: len(each.steps))[:2]

        async def act(turn):
            shown = [shout(each) for each in shortest]
            request = self.request(briefing, shout(turn), shown, temperature=0.5)
            request = self.with_system(request, "You are a careful player.")
            draft = await briefing.ask("agent", self.followed_by(request, "\nBe brief."))
            request = self.followed_by(request, lmact.AssistantText(draft.text), "Are you sure?")
            return self.read(briefing, turn, await briefing.ask("agent", request))

        return act
