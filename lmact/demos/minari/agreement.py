"""Compares a dataset with the live environment."""

import json
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from lmact.demos.minari.dataset import Dataset, Episode, Recording
from lmact.errors import ImpossibleSetting, LmactError
from lmact.tasks.global_random import GlobalRandom
from lmact.tasks.gym import Gym, spaces

_EPISODES_REPLAYED = 3
# Few, because a chaotic simulation drifts between machines.
_STEPS_REPLAYED = 10
_TOLERANCE = 0.01


def check_spaces(task: Gym, dataset: Dataset) -> None:
    recorded, live = dataset.action_space, task.details.action_space
    for what, theirs, ours in (
        ("observations", dataset.observation_space, task.details.observation_space),
        ("actions", recorded, live),
    ):
        if spaces.signature(theirs) != spaces.signature(ours):
            raise ImpossibleSetting(
                f"{dataset.folder} has {what} in {spaces.signature(theirs)} and {task.id} in "
                f"{spaces.signature(ours)}; name the environment that it was recorded in"
            )
    if (
        isinstance(recorded, Box)
        and isinstance(live, Box)
        and not np.allclose([recorded.low, recorded.high], [live.low, live.high])
    ):
        raise ImpossibleSetting(
            f"{dataset.folder} has actions in {recorded} and {task.id} in {live}; name the "
            "environment that it was recorded in"
        )


def check_settings(task: Gym, recording: Recording, folder: Path) -> None:
    """Recorded arguments could name files or code, so only the user may pass them on."""
    missing = {k: v for k, v in _other_kwargs(task, recording).items() if k not in task.kwargs}
    if missing and recording.id == task.details.id:
        overrides = " ".join(
            f"'task.kwargs.{key}={json.dumps(value, separators=(',', ':'))}'"
            for key, value in missing.items()
        )
        raise LmactError(f"{folder} was recorded with other arguments. Add {overrides[:2000]}")


def other_environment(task: Gym, recording: Recording, dataset: Dataset) -> str | None:
    """How the dataset's environment differs from the live one, if it does."""
    if recording.id not in (None, task.details.id):
        return f"The dataset was recorded in {recording.id!r}, not in {task.details.id}"
    if other := _other_kwargs(task, recording):
        return f"The dataset was recorded with {other}"
    episodes = map(dataset.episode, range(min(dataset.size, _EPISODES_REPLAYED)))
    if all(_replays(task, each, dataset.lossy) for each in episodes if each.seed is not None):
        return None
    wrappers = f" (it was wrapped in {recording.wrappers})" if recording.wrappers else ""
    return f"The dataset's episodes do not replay in {task.details.id}{wrappers}"


def renderings(task: Gym, episode: Episode, where: str) -> list[str]:
    """A dataset holds no renderings, so the episode is played again to get them."""
    shown = []
    with task.make_inner() as env, GlobalRandom(episode.seed).in_use():
        live, _ = env.reset(seed=episode.seed)
        for observation, action in islice(
            zip(episode.observations, episode.actions, strict=True), task.max_steps
        ):
            if episode.seed is None or not _alike(task, observation, live):
                raise ImpossibleSetting(
                    f"{where} does not replay from a seed in {task.details.id}, so task.render "
                    "cannot draw it; leave task.render out"
                )
            shown.append(task.rendering(env))
            live, *_ = env.step(_typed_action(task, action))
    return shown


def _other_kwargs(task: Gym, recording: Recording) -> dict[str, Any]:
    live = json.loads(json.dumps(dict(task.details.kwargs), default=str))
    return {
        key: value
        for key, value in recording.kwargs.items()
        if key != "render_mode" and (key not in live or live[key] != value)
    }


def _replays(task: Gym, episode: Episode, lossy: bool) -> bool:
    steps = zip(episode.observations, episode.actions, episode.rewards, strict=True)
    with task.make_inner() as env, GlobalRandom(episode.seed).in_use():
        live, _ = env.reset(seed=episode.seed)
        over = False
        for observation, action, recorded_reward in list(steps)[:_STEPS_REPLAYED]:
            if over or not (lossy or _alike(task, observation, live)):
                return False
            live, reward, over, _, _ = env.step(_typed_action(task, action))
            if not np.isclose(float(reward), recorded_reward, _TOLERANCE, _TOLERANCE):
                return False
    return True


def _typed_action(task: Gym, recorded: Any) -> Any:
    space = task.details.action_space
    return np.asarray(recorded, space.dtype).reshape(space.shape or ())[()]


def _alike(task: Gym, recorded: Any, live: Any) -> bool:
    theirs, ours = task.show(recorded), task.show(live)
    if isinstance(theirs, str) and spaces.is_numeric(task.details.observation_space):
        numbers = spaces.shown_numbers(theirs), spaces.shown_numbers(str(ours))
        same_size = len(numbers[0]) == len(numbers[1])
        return same_size and np.allclose(*numbers, _TOLERANCE, 2 * 10.0**-task.decimals)
    return np.array_equal(theirs, ours)
