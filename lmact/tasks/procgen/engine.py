"""One level of a Procgen game in envpool."""

import importlib.util
from typing import Any

import numpy as np

from lmact.core import Pixels
from lmact.errors import LmactError, missing_extra

# In the engine's order.
ACTIONS = (
    *("downleft", "left", "upleft", "down", "noop", "up", "downright", "right", "upright"),
    *(f"special{number}" for number in range(1, 7)),
)


def load_envpool() -> Any:
    if importlib.util.find_spec("envpool") is None:
        raise missing_extra("task=procgen", "procgen")
    try:
        import envpool
        from envpool.procgen import ProcgenEnvSpec  # noqa: F401
    except ImportError as error:
        raise LmactError(
            f"envpool cannot load Procgen ({error.__cause__ or error}). It needs Qt 5: on Debian "
            "or Ubuntu run `sudo apt-get install libqt5gui5`."
        ) from None
    return envpool


class Level:
    """The level's number fixes all its chance. `plain` draws the same level in flat colours."""

    def __init__(self, game: str, difficulty: str, number: int, *, plain: bool = False) -> None:
        self._pool = load_envpool().make_gymnasium(
            f"{game.title()}{difficulty.title()}-v0",
            num_envs=1,
            num_threads=1,
            start_level=number,
            num_levels=1,
            channel_first=False,
            use_backgrounds=not plain,
            use_monochrome_assets=plain,
            restrict_themes=plain,
        )
        self.frame: Pixels = self._pool.reset()[0][0].copy()
        self.complete = False

    def step(self, action: str) -> tuple[float, bool]:
        frames, rewards, terminated, truncated, info = self._pool.step(
            np.array([ACTIONS.index(action)], np.int32)
        )
        # The engine has begun the level again by then, so the frame before stays.
        if not (over := bool(terminated[0] or truncated[0])):
            self.frame = frames[0].copy()
        self.complete = over and bool(info["prev_level_complete"][0])
        # The engine's rewards are float32.
        return round(float(rewards[0]), 6), over
