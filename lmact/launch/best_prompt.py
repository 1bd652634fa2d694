"""`prompt=best`: the winner of the stored 1-shot ablation."""

import logging
from collections import defaultdict
from dataclasses import replace
from statistics import fmean
from typing import Any

from lmact.core import digest
from lmact.errors import ImpossibleSetting
from lmact.results.folder import find_runs
from lmact.results.labels import as_overrides, flatten
from lmact.results.loading import current_summary
from lmact.results.samples import seed_of
from lmact.results.schema import Summary
from lmact.run.spec import RunSpec

_log = logging.getLogger(__name__)
_TOGGLES = ("prompt.chain_of_thought", "prompt.legal_actions", "wording", "shots")
# An ablation counts only if these are the same. Of several, the closest in all else is taken.
_DEFINING = ("task.", "modality", "model.id", "model.decoding")
# Added to the seed of a run that would otherwise meet the ablation's own episodes and draws.
_FRESH_SEEDS = 1000


def with_best_prompt(spec: RunSpec) -> RunSpec:
    """Ties go to the simpler prompt, in the order plain, legal, cot, cot_legal.

    The run that won is partly lucky, so at one shot the winner plays other episodes.
    """
    candidates = [
        replace(spec.prompt, chain_of_thought=cot, legal_actions=legal)
        for cot in (False, True)
        for legal in ((False, True) if spec.task.shows_legal_actions else (False,))
    ]
    if any(model.needs_transcript for model in spec.policy.models().values()):
        # A transcript has only the plain form.
        return replace(spec, prompt=candidates[0])
    own = _setting(spec.identity)
    ablations: defaultdict[str, dict[str, Summary]] = defaultdict(dict)
    wordings = {each.name: replace(spec, prompt=each).identity["wording"] for each in candidates}
    for folder in find_runs(spec.folder.path.parent):
        if "-1shot-" not in folder.path.name or not folder.read_summary():
            continue
        run = current_summary(folder)
        if (run["status"], run["shots"], run["replay"]) != ("complete", 1, False) or run.get(
            "flaw"
        ):
            continue
        setting = _setting(run["identity"])
        same_wording = run["identity"]["wording"] == wordings.get(run["prompt"])
        if same_wording and not any(
            key.startswith(_DEFINING) for key in _differences(own, setting)
        ):
            ablations[digest(setting)][run["prompt"]] = run
    whole = [runs for runs in ablations.values() if len(runs) == len(candidates)]
    if not whole:
        changed = as_overrides(spec.changed)
        command = f"task={spec.task.name} model={spec.policy.name} modality={spec.modality}"
        raise ImpossibleSetting(
            f"prompt=best finds no complete ablation in {spec.output_dir}; first run: "
            f"lmact experiment=ablation {command} {changed}".rstrip()
        )
    runs = min(whole, key=lambda runs: len(_differences(own, _setting(runs["plain"]["identity"]))))
    episodes = min(len(run["scores"]) for run in runs.values())
    winner = max(candidates, key=lambda each: fmean(runs[each.name]["scores"][:episodes]))
    _log.info(
        "prompt=best is %s, by %d episodes of %s",
        winner.name,
        episodes,
        runs[winner.name]["folder"],
    )
    if spec.shots == 1 and not spec.replay and spec.seed == seed_of(runs[winner.name]):
        spec = replace(spec, seed=spec.seed + _FRESH_SEEDS)
        _log.info("At one shot it is scored on other episodes, those of seed=%d", spec.seed)
    return replace(spec, prompt=winner)


def _setting(identity: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flatten(identity).items() if key not in _TOGGLES}


def _differences(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    return [key for key in one | other if one.get(key) != other.get(key)]
