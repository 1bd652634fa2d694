"""minigrid's BabyAI levels, and its bot."""

import difflib
import importlib.util
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import gymnasium

from lmact.errors import LmactError, missing_extra

# In the engine's order. Its seventh, `done`, does nothing.
ACTIONS = ("left", "right", "forward", "pickup", "drop", "toggle")
# The bot's documentation lists all but the first, in which it plans for ever.
UNSOLVED_BY_BOT = (
    "UnlockToUnlock",
    "KeyInBox",
    "PutNextS5N2Carrying",
    "PutNextS6N3Carrying",
    "PutNextS7N4Carrying",
)
_MOST_SEARCHES_FOR_A_STEP = 500


def check_installed() -> None:
    if importlib.util.find_spec("minigrid") is None:
        raise missing_extra("task=babyai", "babyai")
    if os.environ.get("BABYAI_DONE_ACTIONS"):
        raise LmactError("BABYAI_DONE_ACTIONS changes the rules of task=babyai. Unset it.")


@cache
def level_ids() -> dict[str, str]:
    """The Gymnasium id of each level's latest version."""
    check_installed()
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    from minigrid.envs.babyai.core import roomgrid_level

    # It prints each layout that it rejects. Redirecting stdout would hit other threads too.
    roomgrid_level.print = lambda *_: None  # type: ignore[attr-defined]
    specs = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
    return {s.name.removeprefix("BabyAI-"): s.id for s in specs if s.name.startswith("BabyAI-")}


def open_level(level: str, seed: int) -> Any:
    """A new engine each time, since some levels carry a room over from one reset to the next."""
    if level not in (ids := level_ids()):
        similar = difflib.get_close_matches(level, ids, 5, 0.5) or ids
        raise LmactError(f"BabyAI has no level {level!r}. Try one of: {', '.join(similar)}.")
    engine = gymnasium.make(ids[level], disable_env_checker=True).unwrapped
    engine.reset(seed=seed)
    return engine


class Bot:
    """Follows an episode on an engine of its own, and only when it is asked.

    The bot has to see every step, and it writes to the engine that it watches.
    """

    def __init__(self, level: str, seed: int) -> None:
        self._engine = open_level(level, seed)
        self._followed = 0
        self._bot: Any = None
        self._advice = self._plan(None)

    def advice(self, played: Sequence[str]) -> str | None:
        """The next action after all those `played` so far, or None if the bot is at a loss."""
        for action in played[self._followed :]:
            self._engine.step(ACTIONS.index(action))
            self._advice = self._plan(ACTIONS.index(action))
        self._followed = len(played)
        return self._advice

    def _plan(self, last: int | None) -> str | None:
        try:
            if self._bot is None:
                self._bot, last = _bounded_bot()(self._engine), None
            self._bot.bfs_counter = 0
            return ACTIONS[self._bot.replan(last)]
        # After others' moves it may fail an assertion, or answer `done`. It starts afresh then.
        except Exception:
            self._bot = None
            return None


@cache
def _bounded_bot() -> Any:
    from minigrid.utils.baby_ai_bot import BabyAIBot

    class BoundedBot(BabyAIBot):
        """Where a key lies behind another locked door, the plain one adds subgoals for ever."""

        def _breadth_first_search(self, *args: Any, **kwargs: Any) -> Any:
            if self.bfs_counter > _MOST_SEARCHES_FOR_A_STEP:
                raise RecursionError
            return super()._breadth_first_search(*args, **kwargs)  # type: ignore[no-untyped-call]

    return BoundedBot
