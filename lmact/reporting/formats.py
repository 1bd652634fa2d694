"""How numbers and foreign text are written."""

import math
import re
from collections.abc import Collection

from lmact.results.paired import Effect

# Control characters, direction overrides and lone surrogates.
_HIDDEN = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
NOTHING = "\N{EN DASH}"


def visible(text: str) -> str:
    """One line, with whatever would not print spelt out."""
    return _HIDDEN.sub(lambda match: ascii(match[0])[1:-1], text)


def number(value: float | None, sign: str = "-", digits: int | None = None) -> str:
    if value is None:
        return NOTHING
    if digits is None:
        digits = 2 if abs(value) < 100 else 1
    rounded = round(value, digits) + 0.0
    return f"{rounded:{sign if rounded else '-'},.{digits}f}".replace("-", "\N{MINUS SIGN}")


def signed(effect: Effect, *, share: bool = False) -> list[str]:
    """The estimate and its bounds, with enough digits that rounding cannot hide the verdict."""
    values = (effect.mean, effect.low, effect.high)
    digits = 3 if effect.high - effect.low < 0.1 else 2 if max(map(abs, values)) < 100 else 1
    while any(bound and not round(bound, digits) for bound in values[1:]):
        digits += 1
    if share:
        return [f"{number(100 * value, '+', max(digits - 2, 0))}%" for value in values]
    return [number(value, "+", digits) for value in values]


def quantity(value: float) -> str:
    """A setting's value."""
    return f"{value:,.10g}"


def p_value(p: float) -> str:
    """Rounded down, so that one below 0.05 is never shown as 0.05."""
    return "<0.001" if p < 0.001 else f"{math.floor(p * 1000) / 1000:.{3 if p < 0.1 else 2}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def counted_between(counts: Collection[int], noun: str) -> str:
    fewest, most = min(counts), max(counts)
    return f"{fewest:,} to " * (fewest < most) + counted(most, noun)


def percent(share: float | None) -> str:
    return NOTHING if share is None else f"{share:.1%}"


def seconds(duration: float) -> str:
    return f"{duration:,.0f} s" if duration else NOTHING


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return "<$0.01" if 0 < amount < 0.01 else f"${amount:,.2f}"
