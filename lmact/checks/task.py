"""The one conformance suite for tasks, the built-in ones and a user's own."""

import math
import pickle
import random
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np

from lmact.config.making import as_task
from lmact.core import Demonstration, Pixels, as_observation, digest
from lmact.demos.on_demand import play_under_rule
from lmact.errors import LmactError
from lmact.tasks.base import Layout, Task, canonical_modality
from lmact.tasks.env import TaskEnv

_T = TypeVar("_T")
_LAYOUTS = get_args(Layout)
_SEEDS = range(3)
_STEPS = 8
_RULES = 20
# An expert or a judge may search for a second at each step.
_COSTLY_STEPS = 2
_SECONDS_FOR_STARTS = 0.5
_FEWEST_STARTS = 8
_OWN_STATE = "Draw all chance from self.rng, and keep all state in the environment, set by begin()"


def check_task(task: Task | str, config_dir: str | Path | None = None, **settings: Any) -> None:
    """Plays a few short episodes, and raises `LmactError` at the first fault, with its remedy.

    `task` is a `Task` or the name of a preset, and `settings` are its `task.*` keys. It warns if
    evaluation starts look the same as the pool's.
    """
    if not isinstance(task, str | Task):
        raise LmactError(f"check_task takes a preset's name or a Task instance, not {task!r}.")
    task = as_task(task, config_dir, **settings)
    try:
        task.check()
        with _blaming(task, "in its settings"):
            _check_declarations(task)
        with _blaming(task, "in its starts"):
            _check_starts(task)
        if task.has_hidden_rule:
            with _blaming(task, "in its hidden rule"):
                _check_hidden_rule(task)
        games = []
        for modality in task.modalities:
            with _blaming(task, f"with modality={modality}"):
                games.append(_check_modality(task, modality))
                _require(
                    games[-1] == games[0],
                    f"it is not the same game as with modality={next(iter(task.modalities))}. "
                    "Only observe() may depend on self.modality",
                )
        if task.has_expert and task.holds_starts_apart:
            with _blaming(task, "in its starts"):
                alike, seen = _count_alike_starts(task)
            if alike:
                warnings.warn(
                    f"task={task.name}: {alike} of {seen} evaluation starts look the same as a "
                    "start of the pool, so a model can score there by copying. Keep apart what "
                    "is observed, not only the starts' texts.",
                    stacklevel=2,
                )
    finally:
        task.shut_down()


class _Fault(Exception):
    pass


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise _Fault(fault)


@contextmanager
def _blaming(task: Task, where: str) -> Iterator[None]:
    try:
        yield
    except _Fault as fault:
        raise LmactError(f"task={task.name}, {where}: {fault}.") from None
    except Exception as error:
        raise LmactError(f"task={task.name}, {where}: {type(error).__name__}: {error}") from error


def _check_declarations(task: Task) -> None:
    modalities = getattr(task, "modalities", None)
    _require(
        isinstance(modalities, Mapping) and modalities and {*modalities.values()} <= {*_LAYOUTS},
        f"`modalities` must map each name to one of {_LAYOUTS}, as in {{'text': 'inline'}}",
    )
    for name in task.modalities:
        wanted = canonical_modality(name)
        _require(name in (wanted, "text"), f"the modality {name!r} must be named {wanted!r}")
    _require(task.max_steps >= 1, "`max_steps` must be at least 1")
    try:
        digest(task.identity())
        same = pickle.loads(pickle.dumps(task)).identity() == task.identity()
    except (pickle.PickleError, AttributeError, TypeError):
        same = False
    _require(
        same,
        "it cannot be sent to another process. Define its class at the top level of a module, "
        "keep its fields to plain data, and keep engines out of its attributes",
    )


def _check_starts(task: Task) -> None:
    sources = {"evaluation_starts()": task.evaluation_starts}
    if task.has_expert:
        sources["pool_starts()"] = task.pool_starts
    samples = []
    for name, source in sources.items():
        starts = _affordable(source())
        _require(starts and all(isinstance(s, str) for s in starts), f"{name} must list some texts")
        _require(
            starts[:_FEWEST_STARTS] == list(source()[:_FEWEST_STARTS]),
            f"{name} differs from call to call. Shuffle with a fixed seed",
        )
        start, count = Counter(starts).most_common(1)[0]
        _require(count == 1, f"{name} lists {start[:80]!r} {count} times. Keep one")
        samples.append(set(starts))
    if task.has_expert and task.holds_starts_apart and (shared := samples[0] & samples[1]):
        raise _Fault(
            f"{min(shared)[:80]!r} is a start of both the pool and the evaluation. Keep them "
            "apart, or set holds_starts_apart = False if the game has only one start"
        )


def _count_alike_starts(task: Task) -> tuple[int, int]:
    """How many evaluation starts show what one of the pool shows, and how many were tried."""
    with task.make_env(task.resolve_modality(None), task.max_steps) as env:

        def first_view(start: str) -> str | bytes:
            return _view(env, env.reset(seed=0, options={"start": start})[0])

        pool = set(_affordable(map(first_view, task.pool_starts())))
        views = _affordable(map(first_view, task.evaluation_starts()))
    return sum(view in pool for view in views), len(views)


def _affordable(starts: Iterable[_T]) -> list[_T]:
    """All the starts, or the first of them where each is costly to make."""
    taken: list[_T] = []
    deadline = time.process_time() + _SECONDS_FOR_STARTS
    for start in starts:
        taken.append(start)
        if len(taken) >= _FEWEST_STARTS and time.process_time() > deadline:
            break
    return taken


def _check_hidden_rule(task: Task) -> None:
    rules, again = (
        [task.draw_hidden_rule(random.Random(seed)) for seed in range(_RULES)] for _ in range(2)
    )
    _require(all(isinstance(rule, str) for rule in rules), "draw_hidden_rule() must return text")
    _require(rules == again, "draw_hidden_rule() must take all its chance from its `rng`")
    _require(len({*rules}) > 1, f"draw_hidden_rule() gave the same rule {_RULES} times")
    if not task.has_expert:
        return
    modality, start = task.resolve_modality(None), task.pool_starts()[0]
    episodes = _affordable(
        tuple(play_under_rule(task, modality, start, rule, seed=0, noise=0))
        for rule in dict.fromkeys(rules)
    )
    games = {tuple((step.action, step.reward) for step in steps) for steps in episodes}
    _require(
        len(games) > 1,
        "the expert plays and earns the same under every rule. Read self.hidden_rule in the "
        "environment",
    )
    for shown in ([], [Demonstration("0", episodes[0])]):
        if learner := task.ideal_learner(shown):
            with task.make_env(modality, task.max_steps) as env:
                seen, _ = env.reset(seed=0, options={"hidden_rule": rules[0]})
                chances = learner((), as_observation(seen))
                _require(
                    all(action in env.legal_actions() and p >= 0 for action, p in chances.items())
                    and math.isclose(sum(chances.values()), 1),
                    f"the ideal learner gave {chances}, not chances of legal actions that sum to 1",
                )


@dataclass(frozen=True)
class _Moment:
    """An observation, and all else that can be told about the step that led to it."""

    view: str | bytes
    game: tuple[object, ...]


# Called before each step with the action that is about to be played.
_Probe = Callable[[TaskEnv, str], object]


def _episode(env: TaskEnv, seed: int, probe: _Probe = lambda *_: None) -> Iterator[_Moment]:
    task, rng = env.task, random.Random(seed)
    starts = task.pool_starts() if seed % 2 and task.has_expert else task.evaluation_starts()
    observation, _ = env.reset(seed=seed, options={"start": starts[seed % len(starts)]})
    yield _Moment(_view(env, observation), ())
    for _ in range(_STEPS):
        legal = env.legal_actions()
        action = legal.sample(rng)
        _require_playable(env, action, "the sampled action")
        probe(env, action)
        observation, reward, terminated, truncated, _info = env.step(action)
        # A stolen random number may take many steps to show in the game itself.
        game = (legal.listed(), action, reward, terminated, hash(env.rng.getstate()[1]))
        yield _Moment(_view(env, observation), game)
        if terminated or truncated:
            return


def _view(env: TaskEnv, observation: str | Pixels) -> str | bytes:
    space = env.observation_space
    if not (isinstance(observation, str | np.ndarray) and space.contains(observation)):
        wanted = f"a uint8 array of `image_size`, {space.shape}" if space.shape else "text"
        raise _Fault(f"observe() must return {wanted}. Only the modality 'image' has pixels")
    return observation if isinstance(observation, str) else observation.tobytes()


def _require_playable(env: TaskEnv, action: object, what: str) -> None:
    _require(
        isinstance(action, str) and action in env.legal_actions() and env.accepts(action),
        f"{what} {action!r} is not legal. It must be text that legal_actions() holds",
    )
    assert isinstance(action, str)
    _require(
        action and action == action.strip() and "Action:" not in action,
        f"no reply can name {what} {action!r}. Rename it, without spaces at its ends or 'Action:'",
    )
    _require(
        env.task.well_formed(action),
        f"{what} {action!r} is not well formed. Add it to `fixed_actions`, or define well_formed()",
    )


def _check_modality(task: Task, modality: str) -> list[tuple[object, ...]]:
    """Returns what happened in its episodes, the observations aside."""
    lengths: set[tuple[int, ...]] = set()

    def look(env: TaskEnv, action: str) -> None:
        features = np.asarray(task.features(as_observation(env.observe()), modality))
        lengths.add(features.shape)
        _require(
            len(lengths) == features.ndim == 1 and np.isfinite(features).all(),
            f"features() must give finite vectors of one length, and gave shapes {sorted(lengths)}",
        )
        listed = env.legal_actions().listed() is not None
        _require(listed == task.lists_actions, f"its actions call for lists_actions = {listed}")

    probes = {"observe()": look, "judge()": _judge, "expert_action()": _ask_expert}
    with (
        task.make_env(modality, task.max_steps) as env,
        task.make_env(modality, task.max_steps) as other,
    ):
        episodes = [list(_episode(env, seed)) for seed in _SEEDS]
        for seed in _SEEDS:
            _require(
                list(_episode(other, seed)) == list(_episode(env, seed)) == episodes[seed],
                f"the same start, seed and actions gave another episode. {_OWN_STATE}",
            )
        _require(
            list(zip_longest(_episode(env, 0), _episode(other, 1)))
            == list(zip_longest(*episodes[:2])),
            f"two environments that take turns disturb each other. {_OWN_STATE}",
        )
        longest = max(_SEEDS, key=lambda seed: len(episodes[seed]))
        for name, probe in probes.items():
            _require(
                list(_episode(env, longest, probe)) == episodes[longest],
                f"calling {name} changes the episode. It must leave the state and self.rng alone",
            )
        _check_with_gymnasium(env)
    return [moment.game for episode in episodes for moment in episode]


def _judge(env: TaskEnv, action: str) -> None:
    if env.steps_taken < _COSTLY_STEPS:
        verdict = env.judge(action)
        _require(all(map(math.isfinite, verdict.values())), f"judge() gave {verdict}, not numbers")


def _ask_expert(env: TaskEnv, action: str) -> None:
    if env.task.has_expert and env.steps_taken < _COSTLY_STEPS:
        _require(
            type(env).expert_action is not TaskEnv.expert_action,
            "it has no expert. Define expert_action(), or set has_expert = False on the task",
        )
        _require_playable(env, env.expert_action(random.Random(0)), "the expert's action")


def _check_with_gymnasium(env: TaskEnv) -> None:
    from gymnasium.utils.env_checker import check_env

    with warnings.catch_warnings(action="ignore"):
        try:
            check_env(env, skip_render_check=True)
        except AssertionError as error:
            raise _Fault(f"gymnasium's check_env failed: {str(error).rstrip('.')}") from None
