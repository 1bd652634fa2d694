"""What tokens cost on a day: litellm's prices with their tiers, under a preset's or the user's."""

import datetime
import re
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any

import yaml

from lmact.core import Usage
from lmact.prices.settings import PriceChange, PriceList, Prices
from lmact.system import CONF

# A stored cache's lifetime, renewed halfway. It is short because a killed process pays for it all.
CACHE_SECONDS = 600.0
# litellm's map has no price for storage. This is Gemini's highest, per million tokens and hour.
_STORAGE_PRICE = 4.5
_TIER = re.compile(r"input_cost_per_token_above_(\d+)k_tokens")
_INPUT, _OUTPUT = "input_cost_per_token", "output_cost_per_token"
_READ, _WRITE = "cache_read_input_token_cost", "cache_creation_input_token_cost"


@dataclass(frozen=True, kw_only=True)
class Tier:
    """Dollars per token, for a request whose prompt has more than `above` tokens."""

    above: int
    input: float
    cache_read: float
    cache_write: float
    output: float


@dataclass(frozen=True)
class Rates:
    tiers: tuple[Tier, ...]
    storage_per_token_second: float
    # Set if these are the prices of flex.
    without_flex: "Rates | None" = None

    @property
    def standard(self) -> "Rates":
        return self.without_flex or self

    def tier(self, prompt_tokens: int) -> Tier:
        return next(tier for tier in reversed(self.tiers) if prompt_tokens > tier.above)

    def cost(self, usage: Usage) -> float:
        tier = self.tier(usage.input)
        return (
            (usage.input - usage.cached - usage.cache_write) * tier.input
            + usage.cached * tier.cache_read
            + usage.cache_write * tier.cache_write
            + usage.output * tier.output
        )

    def most(self, prompt_tokens: int, output_tokens: int) -> float:
        """The cost of at most this many tokens, in the dearest tier and way that could apply."""
        return max(
            prompt_tokens * max(tier.input, tier.cache_read, tier.cache_write)
            + output_tokens * tier.output
            for tier in self.tiers
            if prompt_tokens > tier.above
        )

    def storage(self, tokens: int, seconds: float) -> float:
        return tokens * seconds * self.storage_per_token_second

    def making(self, tokens: int) -> float:
        """Of a named cache. That request has no service tier."""
        return self.standard.cost(Usage(input=tokens))

    def saving(self, prompt_tokens: int, seconds: float) -> float:
        """What one token saves a request by lying in a named cache, stored for `seconds`."""
        tier = self.tier(prompt_tokens)
        return tier.input - tier.cache_read - self.storage(1, seconds)

    def __str__(self) -> str:
        tiers = [
            (f"above {tier.above:,} tokens, " if tier.above > 0 else "")
            + f"${tier.input * 1e6:g} in, ${tier.cache_read * 1e6:g} cached, "
            + (f"${tier.cache_write * 1e6:g} to write, " if tier.cache_write != tier.input else "")
            + f"${tier.output * 1e6:g} out"
            for tier in self.tiers
        ]
        return "; ".join(tiers)


def price_changes(given: Prices, *names: str) -> list[PriceChange]:
    """The dated changes for the model of these names. A preset's hold for its id everywhere."""
    changes = dict.fromkeys(filter(None, [*_changes_in_presets(), given.change]))
    return sorted((each for each in changes if each.id in (None, *names)), key=lambda c: c.date)


@cache
def _changes_in_presets() -> list[PriceChange]:
    texts = (path.read_text() for path in sorted((CONF / "model").glob("*.yaml")))
    presets = (yaml.safe_load(text) for text in texts if "\n  change:" in text)
    return [PriceChange(**preset["prices"]["change"]) for preset in presets]


def offers_flex(facts: dict[str, Any]) -> bool:
    return f"{_INPUT}_flex" in facts


def find_rates(
    facts: dict[str, Any],
    own: Prices,
    changes: list[PriceChange],
    day: datetime.date,
    *,
    flex: bool = False,
) -> Rates | None:
    """None unless both input and output have a price."""
    # Flex is a share of the price, so it also holds for prices that litellm lists no flex for.
    shares = _listed_tiers(facts)
    for scheduled in sorted(facts.get("scheduled_pricing", ()), key=lambda s: s["effective_at"]):
        facts = facts | scheduled if scheduled["effective_at"][:10] <= str(day) else facts
    due = [change for change in changes if change.date <= day]
    # A change that names a model is the list price, and a user's own prices may be a discount.
    layers = [*(each for each in due if each.id), own, *(each for each in due if not each.id)]
    given = PriceList(
        **{
            kind: price
            for layer in layers
            for kind, price in asdict(layer).items()
            if kind in PriceList.__annotations__ and price is not None
        }
    )
    tiers = []
    for above, listed in _listed_tiers(facts):
        plain = _price(given.input, listed.get(_INPUT))
        output = _price(given.output, listed.get(_OUTPUT))
        if plain is None or output is None:
            return None
        read = _price(given.cache_read, listed.get(_READ))
        write = _price(given.cache_write, listed.get(_WRITE) or None)
        tiers.append(
            Tier(
                above=above,
                input=plain,
                cache_read=plain if read is None else read,
                cache_write=plain if write is None else write,
                output=output,
            )
        )
    storage = _STORAGE_PRICE if given.cache_storage is None else given.cache_storage
    standard = Rates(tuple(tiers), storage / 1e6 / 3600)
    if not flex:
        return standard
    cheaper = (
        _at_flex(tier, next(listed for above, listed in reversed(shares) if above <= tier.above))
        for tier in tiers
    )
    return replace(standard, tiers=tuple(cheaper), without_flex=standard)


def _at_flex(tier: Tier, listed: dict[str, Any]) -> Tier:
    def share(name: str) -> float:
        # What has no price of its own is charged as input.
        name = name if listed.get(name) else _INPUT
        return float(listed.get(f"{name}_flex", listed[name]) / listed[name]) if listed[name] else 1

    return Tier(
        above=tier.above,
        input=tier.input * share(_INPUT),
        cache_read=tier.cache_read * share(_READ),
        cache_write=tier.cache_write * share(_WRITE),
        output=tier.output * share(_OUTPUT),
    )


def _listed_tiers(facts: dict[str, Any]) -> list[tuple[int, dict[str, Any]]]:
    # The map writes tiers in two ways: as a list of ranges, or as a suffix on each price's name.
    if ranges := [tier for tier in facts.get("tiered_pricing", ()) if "range" in tier]:
        return [(int(tier["range"][0]) or -1, facts | tier) for tier in ranges]
    tiers = [(-1, facts)]
    for size in sorted(int(match[1]) for name in facts if (match := _TIER.fullmatch(name))):
        suffix = f"_above_{size}k_tokens"
        dearer = {name.removesuffix(suffix): facts[name] for name in facts if name.endswith(suffix)}
        # A dearer price with no flex price of its own gets no discount.
        flex = {f"{name}_flex": facts.get(f"{name}{suffix}_flex", dearer[name]) for name in dearer}
        tiers.append((size * 1000, tiers[-1][1] | dearer | flex))
    return tiers


def _price(per_million: float | None, listed_per_token: float | None) -> float | None:
    return listed_per_token if per_million is None else per_million / 1e6
