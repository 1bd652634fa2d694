"""The gain from remembering earlier trials, as in Continual Learning Bench (arXiv 2606.05661)."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lmact.core import digest
from lmact.results.labels import flatten
from lmact.results.paired import Effect, share_of_gap
from lmact.results.samples import Sample

_CONTROL = "prompt.past_trials"


@dataclass(frozen=True)
class Gain:
    """The last trial's (with memory - without) / (expert - without), on the same episodes."""

    # One summary for each seed.
    runs: Sequence[Mapping[str, Any]]
    without: Sequence[Mapping[str, Any]]
    effect: Effect


def gains(summaries: Sequence[Mapping[str, Any]]) -> list[Gain]:
    """One for each setting with several trials that was also run with `prompt.past_trials=false`.

    There is none where play without memory may be as good as the expert's, or has no baselines.
    """
    settings: defaultdict[str, defaultdict[tuple[bool, str], list[Mapping[str, Any]]]]
    settings = defaultdict(lambda: defaultdict(list))
    for summary in summaries:
        if summary.get("trials", 1) > 1 and summary["scores"] and summary["baselines"]:
            setting = flatten(summary["identity"]) | {"seed": None}
            remembers, wording = setting.pop(_CONTROL, True), setting.pop("wording")
            key = digest([setting, summary["variant"].get("copy")])
            settings[key][bool(remembers), str(wording)].append(summary)
    found = []
    for arms in settings.values():
        for (remembers, wording), runs in arms.items():
            # The control may leave templates out, which changes the hash of the wording.
            other = [own for arm, own in arms.items() if not arm[0]] if len(arms) == 2 else []
            without = arms.get((False, wording)) or next(iter(other), None)
            if remembers and without:
                goal = runs[0]["baselines"]["expert"]
                if effect := share_of_gap(Sample.of(runs), Sample.of(without), goal):
                    found.append(Gain(runs, without, effect))
    return found
