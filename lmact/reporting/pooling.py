"""A setting with its seeds pooled, and all the settings that may be compared with each other."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from lmact.core import digest
from lmact.demos.means import shipped_means
from lmact.reporting.paper import PaperScores, paper_scores
from lmact.reporting.runs import IMPORT_KEYS, TASK_KEYS, Run, grouped
from lmact.results.axes import Line
from lmact.results.metrics import total_cost
from lmact.results.samples import Episode, Estimate, Sample


@dataclass(frozen=True, eq=False)
class Pooled:
    """The runs that differ only in their seed. `pooled[key]` is a setting that they share."""

    runs: Sequence[Run]

    def __getitem__(self, key: str) -> Any:
        return self.first[key]

    @property
    def first(self) -> Run:
        return self.runs[0]

    @property
    def entrant(self) -> str:
        return self.first.entrant

    @property
    def name(self) -> str:
        """The same at every number of shots."""
        return ", ".join(filter(None, [self.entrant, self.first.detail]))

    @property
    def setting(self) -> str:
        return self.first.setting_without_seed

    @property
    def complete(self) -> bool:
        return all(run.complete for run in self.runs)

    @property
    def role(self) -> str | None:
        """`ideal` and `blind` are yardsticks, and are drawn as such."""
        name = self["identity"]["model"].get("name", self["model"])
        return name if name in ("ideal", "blind") and not self.calls else None

    @property
    def is_yardstick(self) -> bool:
        """Whether it knows what no learner does, or learns nothing by design."""
        return bool(self.role) or (self["model"] == "expert" and not self.calls)

    @cached_property
    def starts_in_demonstrations(self) -> frozenset[Episode] | None:
        """None unless it is known for every seed."""
        found = [(run.seed, run.starts_in_demonstrations) for run in self.runs if run["scores"]]
        if any(own is None for _, own in found):
            return None
        return frozenset((seed, episode) for seed, own in found for episode in own or ())

    @cached_property
    def sample(self) -> Sample:
        return Sample.of([run.summary for run in self.runs])

    @cached_property
    def by_trial(self) -> list[Sample]:
        summaries = [run.summary for run in self.runs]
        return [Sample.of(summaries, trial) for trial in range(self.first.trials)]

    @cached_property
    def score(self) -> Estimate:
        return self.sample.estimate()

    @property
    def calls(self) -> int:
        return sum(run["calls"] for run in self.runs)

    @property
    def cost_usd(self) -> float | None:
        return total_cost(run["cost_usd"] for run in self.runs)

    def mean_of(self, key: str, part: str | None = None) -> float | None:
        """A measure of the summaries, or a part of one. Each is weighed by its episodes."""
        values = ((run[key].get(part) if part else run[key], run) for run in self.runs)
        known = [(value, run.usable_episodes) for value, run in values if value is not None]
        return fmean(*zip(*known, strict=True)) if known else None

    @property
    def strict_illegal_rate(self) -> float | None:
        """Under the paper's reading. None unless it is known for every seed."""
        played = (run for run in self.runs if run.usable_episodes)
        known = all(run["illegal_action_rate_strict"] is not None for run in played)
        return self.mean_of("illegal_action_rate_strict") if known else None

    def count_of(self, key: str) -> int:
        return sum(run["counts"].get(key, 0) for run in self.runs)

    @property
    def run_lengths(self) -> dict[int, float]:
        shares: Counter[int] = Counter()
        for run in self.runs:
            shares.update(
                {int(n): x * run["steps"] for n, x in run["run_length_histogram"].items()}
            )
        return {length: steps / shares.total() for length, steps in shares.items()}

    @property
    def tokens(self) -> float:
        """For each episode, with its share of the training."""
        return self._per_episode(
            lambda run: run["tokens"]["input"] + run["tokens"]["output"] + run.trained("tokens")
        )

    @property
    def dollars(self) -> float | None:
        """For each episode, or None if a price is unknown."""
        return None if self.cost_usd is None else self._per_episode(lambda run: run["cost_usd"])

    @property
    def training_seconds(self) -> float:
        return fmean(run.trained("seconds") for run in self.runs)

    def _per_episode(self, amount: Callable[[Run], float]) -> float:
        """What an incomplete run spent includes episodes that do not count, so it is a stand-in."""
        runs = [run for run in self.runs if run.complete] or self.runs
        return fmean(amount(run) / run["episodes_completed"] for run in runs if run["scores"])

    @property
    def training_tokens(self) -> float:
        return fmean(run.trained("tokens") for run in self.runs)

    def starts_like(self, other: "Pooled") -> bool:
        return all(a.starts_like(b) for a in self.runs for b in other.runs if a.seed == b.seed)


@dataclass(frozen=True)
class Swept:
    """A line along a numeric key, with the setting at each of its values."""

    line: Line
    settings: Mapping[float, Pooled]


@dataclass(eq=False)
class TaskVariant:
    """The runs that played the same game, with scores on the same scale."""

    title: str
    slug: str
    # Only those of which some seed has finished an episode.
    runs: Sequence[Run]
    # How many tasks share the first page's 5%. The overall leader counts as one.
    quoted: int = 1
    # The lines that this page shows. Those along a key of the task pass through other pages too.
    swept: Sequence[Swept] = ()

    @cached_property
    def pooled(self) -> list[Pooled]:
        """Every setting that was played, replays aside."""
        runs = (
            run for run in self.runs if not run["replay"] and (run.usable_episodes or run.failed)
        )
        groups = grouped(runs, lambda run: (run.series, run["shots"], run.chose_prompt))
        pooled = (Pooled(sorted(own, key=lambda run: run.seed)) for own in groups.values())
        return [each for each in pooled if each.sample]

    @cached_property
    def settings(self) -> list[Pooled]:
        """Without the runs by which a prompt was chosen, whose winner is partly lucky."""
        return [each for each in self.pooled if not each.first.chose_prompt]

    @cached_property
    def ranked_controls(self) -> Mapping[str, Any]:
        """No controls, unless every model has some. Then those that the most entrants have."""
        own = [each for each in self.pooled if each.calls] or self.pooled
        alike = grouped(own, lambda each: digest(each.first.controls)).values()

        def merit(group: Sequence[Pooled]) -> tuple[bool, int, int]:
            controls = group[0].first.controls
            return not controls, len({each.entrant for each in group}), -len(controls)

        return max(alike, key=merit)[0].first.controls if own else {}

    def competes(self, setting: Pooled) -> bool:
        """Whether it may stand on the leaderboard. A baseline reads no prompt."""
        own, wanted = setting.first.controls, self.ranked_controls
        unread = {key: value for key, value in wanted.items() if not key.startswith("prompt.")}
        return own == wanted or (not setting.calls and own == unread)

    @property
    def has_rivals(self) -> bool:
        return len({each.first.player for each in self.pooled}) > 1

    @cached_property
    def curves(self) -> list[list[Pooled]]:
        """Each series in the order of its shots. Some have only one point."""
        series = grouped(self.settings, lambda each: each.first.series).values()
        return [sorted(own, key=lambda each: each["shots"]) for own in series]

    @property
    def has_findings(self) -> bool:
        """Whether the first page may quote it."""
        several = len(self.pooled) > 1 or any(each.first.trials > 1 for each in self.pooled)
        return several or bool(self.swept)

    @property
    def reads_leniently(self) -> bool:
        """Whether any run does, unlike the paper."""
        return any(run.reading == "lenient" for run in self.runs)

    @property
    def standard(self) -> bool:
        """Whether it is the task as it comes, with its own demonstrations and no control."""
        return not (self._changes(*TASK_KEYS, *IMPORT_KEYS) or self.ranked_controls)

    @property
    def baselines(self) -> Mapping[str, float] | None:
        """Under `max_steps`, the random and the expert's score in that many steps, if known."""
        stored = (run["baselines"] for run in self.runs if run["baselines"])
        return next(stored, self._shipped_means or None)

    @property
    def blind(self) -> float | None:
        """What replaying one demonstration scores, on the tasks where that is much."""
        return self._shipped_means.get("blind")

    @property
    def _shipped_means(self) -> Mapping[str, float]:
        run = self.runs[0]
        return shipped_means(
            run["identity"]["task"], run.imported_pool, run.settings.get("max_steps")
        )

    @property
    def paper(self) -> PaperScores | None:
        return None if self._changes(*TASK_KEYS) else paper_scores(self.runs[0]["task"])

    def _changes(self, *prefixes: str) -> bool:
        return any(key.startswith(prefixes) for run in self.runs for key in run["variant"])
