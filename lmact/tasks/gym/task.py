"""A registered environment as a task. A start is the seed of its `reset`."""

import io
import random
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Annotated, Any

import gymnasium
import numpy as np
from annotated_types import Ge, Le
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from lmact.code import code_digest
from lmact.core import LegalActions, Observation, Pixels, derive_seed, digest, random_stream
from lmact.errors import LmactError
from lmact.identity import CODE, OPERATIONAL
from lmact.tasks.actions import parse_numbers
from lmact.tasks.base import Layout, Task
from lmact.tasks.env import TaskEnv
from lmact.tasks.global_random import GlobalRandom
from lmact.tasks.gym import spaces
from lmact.tasks.gym.rendering import plain_rendering

_EVALUATION_STARTS = 1000
_STEPS_WITHOUT_LIMIT = 1000
_MOST_NUMBERS = 10_000


class GymEnv(TaskEnv):
    task: "Gym"

    def __init__(self, task: "Gym", modality: str, max_steps: int) -> None:
        super().__init__(task, modality, max_steps)
        self._inner = task.make_inner()
        self._actions = task.details.actions

    def begin(self, start: str) -> None:
        if not (start.isascii() and start.isdigit() and len(start) <= 20):
            raise LmactError(f"A start of {self.task.id} is a seed such as 7, not {start[:80]!r}.")
        # Some environments sample their own spaces, which `reset` does not seed.
        for name in ("observation_space", "action_space"):
            if (space := getattr(self._inner.unwrapped, name, None)) is not None:
                space.seed(derive_seed(start, name))
        with self._global_random.in_use():
            self._state, _ = self._inner.reset(seed=int(start))
        # The start fixes the first state, and the episode's own seed the chance that follows.
        self._inner.unwrapped.np_random = np.random.default_rng(self.rng.getrandbits(64))

    def act(self, action: str) -> tuple[float, bool]:
        value = self._actions.value(action)
        with self._global_random.in_use():
            self._state, reward, terminated, truncated, _ = self._inner.step(value)
        return float(reward), bool(terminated or truncated)

    def observe(self) -> str | Pixels:
        if not self.task.render:
            return self.task.show(self._state)
        with GlobalRandom(self._episode_seed, self.steps_taken, "render").in_use():
            return self.task.rendering(self._inner)

    def legal_actions(self) -> LegalActions:
        return self._actions.legal()

    def close(self) -> None:
        self._inner.close()


@dataclass(frozen=True, kw_only=True)
class EnvDetails:
    """What can be known only by making the environment."""

    # With its version, and without the module that registers it.
    id: str
    kwargs: Mapping[str, Any]
    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    actions: spaces.NamedActions | spaces.NumberActions
    step_limit: int | None
    registered: EnvSpec
    creator: object
    # The entry point, the classes that it makes and the arguments that they are given.
    sources: tuple[object, ...]

    def is_current(self) -> bool:
        """False once a notebook has registered or defined the environment again."""
        registered = gymnasium.registry.get(self.id)
        return registered is self.registered and _creator(registered) == self.creator


@dataclass(frozen=True, kw_only=True)
class Gym(Task):
    name: str = "gym"
    # The environment, such as `CartPole-v1`, or `ale_py:ALE/Pong-v5` where a module must register
    # it. By default it is the dataset's.
    id: str | None = None
    # Arguments of `gymnasium.make`, as in `task.kwargs.is_slippery=false`.
    kwargs: dict[str, Any] = field(default_factory=dict, hash=False)
    # The step limit, to which demonstrations are cut too. By default it is the dataset's, the
    # environment's, or else 1,000.
    max_episode_steps: Annotated[int, Ge(1), Le(100_000)] | None = None
    # Names for `Discrete` actions, as in `[left,right]`. By default they are numbered.
    action_names: tuple[str, ...] | None = None
    # Numbers in observations and demonstrated actions are rounded to this many decimals.
    decimals: Annotated[int, Ge(0), Le(15)] = 3
    # Shows the environment's `ansi` rendering in place of its observation.
    render: bool = False

    has_expert = False

    def __post_init__(self) -> None:
        # Scores of different environments must never meet under one name.
        if self.name == "gym" and self.id:
            object.__setattr__(self, "name", self.id.rpartition(":")[2])

    @property
    def details(self) -> EnvDetails:
        if self not in _known or not _known[self].is_current():
            _known[self] = _details(self)
        return _known[self]

    @property
    def modalities(self) -> Mapping[str, Layout]:  # type: ignore[override]
        space = self.details.observation_space
        if self.render:
            return {"text": "block"}
        if spaces.is_image(space):
            return {"image": "inline"}
        return {"text": "block" if isinstance(space, gymnasium.spaces.Text) else "line"}

    @property
    def lists_actions(self) -> bool:  # type: ignore[override]
        return self.fixed_actions is not None

    @property
    def max_steps(self) -> int:
        return self.max_episode_steps or self.details.step_limit or _STEPS_WITHOUT_LIMIT

    @property
    def image_size(self) -> tuple[int, int]:
        height, width, *_ = self.details.observation_space.shape or ()
        return height, width

    @property
    def fixed_actions(self) -> Sequence[str] | None:
        return self.details.actions.legal().listed()

    def identity(self) -> dict[str, Any]:
        # Version 1 cut these spaces short. Runs in all other spaces keep their folders.
        raised = spaces.varies_in_shape(self.details.observation_space)
        identity = {**super().identity(), "version": self.version + raised}
        if code := code_digest(self.details.sources):
            identity[CODE] = digest([code, identity.get(CODE)])[:12]
        return identity

    def make_env(self, modality: str, max_steps: int) -> GymEnv:
        return GymEnv(self, modality, max_steps)

    def make_inner(self) -> gymnasium.Env[Any, Any]:
        """Without a time limit, which is the run's to set."""
        if self.id is None:
            raise LmactError(
                "task=gym needs an environment, as in task.id=CartPole-v1, or a Minari dataset "
                "that names one as demos.path."
            )
        kwargs = self.kwargs | ({"render_mode": "ansi"} if self.render else {})
        try:
            with GlobalRandom().in_use():
                return gymnasium.make(self.id, -1, disable_env_checker=True, **kwargs)
        except Exception as error:
            if isinstance(error, gymnasium.error.UnregisteredEnv):
                remedy = "Name any package that registers it, as in task.id=ale_py:ALE/Pong-v5"
            else:
                remedy = "Check task.kwargs, and install what the environment needs"
            raise LmactError(
                f"Cannot make task.id={self.id}: {str(error).rstrip('.')}. {remedy}."
            ) from error

    def show(self, observation: Any) -> str | Pixels:
        space, decimals = self.details.observation_space, self.decimals
        return spaces.show(space, spaces.cast_to_space(space, observation, decimals), decimals)

    def rendering(self, inner: gymnasium.Env[Any, Any]) -> str:
        drawn: Any = inner.render()
        # Gymnasium allows a `StringIO` as well.
        text = drawn.getvalue() if isinstance(drawn, io.StringIO) else drawn
        if not isinstance(text, str):
            raise LmactError(f"{self.id} rendered no text. Leave task.render out.")
        return plain_rendering(text)

    def evaluation_starts(self) -> Sequence[str]:
        return _seeds()

    def pool_starts(self) -> Sequence[str]:
        return ()

    def training_start(self, rng: random.Random) -> str:
        """A seed from just below the evaluation's."""
        return str(rng.randrange(1 << 29, 1 << 30))

    def without_seeds(self, seeds: frozenset[str]) -> "Gym":
        """This task without the starts that demonstrations have taken."""
        if not (taken := seeds.intersection(_seeds())):
            return self
        return _GymWithoutSeeds(
            **{each.name: getattr(self, each.name) for each in fields(Gym)}, taken=taken
        )

    def well_formed(self, action: str) -> bool:
        names = self.fixed_actions
        return parse_numbers(action) is not None if names is None else action in names

    def features(self, observation: Observation, modality: str) -> NDArray[np.float32]:
        numeric = not self.render and spaces.is_numeric(self.details.observation_space)
        if isinstance(observation, str) and numeric:
            return np.array(spaces.shown_numbers(observation), np.float32)
        return super().features(observation, modality)


@dataclass(frozen=True, kw_only=True)
class _GymWithoutSeeds(Gym):
    # A run's identity has them through the digest of the pool.
    taken: frozenset[str] = field(metadata=OPERATIONAL)

    def evaluation_starts(self) -> Sequence[str]:
        return [seed for seed in _seeds() if seed not in self.taken]


@cache
def _seeds() -> tuple[str, ...]:
    """Far from the small seeds that people type, and within what any library takes."""
    seeds = random_stream("gym", "starts").sample(range(1 << 30, 1 << 31), _EVALUATION_STARTS)
    return tuple(map(str, seeds))


_known: dict[Gym, EnvDetails] = {}


def _details(task: Gym) -> EnvDetails:
    with closing(replace(task, render=False).make_inner()) as env:
        assert env.spec is not None
        if task.render and "ansi" not in env.metadata.get("render_modes", ()):
            raise LmactError(f"{task.id} has no text rendering (ansi). Leave task.render out.")
        space = env.observation_space
        if not (
            task.render or spaces.is_image(space) or spaces.count_numbers(space) <= _MOST_NUMBERS
        ):
            raise LmactError(
                f"{task.id} observes {spaces.signature(space)}, which is neither one image nor at "
                f"most {_MOST_NUMBERS:,} numbers. Register a wrapped version that is."
            )
        registered = gymnasium.spec(env.spec.id)
        creator = _creator(registered)
        arguments = [registered.kwargs, *(each.kwargs for each in registered.additional_wrappers)]
        sources: tuple[object, ...]
        sources = (creator, _classes(env), arguments, registered.max_episode_steps)
        if code_digest(sources) is None:
            # A user's module may register an installed environment with arguments of its own.
            sources += (sys.modules.get(str(task.id).rpartition(":")[0]),)
        return EnvDetails(
            id=env.spec.id,
            kwargs=env.spec.kwargs,
            observation_space=space,
            action_space=env.action_space,
            actions=_actions(task, env.action_space),
            step_limit=registered.max_episode_steps,
            registered=registered,
            creator=creator,
            sources=sources,
        )


def _creator(registered: EnvSpec) -> object:
    entry_point = registered.entry_point
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def _classes(env: gymnasium.Env[Any, Any]) -> list[type]:
    """Of the wrappers, outermost first, and of the environment."""
    return [type(env), *(_classes(env.env) if isinstance(env, gymnasium.Wrapper) else ())]


def _actions(task: Gym, space: gymnasium.Space[Any]) -> spaces.NamedActions | spaces.NumberActions:
    names = task.action_names
    if isinstance(space, Discrete) and space.n <= _MOST_NUMBERS:
        first, count = int(space.start), int(space.n)
        names = names or tuple(str(first + index) for index in range(count))
        usable = {name for name in names if name and name == name.strip()}
        if not len(usable) == len(names) == count:
            raise LmactError(f"task.action_names needs {count} different names for {task.id}.")
        return spaces.NamedActions(first, names)
    if not (isinstance(space, Box) and space.is_bounded()):
        raise LmactError(
            f"{task.id} takes actions in {space}. task=gym plays a Discrete space of at most "
            f"{_MOST_NUMBERS:,} actions or a bounded Box: wrap it, or see docs/extending.md."
        )
    if names:
        raise LmactError(f"{task.id} takes lists of numbers. Leave task.action_names out.")
    return spaces.NumberActions(space, task.decimals)
