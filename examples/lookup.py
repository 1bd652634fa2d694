"""A policy of your own: do what the demonstrations did in the very same observation."""

from dataclasses import dataclass

import lmact


@dataclass(frozen=True, kw_only=True)
class Lookup(lmact.SimplePolicy):
    # The chance of ignoring the demonstrations at a step.
    explore: float = 0.0

    def choose(self, turn, briefing):
        shown = [
            step.action
            for demonstration in briefing.demonstrations
            for step in demonstration.steps
            if step.observation == turn.observation
        ]
        if shown and briefing.rng.random() >= self.explore:
            return briefing.rng.choice(shown)
        return turn.legal_actions.sample(briefing.rng)
