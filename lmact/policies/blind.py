"""A baseline for how much of a score needs no observation at all."""

from dataclasses import dataclass

from lmact.policies.base import Briefing, SimplePolicy, Turn


@dataclass(frozen=True, kw_only=True)
class Blind(SimplePolicy):
    """Plays the first demonstration's actions in order, legal or not, and then random ones."""

    def choose(self, turn: Turn, briefing: Briefing) -> str:
        steps = briefing.demonstrations[0].steps if briefing.demonstrations else ()
        if len(turn.history) < len(steps):
            return steps[len(turn.history)].action
        return turn.legal_actions.sample(briefing.rng)
