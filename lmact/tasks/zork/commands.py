"""Which commands may be typed."""

import random
import re

LOOK = "look"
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


def typable(command: str) -> bool:
    return bool(_TYPABLE.fullmatch(command)) and not command.isspace()


class Commands:
    """The legal actions, which are the same in every state."""

    def __contains__(self, action: object, /) -> bool:
        return isinstance(action, str) and typable(action) and not _REFUSED.search(action)

    def sample(self, rng: random.Random) -> str:
        return LOOK

    def listed(self) -> None:
        return None

    def describe(self) -> str:
        return (
            f"any one-line command of up to {LONGEST_COMMAND} ASCII characters, except those that "
            "save, restore, restart, quit or record the game"
        )
