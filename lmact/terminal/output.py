"""Writes to the terminal. Text from users and models is shown as text, never as markup."""

import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lmact.errors import redact

# Control characters other than tab and newline, direction overrides, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

messages = Console(stderr=True, soft_wrap=True, force_jupyter=False)


def plain(text: str, style: str = "") -> Text:
    return Text(_UNSAFE.sub(lambda match: ascii(match[0])[1:-1], redact(text)), style)


def say(text: str = "") -> None:
    """A result, on standard output."""
    Console(soft_wrap=True).print(plain(text))


def remark(text: str) -> None:
    messages.print(plain(text))


def complain(text: str) -> None:
    messages.print(plain(text, "red"))


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> None:
    """The first `text_columns` align left and the others right. Empty columns are left out."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    kept = [column for column in range(len(header)) if any(row[column] for row in rows)]
    for column in kept:
        justify = "left" if column < text_columns else "right"
        table.add_column(header[column], justify=justify, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        table.add_row(*(plain(row[column]) for column in kept))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.4f}"


def duration(seconds: float) -> str:
    if seconds < 5400:
        return f"{seconds / 60:.0f} min" if seconds >= 90 else f"{seconds:.0f} s"
    return f"{seconds / 3600:,.1f} h"


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warns = record.levelno >= logging.WARNING
        messages.print(plain("Warning: " * warns + self.format(record), "yellow" * warns))


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Shows lmact's warnings, unless the caller has set up logging."""
    logger, handler = logging.getLogger("lmact"), _Handler(logging.WARNING)
    if not logger.hasHandlers():
        logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def logging_to_terminal() -> Iterator[None]:
    """Hydra's plug-ins are heard too, and Hydra itself with `hydra.verbose`."""
    own = logging.DEBUG if os.environ.get("LMACT_DEBUG") else logging.INFO
    handler = _Handler()
    with ExitStack() as stack:
        for name, level in {"lmact": own, "hydra_plugins": logging.INFO, "hydra": 0}.items():
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            stack.callback(logger.removeHandler, handler)
            logger.setLevel(level)
            logger.addHandler(handler)
        # Hydra configures the root logger for good.
        stack.callback(setattr, logging.root, "handlers", logging.root.handlers[:])
        stack.callback(logging.root.setLevel, logging.root.level)
        yield
