"""Tables for notebooks. All text is escaped, and the styles suit light and dark themes."""

from collections.abc import Callable, Mapping, Sequence
from html import escape
from typing import TypeVar

from lmact.core import Observation
from lmact.terminal.output import plain

_T = TypeVar("_T")
_ROWS_AT_EACH_END = 25
_LONGEST_TEXT = 4000
_CELL = "text-align:left;vertical-align:top;padding:2px 10px;overflow-wrap:break-word"
_LAID_OUT = "margin:0;max-width:70em;max-height:34em;font-size:85%;overflow:auto"


class _Html(str):
    """Markup that was made here, unlike any other text."""


def as_laid_out(text: str, white_space: str = "pre-wrap") -> str:
    """A cell with text whose spaces and lines matter."""
    return _Html(f'<pre style="{_LAID_OUT};white-space:{white_space}">{_text(text)}</pre>')


def as_seen(observation: Observation) -> str:
    """A cell with a picture or text. Several lines may be a board, and are not wrapped."""
    if isinstance(observation, str):
        return as_laid_out(observation, "pre" if "\n" in observation else "pre-wrap")
    source = f"data:image/png;base64,{observation.base64}"
    return _Html(f'<img src="{source}" alt="{_text(observation)}" style="max-width:200px">')


def table(items: Sequence[_T], row: Callable[[_T], Mapping[str, object]], caption: str = "") -> str:
    """A row for each item, without the middle of a long list and without empty columns."""
    left_out = len(items) - 2 * _ROWS_AT_EACH_END
    shown = [*items[:_ROWS_AT_EACH_END], *items[-_ROWS_AT_EACH_END:]] if left_out > 0 else items
    rows = [row(item) for item in shown]
    first = rows[0] if rows else {}
    columns = [name for name in first if any(each[name] is not None for each in rows)]
    lines = [_line("td", [each[name] for name in columns]) for each in rows]
    if left_out > 0:
        gap = f'<td colspan="{len(columns)}" style="{_CELL}">... {left_out:,} more ...</td>'
        lines.insert(_ROWS_AT_EACH_END, f"<tr>{gap}</tr>")
    return _framed(caption, f"<thead>{_line('th', columns)}</thead><tbody>{''.join(lines)}</tbody>")


def facts_table(values: Mapping[str, object], caption: str) -> str:
    """A row for each value that is not None."""
    lines = (_line("td", pair) for pair in values.items() if pair[1] is not None)
    return _framed(caption, "".join(lines))


def _framed(caption: str, content: str) -> str:
    # The classes keep MathJax from reading the text between two dollar signs as a formula.
    heading = f"<b>{_text(caption)}</b>" if caption else ""
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}<table>{content}</table></div>'


def _line(tag: str, values: Sequence[object]) -> str:
    cells = (f'<{tag} style="{_CELL}">{_text(value)}</{tag}>' for value in values)
    return f"<tr>{''.join(cells)}</tr>"


def _text(value: object) -> str:
    if isinstance(value, _Html):
        return value
    text = "" if value is None else plain(str(value)).plain
    if len(text) > _LONGEST_TEXT:
        half = _LONGEST_TEXT // 2
        text = (
            f"{text[:half]}\n... {len(text) - _LONGEST_TEXT:,} more characters ...\n{text[-half:]}"
        )
    return escape(text)
