"""A run as the report sees it, and the runs that may be compared with each other."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import yaml

from lmact.core import digest
from lmact.errors import LmactError
from lmact.report.paper import PaperScores, paper_scores
from lmact.results.folder import RunFolder
from lmact.results.labels import flatten
from lmact.results.paired import Estimate
from lmact.results.summary import normalize

_T = TypeVar("_T")
_K = TypeVar("_K", bound=Hashable)

PROMPT_TOGGLES = ("prompt.chain_of_thought", "prompt.legal_actions")
# The beginnings of the keys that change the game itself, and of those that import demonstrations.
TASK_KEYS = ("task.", "max_steps")
IMPORT_KEYS = ("demos.path", "demos.action_map")


@dataclass(frozen=True, eq=False)
class Run:
    summary: Mapping[str, Any]
    # The model and method with their own settings, seed and tag: one competitor on a leaderboard.
    entrant: str
    # What else sets it apart within its task, besides modality and shots.
    detail: str
    # Its `series_name` without the seed.
    pooled_name: str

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
            and not key.startswith((*PROMPT_TOGGLES, *IMPORT_KEYS))
        }

    def trained(self, measure: str) -> float:
        """The `tokens` or `seconds` of its training, which are zero if it had none."""
        return float((self.summary.get("training") or {}).get(measure, 0))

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

    @property
    def imported_pool(self) -> str | None:
        return self["identity"]["pool"] if "demos.path" in self["variant"] else None

    def meets_same_episodes(self, other: "Run") -> bool:
        """Whether two runs of one game can be paired. An imported pool may bring its own starts."""
        if self.seed != other.seed or self.imported_pool == other.imported_pool:
            return self.seed == other.seed
        shared = {*self["episode_numbers"]} & {*other["episode_numbers"]}
        return all(n in self._starts and self._starts[n] == other._starts.get(n) for n in shared)

    @cached_property
    def _starts(self) -> dict[int, str | None]:
        try:
            headers = (self.folder.journal(n).header for n in self["episode_numbers"])
            return {header.episode: header.start for header in headers if header}
        except (LmactError, OSError):
            return {}

    def worded_like(self, other: "Run") -> bool:
        """Whether two runs agree in the templates that both have. Their hashes cannot tell."""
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
    """The runs that played the same game, with scores on the same scale."""

    title: str
    slug: str
    # Only those that have finished an episode.
    runs: Sequence[Run]

    @property
    def standard(self) -> bool:
        """Whether it is the task as it comes, with its own demonstrations."""
        return not self._changes(*TASK_KEYS, *IMPORT_KEYS)

    @property
    def plain_runs(self) -> list[Run]:
        return [run for run in self.runs if run.plain]

    @property
    def baselines(self) -> Mapping[str, float] | None:
        return next((run["baselines"] for run in self.runs if run["baselines"]), None)

    @property
    def paper(self) -> PaperScores | None:
        return None if self._changes(*TASK_KEYS) else paper_scores(self.runs[0]["task"])

    def _changes(self, *prefixes: str) -> bool:
        return any(key.startswith(prefixes) for run in self.runs for key in run["variant"])


def grouped(items: Iterable[_T], key: Callable[[_T], _K]) -> dict[_K, list[_T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
