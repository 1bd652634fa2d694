"""Sorts runs by what may be compared with what, and names them."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lmact.core import digest
from lmact.errors import LmactError
from lmact.reporting.pooling import Swept, TaskVariant
from lmact.reporting.runs import ADAPTER, IMPORT_KEYS, PROMPT_TOGGLES, TASK_KEYS, Run, grouped
from lmact.results.axes import OWN_AXES, swept_lines
from lmact.results.labels import (
    as_overrides,
    in_words,
    under_label,
    variant_settings,
    with_todays_defaults,
    without,
)
from lmact.results.schema import Summary

_OF_THE_TASK = TASK_KEYS + IMPORT_KEYS
_OF_THE_ENTRANT = ("model.", "method", "tag", "copy")


def group_runs(
    summaries: Sequence[Summary],
    keep: Callable[[Run], bool] = lambda run: True,
    x: str | None = None,
) -> list[TaskVariant]:
    """Names and ablations are worked out from all the runs, before `keep` leaves some out.

    With `x`, no other numeric key becomes an axis.
    """
    scored = with_todays_defaults(_worth_showing(summaries))
    titles = _names(scored, "task", _OF_THE_TASK, _games(scored))
    described = _described([without(summary, "seed") for summary in scored], titles)
    titled = [
        (title, Run(summary, *names))
        for title, summary, names in zip(titles, scored, described, strict=True)
    ]
    tasks = []
    for title, own in sorted(grouped(titled, lambda pair: pair[0]).items()):
        runs = list(filter(keep, _with_choosers_marked([run for _, run in own])))
        runs.sort(key=lambda r: (r["modality"], r.entrant, r.detail, r["shots"], r.seed))
        tasks += [TaskVariant(title, file_name(title), runs)] if runs else []
    _add_swept(tasks, x)
    overall = sum(task.standard and task.has_rivals for task in tasks) > 1
    quoted = sum(task.has_findings for task in tasks) + overall
    for task in tasks:
        task.quoted = max(quoted, 1)
    return tasks


def _add_swept(tasks: Sequence[TaskVariant], x: str | None) -> None:
    """Each line goes on the page of its lowest value."""
    played = [(task, each, run) for task in tasks for each in task.settings for run in each.runs]
    places = {id(run.summary): (task, each) for task, each, run in played}
    lines = swept_lines([run.summary for *_, run in played])
    if x and x not in (keys := [*OWN_AXES, *sorted({line.key for line in lines})]):
        raise LmactError(
            f"--x {x}: no runs differ in that numeric key alone. It can be {', '.join(keys)}."
        )
    for line in (line for line in lines if x in (None, line.key)):
        own = {value: places[id(runs[0])] for value, runs in line.runs.items()}
        task, _ = own[min(own)]
        task.swept = [*task.swept, Swept(line, {value: each for value, (_, each) in own.items()})]


def _worth_showing(summaries: Sequence[Summary]) -> list[Summary]:
    """Those with scores, and their other seeds even if every episode there failed."""
    settings = [digest(without(summary, "seed")["identity"]) for summary in summaries]
    pairs = list(zip(summaries, settings, strict=True))
    scored = {setting for summary, setting in pairs if summary["scores"]}
    return [s for s, own in pairs if s["scores"] or (s.get("failed_episodes") and own in scored)]


def _with_choosers_marked(runs: Sequence[Run]) -> list[Run]:
    """Marks each 1-shot ablation of which only some prompts were taken further."""
    at_one_shot = (run for run in runs if run["shots"] == 1 and not run["replay"])
    alike = grouped(at_one_shot, lambda run: run.settings_without(*PROMPT_TOGGLES, "wording"))
    ablations = [own for own in alike.values() if {"plain", "cot"} <= {r["prompt"] for r in own}]
    in_ablations = {run for own in ablations for run in own}
    further = {run.use_of_prompt for run in runs if run not in in_ablations and not run["replay"]}
    choosers = {
        run
        for own in ablations
        if len({run.use_of_prompt in further for run in own}) == 2
        for run in own
    }
    return [replace(run, chose_prompt=run in choosers) for run in runs]


def _described(
    summaries: Sequence[Mapping[str, Any]], titles: Sequence[str]
) -> list[tuple[str, str]]:
    """Each run's entrant, and what else sets it apart within its task."""
    labels = _given_labels(summaries)
    pairs = list(zip(summaries, labels, strict=True))
    bearers = Counter(label for label, _ in {(label, digest(_entrant(s))) for s, label in pairs})
    # A label stands for the method too, unless several bear it.
    shown: list[dict[str, Any]] = [
        {**under_label(s, label)} | ({"variant": {}} if label and bearers[label] == 1 else {})
        for s, label in pairs
    ]
    identities = [_entrant(s) | ({"label": label} if label else {}) for s, label in pairs]
    entrants = _names(shown, "model", _OF_THE_ENTRANT, identities)
    named = _OF_THE_TASK + _OF_THE_ENTRANT
    details = variant_settings(
        [
            {**summary, "task": title, "model": entrant, "variant": _rest(summary, named)}
            | {"given_label": None}
            for summary, title, entrant in zip(summaries, titles, entrants, strict=True)
        ]
    )
    # A single draw is marked beside each score. In a name it only tells two settings apart.
    rows = list(zip(titles, entrants, details, strict=True))
    resampling = {(title, name) for title, name, own in rows if "demos.resample" not in own}
    for title, name, own in rows:
        if (title, name) not in resampling:
            del own["demos.resample"]
    return [(name, in_words(own)) for _, name, own in rows]


def _given_labels(summaries: Sequence[Mapping[str, Any]]) -> list[str | None]:
    """A label covers its run's whole curve, at every seed. Of several, the commonest does."""
    curves = [digest([s["identity"] | {"shots": None}, _entrant(s)]) for s in summaries]
    pairs = zip(curves, (summary.get("given_label") for summary in summaries), strict=True)
    uses = Counter(pair for pair in pairs if pair[1])
    commonest = dict(sorted(uses, key=lambda pair: (uses[pair], pair)))
    return [commonest.get(curve) for curve in curves]


def file_name(text: str) -> str:
    """The text if it is safe in a file name and an address, else a stand-in as distinct as it."""
    if re.fullmatch(r"[a-z0-9_]{1,40}", text):
        return text
    return f"{re.sub(r'[^a-z0-9_]', '_', text.partition(' ')[0].lower())[:40]}-{digest(text)[:6]}"


def _games(summaries: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """What decides each run's episodes, the seed aside, and the scale of its scores."""
    games = [
        {key: s["identity"].get(key) for key in ("task", "engine", "max_steps")}
        | _part(s, IMPORT_KEYS)
        for s in summaries
    ]
    pairs = list(zip(games, summaries, strict=True))
    # An imported pool has a digest for each modality. Two for one modality are two pools.
    for same_name in grouped(pairs, lambda pair: digest(pair[0])).values():
        pools = {(s["modality"], s["identity"]["pool"]) for _, s in same_name}
        if "demos.path" in same_name[0][0] and len(pools) > len(dict(pools)):
            for game, summary in same_name:
                game["pool"] = summary["identity"]["pool"]
    # A replay has no baselines of its own, and goes with the runs that were played.
    scales = {digest(game): s["baselines"] for game, s in pairs if not s["replay"]}
    return [
        {**game, "baselines": scales.get(digest(game)) if s["replay"] else s["baselines"]}
        for game, s in pairs
    ]


def _entrant(summary: Mapping[str, Any]) -> dict[str, Any]:
    identity = {**summary["identity"], "copy": summary["variant"].get("copy")}
    return {key: identity.get(key) for key in ("model", "method", "tag", "copy")}


def _names(
    summaries: Sequence[Mapping[str, Any]],
    kind: str,
    prefixes: tuple[str, ...],
    identities: Sequence[Mapping[str, Any]],
) -> list[str]:
    """One name for each distinct identity: the task's or model's, and what sets it apart."""
    blank = {"task": "", "model": "", "modality": "", "status": ""}
    distinct = {
        digest(identity): {
            **blank,
            kind: s[kind],
            "variant": _part(s, prefixes),
            "identity": identity,
        }
        for s, identity in zip(summaries, identities, strict=True)
    }
    # After the model's name, `model.players=1` is as clear without its first word.
    prefix = re.compile(rf"(?<!\S){kind}\.(?=[\w.]+=)")
    names = {
        key: f"{each[kind]} {prefix.sub('', _after_name(variant))}".rstrip()
        for (key, each), variant in zip(
            distinct.items(), variant_settings([*distinct.values()]), strict=True
        )
    }
    # Long values are shortened in a name, which can make two alike.
    uses = Counter(names.values())
    unique = {key: name if uses[name] == 1 else f"{name} #{key[:6]}" for key, name in names.items()}
    return [unique[digest(identity)] for identity in identities]


def _after_name(variant: Mapping[str, Any]) -> str:
    worded = {key: value for key, value in variant.items() if key == ADAPTER}
    typed = {key: value for key, value in variant.items() if key not in worded}
    return f"{as_overrides(typed)} {in_words(worded)}".strip()


def _part(summary: Mapping[str, Any], prefixes: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in summary["variant"].items() if key.startswith(prefixes)}


def _rest(summary: Mapping[str, Any], prefixes: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in summary["variant"].items() if not key.startswith(prefixes)}
