"""Finds the settings in which several methods were tried, and pairs them."""

from collections.abc import Iterator
from itertools import combinations

from lmact.reporting.pooling import Pooled, TaskVariant
from lmact.reporting.runs import grouped
from lmact.results.labels import READING

# A fine-tuned run takes one draw whatever `demos.resample` says, so it stands beside both kinds.
_NOT_THE_SETTING = ("model.", "method", "tag", "seed", "shots", "demos.resample", "wording")


def with_methods(task: TaskVariant) -> list[Pooled]:
    """Every setting in which a method other than the paper's was tried, for all entrants."""
    tried = {_setting(each) for each in task.settings if "method" in each["identity"]}
    return [each for each in task.settings if _setting(each) in tried]


def name_with_method(pooled: Pooled) -> str:
    """Among other methods the default one is named too."""
    unnamed = pooled["method"] and "method" not in pooled["variant"]
    method = f" method={pooled['method']}" if unnamed else ""
    return pooled.name.replace(pooled.entrant, pooled.entrant + method, 1)


def method_pairs(task: TaskVariant) -> Iterator[tuple[Pooled, Pooled]]:
    """At each number of shots, a model's methods against each other and against the baselines.

    The order does not depend on the scores, so a pair reads the same at every shot count.
    """
    alike = grouped(with_methods(task), lambda e: (e["modality"], e["shots"], _setting(e)))
    for key in sorted(alike):
        ranked = sorted(alike[key], key=lambda e: (not e["method"], "method" not in e["identity"]))
        for own, other in combinations(ranked, 2):
            same_model = own["identity"]["model"] == other["identity"]["model"]
            differ = own["identity"].get("method") != other["identity"].get("method")
            read_alike = len({own.first.reading, other.first.reading} - {None}) < 2
            if own["method"] and read_alike and (not other["method"] or (same_model and differ)):
                yield own, other


def method_contests(task: TaskVariant) -> Iterator[list[Pooled]]:
    """For each model and setting, its methods at the most shots at which the most of them ran."""

    def merit(contest: list[Pooled]) -> tuple[int, int]:
        return len({each["method"] for each in contest}), contest[0]["shots"]

    tried = (each for each in with_methods(task) if each["method"])
    for own in grouped(tried, lambda each: (each.first.model, _setting(each))).values():
        contest = max(grouped(own, lambda each: each["shots"]).values(), key=merit)
        if merit(contest)[0] > 1:
            yield contest


def _setting(pooled: Pooled) -> str:
    return pooled.first.settings_without(*_NOT_THE_SETTING, READING)
