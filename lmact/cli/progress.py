"""Progress bars. Without a terminal they become a line now and then."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich import progress
from rich.markup import escape

from lmact.cli.terminal import dollars, messages, plain, remark
from lmact.results.folder import RunFolder
from lmact.results.metrics import EpisodeMetrics
from lmact.results.observer import Observer
from lmact.results.schema import Summary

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


@dataclass
class RunProgress(Observer):
    """A bar with the running score."""

    bar: Bar

    def run_started(self, folder: RunFolder, summary: Summary) -> None:
        self._label = f"{summary['task']} {summary['model']} shots={summary['shots']}"
        self._total = summary["episodes"]
        self._episodes = self._steps = 0
        self._score = self._cost = 0.0
        self._show()

    def training(self, done: int, total: int, loss: float) -> None:
        self.bar(f"{self._label}, training", done, total, f"loss {loss:.3f}")

    def step_finished(self) -> None:
        self._steps += 1
        self._show()

    def episode_finished(self, episode: EpisodeMetrics) -> None:
        self._episodes += 1
        self._score += episode.score
        self._cost += episode.spending.cost_usd or 0.0
        self._show()

    def diagnosing(self, done: int, total: int) -> None:
        self.bar(f"{self._label}, judging each step", done, total)

    def run_finished(self, folder: RunFolder, summary: Summary) -> None:
        self.bar.close()

    def _show(self) -> None:
        score = f"score {self._score / self._episodes:.3g}, " if self._episodes else ""
        cost = f", {dollars(self._cost)}" if self._cost else ""
        self.bar(self._label, self._episodes, self._total, f"{score}{self._steps} steps{cost}")
