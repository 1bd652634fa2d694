"""The two common shapes of legal actions: a list of names, and a box of numbers."""

import random
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass


class ListedActions(list[str]):
    """Legal actions given by their names, as in `ListedActions(["left", "right"])`."""

    def sample(self, rng: random.Random) -> str:
        return rng.choice(self)

    def listed(self) -> Sequence[str]:
        return self

    def describe(self) -> str:
        return ", ".join(self)


def evenly_among_best(values: Mapping[str, float]) -> dict[str, float]:
    """Equal chances for the actions whose value is highest."""
    best = [action for action, value in values.items() if value == max(values.values())]
    return dict.fromkeys(best, 1 / len(best))


_NUMBER = re.compile(r"\s*[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?\s*", re.ASCII)


def parse_numbers(text: str) -> list[float] | None:
    """The numbers of a bracketed list such as `[0.5, -1]`, or None if `text` is not one."""
    if not (text.startswith("[") and text.endswith("]")):
        return None
    items = text[1:-1].split(",")
    return [float(item) for item in items] if all(map(_NUMBER.fullmatch, items)) else None


def format_numbers(values: Iterable[float], decimals: int = 3) -> str:
    # Adding zero turns -0.0 into 0.0.
    return str([round(float(value), decimals) + 0.0 for value in values])


@dataclass(frozen=True)
class BoxActions:
    """Legal actions that are bracketed lists of numbers, such as `[0.5, -1]`.

    `low` and `high` hold the least and the greatest value of each number in turn.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]

    def __contains__(self, action: object) -> bool:
        values = parse_numbers(action) if isinstance(action, str) else None
        if values is None or len(values) != len(self.low):
            return False
        return all(a <= x <= b for a, x, b in zip(self.low, values, self.high, strict=True))

    def meanings(self, text: str) -> list[str]:
        """The same numbers without their brackets, or with a typeset minus sign."""
        listed = text.replace("\u2212", "-").removesuffix(".")
        if not listed.startswith("["):
            listed = f"[{listed}]"
        return [listed] if listed in self else []

    def sample(self, rng: random.Random) -> str:
        bounds = zip(self.low, self.high, strict=True)
        return str([min(max(round(rng.uniform(a, b), 3) + 0.0, a), b) for a, b in bounds])

    def listed(self) -> None:
        return None

    def describe(self, template: str | None = None) -> str:
        """In words. A `template` may use {count}, {limits} and the first number's {low}, {high}."""
        ranges = [f"from {a:g} to {b:g}" for a, b in zip(self.low, self.high, strict=True)]
        limits = f"each {ranges[0]}" if len(set(ranges)) == 1 else f"in turn {', '.join(ranges)}"
        slots = {
            "count": str(len(ranges)),
            "limits": limits,
            "low": f"{self.low[0]:g}",
            "high": f"{self.high[0]:g}",
        }
        form = (
            template or "any list of {count} comma-separated numbers in square brackets, {limits}"
        )
        return re.sub(r"\{(\w+)\}", lambda slot: slots.get(slot[1], slot[0]), form)
