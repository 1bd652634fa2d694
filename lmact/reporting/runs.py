"""A run as the report sees it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import yaml

from lmact.core import digest
from lmact.errors import LmactError
from lmact.reporting.formats import counted
from lmact.results.counting import counted_episodes
from lmact.results.folder import RunFolder
from lmact.results.labels import READING, flatten, reading_of
from lmact.results.samples import Estimate, Sample, seed_of
from lmact.results.summary import normalize
from lmact.results.training import Seen, seen_in_words

_T = TypeVar("_T")
_K = TypeVar("_K", bound=Hashable)

PROMPT_TOGGLES = ("prompt.chain_of_thought", "prompt.legal_actions")
# The beginnings of the keys that change the game itself, and of those that import demonstrations.
TASK_KEYS = ("task.", "max_steps")
IMPORT_KEYS = ("demos.path", "demos.action_map")
ADAPTER = "model.adapter"
# A measure of an episode's first step.
START_IN_DEMONSTRATION = "start_in_demonstration"
_NO_CONTROLS = (*PROMPT_TOGGLES, *IMPORT_KEYS, "demos.resample", READING)


@dataclass(frozen=True, eq=False)
class Run:
    summary: Mapping[str, Any]
    # The model and method with their own settings and tag: one competitor on a leaderboard.
    entrant: str
    # What else sets it apart within its task, besides modality, shots and seed.
    detail: str
    # Whether it is part of an ablation by which the prompt of other runs was chosen.
    chose_prompt: bool = False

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
        return seed_of(self.summary)

    @property
    def trials(self) -> int:
        return int(self.summary.get("trials", 1))

    @cached_property
    def series(self) -> tuple[str, str]:
        """The same at every seed and number of shots."""
        return self.entrant, self.settings_without("seed", "shots")

    @property
    def setting_without_seed(self) -> str:
        words = [self["modality"], counted(self["shots"], "shot"), self.detail]
        return ", ".join(filter(None, words))

    @property
    def setting(self) -> str:
        return self.setting_without_seed + f", seed {self.seed}" * bool(self.seed)

    @cached_property
    def settings(self) -> dict[str, Any]:
        return flatten(self["identity"])

    @cached_property
    def config(self) -> dict[str, Any]:
        """Every key as it was run, the defaults too. Empty if config.yaml cannot be read."""
        try:
            return flatten(self.folder.read_config())
        except (LmactError, OSError, yaml.YAMLError, AttributeError, TypeError, ValueError):
            return {}

    @cached_property
    def controls(self) -> dict[str, Any]:
        """Its departures from the paper's demonstrations, prompts and episodes."""
        return {
            key: value
            for key, value in self.settings.items()
            if key.startswith(("demos.", "prompt.", "split")) and not key.startswith(_NO_CONTROLS)
        }

    @cached_property
    def reading(self) -> str | None:
        """None where the reading cannot matter. Such a run stands beside those of either."""
        return reading_of(self.summary)

    def trained(self, measure: str) -> float:
        """The `tokens` or `seconds` of its training, which are zero if it had none."""
        return float((self.summary.get("training") or {}).get(measure, 0))

    @property
    def has_adapter(self) -> bool:
        return any(key.startswith(ADAPTER) for key in self.settings)

    @property
    def seen(self) -> Seen | None:
        """What of it its adapter met in training, if that is known."""
        seen: Seen | None = (self.summary.get("training") or {}).get("seen")
        return seen

    @property
    def seen_in_words(self) -> str:
        return seen_in_words([self.seen] if self.seen else [])

    @property
    def plain(self) -> bool:
        return not (self.controls or self["replay"])

    @property
    def usable_episodes(self) -> int:
        return len(counted_episodes(self.summary))

    @property
    def failed(self) -> bool:
        return bool(self.summary.get("failed_episodes"))

    @property
    def normalized(self) -> float | None:
        return normalize(self.score.mean, self["baselines"]) if self.score else None

    @cached_property
    def score(self) -> Estimate | None:
        return Sample.of([self.summary]).estimate() if self.usable_episodes else None

    @property
    def copy(self) -> int | str | None:
        """Tells it from another folder that holds the very same setting."""
        return self["variant"].get("copy") or None

    @cached_property
    def player(self) -> str:
        """Its model and method with their settings, whatever its label."""
        return digest([self.copy, *map(self["identity"].get, ("model", "method", "tag"))])

    @cached_property
    def model(self) -> str:
        """Its model with its settings, whatever its method."""
        return digest([self.copy, *map(self["identity"].get, ("model", "tag"))])

    @cached_property
    def starts_in_demonstrations(self) -> set[int] | None:
        """The episodes whose first observation a demonstration shows. None if that is not known."""
        try:
            if START_IN_DEMONSTRATION in self["diagnosis"]:
                steps = self.folder.read_diagnosis().items()
                found = {n for n, own in steps if own and own[0].get(START_IN_DEMONSTRATION)}
                return found if steps else None
            # Under a hidden rule, the same observation is what there is to learn about.
            header = self.folder.journal(self["episode_numbers"][0]).header
        except (LmactError, OSError, LookupError):
            return None
        return set() if header and header.hidden_rule is not None else None

    @property
    def use_of_prompt(self) -> tuple[str, str, str]:
        return self.player, self["modality"], self["prompt"]

    def settings_without(self, *prefixes: str) -> str:
        return digest({k: v for k, v in self.settings.items() if not k.startswith(prefixes)})

    @property
    def imported_pool(self) -> str | None:
        return self["identity"]["pool"] if "demos.path" in self["variant"] else None

    def starts_like(self, other: "Run") -> bool:
        """Whether two runs of one game and seed can be paired. A pool may bring its own starts."""
        if self.imported_pool == other.imported_pool:
            return True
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
        shared = self.config.keys() & other.config.keys()
        templates = (key for key in shared if key.startswith("prompt.wording."))
        return all(self.config[key] == other.config[key] for key in templates)


def grouped(items: Iterable[_T], key: Callable[[_T], _K]) -> dict[_K, list[_T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
