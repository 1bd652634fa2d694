"""The main tables as LaTeX, for `\\input` in a paper that loads booktabs.

Columns of words share what the columns of numbers leave of the line, and wrap. A table with too
many rows or columns for a page is cut into several.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path

from lmact.reporting.comparisons import Comparison
from lmact.reporting.finding import Finding, curve_name, setting_name
from lmact.reporting.formats import number, p_value, signed, visible
from lmact.reporting.leaderboards import Best, Overall, ranks
from lmact.reporting.pages import TaskPage
from lmact.reporting.pooling import Pooled
from lmact.results.paired import Effect
from lmact.results.samples import Estimate

_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # At the start of a row, these would be read as an option of the line break before it.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\N{MINUS SIGN}": "$-$",
    "\N{EN DASH}": "--",
}
# The accents that pdflatex can set with its default fonts.
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0303\u0308]")
_COMMON_LETTERS = range(0xC0, 0x100)
# A line may break within a word after its punctuation, and where it is long or wide.
_PIECE = re.compile(r"(?:[A-Z]?[a-z0-9()]{1,10}|[ -~]{1,3}|.)[=/._,-]?")
_RELUCTANT_BREAK = r"\penalty5000{}"
_EM_PER_DIGIT, _EM_BETWEEN_COLUMNS = 0.56, 0.8
# For guessing a table's height, at the narrowest line that it is made for.
_CHARACTERS_IN_A_LINE, _LINES_ON_A_PAGE = 68, 40
_TASKS_IN_A_TABLE = 3
_EFFECT = ["Estimate\n95% interval", "p", "Verdict"]
_INCOMPLETE = "\N{DAGGER}"
_Places = tuple[int | None, int | None]


@dataclass(frozen=True)
class _Table:
    # How many columns hold words. They come first.
    wide: int
    head: Sequence[str]
    # A cell of the other columns breaks only where it has a line break.
    rows: Sequence[Sequence[str]]


def write_tables(site: Path, pages: Sequence[TaskPage], overall: Sequence[Overall]) -> None:
    files = {f"{page.task.slug}-{name}": [own] for page in pages for name, own in _of_task(page)}
    if overall:
        files["overall"] = [*_overall(overall[0])]
    (site / "tables").mkdir()
    for name, tables in files.items():
        text = "\\par\\medskip\n".join(part for table in tables for part in _tabulars(table))
        size = rf"\footnotesize\setlength{{\tabcolsep}}{{{_EM_BETWEEN_COLUMNS / 2}em}}"
        (site / "tables" / f"{name}.tex").write_text(
            f"{{{size}%\n{text}\\par}}\n", encoding="utf-8"
        )


def escaped(text: str) -> str:
    return "".join(map(_character, visible(text)))


def _character(character: str) -> str:
    if character == _INCOMPLETE:
        return r"\dag{}"
    accented = _ACCENTED.fullmatch(unicodedata.normalize("NFD", character))
    if (
        character in _ESCAPES
        or character.isascii()
        or (accented and ord(character) in _COMMON_LETTERS)
    ):
        return _ESCAPES.get(character, character)
    return f"U+{ord(character):04X}"


def _wrapping(text: str) -> str:
    words = (map(escaped, _PIECE.findall(word)) for word in visible(text).split(" "))
    return " ".join(_RELUCTANT_BREAK.join(word) for word in words)


def _width(text: str) -> float:
    """In small letters, at the most."""
    return len(own := escaped(text)) + sum(map(str.isupper, own))


def _tabulars(table: _Table) -> Iterator[str]:
    wide, columns = table.wide, [*zip(table.head, *table.rows, strict=True)]
    digits = sum(max(map(len, "\n".join(own).split("\n"))) for own in columns[wide:])
    taken = _EM_PER_DIGIT * digits + _EM_BETWEEN_COLUMNS * (len(columns) - 1)
    width = rf"\dimexpr(\linewidth-{taken:.1f}em)/{wide}\relax"
    characters = max((_CHARACTERS_IN_A_LINE - taken / _EM_PER_DIGIT) / wide, 8)

    def line(row: Sequence[str]) -> str:
        cells = [
            rf"\parbox[t]{{{width}}}{{\raggedright\strut {_wrapping(c)}\strut}}" for c in row[:wide]
        ]
        for cell in row[wide:]:
            lines = r"\\".join(map(escaped, cell.split("\n")))
            stacked = rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{lines}\end{{tabular}}"
            cells.append(stacked if "\n" in cell else lines)
        return " &\n  ".join(cells) + r" \\"

    parts, height = [list[Sequence[str]]()], 0.0
    for row in table.rows:
        own = max(2.0, *(1 + _width(cell) / characters for cell in row[:wide]))
        if parts[-1] and height + own > _LINES_ON_A_PAGE:
            parts, height = [*parts, []], 0.0
        parts[-1].append(row)
        height += own
    for rows in parts:
        alignment = "l" * wide + "r" * (len(columns) - wide)
        lines = [rf"\noindent\begin{{tabular}}{{@{{}}{alignment}@{{}}}}", r"\toprule"]
        lines += [line(table.head), r"\midrule", *map(line, rows), r"\bottomrule"]
        if any(_INCOMPLETE in cell for row in rows for cell in row):
            note = r"\dag{} An incomplete run."
            lines.append(rf"\multicolumn{{{len(columns)}}}{{@{{}}l}}{{{note}}}")
        yield "\n".join([*lines, r"\end{tabular}", ""])


def _of_task(page: TaskPage) -> Iterator[tuple[str, _Table]]:
    if page.findings:
        yield "findings", _Table(1, ["Finding", *_EFFECT], [*map(_finding, page.findings)])
    if page.bests:
        head = ["Model", "Episodes", "Score\n95% interval", "Settings", "Best\nof all"]
        yield "leaderboard", _Table(1, head, [*starmap(_standing, ranks(page.bests).items())])
    if page.task.curves:
        rows = [_score(each) for curve in page.task.curves for each in curve]
        head = ["Model", "Shots", "Episodes", "Score", "95% interval"]
        yield "scores", _Table(1, head, rows)
    for kind, comparisons in page.comparisons.items():
        if comparisons:
            head = ["Comparison", "Episodes", *_EFFECT]
            yield kind, _Table(1, head, [*map(_comparison, comparisons)])


def _marked(text: str, *settings: Pooled) -> str:
    return text if all(each.complete for each in settings) else f"{text} {_INCOMPLETE}"


def _finding(finding: Finding) -> list[str]:
    words = _marked(f"{finding.name} {finding.claim}", *finding.settings)
    basis = ", ".join(filter(None, [finding.unit, finding.basis, finding.effect.untested]))
    return [f"{words} ({basis})", *_effect(finding.effect, share=finding.share), finding.verdict]


def _score(each: Pooled) -> list[str]:
    setting = [_marked(curve_name(each), each), str(each["shots"])]
    return [*setting, str(len(each.sample)), *_estimate(each.score).split("\n")]


def _overall(table: Overall) -> Iterator[_Table]:
    """The means, and then the tasks a few at a time."""
    places = ranks(table.standings).items()
    names = [_name(each.entrant, own, *(b.chosen for b in each.bests)) for each, own in places]
    means = [[name, _estimate(e.score)] for name, e in zip(names, table.standings, strict=True)]
    yield _Table(1, ["Model", "Normalised\n95% interval"], means)
    for start in range(0, len(table.tasks), _TASKS_IN_A_TABLE):
        some = slice(start, start + _TASKS_IN_A_TABLE)
        rows = [
            [name, *(number(best.normalized.mean) for best in each.bests[some] if best.normalized)]
            for name, each in zip(names, table.standings, strict=True)
        ]
        head = ["Model", *(task.title for task in table.tasks[some])]
        yield _Table(len(head), head, rows)


def _name(entrant: str, places: _Places, *settings: Pooled) -> str:
    return _marked(entrant if places[0] else f"{entrant} (no rank)", *settings)


def _standing(best: Best, places: _Places) -> list[str]:
    own = [_name(setting_name(best.chosen), places, best.chosen), str(len(best.sample))]
    highest = _marked(number(best.score_best), best.highest)
    return [*own, _estimate(best.score), str(best.best_of), highest]


def _comparison(row: Comparison) -> list[str]:
    own, other = (_marked(setting_name(each), each) for each in (row.own, row.against))
    other = ": ".join(filter(None, [other, row.difference.untested]))
    effect = row.difference
    return [f"{own} against {other}", str(effect.episodes), *_effect(effect), effect.verdict]


def _estimate(score: Estimate) -> str:
    return f"{number(score.mean)}\n{number(score.low)} to {number(score.high)}"


def _effect(effect: Effect, *, share: bool = False) -> list[str]:
    mean, low, high = signed(effect, share=share)
    interval = "no test" if effect.untested else f"{low} to {high}"
    return [f"{mean}\n{interval}", p_value(effect.p)]
