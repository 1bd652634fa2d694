"""A user's own list of words and clues."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

from lmact.core import digest
from lmact.errors import LmactError
from lmact.system import cache_dir, write_atomically
from lmact.tasks.crossword.encodings import decode_table
from lmact.tasks.crossword.table import DELIMITERS, Row, read_rows
from lmact.tasks.crossword.words import SHORTEST_WORD, ClueList
from lmact.text import read_file, tidy

LARGEST_FILE_MB = 20
LONGEST_CLUE = 300
# The form of the table is told from its first lines, and its header is among the very first.
_SAMPLE_LINES, _HEADER_ROWS = 200, 20
_MOST_COLUMNS = 50
_ROWS_IN_A_WARNING = 3
_WORD_HEADING = re.compile(
    r"(?:word|answer|solution|entry|term|fill|wort|lösung|antwort|mot|réponse|palabra|respuesta)s?"
)
_CLUE_HEADING = re.compile(
    r"(?:clue|hint|d[eé]finition|question|description|meaning|hinweis|frage|indice|pista)s?"
)
_BETWEEN_LETTERS = re.compile(r"[ .'\u2019\u2010-\u2015-]")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Columns:
    word: int
    clue: int
    # The line of the header, or 0.
    header: int
    # Whether the clue is the last column, so that any further cells are parts of it.
    clue_runs_on: bool


def read_clue_file(path: Path, size: int) -> ClueList:
    return _parse(read_file(path, f"task.clues={path}", LARGEST_FILE_MB), path, size)


@lru_cache(maxsize=4)
def _parse(content: bytes, path: Path, size: int) -> ClueList:
    lines = decode_table(content, f"task.clues={path}")
    delimiter, columns = _find_form(lines[:_SAMPLE_LINES], path)
    clues: defaultdict[str, set[str]] = defaultdict(set)
    left_out = []
    for row in read_rows(lines, delimiter):
        # Files that were pasted together repeat their header.
        if columns.header and lines[row.line - 1] == lines[columns.header - 1]:
            continue
        word, clue = _word_and_clue(row, columns, delimiter)
        fault = "above the header" if row.line < columns.header else _fault(word, clue, size)
        if fault:
            left_out.append(f"line {row.line}: {fault}: {lines[row.line - 1][:60]!r}")
        else:
            clues[word].add(clue)
    if left_out:
        _report(path, left_out)
    return ClueList(f"task.clues={path}", {word: sorted(clues[word]) for word in sorted(clues)})


def _find_form(sample: Sequence[str], path: Path) -> tuple[str, _Columns]:
    """The delimiter and columns under which most rows are a word and a clue."""
    best, most = None, 0
    for delimiter in DELIMITERS:
        rows = list(read_rows(sample, delimiter))
        columns = _find_columns(rows)
        if columns is None:
            continue
        pairs = [_word_and_clue(row, columns, delimiter) for row in rows]
        count = sum(word.isalpha() and bool(clue) for word, clue in pairs)
        if count > most:
            best, most = (delimiter, columns), count
    if best is None:
        raise LmactError(
            f"task.clues={path} has no words with clues. Each row needs both, with a comma, a "
            "semicolon or a tab between them, such as: ACORN,Seed of an oak"
        )
    return best


def _find_columns(rows: Sequence[Row]) -> _Columns | None:
    for row in rows[:_HEADER_ROWS]:
        if named := _heading_columns(row):
            return _Columns(*named, row.line, named[1] == len(row.cells) - 1)
    rows = [row for row in rows if len(row.cells) > 1]
    if not rows:
        return None
    # The width that few rows fall short of, since an unquoted comma in a clue makes a row wider.
    width = min(sorted(len(row.cells) for row in rows)[len(rows) // 5], _MOST_COLUMNS)
    cells = [[row.cell(column) for row in rows] for column in range(width)]
    # Counting distinct cells passes over a column of categories.
    words = [sum(cell.isalpha() for cell in set(column)) for column in cells]
    word = next(column for column in range(width) if words[column] >= 0.7 * max(words))
    text = Counter({at: sum(map(str.isalpha, "".join(set(cells[at])))) for at in range(width)})
    del text[word]
    [(clue, _)] = text.most_common(1)
    return _Columns(word, clue, 0, clue == width - 1)


def _heading_columns(row: Row) -> tuple[int, int] | None:
    names = [cell.strip(" \xa0#*:").lower() for cell in row.cells]
    names = ["".join(takewhile(str.isalpha, name)) if _is_label(name) else "" for name in names]
    word = next((at for at, name in enumerate(names) if _WORD_HEADING.fullmatch(name)), None)
    clue = next((at for at, name in enumerate(names) if _CLUE_HEADING.fullmatch(name)), None)
    return None if word is None or clue is None else (word, clue)


def _is_label(name: str) -> bool:
    """Such as "clue", "clue text" or "answer (english)", but not a clue that begins with one."""
    return re.fullmatch(r"\w+(?: text| ?\(.*\))?", name) is not None


def _word_and_clue(row: Row, columns: _Columns, delimiter: str) -> tuple[str, str]:
    clue = row.cell(columns.clue)
    if columns.clue_runs_on and len(row.cells) > columns.clue + 1:
        rest = delimiter.join(row.cells[columns.clue :]).rstrip(f"{delimiter} ")
        clue = tidy(rest)
    return _BETWEEN_LETTERS.sub("", row.cell(columns.word)).upper(), clue


def _fault(word: str, clue: str, size: int) -> str | None:
    if not word or not clue:
        return "no clue" if word else "no word"
    if "\ufffd" in word + clue:
        return "unreadable characters (save the file as UTF-8)"
    if not word.isalpha():
        return "the word is not all letters"
    if len(word) < SHORTEST_WORD:
        return "the word is a single letter"
    if len(word) > size:
        return f"the word is longer than task.size={size}"
    if len(clue) > LONGEST_CLUE:
        return f"the clue has over {LONGEST_CLUE} characters"
    if word in re.findall(r"\w+", clue.upper()):
        return "the clue holds its answer"
    return None


def _report(path: Path, left_out: Sequence[str]) -> None:
    shown = "".join(f"\n  {row}" for row in left_out[:_ROWS_IN_A_WARNING])
    if len(left_out) > _ROWS_IN_A_WARNING:
        listing = cache_dir() / "crossword" / f"left-out-{digest(left_out)[:12]}.txt"
        try:
            write_atomically(listing, "\n".join(left_out) + "\n")
            shown += f"\n  All are listed in {listing}"
        except OSError as error:
            shown += f"\n  The rest could not be listed in {listing}: {error.strerror}"
    logger.warning("Rows of %s that are left out (%d):%s", path, len(left_out), shown)
