"""The expert: many random rollouts, of which the better ones are continued more often."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from lmact.tasks.atari.console import Console, StickyActions

if TYPE_CHECKING:
    from ale_py import ALEState

# How many steps ahead the rollouts reach.
_HORIZON = 100
# A rollout grows by this many steps at a time, with the joystick in one position.
_STRIDE = 4
_KEEP_STICK = 0.5
# Many games fire only when the button has been released since the last shot.
_PRESS_AFTER_RELEASE, _KEEP_PRESSING = 0.7, 0.1
# In units of the largest reward seen, which is also what a life is worth.
_TEMPERATURE = 0.5
# A noisy expert loses its rollouts every few steps, so it regrows them with a narrower search.
_REGROWTH_SHARE = 1 / 8


@dataclass(frozen=True, kw_only=True)
class _Rollout:
    """A sequence of actions from the current step on, and the state that it leads to."""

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
        self._rollouts: list[_Rollout] = []
        # The step that all rollouts have reached.
        self._frontier = 0
        self._largest_reward = 1

    def follow(self, action: str) -> None:
        """Keeps the rollouts that begin with the action that was executed."""
        self._rollouts = [
            replace(rollout, actions=rollout.actions[1:])
            for rollout in self._rollouts
            if len(rollout.actions) > 1 and rollout.actions[0] == action
        ]

    def best_action(
        self, emulator: Console, state: "ALEState", held: str, step: int, rng: random.Random
    ) -> str:
        emulator.restore_cleanly(state)
        width = self._width
        if not self._rollouts:
            if self._frontier > step:
                width = math.ceil(width * _REGROWTH_SHARE)
            lives = emulator.lives()
            self._rollouts = [
                _Rollout(actions=(), state=state, held=held, points=0, lives=lives, over=False)
            ]
            self._frontier = step
        while self._frontier < min(step + _HORIZON, self._steps):
            self._grow(emulator, width, rng)
        if self._frontier == self._steps:
            return max(self._rollouts, key=lambda rollout: (rollout.points, rollout.lives)).actions[
                0
            ]
        return max(self._rollouts, key=self._value).actions[0]

    def _value(self, rollout: _Rollout) -> int:
        return rollout.points + self._largest_reward * rollout.lives

    def _grow(self, emulator: Console, width: int, rng: random.Random) -> None:
        steps = range(self._frontier, min(self._frontier + _STRIDE, self._steps))
        distinct: dict[tuple[bytes, int], _Rollout] = {}
        for parent in self._parents(width, rng):
            emulator.restore(parent.state)
            child = parent if parent.over else self._continued(emulator, parent, steps, rng)
            distinct[emulator.memory(), child.points] = child
        self._rollouts, self._frontier = list(distinct.values()), steps.stop

    def _parents(self, count: int, rng: random.Random) -> list[_Rollout]:
        """Rollouts of equal worth share one weight, so a rare success soon has many descendants.

        Weaker ones live on beside it, as their shots may still be in the air.
        """
        worths = [self._value(rollout) for rollout in self._rollouts]
        best, equals = max(worths), Counter(worths)
        scale = _TEMPERATURE * self._largest_reward
        weights = [math.exp((worth - best) / scale) / equals[worth] for worth in worths]
        # Evenly spaced picks lose fewer rollouts than independent ones would.
        parents: list[_Rollout] = []
        due, spacing = rng.random(), math.fsum(weights) / count
        for rollout, weight in zip(self._rollouts, weights, strict=True):
            due += weight / spacing
            parents += [rollout] * (int(due) - len(parents))
        return parents

    def _continued(
        self, emulator: Console, parent: _Rollout, steps: range, rng: random.Random
    ) -> _Rollout:
        actions, held, points = list(parent.actions), parent.held, parent.points
        keep = held in emulator.actions and rng.random() < _KEEP_STICK
        stick = _stick(held if keep else rng.choice(emulator.actions))
        for step in steps:
            chance = _KEEP_PRESSING if held.endswith("fire") else _PRESS_AFTER_RELEASE
            actions.append(_action(stick, rng.random() < chance, emulator.actions))
            frames = self._sticky.frames(step, held, actions[-1])
            reward = emulator.play(frames)
            held, points = frames[-1], points + reward
            self._largest_reward = max(self._largest_reward, abs(reward))
        return _Rollout(
            actions=tuple(actions),
            state=emulator.save(),
            held=held,
            points=points,
            lives=emulator.lives(),
            over=emulator.game_over(),
        )


def _stick(action: str) -> str:
    return action.removesuffix("fire").removesuffix("noop")


def _action(stick: str, fire: bool, actions: Sequence[str]) -> str:
    """A game may allow a position of the joystick only with the button, or only without it."""
    released, pressed = stick or "noop", stick + "fire"
    return pressed if pressed in actions and (fire or released not in actions) else released
