"""The expert's commands: Jericho's for Zork I, or a user's own."""

import importlib.util
from functools import cache
from pathlib import Path

from lmact.errors import LmactError, missing_extra
from lmact.tasks.zork.commands import Commands
from lmact.text import decode_lines, read_file, tidy

_LARGEST_WALKTHROUGH_MB = 1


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
    name = f"task.walkthrough={path}"
    lines = decode_lines(read_file(path, name, _LARGEST_WALKTHROUGH_MB), name)
    if not (commands := tuple(filter(None, map(tidy, lines)))):
        raise LmactError(f"{name} is empty. Write one command on each line.")
    for command in commands:
        if command not in Commands():
            raise LmactError(
                f"{name} holds {command[:80]!r}, which is not legal. "
                f"Legal is {Commands().describe()}."
            )
    return commands
