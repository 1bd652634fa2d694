"""Keeps what is trained on apart from what is measured: the starts and hidden rules of a split."""

import random
from collections.abc import Sequence
from typing import Literal, Protocol, TypeAlias

from lmact.core import derive_seed
from lmact.errors import ImpossibleSetting

Split: TypeAlias = Literal["test", "train", "unseen"]

_MOST_DRAWS = 1000


class Splittable(Protocol):
    """What a split depends on in a `Task`, which has all of this."""

    @property
    def name(self) -> str: ...
    @property
    def has_hidden_rule(self) -> bool: ...
    @property
    def holds_rules_out(self) -> bool: ...
    def draw_hidden_rule(self, rng: random.Random) -> str | None: ...
    def training_start(self, rng: random.Random) -> str: ...
    def evaluation_starts(self) -> Sequence[str]: ...


def is_held_out(rule: str) -> bool:
    """True for a fixed quarter of all rules."""
    return derive_seed("held out", rule) % 4 == 0


def check_split(task: Splittable, split: Split) -> None:
    if split == "unseen" and task.has_hidden_rule and not task.holds_rules_out:
        raise ImpossibleSetting(
            f"task={task.name} has too few hidden rules to hold any out for split=unseen, so "
            "training sees them all; use split=test"
        )


def draw_rule(task: Splittable, split: Split, rng: random.Random) -> str | None:
    """The first of the task's draws that belongs to the split."""
    for _ in range(_MOST_DRAWS):
        rule = task.draw_hidden_rule(rng)
        if rule is None or split == "test" or not task.holds_rules_out:
            return rule
        if is_held_out(rule) == (split == "unseen"):
            return rule
    raise ImpossibleSetting(f"task={task.name} draws no hidden rule of split={split}")


def draw_start(task: Splittable, split: Split, rng: random.Random) -> str:
    return task.training_start(rng) if split == "train" else rng.choice(task.evaluation_starts())
