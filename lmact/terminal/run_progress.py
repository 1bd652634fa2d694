"""What a launch shows while its runs are played."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lmact.jobs import Job
from lmact.results.folder import RunFolder
from lmact.results.labels import run_names
from lmact.results.metrics import EpisodeMetrics
from lmact.results.observer import Observer
from lmact.results.reasons import is_budget
from lmact.results.schema import Summary
from lmact.terminal.output import dollars, duration
from lmact.terminal.progress import Bar

_SECONDS_BETWEEN_FORECASTS = 0.5
_WEIGHT_OF_THE_PLAN = 0.005


@dataclass
class _Course:
    """What this launch expects of a run, and how far it has come."""

    episodes: int
    steps: float
    usd: float
    seconds: float
    new_episodes: int = 0
    new_steps: int = 0
    over: bool = False

    @property
    def share_done(self) -> float:
        return min(max(self.new_episodes / self.episodes, self.new_steps / self.steps), 1.0)


class RunProgress(Observer):
    """A bar with the running score and cost, and what is left of the whole launch."""

    def __init__(self, bar: Bar) -> None:
        self.bar = bar
        self._jobs: dict[RunFolder, Job] = {}
        self._names: dict[RunFolder, str] = {}
        self._courses: dict[RunFolder, _Course] = {}
        self._began: float | None = None
        self._spent, self._cap = 0.0, math.inf
        self._left, self._next_forecast = "", 0.0

    def expect(self, jobs: Sequence[Job]) -> None:
        self._jobs |= {job.folder: job for job in jobs}
        names = run_names([{**job.description, "status": ""} for job in self._jobs.values()])
        self._names = dict(zip(self._jobs, names, strict=True))
        for job in jobs:
            self._cap = min([self._cap, *job.caps.values()])
            if (run := job.forecast) and run.episodes:
                steps = run.episodes * run.steps
                self._courses[job.folder] = _Course(run.episodes, steps, run.usd, run.seconds)

    def run_started(self, folder: RunFolder, summary: Summary) -> None:
        self._began = self._began or time.monotonic()
        self._label = self._names.get(folder) or run_names([summary])[0]
        self._course = self._courses.get(folder)
        self._stored = {*summary["episode_numbers"]}
        self._total = summary["episodes"]
        self._episodes = self._steps = 0
        self._score, self._cost = 0.0, summary["cost_usd"] or 0.0
        self._show()

    def training(self, done: int, total: int, loss: float) -> None:
        self.bar(f"{self._label}, training", done, total, f"loss {loss:.3f}")

    def spent(self, usd: float) -> None:
        self._cost += usd
        self._spent += usd
        self._show()

    def step_finished(self) -> None:
        self._steps += 1
        if self._course:
            self._course.new_steps += 1
        self._show()

    def episode_finished(self, episode: EpisodeMetrics) -> None:
        self._episodes += 1
        self._score += episode.score
        if self._course and episode.episode not in self._stored:
            self._course.new_episodes += 1
        self._show()

    def diagnosing(self, done: int, total: int) -> None:
        self.bar(f"{self._label}, judging each step", done, total)

    def run_finished(self, folder: RunFolder, summary: Summary) -> None:
        if self._course:
            self._course.over = not is_budget(summary["causes"])
        self.bar.close()

    def _show(self) -> None:
        if time.monotonic() >= self._next_forecast:
            self._next_forecast = time.monotonic() + _SECONDS_BETWEEN_FORECASTS
            self._left = self._left_in_words()
        score = f"score {self._score / self._episodes:.3g}, " if self._episodes else ""
        cost = f", {dollars(self._cost)}" if self._cost else ""
        note = f"{score}{self._steps} steps{cost}{self._left}"
        self.bar(self._label, self._episodes, self._total, note)

    def _left_in_words(self) -> str:
        courses = self._courses.values()
        if all(each.over for each in courses):
            return ""
        elapsed = time.monotonic() - (self._began or 0.0)
        usd = _rest(courses, [each.usd for each in courses], self._spent)
        seconds = _rest(courses, [each.seconds for each in courses], elapsed)
        if usd > (allowed := max(self._cap - self._spent, 0.0)):
            usd, seconds = allowed, seconds * allowed / usd
        return f"; about {duration(seconds)}{f' and {dollars(usd)}' * bool(usd)} left"


def _rest(courses: Iterable[_Course], expected: Sequence[float], used: float) -> float:
    """What is expected of the rest, scaled by how the part that is done compares with its own."""
    pairs = list(zip(courses, expected, strict=True))
    done = sum(each.share_done * amount for each, amount in pairs)
    rest = sum((1 - each.share_done) * amount for each, amount in pairs if not each.over)
    # The first requests make the caches, and say little about the others.
    prior = _WEIGHT_OF_THE_PLAN * (done + rest)
    return rest * (used + prior) / (done + prior) if rest else 0.0
