"""A puzzle and its text: the grid, the clues and the solution, with a blank line between them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from lmact.errors import LmactError

Cell: TypeAlias = tuple[int, int]

_BLOCK = "##"
_SOLUTION_LINE = re.compile(r"([AD]\d{1,3}): (\S.{0,99}?)\s*\((\d{1,3}),\s*(\d{1,3})\)")


@dataclass(frozen=True, order=True)
class Entry:
    """A word in its place. Rows and columns count from 0."""

    down: bool
    row: int
    column: int
    word: str

    def letters(self) -> Iterator[tuple[Cell, str]]:
        for offset, letter in enumerate(self.word):
            row, column = (offset, 0) if self.down else (0, offset)
            yield (self.row + row, self.column + column), letter


@dataclass(frozen=True)
class Puzzle:
    # Two characters for each cell, as the start showed it.
    grid: Sequence[Sequence[str]]
    clues: str
    # By the action that solves each, such as "A4: ACORN".
    entries: Mapping[str, Entry]

    def show(self, solved: Iterable[str]) -> str:
        grid = [list(row) for row in self.grid]
        for action in solved:
            for (row, column), letter in self.entries[action].letters():
                grid[row][column] = f" {letter}"
        return f"{_format_grid(grid)}\n\n{self.clues}"


def _format_grid(grid: Sequence[Sequence[str]]) -> str:
    rule = "+" + "----+" * len(grid[0])
    return rule + "".join(f"\n| {' | '.join(row)} |\n{rule}" for row in grid)


def format_puzzle(size: int, clued: Mapping[Entry, str]) -> str:
    """The text of a start. Entries are numbered by their first cells, in reading order."""
    firsts = sorted({(entry.row, entry.column) for entry in clued})
    grid = [[_BLOCK] * size for _ in range(size)]
    for entry in clued:
        for (row, column), _ in entry.letters():
            grid[row][column] = "  "
    for number, (row, column) in enumerate(firsts, 1):
        grid[row][column] = f"{number:02d}"
    clues, solution = [], ["Solution:"]
    for heading, down in (("Across:", False), ("Down:", True)):
        clues.append(heading)
        for entry in sorted(entry for entry in clued if entry.down == down):
            number = firsts.index((entry.row, entry.column)) + 1
            clues.append(f"{number:2d}: {clued[entry]}")
            solution.append(f"{heading[0]}{number}: {entry.word} ({entry.row}, {entry.column})")
    return "\n\n".join((_format_grid(grid), "\n".join(clues), "\n".join(solution)))


def read_grid(text: str) -> list[list[str]]:
    """The cells of the grid with which a start or an observation begins."""
    lines = text.partition("\n\n")[0].split("\n")
    return [[line[at : at + 2] for at in range(2, len(line) - 2, 5)] for line in lines[1::2]]


def parse_puzzle(start: str) -> Puzzle:
    try:
        return _parse(start.lstrip("\ufeff").replace("\r\n", "\n").strip())
    except ValueError as error:
        raise LmactError(
            f"This is no crossword start: {error}. A start is a grid, its clues and a 'Solution:' "
            "section, with blank lines between them; see docs/tasks.md."
        ) from None


def _parse(text: str) -> Puzzle:
    shown, _, solution = text.partition("\n\nSolution:\n")
    drawn, _, clues = shown.partition("\n\n")
    grid = read_grid(drawn)
    if len({len(row) for row in grid}) != 1 or _format_grid(grid) != drawn:
        raise ValueError("it does not begin with a whole grid")
    cells = {(r, c): cell for r, row in enumerate(grid) for c, cell in enumerate(row)}
    letters = {place: cell[1] for place, cell in cells.items() if cell[1].isalpha()}
    entries = {}
    for line in map(str.strip, solution.partition("\n\n")[0].upper().split("\n")):
        if not re.match(r"[AD]\d", line):
            continue
        match = _SOLUTION_LINE.fullmatch(line)
        if match is None:
            raise ValueError(f"{line[:80]!r} is not like 'A4: ACORN (2, 0)'")
        entry = Entry(line[0] == "D", int(match[3]), int(match[4]), match[2])
        for place, letter in entry.letters():
            if cells.get(place, _BLOCK) == _BLOCK or letters.setdefault(place, letter) != letter:
                raise ValueError(f"{line!r} does not fit the grid")
        entries[f"{match[1]}: {entry.word}"] = entry
    if not entries:
        raise ValueError("it has no solution")
    return Puzzle(grid, clues, entries)
