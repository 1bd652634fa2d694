"""The `wandb.*` settings."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class WandbSettings:
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str = "lmact"
    entity: str | None = None
    # A launch sets it to the sweep's name unless the user gave one.
    group: str | None = None
