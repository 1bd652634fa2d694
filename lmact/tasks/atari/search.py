"""The expert: a population of random futures, of which the better ones breed."""

import math
import random
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lmact.tasks.atari.console import Console, StickyActions

if TYPE_CHECKING:
    from ale_py import ALEState

P = dict(chunk=4, power=1.0, temp=0.5, life=2.0, keep=0.7, fire=0.7)


@dataclass(frozen=True)
class _Future:
    state: "ALEState"
    held: str
    actions: tuple[str, ...]
    points: float
    worth: float
    lives: int
    over: bool


class Search:
    def __init__(self, sticky: StickyActions, last_step: int, width: int, horizon: int) -> None:
        self._sticky, self._last_step = sticky, last_step
        self._width, self._horizon = width, horizon
        self._futures: list[_Future] = []
        self._frontier = 0

    def follow(self, action: str) -> None:
        self._futures = [
            _Future(f.state, f.held, f.actions[1:], f.points, f.worth, f.lives, f.over)
            for f in self._futures
            if f.actions[:1] == (action,)
        ]

    def best_action(
        self, machine: Console, state: "ALEState", held: str, step: int, rng: random.Random
    ) -> str:
        if not self._futures or self._frontier <= step:
            machine.restore(state)
            self._futures = [_Future(state, held, (), 0, 0, machine.lives(), False)]
            self._frontier = step
        while self._frontier < min(step + self._horizon, self._last_step):
            steps = min(P["chunk"], self._last_step - self._frontier)
            top = max(f.worth for f in self._futures)
            weights = [math.exp((f.worth - top) / (20 * P["temp"])) for f in self._futures]
            self._futures = [
                self._extend(machine, f, steps, rng)
                for f in rng.choices(self._futures, weights, k=self._width)
            ]
            self._frontier += steps
        return max(self._futures, key=lambda f: f.points).actions[0]

    def _extend(self, machine: Console, f: _Future, steps: int, rng: random.Random) -> _Future:
        if f.over:
            return f
        machine.restore(f.state)
        held, actions, points = f.held, list(f.actions), f.points
        for step in range(self._frontier, self._frontier + steps):
            actions.append(rng.choice(machine.actions))
            frames = self._sticky.frames(step, held, actions[-1])
            points += machine.play(frames)
            held = frames[-1]
        return _Future(
            machine.save(),
            held,
            tuple(actions),
            points,
            points,
            machine.lives(),
            machine.game_over(),
        )
