"""Samples each episode's starts, rule and demonstrations, and applies the controls to them.

Every sample depends only on the seed and the episode's number, so runs that differ in model,
modality, prompt or shots are paired, and an episode's 4 shots are the first 4 of its 16.
"""

import logging
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le

from lmact.core import Demonstration, derive_seed, random_stream
from lmact.demos.pool import Pool
from lmact.demos.shuffling import left_by_shuffling
from lmact.errors import ImpossibleSetting, LmactError
from lmact.identity import OPERATIONAL
from lmact.tasks.base import Task
from lmact.tasks.splits import Split, draw_rule

_log = logging.getLogger(__name__)
# How often a trial of training draws again to avoid the start of an earlier one.
_START_DRAWS = 20


@dataclass(frozen=True, kw_only=True)
class DemoSettings:
    """The `demos.*` settings."""

    # The demonstrations come from this pool, stored run, authors' archive or Minari dataset, which
    # counts in a run's identity by the demonstrations that it gives.
    path: Path | None = field(default=None, metadata=OPERATIONAL)
    # This translates the action names of the authors' archive into the task's.
    action_map: dict[str, str] = field(default_factory=dict)
    # If false, all episodes share one draw of demonstrations and of padding.
    resample: bool = True
    # If true, the first demonstration is shown `shots` times.
    repeat: bool = False
    # If true, the actions are shuffled across all the demonstrations that are shown.
    shuffle_actions: bool = False
    # If true, every action takes another's name, in the demonstrations and in play.
    permute_actions: bool = False
    # The expert takes a random legal action in this share of the demonstrated steps.
    noise: Annotated[float, Ge(0), Le(1)] = 0.0
    # A stored run's episodes are shown only if they score at least this, or always if it is None.
    min_score: float | None = field(default=None, metadata=OPERATIONAL)
    # The demonstrations are played with these settings of the task, as in `demos.task.size=8`.
    task: dict[str, Any] = field(default_factory=dict)
    # The demonstrations are shown in this modality, or in the episode's own if it is None.
    modality: str | None = None
    # The prompt is padded with this many of the model's tokens.
    filler: Annotated[int, Ge(0), Le(20_000_000)] = 0
    # In place of `filler`, each prompt is padded to the length that it has at this many shots.
    pad_to_shots: Annotated[int, Ge(0)] = 0
    # The padding is unrelated prose, episodes of another task or under another hidden rule, or the
    # episode's own demonstrations again.
    filler_kind: Literal["text", "other_task", "other_rule", "repeat"] = "text"
    # The padding stands before the demonstrations, evenly between them, or after them.
    filler_at: Literal["before", "between", "after"] = "before"

    def __post_init__(self) -> None:
        if self.filler and self.pad_to_shots:
            raise LmactError("demos.filler and demos.pad_to_shots both set the padding. Give one.")
        if not self.is_padded:
            # No padding is one and the same run, whatever its kind and place.
            object.__setattr__(self, "filler_kind", DemoSettings.filler_kind)
            object.__setattr__(self, "filler_at", DemoSettings.filler_at)

    @property
    def is_padded(self) -> bool:
        return bool(self.filler or self.pad_to_shots)

    @property
    def look_different(self) -> bool:
        """Whether the demonstrated observations may have another form than the episode's."""
        return bool(self.task or self.modality)


def without_padding(settings: DemoSettings) -> DemoSettings:
    return replace(settings, filler=0, pad_to_shots=0)


def seed_of_trial(episode_seed: int, trial: int) -> int:
    return derive_seed(episode_seed, trial, "trial") if trial else episode_seed


@dataclass(frozen=True)
class EpisodeSampler:
    task: Task
    pool: Pool
    settings: DemoSettings
    seed: int
    replay: bool = False
    trials: int = 1
    split: Split = "test"

    @property
    def most_shots(self) -> int:
        """How many different demonstrations every episode can be shown."""
        if self._keeps_apart:
            overlaps = sorted(len(self._overlapping([start])) for start in self._pool_starts)
            return max(len(self.pool) - sum(overlaps[-self.trials :]), 0)
        starts = None if self.replay else self.pool.evaluation_starts()
        if self._avoids_own_starts:
            starts = [start for start in map(self.pool.start, range(len(self.pool))) if start]
        commonest = Counter(starts or ()).most_common(self.trials)
        return len(self.pool) - sum(count for _, count in commonest)

    @property
    def one_draw(self) -> bool:
        """Whether all episodes are shown the same demonstrations."""
        return not (self.settings.resample or self.task.has_hidden_rule)

    def check(self, shots: int) -> None:
        if self.split == "train":
            self._check_training()
        if self.settings.permute_actions and len(self.task.fixed_actions or ()) < 2:
            raise ImpossibleSetting(
                f"task={self.task.name} has no fixed set of actions for demos.permute_actions"
            )
        if shots > self.most_shots:
            raise ImpossibleSetting(
                f"shots={shots} is more than the {self.most_shots} demonstrations that the pool of "
                f"task={self.task.name} can show; use fewer"
            )
        if self.settings.shuffle_actions and shots:
            different = 1 if self.settings.repeat else shots
            if left := left_by_shuffling(self.task, self.pool, different):
                raise ImpossibleSetting(
                    f"demos.shuffle_actions is no control for task={self.task.name} at "
                    f"shots={shots}, since {left}; demos.noise=1 shows random play instead"
                )

    def episode_seed(self, episode: int) -> int:
        return derive_seed(self._root, episode, "episode")

    def trial_seed(self, episode: int, trial: int) -> int:
        return seed_of_trial(self.episode_seed(episode), trial)

    def padding_stream(self, episode: int) -> random.Random:
        return random_stream(self._root, self._draw_number(episode), "padding")

    def hidden_rule(self, episode: int) -> str | None:
        return draw_rule(self.task, self.split, random_stream(self.episode_seed(episode), "rule"))

    def episode_pool(self, episode: int) -> Pool:
        return self.pool.under(self.hidden_rule(episode), self.episode_seed(episode))

    def start(self, episode: int, trial: int = 0) -> str:
        """An episode's trials repeat no start until they have had them all."""
        if self.split == "train":
            return self._training_starts(episode, trial + 1)[trial]
        starts, order = self._starts
        first = order[episode % len(order)]
        if trial % len(order) == 0:
            return starts[first]
        rng, taken = random_stream(self._root, episode, "later starts"), {first: None}
        while len(taken) <= trial % len(order):
            taken[rng.randrange(len(order))] = None
        return starts[next(reversed(taken))]

    def draw(self, episode: int, shots: int) -> list[int]:
        """The positions in the pool of the episode's demonstrations."""
        if not shots:
            return []
        # The replay control steps through a different demonstration in each episode.
        draw = 0 if self.replay else self._draw_number(episode)
        if self.split == "train" and not self.replay:
            drawn = self._draw_for_training(episode, 1 if self.settings.repeat else shots)
            return drawn * shots if self.settings.repeat else drawn
        order = list(range(len(self.pool)))
        random_stream(self._root, draw, "demonstrations").shuffle(order)
        if self.replay:
            return [order[episode % len(order)]]
        if starts := self.pool.evaluation_starts():
            own = {self.start(episode, trial) for trial in range(self.trials)}
            order = [index for index in order if starts[index] not in own]
        if self._keeps_apart:
            telling = self._overlapping(self.start(episode, n) for n in range(self.trials))
            order = [index for index in order if index not in telling]
            if len(order) < (1 if self.settings.repeat else shots):
                raise ImpossibleSetting(
                    f"only {len(order)} demonstrations give away nothing of episode {episode}; "
                    "use fewer shots"
                )
        return order[:1] * shots if self.settings.repeat else order[:shots]

    def action_names(self, episode: int) -> dict[str, str]:
        """What each action is called in this episode; empty unless names are permuted."""
        if not self.settings.permute_actions:
            return {}
        actions = list(self.task.fixed_actions or ())
        rng = random_stream(self._root, self._draw_number(episode), "action names")
        while True:
            names = dict(zip(actions, rng.sample(actions, len(actions)), strict=True))
            if all(action != name for action, name in names.items()):
                return names

    def as_shown(self, episode: int, demonstrations: list[Demonstration]) -> list[Demonstration]:
        """The episode's demonstrations after the controls that change their actions."""
        names = self.action_names(episode)
        if not (names or self.settings.shuffle_actions):
            return demonstrations
        steps = (step for demonstration in demonstrations for step in demonstration.steps)
        actions = [names.get(step.action, step.action) for step in steps]
        if self.settings.shuffle_actions:
            random_stream(self._root, self._draw_number(episode), "shuffle").shuffle(actions)
        remaining = iter(actions)
        return [_with_actions(demonstration, remaining) for demonstration in demonstrations]

    @property
    def _root(self) -> int | str:
        """What names every random stream, so that training shares none with an evaluation."""
        return f"train {self.seed}" if self.split == "train" else self.seed

    @property
    def _keeps_apart(self) -> bool:
        return self.pool.meets_evaluation and not self.replay

    @cached_property
    def _pool_starts(self) -> list[str]:
        return [self.pool.start(index) or "" for index in range(len(self.pool))]

    @cached_property
    def _giving_away(self) -> dict[str, set[int]]:
        """The demonstrations that give away each thing."""
        found: dict[str, set[int]] = {}
        for index, start in enumerate(self._pool_starts):
            for each in self.task.given_away_by(start):
                found.setdefault(each, set()).add(index)
        return found

    def _overlapping(self, starts: Iterable[str]) -> set[int]:
        """The demonstrations that would give away something of an episode with these starts."""
        own = (each for start in starts for each in self.task.given_away_by(start))
        return {index for each in own for index in self._giving_away.get(each, ())}

    def _check_training(self) -> None:
        if self.pool.evaluation_starts():
            raise ImpossibleSetting(
                "this demos.path also supplies the evaluation's starts, so split=train cannot "
                "show it; use the task's own demonstrations"
            )
        self.start(0)
        if self.task.has_hidden_rule and not self.task.holds_rules_out:
            _log.warning(
                "task=%s has too few hidden rules to hold any out, so training sees them all.",
                self.task.name,
            )

    def _training_starts(self, episode: int, count: int) -> list[str]:
        rng = random_stream(self._root, episode, "starts")
        starts: list[str] = []
        taken: set[str] = set()
        for _ in range(count):
            for _ in range(_START_DRAWS):
                if (start := self.task.training_start(rng)) not in taken:
                    break
            starts.append(start)
            taken.add(start)
        return starts

    @cached_property
    def _avoids_own_starts(self) -> bool:
        """In training, unless the trials could take up every start, as where there is only one."""
        if self.split != "train" or self.replay:
            return False
        return self.task.holds_starts_apart or len(self.task.pool_starts()) > self.trials

    def _draw_for_training(self, episode: int, shots: int) -> list[int]:
        """None begins where the episode does. Only as much is shuffled as is drawn."""
        own = {*self._training_starts(episode, self.trials)} if self._avoids_own_starts else set()
        rng = random_stream(self._root, self._draw_number(episode), "demonstrations")
        rest, drawn = list(range(len(self.pool))), list[int]()
        while rest and len(drawn) < shots:
            if self.pool.start(index := rest.pop(rng.randrange(len(rest)))) not in own:
                drawn.append(index)
        return drawn

    def _draw_number(self, episode: int) -> int:
        return episode if self.settings.resample else 0

    @cached_property
    def _starts(self) -> tuple[Sequence[str], list[int]]:
        starts = self.pool.evaluation_starts() or self.task.evaluation_starts()
        order = list(range(len(starts)))
        random_stream(self._root, "starts").shuffle(order)
        return starts, order


def _with_actions(demonstration: Demonstration, actions: Iterable[str]) -> Demonstration:
    pairs = zip(demonstration.steps, actions, strict=False)
    return Demonstration(demonstration.id, tuple(replace(step, action=a) for step, a in pairs))
