"""The commands that may be typed, and the expert's: Jericho's for Zork I, or a user's own."""

import importlib.util
import random
import re
from functools import cache
from pathlib import Path

from lmact.errors import LmactError, missing_extra
from lmact.text import decode, read_file, tidy

LOOK = "look"
_LARGEST_WALKTHROUGH_MB = 1
# Zork's input buffer holds 119 characters, and Jericho would write past its end.
LONGEST_COMMAND = 100
# To the interpreter, a backslash and the control characters are hot keys, `save` among them.
_TYPABLE = re.compile(rf"[ -\[\]-~]{{1,{LONGEST_COMMAND}}}")
# The game reads only a word's first six letters, of which `#` takes two and `$` four. A refused
# word is refused anywhere in a line, so no chain of commands, `again` or `oops` can reach it.
_REFUSED = re.compile(
    r"\b(?:q|quit|save)\b|\b(?:restar|restor|script|unscri)|#(?:comm|reco|unre|rand)|\$ve",
    re.IGNORECASE,
)
_WRAPPED = re.compile(
    r"""[\s*_`"'\u201c\u2018>]{0,20}(?P<command>\w.{0,200}?)"""
    r"""(?:[*_`"'\u201d\u2019]{1,10}\.?[*_]{0,3})?"""
)


def typable(command: str) -> bool:
    return bool(_TYPABLE.fullmatch(command)) and not command.isspace()


class TypedCommands:
    """The legal actions, which are the same in every state."""

    def __contains__(self, action: object, /) -> bool:
        return isinstance(action, str) and typable(action) and not _REFUSED.search(action)

    def plain(self, text: str) -> str:
        """The game would take Markdown's marks for words, and a quoted command for speech."""
        wrapped = _WRAPPED.fullmatch(text.strip())
        if wrapped is None:
            return text
        # The quotes of `say "hello"` belong to the command.
        command = wrapped["command"]
        return f'{command}"' if command.count('"') % 2 else command

    def sample(self, rng: random.Random) -> str:
        return LOOK

    def listed(self) -> None:
        return None

    def describe(self) -> str:
        return (
            f"any one-line command of up to {LONGEST_COMMAND} ASCII characters, except those that "
            "save, restore, restart, quit or record the game"
        )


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
    lines = decode(read_file(path, name, _LARGEST_WALKTHROUGH_MB), name).split("\n")
    if not (commands := tuple(filter(None, map(tidy, lines)))):
        raise LmactError(f"{name} is empty. Write one command on each line.")
    for command in commands:
        if command not in TypedCommands():
            raise LmactError(
                f"{name} holds {command[:80]!r}, which is not legal. "
                f"Legal is {TypedCommands().describe()}."
            )
    return commands
