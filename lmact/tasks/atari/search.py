"""The expert: a population of random futures, in which the better ones are continued more often."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from lmact.tasks.atari.console import Console, StickyActions

if TYPE_CHECKING:
    from ale_py import ALEState

# How many steps ahead the futures reach.
_HORIZON = 100
# A future grows by this many steps at a time, with the joystick in one position.
_STRIDE = 4
_KEEP_STICK = 0.5
# Many games fire only when the button has been released since the last shot.
_PRESS_AFTER_RELEASE, _KEEP_PRESSING = 0.7, 0.1
# In units of the largest reward seen, which is also what a life is worth.
_TEMPERATURE = 0.5
# A noisy expert loses its futures every few steps, so it regrows them with a narrower search.
_REGROWTH_SHARE = 1 / 8


@dataclass(frozen=True, kw_only=True)
class _Future:
    """Actions from the present on, and where they lead."""

    actions: tuple[str, ...]
    state: "ALEState"
    held: str
    points: int
    lives: int
    over: bool


class Search:
    """One episode's lookahead. It is kept from step to step, so little is emulated twice."""

    def __init__(self, sticky: StickyActions, *, steps: int, width: int) -> None:
        self._sticky = sticky
        self._steps, self._width = steps, width
        self._futures: list[_Future] = []
        # The step that all futures have reached.
        self._frontier = 0
        self._largest_reward = 1

    def follow(self, action: str) -> None:
        """Keeps the futures that begin with the action that was executed."""
        self._futures = [
            replace(future, actions=future.actions[1:])
            for future in self._futures
            if len(future.actions) > 1 and future.actions[0] == action
        ]

    def best_action(
        self, machine: Console, state: "ALEState", held: str, step: int, rng: random.Random
    ) -> str:
        machine.take_over(state)
        width = self._width
        if not self._futures:
            if self._frontier > step:
                width = math.ceil(width * _REGROWTH_SHARE)
            lives = machine.lives()
            self._futures = [
                _Future(actions=(), state=state, held=held, points=0, lives=lives, over=False)
            ]
            self._frontier = step
        while self._frontier < min(step + _HORIZON, self._steps):
            self._grow(machine, width, rng)
        if self._frontier == self._steps:
            return max(self._futures, key=lambda future: (future.points, future.lives)).actions[0]
        return max(self._futures, key=self._worth).actions[0]

    def _worth(self, future: _Future) -> int:
        return future.points + self._largest_reward * future.lives

    def _grow(self, machine: Console, width: int, rng: random.Random) -> None:
        steps = range(self._frontier, min(self._frontier + _STRIDE, self._steps))
        distinct: dict[tuple[bytes, int], _Future] = {}
        for parent in self._parents(width, rng):
            machine.restore(parent.state)
            child = parent if parent.over else self._continued(machine, parent, steps, rng)
            distinct[machine.memory(), child.points] = child
        self._futures, self._frontier = list(distinct.values()), steps.stop

    def _parents(self, count: int, rng: random.Random) -> list[_Future]:
        """Futures of equal worth share one weight, so a rare success soon has many heirs.

        Weaker ones live on beside it, as their shots may still be in the air.
        """
        worths = [self._worth(future) for future in self._futures]
        best, equals = max(worths), Counter(worths)
        scale = _TEMPERATURE * self._largest_reward
        weights = [math.exp((worth - best) / scale) / equals[worth] for worth in worths]
        # Evenly spaced picks lose fewer futures than independent ones would.
        parents: list[_Future] = []
        due, spacing = rng.random(), math.fsum(weights) / count
        for future, weight in zip(self._futures, weights, strict=True):
            due += weight / spacing
            parents += [future] * (int(due) - len(parents))
        return parents

    def _continued(
        self, machine: Console, parent: _Future, steps: range, rng: random.Random
    ) -> _Future:
        actions, held, points = list(parent.actions), parent.held, parent.points
        keep = held in machine.actions and rng.random() < _KEEP_STICK
        stick = _stick(held if keep else rng.choice(machine.actions))
        for step in steps:
            chance = _KEEP_PRESSING if held.endswith("fire") else _PRESS_AFTER_RELEASE
            actions.append(_action(stick, rng.random() < chance, machine.actions))
            frames = self._sticky.frames(step, held, actions[-1])
            reward = machine.play(frames)
            held, points = frames[-1], points + reward
            self._largest_reward = max(self._largest_reward, abs(reward))
        return _Future(
            actions=tuple(actions),
            state=machine.save(),
            held=held,
            points=points,
            lives=machine.lives(),
            over=machine.game_over(),
        )


def _stick(action: str) -> str:
    return action.removesuffix("fire").removesuffix("noop")


def _action(stick: str, fire: bool, actions: Sequence[str]) -> str:
    """A game may allow a position of the joystick only with the button, or only without it."""
    released, pressed = stick or "noop", stick + "fire"
    return pressed if pressed in actions and (fire or released not in actions) else released
