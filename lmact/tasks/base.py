"""What a task gives to the rest of the benchmark."""

import io
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, TypeAlias, overload

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from lmact.core import Demonstration, Image, LegalActions, Observation, Step, as_observation
from lmact.errors import ImpossibleSetting
from lmact.identity import identify
from lmact.tasks.env import TaskEnv

# How a step is laid out in a prompt: the action on the observation's line, on the next line, or
# after an observation that has lines of its own.
Layout: TypeAlias = Literal["inline", "line", "block"]
# Given the agent's own steps, of all its trials, and the current observation, it returns the chance
# of each action that it may take.
IdealLearner: TypeAlias = Callable[[Sequence[Step], Observation], Mapping[str, float]]

_IMAGE_ALIASES = ("png", "rgb", "img", "images")
_TEXT_ALIASES = ("txt", "text")
_TRIGRAM_BUCKETS = 509
# With fewer rules, the held-out quarter would skew what training teaches.
_FEWEST_RULES, _RULES_DRAWN = 32, 500


@dataclass(frozen=True, kw_only=True)
class ArchiveLayout:
    """Where the authors' published archive keeps a task. File names are given without `.bag`."""

    folder: str
    actions: str
    # By modality; the first file that exists is used.
    observations: Mapping[str, tuple[str, ...]]
    # The file whose first record is a start, or None where recordings hold no state.
    starts: str | None
    # Height and width of raw rgb records.
    rgb_size: tuple[int, int] | None = None
    word_list: str | None = None


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """A game and its settings. Subclass it as a frozen dataclass that is cheap to construct.

    Its fields are its config keys under `task`. A *start* is a text from which the environment can
    set up an episode, such as a board or a seed.
    """

    # The name of the task's folder of results, which by default comes from its class.
    name: str = ""

    # Raised whenever the same settings would give other results.
    version: ClassVar[int] = 1
    # The default comes first. The modality named "image" is the one with pixels.
    modalities: ClassVar[Mapping[str, Layout]]
    # False where a prompt must never show the legal actions.
    shows_legal_actions: ClassVar[bool] = True
    # True where a prompt shows each step's reward, whatever `prompt.rewards` says.
    always_shows_rewards: ClassVar[bool] = False
    # False where `legal_actions().listed()` is None.
    lists_actions: ClassVar[bool] = True
    # False where an action has several lines.
    one_line_actions: ClassVar[bool] = True
    # False where demonstrations and evaluation share their starts, as when there is only one.
    holds_starts_apart: ClassVar[bool] = True
    # How far a replayed reward or return may lie from the recorded one.
    reward_tolerance: ClassVar[float] = 1e-9

    @property
    @abstractmethod
    def max_steps(self) -> int:
        """The default step limit, and the longest that a demonstration gets."""

    @abstractmethod
    def make_env(self, modality: str, max_steps: int) -> TaskEnv:
        """A new environment, seen in one of `modalities`, whose episodes end at `max_steps`."""

    @abstractmethod
    def evaluation_starts(self) -> Sequence[str]:
        """Distinct starts, in a fixed order, of which none is among the pool's."""

    @abstractmethod
    def pool_starts(self) -> Sequence[str]:
        """Distinct starts, in a fixed order. The expert plays each once to make the pool."""

    def training_start(self, rng: random.Random) -> str:
        """A start for `split=train`, never an evaluation's. By default it is one of the pool's."""
        if not (starts := self.pool_starts()):
            raise ImpossibleSetting(
                f"task={self.name} has no starts but the evaluation's; use split=test, or give "
                "the task `pool_starts` or `training_start`"
            )
        return rng.choice(starts)

    def given_away_by(self, start: str) -> Collection[str]:
        """What an episode from `start` gives away, by default just the start.

        An episode is shown no stored episode with which it has any of this in common.
        """
        return (start,)

    @property
    def pool_size(self) -> int:
        """How many episodes the pool keeps. If fewer than the starts, it keeps the best."""
        return len(self.pool_starts())

    @property
    def has_expert(self) -> bool:
        """Whether the environment has `expert_action`. If not, it has no pool of its own."""
        return True

    def draw_hidden_rule(self, rng: random.Random) -> str | None:
        """One episode's rule, as text, with all chance taken from `rng`. None if there is none.

        The environment finds it in `hidden_rule`. It holds for all the episode's trials, and the
        episode's demonstrations are played under it when they are needed.
        """
        return None

    @property
    def has_hidden_rule(self) -> bool:
        return self.draw_hidden_rule(random.Random(0)) is not None

    @cached_property
    def holds_rules_out(self) -> bool:
        """Whether it has enough hidden rules to keep a quarter of them from training."""
        rng, rules = random.Random(0), set()
        for _ in range(_RULES_DRAWN):
            rules.add(self.draw_hidden_rule(rng))
            if len(rules) == _FEWEST_RULES:
                return True
        return False

    @property
    def exact_means(self) -> tuple[float, float] | None:
        """The mean scores of random play and of the expert over all hidden rules, if known."""
        return None

    def ideal_learner(self, demonstrations: Sequence[Demonstration]) -> IdealLearner | None:
        """The best learner that has these `demonstrations`, for `model=ideal`. None if unknown.

        It is given only what a model is shown, so a step's reward may be None, and the controls
        may have made the evidence contradict itself.
        """
        return None

    @property
    def image_size(self) -> tuple[int, int]:
        """Height and width in the image modality."""
        raise NotImplementedError(f"{type(self).__name__} has images, so it needs `image_size`")

    @property
    def fixed_actions(self) -> Sequence[str] | None:
        """Every action's name, for a task that has the same few names in all its states."""
        return None

    @property
    def rules(self) -> str | None:
        """The game in words, for `prompt.rules=true`."""
        return None

    @property
    def success_score(self) -> float | None:
        """The score from which an episode counts as a success, if there is such a thing."""
        return None

    @property
    def score_range(self) -> tuple[float, float] | None:
        """The lowest and highest score of a game that is won or lost; None for graded scores."""
        return None

    @property
    def archive(self) -> ArchiveLayout | None:
        """Where the authors' archive keeps this task, if it has it."""
        return None

    def with_word_list(self, words: Sequence[str]) -> "Task":
        """This task with an imported pool's `words` as its legal ones, if it has a word list."""
        return self

    def check(self) -> None:  # noqa: B027
        """Raises `LmactError`, with the fix, if an engine, an extra or a user's file is amiss."""

    def engine_version(self) -> str | None:
        """The version of an installed engine that takes part in the game, such as an opponent."""
        return None

    def shut_down(self) -> None:  # noqa: B027
        """Ends any process that the task started. It starts again when it is next needed."""

    def well_formed(self, action: str) -> bool:
        """Whether the text `action` has the form of an action, legal now or not."""
        return action in (self.fixed_actions or ())

    def features(self, observation: Observation, modality: str) -> NDArray[np.float32]:
        """An `observation` in `modality` as a vector of fixed length, for `model=nearest`."""
        if isinstance(observation, Image):
            return thumbnail(observation, 16, 16).ravel()
        text = f"  {observation}  ".encode(errors="replace")
        codes = np.frombuffer(text, np.uint8).astype(np.int64)
        trigrams = (codes[:-2] << 16 | codes[1:-1] << 8 | codes[2:]) % _TRIGRAM_BUCKETS
        return np.bincount(trigrams, minlength=_TRIGRAM_BUCKETS).astype(np.float32)

    def same_observation(self, recorded: Observation, live: Observation) -> bool:
        """Whether a resumed episode's `live` observation matches the `recorded` one."""
        if isinstance(recorded, str) or isinstance(live, str):
            return recorded == live
        return recorded.digest == live.digest

    def longest_episode(self, modality: str, steps: int) -> Iterator[tuple[Step, LegalActions]]:
        """`steps` typical steps in `modality`, from which `plan` estimates a prompt's size."""
        with self.make_env(modality, steps) as env:
            yield from random_play(env)

    def identity(self) -> dict[str, Any]:
        """All that can change a result, as JSON data. Runs and pools are found again by it."""
        return {**identify(self), "name": self.name, "version": self.version}

    def resolve_modality(self, modality: str | None) -> str:
        """The task's own name for `modality` as a user typed it. None gives the default."""
        if modality is None:
            return next(iter(self.modalities))
        name = canonical_modality(modality)
        if name == "ascii" and "text" in self.modalities:
            return "text"
        if name not in self.modalities:
            raise ImpossibleSetting(
                f"task={self.name} has no modality '{name}'; use {' or '.join(self.modalities)}"
            )
        return name


def random_play(
    env: TaskEnv, rule: str | None = None, seed: int = 0, before: Callable[[], None] = lambda: None
) -> Iterator[tuple[Step, LegalActions]]:
    """`env.max_steps` random steps, over as many games as it takes. `before` precedes each."""
    rng, over = random.Random(seed), True
    for step in range(env.max_steps):
        if over:
            env.reset(seed=seed * env.max_steps + step, options={"hidden_rule": rule})
        before()
        observation, legal = as_observation(env.observe()), env.legal_actions()
        action = legal.sample(rng)
        reward, terminated, truncated, _ = env.advance(action)
        over = terminated or truncated
        yield Step(observation, action, reward), legal


def canonical_modality(modality: str) -> str:
    name = modality.strip().lower()
    if name in _IMAGE_ALIASES:
        return "image"
    return "ascii" if name in _TEXT_ALIASES else name


def thumbnail(image: Image, rows: int, columns: int, mode: str = "RGB") -> NDArray[np.float32]:
    """The mean colour of each cell of a grid laid over the image, or its grey in mode "L"."""
    picture = PIL.Image.open(io.BytesIO(image.png), formats=["PNG"]).convert(mode)
    return np.asarray(picture.resize((columns, rows), PIL.Image.Resampling.BOX), np.float32)


class LazyStarts(Sequence[str]):
    """Starts that are costly to make, each made when it is first asked for."""

    def __init__(self, count: int, make: Callable[[int], str]) -> None:
        self._indices = range(count)
        self._make = make
        self._made: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self[each] for each in self._indices[index]]
        index = self._indices[index]
        if index not in self._made:
            self._made[index] = self._make(index)
        return self._made[index]
