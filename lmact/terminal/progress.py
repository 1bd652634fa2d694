"""Progress bars. Without a terminal they become a line now and then."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.markup import escape

from lmact.terminal.output import messages, plain, remark

_SECONDS_BETWEEN_LINES = 30.0


class Bar:
    """One bar at a time, which gives way when the label changes."""

    def __init__(self) -> None:
        self._display: progress.Progress | None = None
        self._label = ""
        self._last_line = time.monotonic()

    def __call__(self, label: str, done: int, total: int, note: str = "") -> None:
        if not messages.is_terminal:
            if time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
                self._last_line = time.monotonic()
                remark(f"{label}: {done}/{total} {note}")
            return
        if self._display is None or label != self._label:
            self.close()
            self._display, self._label = _new_display(), label
            self._display.add_task(escape(plain(label).plain), total=total, completed=done, note="")
            self._display.start()
        self._display.update(self._display.task_ids[0], completed=done, note=note)

    def close(self) -> None:
        if self._display:
            self._display.stop()
            self._display = None


def _new_display() -> progress.Progress:
    return progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[note]}"),
        progress.TimeElapsedColumn(),
        console=messages,
        transient=True,
        refresh_per_second=4,
    )


@contextmanager
def progress_bar() -> Iterator[Bar]:
    bar = Bar()
    try:
        yield bar
    finally:
        bar.close()
