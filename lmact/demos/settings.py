"""The `demos.*` settings."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from annotated_types import Ge, Le

from lmact.identity import OPERATIONAL


@dataclass(frozen=True, kw_only=True)
class DemoSettings:
    # It counts towards a run's identity through the digest of the pool that it holds.
    path: Path | None = field(default=None, metadata=OPERATIONAL)
    action_map: dict[str, str] = field(default_factory=dict)
    resample: bool = True
    repeat: bool = False
    shuffle_actions: bool = False
    permute_actions: bool = False
    noise: Annotated[float, Ge(0), Le(1)] = 0.0
