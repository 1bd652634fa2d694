"""Reads a CSV or TSV file into rows, whichever program saved it."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lmact.text import tidy

DELIMITERS = "\t;,|"
# A quote that stays open for longer is taken for a stray one.
_MOST_LINES_IN_A_ROW = 5


@dataclass(frozen=True)
class Row:
    line: int
    # As they stand in the file, spaces included.
    cells: Sequence[str]

    def cell(self, column: int) -> str:
        return tidy(self.cells[column]) if column < len(self.cells) else ""


def read_rows(lines: Sequence[str], delimiter: str) -> Iterator[Row]:
    """The rows that are not blank."""
    at = 0
    while at < len(lines):
        cells, taken = lines[at].split(delimiter), 1
        if '"' in lines[at]:
            ahead = (f"{line}\n" for line in lines[at : at + _MOST_LINES_IN_A_ROW])
            reader = csv.reader(ahead, delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                cells, taken = next(reader), reader.line_num
            except csv.Error:
                cells = _split_loosely(lines[at], delimiter)
        if any(cell.strip() for cell in cells):
            yield Row(at + 1, cells)
        at += taken


def _split_loosely(line: str, delimiter: str) -> list[str]:
    """For a line that is not proper CSV: quotes count only around a whole cell."""
    mark = re.escape(delimiter)
    cells = re.findall(rf' *"((?:[^"]|"")*+)" *{mark}|([^{mark}]*){mark}', line + delimiter)
    return [quoted.replace('""', '"') or plain for quoted, plain in cells]
