"""How numbers and foreign text are written."""

import re

# Control characters, direction overrides and lone surrogates.
_HIDDEN = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
NOTHING = "\N{EN DASH}"


def visible(text: str) -> str:
    """One line, with whatever would not print spelt out."""
    return _HIDDEN.sub(lambda match: ascii(match[0])[1:-1], text)


def number(value: float | None, sign: str = "-") -> str:
    if value is None:
        return NOTHING
    rounded = round(value, digits := 2 if abs(value) < 100 else 1) + 0.0
    return f"{rounded:{sign if rounded else '-'},.{digits}f}".replace("-", "\N{MINUS SIGN}")


def percent(share: float | None) -> str:
    return NOTHING if share is None else f"{share:.1%}"


def seconds(duration: float) -> str:
    return f"{duration:,.0f} s" if duration else NOTHING


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return "<$0.01" if 0 < amount < 0.01 else f"${amount:,.2f}"
