"""A BabyAI level as a task. A start is the seed of a layout and its mission."""

import importlib.metadata
import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar

from lmact.core import Pixels, derive_seed
from lmact.errors import LmactError
from lmact.tasks.actions import ListedActions
from lmact.tasks.babyai import views
from lmact.tasks.babyai.engine import ACTIONS, UNSOLVED_BY_BOT, Bot, check_installed, open_level
from lmact.tasks.base import Layout, LazyStarts, Task
from lmact.tasks.env import TaskEnv

_STARTS = 1000
_EVALUATION, _POOL = 0, 1
_TRIES = 100
_SEEDS_FOR_THE_LIMIT = 20


class BabyAIEnv(TaskEnv):
    task: "BabyAI"

    def begin(self, start: str) -> None:
        if not (number := re.fullmatch(r"seed ([0-9]{1,18})", start.strip())):
            raise LmactError(f"{start[:80]!r} is not a start of BabyAI. Give one like 'seed 7'.")
        self._seed = int(number[1])
        self._engine = open_level(self.task.level, self._seed)
        self._played: list[str] = []
        self._bot: Bot | None = None
        self.success = False

    def act(self, action: str) -> tuple[float, bool]:
        _, reward, terminated, truncated, _ = self._engine.step(ACTIONS.index(action))
        self._played.append(action)
        self.success = bool(reward > 0)
        return round(float(reward), 6), bool(terminated or truncated)

    def observe(self) -> str | Pixels:
        return (views.draw if self.modality == "image" else views.describe)(self._engine)

    def legal_actions(self) -> ListedActions:
        return ListedActions(ACTIONS)

    def expert_action(self, rng: random.Random) -> str:
        if not self.task.has_expert:
            return super().expert_action(rng)
        self._bot = self._bot or Bot(self.task.level, self._seed)
        return self._bot.advice(self._played) or rng.choice(ACTIONS)


@dataclass(frozen=True, kw_only=True)
class BabyAI(Task):
    name: str = "babyai"
    # Any BabyAI level, such as `PickupLoc`, `Open` or `BossLevel`.
    level: str = "GoToLocal"

    modalities: ClassVar[Mapping[str, Layout]] = {"text": "block", "image": "inline"}
    image_size = views.IMAGE_SIZE
    fixed_actions = ACTIONS
    rules = (
        "Carry out the mission, the sooner the better. You see only what lies ahead of you and "
        "beside you, and not through walls or closed doors. The actions left and right turn you, "
        "and forward moves you one cell. On the cell ahead, pickup takes an object if your hands "
        "are empty, drop puts yours down, and toggle opens or closes a door; a locked one needs "
        "the key of its colour. To go to an object, face it from the next cell. In a picture you "
        "are the red triangle."
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "level", re.sub(r"^BabyAI-|-v\d+$", "", self.level.strip()))

    @property
    def max_steps(self) -> int:
        return _step_limit(self.level)

    def make_env(self, modality: str, max_steps: int) -> BabyAIEnv:
        return BabyAIEnv(self, modality, max_steps)

    def evaluation_starts(self) -> Sequence[str]:
        return _starts(self.level, _EVALUATION)

    def pool_starts(self) -> Sequence[str]:
        return _starts(self.level, _POOL) if self.has_expert else []

    def training_start(self, rng: random.Random) -> str:
        return rng.choice(_starts(self.level, _POOL))

    @property
    def has_expert(self) -> bool:
        return self.level not in UNSOLVED_BY_BOT

    def check(self) -> None:
        check_installed()
        open_level(self.level, 0)

    def engine_version(self) -> str:
        check_installed()
        return f"minigrid {importlib.metadata.version('minigrid')}"


@cache
def _step_limit(level: str) -> int:
    """The engine gives longer missions more steps, and ends each episode at its own limit."""
    return max(int(open_level(level, seed).max_steps) for seed in range(_SEEDS_FOR_THE_LIMIT))


@cache
def _starts(level: str, side: int) -> Sequence[str]:
    return LazyStarts(_STARTS, partial(_start, level, side))


def _start(level: str, side: int, index: int) -> str:
    """Small levels repeat a layout under other seeds, so the layout itself decides its side."""
    for attempt in range(_TRIES):
        seed = (attempt * 2 + side) * _STARTS + index
        engine = open_level(level, seed)
        place = [*map(int, engine.agent_pos), int(engine.agent_dir)]
        if derive_seed(engine.grid.encode().tolist(), place, engine.mission) % 2 == side:
            return f"seed {seed}"
    raise LmactError(f"BabyAI's level {level} has too few layouts to keep the pool's apart.")
