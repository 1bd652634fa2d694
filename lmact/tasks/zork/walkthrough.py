"""The expert's commands: Jericho's for Zork I, or a user's own."""

import importlib.util
from functools import cache
from pathlib import Path

from lmact.errors import LmactError, missing_extra
from lmact.tasks.zork.commands import Commands
from lmact.text import decode_lines, tidy

_LARGEST_BYTES = 1_000_000


def require_jericho(task: str) -> None:
    if importlib.util.find_spec("jericho") is None:
        raise missing_extra(f"task={task}", "zork")


@cache
def zork_walkthrough() -> tuple[str, ...]:
    from jericho.game_info import zork1

    return tuple(zork1["walkthrough"].lower().split("/"))


def read_walkthrough(path: Path | None) -> tuple[str, ...]:
    if path is None:
        return zork_walkthrough()
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_BYTES + 1)
        lines = decode_lines(content)
    except OSError as error:
        raise LmactError(f"Cannot read {path}: {error.strerror}. Check task.walkthrough.") from None
    except ValueError:
        lines = []
    commands = tuple(filter(None, map(tidy, lines)))
    if not commands or len(content) > _LARGEST_BYTES:
        raise LmactError(f"task.walkthrough={path} must be text, a command a line, under 1 MB.")
    for command in commands:
        if command not in Commands():
            raise LmactError(
                f"task.walkthrough={path} holds {command[:80]!r}, which is not legal. "
                f"Legal is {Commands().describe()}."
            )
    return commands
