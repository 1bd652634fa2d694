"""The Gymnasium environment that every task builds on."""

import copy
import functools
import inspect
import math
import random
import string
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, SupportsIndex

import gymnasium
import numpy as np

from lmact.core import LegalActions, Pixels, random_stream
from lmact.errors import ImpossibleSetting, LmactError
from lmact.tasks.global_random import GlobalRandom
from lmact.tasks.splits import Split, draw_rule, draw_start

_LONGEST_TEXT = 1_000_000
_TEXT = gymnasium.spaces.Text(_LONGEST_TEXT, min_length=0, charset=string.printable)
_CHANGING_STATE = ("begin", "act")
_KEEPING_STATE = ("observe", "legal_actions", "accepts", "expert_action", "judge")


class AnyText(gymnasium.spaces.Text):
    """Any string. `Text` would admit only the characters of a fixed set."""

    def __init__(self) -> None:
        # Indexing the characters anew would take longer than a short episode does.
        vars(self).update(vars(_TEXT))

    def contains(self, x: Any) -> bool:
        return isinstance(x, str) and len(x) <= self.max_length

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        return "".join(self.np_random.choice(list(string.ascii_lowercase), 8))


def _no_env() -> None:
    return None


class ActionText(AnyText):
    """Any string may be sent, but a sample is legal in the current state."""

    def __init__(self, env: "TaskEnv") -> None:
        super().__init__()
        # A cycle would keep each finished episode's engine until a full garbage collection.
        self._env = weakref.ref(env)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_env": self._env()}

    def __setstate__(self, state: Any) -> None:
        env = state["_env"]
        vars(self).update(state, _env=_no_env if env is None else weakref.ref(env))

    def __deepcopy__(self, memo: dict[int, Any]) -> "ActionText":
        """Follows the environment only if that is copied too, which a vector env does not do."""
        twin, env = object.__new__(ActionText), self._env()
        twin.__setstate__(vars(self) | {"_env": memo.get(id(env), env)})
        twin._np_random = copy.deepcopy(self._np_random, memo)
        return twin

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        if (env := self._env()) is None or not env._playing:
            return super().sample()
        return env.legal_actions().sample(random.Random(int(self.np_random.integers(2**62))))


class TaskEnv(gymnasium.Env[str | Pixels, str], ABC):
    """One episode at a time of a task, seen in one modality.

    A subclass gives `begin`, `act`, `observe` and `legal_actions`, draws all its chance from
    `self.rng`, and keeps its state when `observe` or `expert_action` is called. The step limit and
    illegal actions are handled here. A run uses all its environments from a single thread. The
    global generators of `random`, NumPy and torch are seeded for a subclass's methods too.

    `task` holds the settings, `modality` is the one of `task.modalities` in which `observe` shows
    the game, and an episode is truncated after `max_steps` actions. If the task draws hidden rules,
    `hidden_rule` holds the episode's from `begin` on.
    """

    # What an illegal action sent straight to `step` earns; it also ends the episode.
    forfeit_reward: ClassVar[float] = 0.0
    # Where `reset` draws starts and rules from.
    split: Split = "test"
    # The last reset's seed and options, and the actions since then.
    _episode: tuple[int, dict[str, Any], list[str]] | None = None

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # Seeding takes longer than most built-in steps, and these draw from `rng` alone.
        if cls.__module__.partition(".")[0] == "lmact":
            return
        for name in ("__init__", *_CHANGING_STATE, *_KEEPING_STATE):
            method = inspect.getattr_static(cls, name)
            if inspect.isfunction(method) and method is not getattr(TaskEnv, name):
                setattr(cls, name, _with_seeded_globals(name, method))

    def __init__(self, task: Any, modality: str, max_steps: int) -> None:
        # A `Task`, which imports this module. A subclass declares its own kind.
        self.task = task
        self.modality = modality
        self.max_steps = max_steps
        self.steps_taken = 0
        self.hidden_rule = ""
        self.rng = random.Random()
        self._episode_seed = 0
        self._global_random = GlobalRandom()
        # An opponent that depends on an installed engine appends its moves to `replies`, and plays
        # `scripted_replies` in place of its own while they last. Pools store them.
        self.replies: list[str] = []
        self.scripted_replies: Sequence[str] = ()
        # Kept by a game whose success cannot be told from its final score and `success_score`.
        self.success: bool | None = None
        self._playing = False
        self.action_space = ActionText(self)
        if modality == "image":
            self.observation_space = gymnasium.spaces.Box(0, 255, (*task.image_size, 3), np.uint8)
        else:
            self.observation_space = AnyText()

    @abstractmethod
    def begin(self, start: str) -> None:
        """Sets the state from `start`, one of the task's starts. Raises `LmactError` if invalid."""

    @abstractmethod
    def act(self, action: str) -> tuple[float, bool]:
        """Plays `action`, which `accepts` has allowed. Returns the reward, and whether it ended."""

    @abstractmethod
    def observe(self) -> str | Pixels:
        """The state in `self.modality`: text, or a new HxWx3 array."""

    @abstractmethod
    def legal_actions(self) -> LegalActions:
        """What may be played now, usually as a `ListedActions` or a `BoxActions`."""

    def accepts(self, action: str) -> bool:
        """Whether `act` can play `action`. A game may accept more than `legal_actions` holds."""
        return action in self.legal_actions()

    def expert_action(self, rng: random.Random) -> str:
        """What the expert does now, whatever was played before. `rng` breaks its ties."""
        raise ImpossibleSetting(f"task={self.task.name} has no expert")

    def judge(self, action: str) -> Mapping[str, float]:
        """Measures a legal `action` in the current state without playing it; empty if it cannot.

        `blunder` (0 or 1) marks the step in the episode player. `optimal` (0 or 1) and every other
        key are averaged over a run's steps.
        """
        return {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str | Pixels, dict[str, Any]]:
        """`seed` sets `rng`, and draws the "start" and "hidden_rule" that `options` lacks."""
        super().reset(seed=seed)
        if seed is None:
            seed = int(self.np_random.integers(2**62))
        options = options or {}
        episode: Any = (seed, options, [])
        start = options.get("start")
        if start is None:
            start = draw_start(self.task, self.split, random_stream(seed, "start"))
        if (rule := options.get("hidden_rule")) is None:
            rule = draw_rule(self.task, self.split, random_stream(seed, "rule"))
        if rule is not None:
            self.hidden_rule = rule
        self.rng = random.Random(seed)
        self._episode_seed = seed
        self._global_random = GlobalRandom(seed, start)
        self.steps_taken = 0
        self.replies = []
        self.scripted_replies = options.get("replies", ())
        self._playing = False
        self.begin(start)
        self._playing, self._episode = True, episode
        return self.observe(), {"start": start}

    def step(self, action: str) -> tuple[str | Pixels, float, bool, bool, dict[str, Any]]:
        """Gymnasium's step. An illegal `action` earns `forfeit_reward` and ends the episode."""
        reward, terminated, truncated, illegal = self.advance(action)
        return self.observe(), reward, terminated, truncated, {"illegal": illegal}

    def advance(self, action: str) -> tuple[float, bool, bool, bool]:
        """`step` without the cost of rendering: reward, terminated, truncated and illegal."""
        if not self._playing:
            raise gymnasium.error.ResetNeeded("No episode is under way: call reset() first.")
        illegal = not (isinstance(action, str) and self.accepts(action))
        reward, terminated = (self.forfeit_reward, True) if illegal else self.act(action)
        self.steps_taken += 1
        if self._episode:
            self._episode[2].append(action)
        if not math.isfinite(reward := float(reward)):
            self._playing = False
            raise LmactError(
                f"task={self.task.name} gave the reward {reward} for the action {action[:80]!r}, "
                f"at step {self.steps_taken} of an episode. Make every reward a finite number."
            )
        truncated = not terminated and self.steps_taken >= self.max_steps
        self._playing = not (terminated or truncated)
        return reward, bool(terminated), truncated, illegal

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """The built-in tasks' engines do not pickle, so their episodes are played again."""
        if type(self).__module__.partition(".")[0] != "lmact":
            return super().__reduce_ex__(protocol)
        kept = {key: getattr(self, key) for key in ("split", "spec", "_np_random")}
        return _played_again, (self.task, self.modality, self.max_steps, self._episode, kept)


def _played_again(
    task: Any, modality: str, max_steps: int, episode: Any, kept: dict[str, Any]
) -> TaskEnv:
    env: TaskEnv = task.make_env(modality, max_steps)
    env.split = kept["split"]
    if episode:
        seed, options, actions = episode
        env.reset(seed=seed, options=options)
        for action in actions:
            env.advance(action)
    vars(env).update(kept)
    return env


def _with_seeded_globals(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def seeded(env: TaskEnv, /, *arguments: Any, **keywords: Any) -> Any:
        if name == "__init__":
            generators = GlobalRandom()
        elif name in _CHANGING_STATE:
            generators = env._global_random
        else:
            # Runs differ in how often they call these, which must not change the episode.
            generators = GlobalRandom(env._episode_seed, env.steps_taken, name)
        with generators.in_use():
            return method(env, *arguments, **keywords)

    return seeded
