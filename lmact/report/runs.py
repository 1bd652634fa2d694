"""Sorts runs by what may be compared with what, and names them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import yaml

from lmact.core import digest
from lmact.report.paper import PaperScores, paper_scores
from lmact.results.folder import RunFolder, Summary
from lmact.results.labels import flatten, variants
from lmact.results.paired import Estimate
from lmact.results.summary import normalize

_T = TypeVar("_T")
_K = TypeVar("_K", bound=Hashable)

PROMPT_TOGGLES = ("prompt.chain_of_thought", "prompt.legal_actions")
_OF_THE_TASK = ("task.", "max_steps", "demos.path", "demos.action_map")
_OF_THE_ENTRANT = ("model.", "seed", "tag", "copy")


@dataclass(frozen=True, eq=False)
class Run:
    summary: Summary
    # The model with its own settings, seed and tag: one competitor on a leaderboard.
    entrant: str
    # What else sets it apart within its task, besides modality and shots.
    detail: str

    def __getitem__(self, key: str) -> Any:
        return self.summary[key]

    @cached_property
    def key(self) -> str:
        """Names its files in the report, and stays the same from one build to the next."""
        return digest([self["identity"], self["variant"].get("copy")])[:12]

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self["folder"]))

    @property
    def complete(self) -> bool:
        return bool(self["status"] == "complete")

    @property
    def seed(self) -> int:
        return int(self["identity"].get("seed", 0))

    @property
    def series(self) -> tuple[str, str]:
        return self.entrant, self["series"]

    @property
    def series_name(self) -> str:
        return f"{self.entrant} {self.detail}".rstrip()

    @property
    def setting(self) -> str:
        shots = f"{self['shots']} shot{'s' * (self['shots'] != 1)}"
        return ", ".join(filter(None, [self["modality"], shots, self.detail]))

    @cached_property
    def settings(self) -> dict[str, Any]:
        return flatten(self["identity"])

    @cached_property
    def controls(self) -> dict[str, Any]:
        """Its departures from the paper's demonstrations and prompts."""
        return {
            key: value
            for key, value in self.settings.items()
            if key.startswith(("demos.", "prompt."))
            and not key.startswith((*PROMPT_TOGGLES, *_OF_THE_TASK))
        }

    @property
    def plain(self) -> bool:
        return not (self.controls or self["replay"])

    @property
    def score(self) -> Estimate:
        return Estimate(self["score_mean"], *self["score_ci95"])

    @property
    def normalized(self) -> Estimate | None:
        if self["score_normalized"] is None:
            return None
        low, high = (normalize(bound, self["baselines"]) for bound in self["score_ci95"])
        return (
            None if low is None or high is None else Estimate(self["score_normalized"], low, high)
        )

    def settings_without(self, *prefixes: str) -> str:
        return digest({k: v for k, v in self.settings.items() if not k.startswith(prefixes)})

    def worded_like(self, other: "Run") -> bool:
        """For runs that use different templates, whose identities therefore cannot tell."""
        shared = self._wording.keys() & other._wording.keys()
        return all(self._wording[key] == other._wording[key] for key in shared)

    @cached_property
    def _wording(self) -> dict[str, Any]:
        try:
            return dict(self.folder.read_config()["prompt"]["wording"])
        except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError):
            return {}


@dataclass(frozen=True, eq=False)
class TaskVariant:
    """The runs that played the same game. With the same seed, they met the same episodes."""

    title: str
    slug: str
    # Whether it is the task as it comes.
    standard: bool
    # Only those that have finished an episode.
    runs: Sequence[Run]

    @property
    def plain_runs(self) -> list[Run]:
        return [run for run in self.runs if run.plain]

    @property
    def baselines(self) -> Mapping[str, float] | None:
        return next((run["baselines"] for run in self.runs if run["baselines"]), None)

    @property
    def paper(self) -> PaperScores | None:
        return paper_scores(self.runs[0]["task"]) if self.standard else None


def grouped(items: Iterable[_T], key: Callable[[_T], _K]) -> dict[_K, list[_T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def arrange(summaries: Sequence[Summary]) -> list[TaskVariant]:
    scored = [summary for summary in summaries if summary["scores"]]
    games = _games(scored)
    titles = _names(scored, "task", _OF_THE_TASK, games)
    entrants = _names(scored, "model", _OF_THE_ENTRANT, [_entrant(each) for each in scored])
    named = _OF_THE_TASK + _OF_THE_ENTRANT
    details = variants(
        [
            {**summary, "task": title, "model": entrant, "variant": _rest(summary, named)}
            for summary, title, entrant in zip(scored, titles, entrants, strict=True)
        ]
    )
    by_title: defaultdict[str, list[Run]] = defaultdict(list)
    for title, *parts in zip(titles, scored, entrants, details, strict=True):
        by_title[title].append(Run(*parts))  # type: ignore[arg-type]
    return [_task_variant(title, runs) for title, runs in sorted(by_title.items())]


def file_name(text: str) -> str:
    """The text if it is safe in a file name and an address, else a stand-in as distinct as it."""
    if re.fullmatch(r"[a-z0-9_]{1,40}", text):
        return text
    return f"{re.sub(r'[^a-z0-9_]', '_', text.partition(' ')[0].lower())[:40]}-{digest(text)[:6]}"


def _task_variant(title: str, runs: list[Run]) -> TaskVariant:
    runs.sort(key=lambda run: (run["modality"], run.entrant, run.detail, run["shots"]))
    standard = not _part(runs[0].summary, _OF_THE_TASK)
    return TaskVariant(title, file_name(title), standard, runs)


def _games(summaries: Sequence[Summary]) -> list[dict[str, Any]]:
    """What decides each run's episodes, the seed aside, and the scale of its scores."""
    games = []
    for summary in summaries:
        identity = summary["identity"]
        game = {key: identity[key] for key in ("task", "engine", "max_steps") if key in identity}
        if "demos.path" in summary["variant"]:
            # An imported pool may bring its own starts.
            game |= {"pool": identity["pool"], "map": identity.get("demos", {}).get("action_map")}
        games.append(game)
    # A replay has no baselines of its own, and goes with the runs that were played.
    pairs = list(zip(games, summaries, strict=True))
    scales = {digest(game): s["baselines"] for game, s in pairs if not s["replay"]}
    return [
        {**game, "baselines": scales.get(digest(game)) if s["replay"] else s["baselines"]}
        for game, s in pairs
    ]


def _entrant(summary: Summary) -> dict[str, Any]:
    identity = {**summary["identity"], "copy": summary["variant"].get("copy")}
    return {key: identity.get(key) for key in ("model", "seed", "tag", "copy")}


def _names(
    summaries: Sequence[Summary],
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
    names = {
        key: f"{each[kind]} {variant}".rstrip()
        for (key, each), variant in zip(
            distinct.items(), variants([*distinct.values()]), strict=True
        )
    }
    # Long values are shortened in a name, which can make two alike.
    uses = Counter(names.values())
    unique = {key: name if uses[name] == 1 else f"{name} #{key[:6]}" for key, name in names.items()}
    return [unique[digest(identity)] for identity in identities]


def _part(summary: Summary, prefixes: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in summary["variant"].items() if key.startswith(prefixes)}


def _rest(summary: Summary, prefixes: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in summary["variant"].items() if not key.startswith(prefixes)}
