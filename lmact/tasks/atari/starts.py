"""Starts: some frames of no-ops and then a few moves, written as `noops=37 moves=left,noop`."""

import hashlib
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from lmact.core import random_stream
from lmact.errors import LmactError
from lmact.tasks.atari.console import ACTION_REPEAT, Console, console

if TYPE_CHECKING:
    from ale_py import ALEState

_MOST_NOOPS = 100
_LONGEST_START = 10_000
_TEXT = re.compile(r"\s*noops=(\d{1,5})\s+moves=([a-z]+(?:,[a-z]+)*)\s*", re.ASCII)
_MOVES = 8
# Moves that score nothing in most games. Others are used only where these change too little.
_SIDESTEPS = ("noop", "left", "right")
_FAILURES_PER_LEVEL = 16
_LEVELS = 7


@dataclass(frozen=True)
class Start:
    noops: int
    moves: Sequence[str]

    def __str__(self) -> str:
        return f"noops={self.noops} moves={','.join(self.moves)}"

    @classmethod
    def parse(cls, text: str, actions: Sequence[str]) -> "Start":
        match = _TEXT.fullmatch(text)
        start = cls(int(match[1]), match[2].split(",")) if match else None
        if start is None or not set(start.moves) <= {"noop", *actions}:
            raise LmactError(
                f"An Atari start reads like 'noops=37 moves=noop,{actions[-1]}', with moves from "
                f"{', '.join(actions)}; not {text[:80]!r}."
            )
        if max(start.noops, len(start.moves)) > _LONGEST_START:
            raise LmactError(f"An Atari start has at most {_LONGEST_START:,} no-ops and moves.")
        return start

    def play(self, emulator: Console) -> None:
        """No action sticks here, so a start is the same for every seed."""
        emulator.restore_cleanly(_noop_states(emulator)[min(self.noops, _MOST_NOOPS)])
        emulator.play(["noop"] * (self.noops - _MOST_NOOPS))
        emulator.play(move for move in self.moves for _ in range(ACTION_REPEAT))


@cache
def _noop_states(emulator: Console) -> list["ALEState"]:
    """The state after each number of no-op frames."""
    states = [emulator.new_game]
    emulator.restore_cleanly(emulator.new_game)
    for _ in range(_MOST_NOOPS):
        emulator.play(["noop"])
        states.append(emulator.save())
    return states


class _DistinctStarts:
    """A game's starts in a fixed order, each with a first screen that no earlier one has."""

    def __init__(self, game: str) -> None:
        self._game = game
        self._rng = random_stream("atari", game, "starts")
        self._by_screen: dict[bytes, str] = {}
        self._failures = 0
        self._level = 0
        # Drawn ahead, so that Ctrl-C in a notebook skips no candidate.
        self._candidate = self._draw(console(game).actions)
        self._lock = threading.Lock()

    def get(self, index: int) -> str:
        with self._lock:
            while len(self._by_screen) <= index:
                self._try_one()
            return list(self._by_screen.values())[index]

    def _try_one(self) -> None:
        if self._level == _LEVELS:
            raise LmactError(
                f"task.game={self._game} shows only {len(self._by_screen)} different screens early "
                "on, too few to keep evaluation and demonstrations apart. Choose another game."
            )
        emulator = console(self._game)
        self._candidate.play(emulator)
        screen = hashlib.sha256(emulator.screen().data).digest()
        if emulator.game_over() or screen in self._by_screen:
            self._failures += 1
        else:
            self._by_screen[screen], self._failures = str(self._candidate), 0
        # A game that opens with a tune, or waits for the button, needs longer starts.
        if self._failures == _FAILURES_PER_LEVEL:
            self._level, self._failures = self._level + 1, 0
        self._candidate = self._draw(emulator.actions)

    def _draw(self, actions: Sequence[str]) -> Start:
        if self._level == 0:
            actions = [action for action in actions if action in _SIDESTEPS] or actions
        count = _MOVES << max(self._level - 1, 0)
        return Start(self._rng.randint(0, _MOST_NOOPS), self._rng.choices(actions, k=count))


@cache
def _distinct_starts(game: str) -> _DistinctStarts:
    return _DistinctStarts(game)


def nth_start(game: str, index: int) -> str:
    return _distinct_starts(game).get(index)
