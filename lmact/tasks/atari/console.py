"""ALE's emulator as a pure function from a saved state to the next.

Loading a ROM takes a tenth of a second and restoring a state 50 microseconds, so all of a thread's
environments share one emulator, and each keeps only its state and its screen.
"""

import difflib
import random
import threading
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from lmact.core import Pixels
from lmact.errors import LmactError

if TYPE_CHECKING:
    from ale_py import ALEState

ACTION_REPEAT = 4
STICKINESS = 0.25
_FRAMES_TO_FORGET = 3
# Games that draw every frame whole, so that `restore` is enough.
_ALWAYS_DRAWING = ("phoenix",)


class Console:
    def __init__(self, game: str) -> None:
        from ale_py import ALEInterface, LoggerMode, roms

        ALEInterface.setLoggerMode(LoggerMode.Error)
        games = roms.get_all_rom_ids()
        path = roms.get_rom_path(game) if game in games else None
        # ALE ends the process when it is given one of the two-player ROMs that it ships.
        if path is None or ALEInterface.isSupportedROM(path) is None:
            close = difflib.get_close_matches(game, set(games) - {game}, 1)
            hint = f"Did you mean {close[0]}?" if close else "Try phoenix, pong or space_invaders."
            raise LmactError(f"task.game={game[:80]!r} is not a one-player game of ALE. {hint}")
        self._ale = ale = ALEInterface()
        ale.setInt("random_seed", 1)
        # ALE's own sticky actions draw on a generator and a held action that no state saves.
        ale.setFloat("repeat_action_probability", 0.0)
        ale.loadROM(path)
        self._buttons = {action.name.lower(): action for action in ale.getMinimalActionSet()}
        self.actions: Sequence[str] = tuple(self._buttons)
        self._buttons.setdefault("noop", ale.getLegalActionSet()[0])
        self.screen_size: tuple[int, int] = tuple(ale.getScreenDims())
        self.new_game = self.save()
        self._always_draws = game in _ALWAYS_DRAWING

    def save(self) -> "ALEState":
        return self._ale.cloneState(include_rng=True)

    def restore(self, state: "ALEState") -> None:
        """The screen stays as it was until a frame is played."""
        self._ale.restoreState(state)

    def restore_cleanly(self, state: "ALEState") -> None:
        """`restore`, such that nothing depends on who used the emulator last.

        A state leaves out the two frame buffers and whether a frame is half drawn, which matters
        in games that stop drawing to think.
        """
        if not self._always_draws:
            self.restore(self.new_game)
            self.play(["noop"] * _FRAMES_TO_FORGET)
        self.restore(state)

    def play(self, frames: Iterable[str]) -> int:
        """Plays one action for each frame, and returns the points scored."""
        return sum(self._ale.act(self._buttons[action]) for action in frames)

    def screen(self) -> Pixels:
        return self._ale.getScreenRGB()

    def memory(self) -> bytes:
        return self._ale.getRAM().tobytes()

    def lives(self) -> int:
        return self._ale.lives()

    def game_over(self) -> bool:
        return self._ale.game_over()


def console(game: str) -> Console:
    return _console(game, threading.get_ident())


@cache
def _console(game: str, thread: int) -> Console:
    return Console(game)


class StickyActions:
    """ALE's rule: in each frame, with a fixed chance, the joystick stays as it was."""

    def __init__(self, seed: int) -> None:
        self._rng = random.Random(seed)
        self._delays: list[int] = []

    def frames(self, step: int, held: str, action: str) -> list[str]:
        """What the game gets in each frame of a step. Looking ahead changes no draw."""
        while len(self._delays) <= step:
            delay = 0
            while delay < ACTION_REPEAT and self._rng.random() < STICKINESS:
                delay += 1
            self._delays.append(delay)
        delay = self._delays[step]
        return [held] * delay + [action] * (ACTION_REPEAT - delay)
