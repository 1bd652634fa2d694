"""Templates with `{name}` slots, filled with text or images."""

import re
from collections.abc import Iterable, Sequence

from lmact.core import Part, Passage, role_of
from lmact.errors import LmactError

_SLOT = re.compile(r"(\{\w+\})")


def fill(template: str, **values: Part | Sequence[Part]) -> list[Part]:
    """Other braces stay as they are, in the template and in the values."""
    parts: list[Part] = []
    for piece in _SLOT.split(template):
        value = values.get(piece[1:-1], piece) if _SLOT.fullmatch(piece) else piece
        parts.extend(value if isinstance(value, list | tuple) else [value])  # type: ignore[list-item]
    return parts


def require_slots(key: str, template: str, *slots: str) -> None:
    for slot in slots:
        if f"{{{slot}}}" not in template:
            raise LmactError(f"The template {key} needs the slot {{{slot}}}: {template!r}")


def passage(parts: Iterable[Part]) -> Passage:
    """Joins the user's neighbouring texts and drops empty ones."""
    joined: list[Part] = []
    texts: list[str] = []
    for part in parts:
        if isinstance(part, str) and role_of(part) == "user":
            texts.append(part)
        else:
            joined += ["".join(texts), part]
            texts.clear()
    return Passage(tuple(part for part in [*joined, "".join(texts)] if part != ""))
