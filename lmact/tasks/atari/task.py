"""An Atari game as a task."""

import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from annotated_types import Ge, Le
from numpy.typing import NDArray

from lmact.core import Image, Observation, Pixels
from lmact.errors import LmactError
from lmact.tasks.actions import ListedActions
from lmact.tasks.atari.console import ACTION_REPEAT, StickyActions, console
from lmact.tasks.atari.search import Search
from lmact.tasks.atari.starts import Start, nth_start
from lmact.tasks.base import ArchiveLayout, Layout, LazyStarts, Task, thumbnail
from lmact.tasks.env import TaskEnv

if TYPE_CHECKING:
    from ale_py import ALEState

_EVALUATION_STARTS = 256
_THUMBNAIL = (21, 16)
_PHOENIX_RULES = (
    "You steer the ship at the bottom of the screen and shoot the birds above it; a bird that is "
    "diving is worth more. `left` and `right` move the ship, `down` raises a shield for a short "
    "time in which the ship cannot move, and `fire` shoots. In the first wave the button must be "
    "released between shots. A hit on the unshielded ship costs a life."
)


class AtariEnv(TaskEnv):
    task: "Atari"
    _state: "ALEState"
    _screen: Pixels
    _held: str
    _sticky: StickyActions
    _search: Search

    def begin(self, start: str) -> None:
        emulator = console(self.task.game)
        opening = Start.parse(start, emulator.actions)
        opening.play(emulator)
        if emulator.game_over():
            raise LmactError(f"The game is over after {start[:80]!r}. Use a shorter start.")
        self._state, self._screen, self._held = (
            emulator.save(),
            emulator.screen(),
            opening.moves[-1],
        )
        self._sticky = StickyActions(self.rng.getrandbits(64))
        self._search = Search(self._sticky, steps=self.max_steps, width=self.task.search_width)

    def act(self, action: str) -> tuple[float, bool]:
        emulator = console(self.task.game)
        emulator.restore_cleanly(self._state)
        frames = self._sticky.frames(self.steps_taken, self._held, action)
        points = emulator.play(frames)
        self._state, self._screen, self._held = emulator.save(), emulator.screen(), frames[-1]
        self._search.follow(action)
        return points, emulator.game_over()

    def observe(self) -> Pixels:
        return self._screen.copy()

    def legal_actions(self) -> ListedActions:
        return ListedActions(self.task.fixed_actions)

    def expert_action(self, rng: random.Random) -> str:
        emulator = console(self.task.game)
        return self._search.best_action(emulator, self._state, self._held, self.steps_taken, rng)


@dataclass(frozen=True, kw_only=True)
class Atari(Task):
    name: str = "phoenix"
    # Any one-player game of ALE, such as `seaquest`, `Space Invaders` or `ALE/SpaceInvaders-v5`.
    game: str = "phoenix"
    # How many episodes the pool keeps.
    demonstrations: Annotated[int, Ge(1), Le(10_000)] = 256
    # The expert plays this many episodes for each one that the pool keeps.
    best_of: Annotated[int, Ge(1), Le(100)] = 2
    # How many rollouts the expert follows. Its time grows in proportion.
    search_width: Annotated[int, Ge(1), Le(10_000)] = 64

    modalities: ClassVar[Mapping[str, Layout]] = {"image": "inline"}
    max_steps = 100

    def __post_init__(self) -> None:
        object.__setattr__(self, "game", _rom_name(self.game))

    def make_env(self, modality: str, max_steps: int) -> AtariEnv:
        return AtariEnv(self, modality, max_steps)

    def evaluation_starts(self) -> Sequence[str]:
        return LazyStarts(_EVALUATION_STARTS, lambda index: nth_start(self.game, index))

    def pool_starts(self) -> Sequence[str]:
        count = self.demonstrations * self.best_of
        return LazyStarts(count, lambda index: nth_start(self.game, _EVALUATION_STARTS + index))

    @property
    def pool_size(self) -> int:
        return self.demonstrations

    @property
    def image_size(self) -> tuple[int, int]:
        return console(self.game).screen_size

    @property
    def fixed_actions(self) -> Sequence[str]:
        return console(self.game).actions

    @property
    def rules(self) -> str:
        return (
            f"This is the Atari 2600 game {self.game.replace('_', ' ').title()}, and the aim is to "
            "score points. An action names a position of the joystick, followed by `fire` if the "
            f"button is pressed; `noop` is neither. It lasts {ACTION_REPEAT} frames, in the first "
            "of which the previous action sometimes carries on. "
            + (_PHOENIX_RULES if self.game == "phoenix" else "")
        ).strip()

    @property
    def archive(self) -> ArchiveLayout:
        return ArchiveLayout(
            folder=f"atari_{self.game}",
            actions="actions_txt",
            observations={"image": ("observations_rgb",)},
            starts=None,
            rgb_size=self.image_size,
        )

    def check(self) -> None:
        console(self.game)

    def features(self, observation: Observation, modality: str) -> NDArray[np.float32]:
        assert isinstance(observation, Image)
        return thumbnail(observation, *_THUMBNAIL, mode="L").ravel()


def _rom_name(game: str) -> str:
    """`Space Invaders`, `SpaceInvaders` and `ALE/SpaceInvaders-v5` are all `space_invaders`."""
    words = re.sub(r"^ALE/|-v\d+$", "", game.strip())
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s-]+", "_", words).lower()
