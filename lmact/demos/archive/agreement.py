"""Compares recorded episodes with the live task."""

import random
from collections.abc import Mapping, Sequence

import numpy as np

from lmact.core import Image, Observation, Pixels, as_observation
from lmact.demos.archive.folders import damaged
from lmact.errors import LmactError
from lmact.tasks.base import Task
from lmact.tasks.env import TaskEnv

_MOST_NAMES_SHOWN = 20
_STEPS_FOR_COLOURS = 40


def translate_actions(
    recorded: Mapping[str, Sequence[str]], task: Task, action_map: Mapping[str, str]
) -> list[list[str]]:
    """Each file's actions under the task's own names."""
    known = f" Its actions are {', '.join(task.fixed_actions)}." if task.fixed_actions else ""
    for name, action in action_map.items():
        if not task.well_formed(action):
            raise LmactError(
                f"demos.action_map turns {name!r} into {action!r}, which is no action of "
                f"task={task.name}.{known}"
            )
    files = {action: where for where in reversed(list(recorded)) for action in recorded[where]}
    unknown = sorted(name for name in files if not task.well_formed(action_map.get(name, name)))
    if unknown:
        shown = ", ".join(repr(name[:40]) for name in unknown[:_MOST_NAMES_SHOWN])
        raise LmactError(
            f"task={task.name} does not know {len(unknown)} of the recorded actions: {shown} (the "
            f"first is in {files[unknown[0]]}).{known} Translate each with "
            "'demos.action_map={recorded:ours,...}'."
        )
    return [[action_map.get(name, name) for name in actions] for actions in recorded.values()]


def check_opening(task: Task, start: str, action: str, start_file: str, action_file: str) -> None:
    with task.make_env(next(iter(task.modalities)), task.max_steps) as env:
        try:
            env.reset(seed=0, options={"start": start})
        except LmactError as error:
            raise damaged(start_file, f"holds no start ({str(error).rstrip('.')})") from None
        if not env.accepts(action):
            raise damaged(action_file, f"begins with {action!r}, which is illegal in {start_file}")


def text_warnings(
    task: Task, modality: str, recorded: Mapping[str, tuple[str, Observation]]
) -> list[str]:
    """`recorded` has each file's start and first observation.

    Where all of them differ from the live text, the format does. Where only some do, those files
    belong to other episodes.
    """
    differing = []
    with task.make_env(modality, task.max_steps) as env:
        for where, (start, observation) in recorded.items():
            live, _ = env.reset(seed=0, options={"start": start})
            if not task.same_observation(observation, as_observation(live)):
                differing.append(where)
    if not differing:
        return []
    if len(differing) < len(recorded):
        raise damaged(differing[0], "does not show the start of its demonstration")
    return ["The demonstrations' text is laid out differently from the live observations."]


def image_warnings(task: Task, recorded: Image, start: str | None) -> list[str]:
    """`recorded` shows `start`, if that is known."""
    height, width = task.image_size
    if (recorded.height, recorded.width) != (height, width):
        return [
            f"The demonstrations' images are {recorded.width}x{recorded.height} and the live ones "
            f"{width}x{height}, so they differ in size and may differ in look."
        ]
    with task.make_env("image", _STEPS_FOR_COLOURS) as env:
        first = as_observation(env.reset(seed=0, options={"start": start})[0])
        alike = first == recorded if start else _shares_colours(env, recorded)
    return [] if alike else ["The demonstrations' images differ in look from the live ones."]


def _shares_colours(env: TaskEnv, recorded: Image) -> bool:
    """Whether some random play shows most of the image's colours."""
    rng = random.Random(0)
    live: set[int] = set()
    over = False
    while not over:
        frame, _, terminated, truncated, _ = env.step(env.legal_actions().sample(rng))
        live |= _colours(np.asarray(frame))
        over = terminated or truncated
    theirs = _colours(recorded.pixels())
    return 2 * len(theirs & live) > len(theirs)


def _colours(pixels: Pixels) -> set[int]:
    return set(np.unique(pixels @ np.array([1 << 16, 1 << 8, 1])).tolist())
