"""What players and coach alike are told about the game."""

from collections.abc import Mapping

from lmact.core import Part
from lmact.prompts.templates import fill
from lmact.tasks.base import Task


def how_to_play(task: Task, wording: Mapping[str, str]) -> list[Part]:
    parts = fill(wording["rules"], rules=task.rules) if task.rules else []
    if task.fixed_actions:
        parts += fill(wording["terms"], terms=", ".join(task.fixed_actions))
    return parts


def shorten(text: str, limit: int) -> str:
    """What one model wrote must not overflow another's context."""
    return text if len(text) <= limit else text[: max(limit - 3, 0)] + "..."
