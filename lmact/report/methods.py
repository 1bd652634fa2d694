"""Sets the methods against each other, with each setting's seeds pooled."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean

from lmact.report.comparisons import paired, verdict_of
from lmact.report.runs import Run, TaskVariant, grouped
from lmact.results.paired import Difference, Estimate, mean_over_seeds

# A fine-tuned run takes one draw whatever `demos.resample` says, so it stands beside both kinds.
_NOT_THE_SETTING = ("model.", "method", "tag", "seed", "shots", "demos.resample", "wording")


@dataclass(frozen=True, eq=False)
class Pooled:
    """The complete runs of one setting, one for each seed. Each seed weighs the same."""

    # Of their task's page.
    title: str
    # The same at every number of shots.
    name: str
    runs: Sequence[Run]

    @property
    def first(self) -> Run:
        return self.runs[0]

    @property
    def label(self) -> str:
        run = self.first
        return f"{self.title} {self.name} {run['modality']} shots={run['shots']}"

    @property
    def score(self) -> Estimate:
        return mean_over_seeds([run.score for run in self.runs], self.first["score_range"])

    @property
    def tokens(self) -> float:
        """For each episode, with its share of the training."""
        return self._per_episode(
            lambda run: run["tokens"]["input"] + run["tokens"]["output"] + run.trained("tokens")
        )

    @property
    def dollars(self) -> float | None:
        """For each episode, or None if a price is unknown."""
        known = all(run["cost_usd"] is not None for run in self.runs)
        return self._per_episode(lambda run: run["cost_usd"]) if known else None

    @property
    def training_seconds(self) -> float:
        return fmean(run.trained("seconds") for run in self.runs)

    def _per_episode(self, amount: Callable[[Run], float]) -> float:
        return fmean(amount(run) / run["episodes_completed"] for run in self.runs)


@dataclass(frozen=True)
class MethodComparison:
    """Both sides hold only the seeds that they share."""

    run: Pooled
    against: Pooled
    difference: Difference

    @property
    def verdict(self) -> str:
        return verdict_of(self.difference)


def pooled_settings(task: TaskVariant) -> list[Pooled]:
    """The runs of every setting in which a method other than the paper's was tried."""
    runs = [run for run in task.runs if run.complete and not run["replay"]]
    tried = {_setting(run) for run in runs if "method" in run["identity"]}
    runs = [run for run in runs if _setting(run) in tried]
    # The names are clearer without what all of them have in common.
    one_draw = all("demos.resample" in run.settings or run["method"] == "finetune" for run in runs)
    groups = grouped(runs, lambda run: (run["modality"], run.pooled_name, run["shots"]))
    return [
        Pooled(task.title, _name(own[0], one_draw), sorted(own, key=lambda run: run.seed))
        for _, own in sorted(groups.items())
    ]


def _name(run: Run, one_draw: bool) -> str:
    name = run.pooled_name.replace(" demos.resample=false", "") if one_draw else run.pooled_name
    unnamed = run["method"] and "method" not in run["variant"]
    return name.replace(run["model"], f"{run['model']} method={run['method']}", 1 if unnamed else 0)


def compare_methods(task: TaskVariant) -> list[MethodComparison]:
    """At each number of shots, a model's methods against each other and against the baselines."""
    alike = grouped(
        pooled_settings(task),
        lambda each: (each.first["modality"], each.first["shots"], _setting(each.first)),
    )
    return [
        comparison
        for key in sorted(alike)
        for run, against in _pairs(alike[key])
        if (comparison := _compare(task, run, against))
    ]


def _setting(run: Run) -> str:
    return run.settings_without(*_NOT_THE_SETTING)


def _pairs(settings: Sequence[Pooled]) -> Iterator[tuple[Pooled, Pooled]]:
    """The order does not depend on the scores, so a pair reads the same at every shot count."""

    def rank(each: Pooled) -> tuple[bool, bool]:
        return not each.first["method"], "method" not in each.first["identity"]

    for pair in combinations(sorted(settings, key=rank), 2):
        own, other = (each.first for each in pair)
        same_model = own["identity"]["model"] == other["identity"]["model"]
        differ = own["identity"].get("method") != other["identity"].get("method")
        if own["method"] and (not other["method"] or (same_model and differ)):
            yield pair


def _compare(task: TaskVariant, first: Pooled, second: Pooled) -> MethodComparison | None:
    found = paired(task, ((run, other) for run in first.runs for other in second.runs))
    if not found:
        return None
    gaps = [each.difference for each in found]
    bounds = first.first["score_range"]
    mean = mean_over_seeds(gaps, bounds and (bounds[0] - bounds[1], bounds[1] - bounds[0]))
    wins, ties, losses = map(sum, zip(*((g.wins, g.ties, g.losses) for g in gaps), strict=True))
    return MethodComparison(
        replace(first, runs=[each.run for each in found]),
        replace(second, runs=[each.against for each in found]),
        Difference(mean.mean, mean.low, mean.high, wins, ties, losses),
    )
