"""The config keys under `model.prices`."""

import datetime
from dataclasses import dataclass
from typing import Annotated, TypeAlias

from annotated_types import Ge, Lt

Price: TypeAlias = Annotated[float, Ge(0), Lt(1e6)]


@dataclass(frozen=True, kw_only=True)
class PriceList:
    """Dollars per million tokens. Each one that is given replaces litellm's, in every tier."""

    input: Price | None = None
    output: Price | None = None
    cache_read: Price | None = None
    cache_write: Price | None = None
    # Per hour as well.
    cache_storage: Price | None = None


@dataclass(frozen=True, kw_only=True)
class PriceChange(PriceList):
    """The prices from `date` on, in UTC. With an `id`, they are those of that model alone."""

    date: datetime.date
    id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Prices(PriceList):
    change: PriceChange | None = None
