"""Turns plain text into Markdown that GitHub and MkDocs show alike."""

import re
from collections.abc import Iterable, Sequence


def prose(text: str) -> str:
    """One line that may stand in a table's cell, and in which nothing is read as HTML."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    parts[::2] = [
        re.sub(r"\||(?<=\.)\*", r"\\\g<0>", part).replace("<", "&lt;") for part in parts[::2]
    ]
    return "".join(parts)


def listed(words: Iterable[object]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Empty if there are no rows."""
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return (
        "\n".join([f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines])
        if lines
        else ""
    )
