"""Sorts runs by what may be compared with what, and names them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from lmact.core import digest
from lmact.report.runs import IMPORT_KEYS, TASK_KEYS, Run, TaskVariant, grouped
from lmact.results.labels import variants
from lmact.results.schema import Summary

_OF_THE_TASK = TASK_KEYS + IMPORT_KEYS
_OF_THE_ENTRANT = ("model.", "method", "seed", "tag", "copy")


def group_runs(summaries: Sequence[Summary]) -> list[TaskVariant]:
    scored = [summary for summary in summaries if summary["scores"]]
    games = _games(scored)
    titles = _names(scored, "task", _OF_THE_TASK, games)
    seedless = _described([_without_seed(summary) for summary in scored], titles)
    runs = [
        Run(summary, entrant, detail, " ".join(pooled).rstrip())
        for summary, (entrant, detail), pooled in zip(
            scored, _described(scored, titles), seedless, strict=True
        )
    ]
    title_of = dict(zip(runs, titles, strict=True))
    runs.sort(key=lambda run: (run["modality"], run.entrant, run.detail, run["shots"]))
    by_title = sorted(grouped(runs, title_of.__getitem__).items())
    return [TaskVariant(title, file_name(title), own) for title, own in by_title]


def _described(
    summaries: Sequence[Mapping[str, Any]], titles: Sequence[str]
) -> list[tuple[str, str]]:
    """Each run's entrant, and what else sets it apart within its task."""
    entrants = _names(summaries, "model", _OF_THE_ENTRANT, [_entrant(each) for each in summaries])
    named = _OF_THE_TASK + _OF_THE_ENTRANT
    details = variants(
        [
            {**summary, "task": title, "model": entrant, "variant": _rest(summary, named)}
            for summary, title, entrant in zip(summaries, titles, entrants, strict=True)
        ]
    )
    return list(zip(entrants, details, strict=True))


def _without_seed(summary: Mapping[str, Any]) -> dict[str, Any]:
    parts = ("identity", "variant")
    return {**summary} | {p: {k: v for k, v in summary[p].items() if k != "seed"} for p in parts}


def file_name(text: str) -> str:
    """The text if it is safe in a file name and an address, else a stand-in as distinct as it."""
    if re.fullmatch(r"[a-z0-9_]{1,40}", text):
        return text
    return f"{re.sub(r'[^a-z0-9_]', '_', text.partition(' ')[0].lower())[:40]}-{digest(text)[:6]}"


def _games(summaries: Sequence[Summary]) -> list[dict[str, Any]]:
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
    return {key: identity.get(key) for key in ("model", "method", "seed", "tag", "copy")}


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
        key: f"{each[kind]} {prefix.sub('', variant)}".rstrip()
        for (key, each), variant in zip(
            distinct.items(), variants([*distinct.values()]), strict=True
        )
    }
    # Long values are shortened in a name, which can make two alike.
    uses = Counter(names.values())
    unique = {key: name if uses[name] == 1 else f"{name} #{key[:6]}" for key, name in names.items()}
    return [unique[digest(identity)] for identity in identities]


def _part(summary: Mapping[str, Any], prefixes: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in summary["variant"].items() if key.startswith(prefixes)}


def _rest(summary: Mapping[str, Any], prefixes: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in summary["variant"].items() if not key.startswith(prefixes)}
