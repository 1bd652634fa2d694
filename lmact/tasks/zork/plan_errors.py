"""Counts the errors of a written plan against the expert's commands."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_COMPASS = ("north", "south", "east", "west", "up", "down")
_DIRECTIONS = {name: name[0] for name in _COMPASS} | {
    first + second: first[0] + second[0] for first in _COMPASS[:2] for second in _COMPASS[2:4]
}
_MOVES = {*_DIRECTIONS.values(), "in", "out"}
_FILLERS = {"the", "a", "an"}
# Other spellings of the same command.
_REWRITES = (
    (r"^(?:go|walk|run|climb) (?=\w+$)", ""),
    (r"^(?:take|grab|pick up) ", "get "),
    (r"^(?:attack|fight|slay) ", "kill "),
    (r"^(?:turn on (.+)|turn (.+) on)$", r"light \1\2"),
    (r"^(?:(?:turn off|extinguish|put out|blow out) (.+)|turn (.+) off)$", r"douse \1\2"),
    (r"\b(?:brass )?lantern\b", "lamp"),
    (r"\btrap door\b", "trapdoor"),
)
_LIST_MARK = re.compile(r"^\s*(?:step )?\d+\s*[.):]")
_NOT_A_STEP = re.compile(r"^\s*```|:\W*$")
_LETTERS_READ = 6


class PlanErrors(NamedTuple):
    movement: int
    other: int

    @property
    def total(self) -> int:
        return self.movement + self.other

    def plus(self, command: str) -> "PlanErrors":
        moves = is_movement(command)
        return PlanErrors(self.movement + moves, self.other + (not moves))


def read_plan(text: str) -> list[str]:
    """A plan's commands in one spelling. List marks, headings and code fences are no steps."""
    lines = (line for line in text.lower().splitlines() if not _NOT_A_STEP.search(line))
    steps = (step for line in lines for step in re.split(r"\.|\bthen\b", _LIST_MARK.sub("", line)))
    return [command for step in steps if (command := _one_spelling(step))]


def is_movement(command: str) -> bool:
    return command in _MOVES


def count_errors(plan: Sequence[str], expert: Sequence[str]) -> PlanErrors:
    """The edit distance. A wrong or missing step is of the expert's kind, an extra one of its own.

    Of equally short edits, that with the fewest movement errors counts.
    """
    row = [PlanErrors(0, 0)]
    for wanted in expert:
        row.append(row[-1].plus(wanted))
    for written in plan:
        above, row = row, [row[0].plus(written)]
        for position, wanted in enumerate(expert):
            paired = above[position] if written == wanted else above[position].plus(wanted)
            edits = (paired, above[position + 1].plus(written), row[-1].plus(wanted))
            row.append(min(edits, key=lambda errors: (errors.total, errors.movement)))
    return row[-1]


def _one_spelling(step: str) -> str:
    command = " ".join(word for word in re.findall(r"[^\W_]+", step) if word not in _FILLERS)
    for pattern, replacement in _REWRITES:
        command = re.sub(pattern, replacement, command)
    command = _DIRECTIONS.get(command.replace(" ", ""), command)
    return " ".join(word[:_LETTERS_READ] for word in command.split())
