"""A task with a hidden rule: one of three doors hides the prize, and each episode has its own."""

from dataclasses import dataclass
from typing import ClassVar

import lmact


class DoorsEnv(lmact.TaskEnv):
    def begin(self, start):
        pass

    def observe(self):
        return "three doors"

    def legal_actions(self):
        return lmact.ListedActions(self.task.fixed_actions)

    def act(self, action):
        return float(action == self.hidden_rule), True

    def expert_action(self, rng):
        return self.hidden_rule


@dataclass(frozen=True, kw_only=True)
class Doors(lmact.Task):
    modalities: ClassVar = {"text": "inline"}
    fixed_actions = ("red", "green", "blue")
    max_steps = 1
    holds_starts_apart = False

    def draw_hidden_rule(self, rng):
        return rng.choice(self.fixed_actions)

    def make_env(self, modality, max_steps):
        return DoorsEnv(self, modality, max_steps)

    def pool_starts(self):
        return ["start"]

    def evaluation_starts(self):
        return ["start"]
