"""Progress bars for terminals and notebooks. Elsewhere they become a line now and then."""

import contextvars
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from html import escape as escape_html
from typing import Any

from rich import progress
from rich.console import RenderableType
from rich.markup import escape

from lmact.terminal.output import messages, plain, remark

_SECONDS_BETWEEN_LINES = 30.0
# Work that is over sooner shows no bar.
_SECONDS_BEFORE_A_BAR = 1.0
_SECONDS_BETWEEN_DRAWINGS = 1.0


class Bar:
    """One bar at a time, which gives way when the label changes."""

    def __init__(self) -> None:
        self._display: progress.Progress | None = None
        self._label = ""
        self._began = self._last_line = time.monotonic()

    def __call__(self, label: str, done: int, total: int, note: str = "") -> None:
        if not messages.is_terminal:
            if time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
                self._last_line = time.monotonic()
                remark(f"{label}: {done}/{total} {note}")
            return
        if self._display is None or label != self._label:
            self.close()
            self._display, self._label = _new_display(self._began + _SECONDS_BEFORE_A_BAR), label
            self._display.add_task(escape(plain(label).plain), total=total, completed=done, note="")
            self._display.start()
        self._display.update(self._display.task_ids[0], completed=done, note=note)

    def close(self) -> None:
        if self._display:
            self._display.stop()
            self._display = None


class _NotebookBar(Bar):
    """One output of the running cell, which is drawn anew every second. It needs no widgets."""

    def __init__(self) -> None:
        super().__init__()
        self._state: tuple[str, int, int, str] | None = None
        self._output: Any = None

    def __call__(self, label: str, done: int, total: int, note: str = "") -> None:
        self._state = label, done, total, note

    def draw_until(self, over: threading.Event) -> None:
        while not over.wait(_SECONDS_BETWEEN_DRAWINGS):
            if self._state:
                label, done, total, note = self._state
                text = plain(f"{label}: {done}/{total} {note}").plain
                bar = f'<progress value="{done}" max="{total}"></progress> {escape_html(text)}'
                self._draw(text, f'<div class="tex2jax_ignore mathjax_ignore">{bar}</div>')
        if self._output:
            self._draw("", "")

    def _draw(self, text: str, html: str) -> None:
        content = {"text/plain": text, "text/html": html}
        if self._output:
            self._output.update(content, raw=True)
        else:
            display = sys.modules["IPython.display"].display
            self._output = display(content, raw=True, display_id=True)


def _is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return "IPython.display" in sys.modules and hasattr(ipython and ipython.get_ipython(), "kernel")


@contextmanager
def _notebook_bar() -> Iterator[Bar]:
    bar, over = _NotebookBar(), threading.Event()
    # The context tells the kernel which cell an output belongs to.
    context = contextvars.copy_context()
    drawing = threading.Thread(target=context.run, args=(bar.draw_until, over), daemon=True)
    drawing.start()
    try:
        yield bar
    finally:
        over.set()
        drawing.join()


def _new_display(visible_from: float) -> progress.Progress:
    class Delayed(progress.Progress):
        def get_renderables(self) -> Iterable[RenderableType]:
            return super().get_renderables() if time.monotonic() >= visible_from else ()

    return Delayed(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[note]}"),
        progress.TimeElapsedColumn(),
        console=messages,
        transient=True,
        refresh_per_second=4,
    )


def progress_bar() -> AbstractContextManager[Bar]:
    return _notebook_bar() if _is_in_notebook() else closing(Bar())
