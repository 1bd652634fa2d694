"""The config keys under `model.prices`."""

import datetime
from dataclasses import dataclass
from typing import Annotated, TypeAlias

from annotated_types import Ge, Lt

Price: TypeAlias = Annotated[float, Ge(0), Lt(1e6)]


@dataclass(frozen=True, kw_only=True)
class PriceList:
    """Dollars per million tokens. Each one that is given replaces litellm's, in every tier."""

    # The dollars for a million input tokens. Like each price here, it holds in every tier.
    input: Price | None = None
    # The dollars for a million output tokens, thinking included.
    output: Price | None = None
    # The dollars for a million tokens that are read from a cache.
    cache_read: Price | None = None
    # The dollars for a million tokens that are written to a cache.
    cache_write: Price | None = None
    # The dollars for keeping a million tokens in a named cache for an hour, by default 4.50.
    cache_storage: Price | None = None


@dataclass(frozen=True, kw_only=True)
class PriceChange(PriceList):
    """The prices from `date` on, in UTC. With an `id`, they are those of that model alone."""

    # The day, in UTC, from which these prices hold.
    date: datetime.date
    # With an id, these are the list prices of that model alone, and your own still replace them.
    id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Prices(PriceList):
    # Prices that hold from a later date. A built-in preset's holds for its id under any preset.
    change: PriceChange | None = None
