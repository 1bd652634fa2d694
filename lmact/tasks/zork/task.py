"""Zork as a task."""

import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar

from annotated_types import Ge

from lmact.errors import LmactError
from lmact.tasks.base import Layout, Task
from lmact.tasks.env import TaskEnv
from lmact.tasks.zork.commands import (
    LOOK,
    TypedCommands,
    read_walkthrough,
    require_jericho,
    typable,
)
from lmact.tasks.zork.interpreter import ZorkGame, stop_interpreter
from lmact.tasks.zork.story import downloaded_zork, is_zork, read_story

_EVALUATION_SEEDS = 100
_HOW_TO_TYPE = (
    "An action is one short typed command. Move with north, south, east, west, ne, nw, se, sw, up "
    "or down. Otherwise use a verb and what it acts on, as in `open door`, `take key` or `put key "
    "in box`. Useful verbs: look, inventory, examine, read, take, drop, put, open, close, move, "
    "enter, climb, light, douse, tie, attack, wait. Saving and quitting are not allowed."
)
_ZORK_GOAL = (
    "This is the text adventure Zork I. Points come from reaching new places and from taking "
    "treasures, most of which lie underground, beneath the white house. Dying costs points, and "
    "the dark is deadly. "
)
_OTHER_GOAL = "This is a text adventure, and the aim is to score points. "
# Those on which the walkthrough wins. `python -m scripts.find_zork_seeds` finds them again.
SEEDS = Path(__file__).with_name("seeds.txt")


class ZorkEnv(TaskEnv):
    task: "Zork"
    _game: ZorkGame | None = None

    def begin(self, start: str) -> None:
        # Jericho takes seed 0 for the clock.
        if not (seed := re.fullmatch(r"seed ([1-9][0-9]{0,8})", start.strip())):
            raise LmactError(f"{start[:80]!r} is not a start of Zork. Give one such as 'seed 12'.")
        self.close()
        self._game = ZorkGame(self.task.story_file, int(seed[1]))
        self._followed = 0
        self._first_score = self._game.screen.score
        self.success = False

    def accepts(self, action: str) -> bool:
        return True

    def act(self, action: str) -> tuple[float, bool]:
        assert self._game
        before = self._game.screen.score
        self._game.type(action if action in TypedCommands() else LOOK)
        self._followed += action.lower() == self._next_command().lower()
        screen = self._game.screen
        self.success = self.success or screen.score - self._first_score >= self.task.goal_score
        return screen.score - before, screen.ended

    def observe(self) -> str:
        assert self._game
        return self._game.screen.text

    def legal_actions(self) -> TypedCommands:
        return TypedCommands()

    def expert_action(self, rng: random.Random) -> str:
        return self._next_command() if self.task.has_expert else super().expert_action(rng)

    def close(self) -> None:
        if self._game:
            self._game.close()

    def _next_command(self) -> str:
        commands = self.task.expert_commands
        return commands[self._followed] if self._followed < len(commands) else LOOK


@dataclass(frozen=True, kw_only=True)
class Zork(Task):
    name: str = "zork"
    # A version 3 story file that keeps a score. By default Zork I is downloaded.
    story: Path | None = None
    # A file of the expert's commands, one to a line in UTF-8. By default it is Jericho's for Zork
    # I.
    walkthrough: Path | None = None
    # An episode is a success if its score reaches this at any step.
    goal_score: Annotated[int, Ge(1)] = 35

    modalities: ClassVar[Mapping[str, Layout]] = {"text": "block"}
    lists_actions = False
    holds_starts_apart = False
    max_steps = 100

    def make_env(self, modality: str, max_steps: int) -> ZorkEnv:
        return ZorkEnv(self, modality, max_steps)

    def evaluation_starts(self) -> Sequence[str]:
        return _starts()[:_EVALUATION_SEEDS]

    def pool_starts(self) -> Sequence[str]:
        return _starts()[_EVALUATION_SEEDS:]

    @property
    def has_expert(self) -> bool:
        return self._is_zork or self.walkthrough is not None

    @property
    def rules(self) -> str:
        return (_ZORK_GOAL if self._is_zork else _OTHER_GOAL) + _HOW_TO_TYPE

    @property
    def success_score(self) -> float:
        return self.goal_score

    def check(self) -> None:
        """Leaves the download to the first game, so that `lmact doctor` needs no network."""
        require_jericho(self.name)
        if self.story:
            read_story(self.story)
        if self.walkthrough:
            read_walkthrough(self.walkthrough)

    def shut_down(self) -> None:
        stop_interpreter()

    def well_formed(self, action: str) -> bool:
        return typable(action)

    def identity(self) -> dict[str, Any]:
        return Task.identity(replace(self, story=None) if self._is_zork else self)

    @cached_property
    def story_file(self) -> Path:
        return self.story or downloaded_zork()

    @cached_property
    def expert_commands(self) -> Sequence[str]:
        return read_walkthrough(self.walkthrough) if self.has_expert else ()

    @cached_property
    def _is_zork(self) -> bool:
        return self.story is None or is_zork(read_story(self.story))


@cache
def _starts() -> list[str]:
    """The game always opens in the same place: only its chance differs."""
    return [f"seed {seed}" for seed in SEEDS.read_text().split()]
