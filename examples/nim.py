"""A task of your own: take 1 to 3 sticks, in turn with a random opponent. The last stick wins."""

from dataclasses import dataclass
from typing import ClassVar

import lmact


class NimEnv(lmact.TaskEnv):
    def begin(self, start):
        self.sticks = int(start)

    def observe(self):
        return f"{self.sticks} sticks"

    def legal_actions(self):
        return lmact.ListedActions(self.task.fixed_actions[: self.sticks])

    def act(self, action):
        self.sticks -= int(action)
        if not self.sticks:
            return 1.0, True
        self.sticks -= self.rng.randint(1, min(3, self.sticks))
        return (0.0, False) if self.sticks else (-1.0, True)

    def expert_action(self, rng):
        return str(self.sticks % 4 or 1)


@dataclass(frozen=True, kw_only=True)
class Nim(lmact.Task):
    most_sticks: int = 40

    modalities: ClassVar = {"text": "inline"}
    fixed_actions = ("1", "2", "3")

    @property
    def max_steps(self):
        return self.most_sticks

    def make_env(self, modality, max_steps):
        return NimEnv(self, modality, max_steps)

    def pool_starts(self):
        return [str(sticks) for sticks in range(5, self.most_sticks + 1) if sticks % 3]

    def evaluation_starts(self):
        return [str(sticks) for sticks in range(5, self.most_sticks + 1) if not sticks % 3]
