"""A Minari dataset as a pool. Every episode is checked at once."""

import hashlib
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, pvariance
from typing import Any

import gymnasium

from lmact.core import Demonstration, Pixels, Step, as_observation, digest
from lmact.demos.caching import cached_on_disk, stamp
from lmact.demos.making import Progress, estimate_random_play
from lmact.demos.minari.agreement import check_settings, check_spaces, other_environment, renderings
from lmact.demos.minari.dataset import Dataset, find_dataset, read_recording, reading
from lmact.demos.pool import Baselines, Pool
from lmact.errors import ImpossibleSetting, LmactError
from lmact.tasks.base import Task
from lmact.tasks.gym import Gym

_STARTS_COMPARED = 20
# A collector that stops after so many steps cuts its last episode short.
_SHARE_THAT_MUST_BE_WHOLE = 0.9

_opened: dict[str, "MinariPool"] = {}


def with_recorded_settings(task: Task, path: Path | None) -> Task:
    """A `task=gym` with the id and step limit of its dataset, where the user gave none."""
    if not isinstance(task, Gym) or path is None:
        return task
    if (folder := find_dataset(path)) is None:
        raise LmactError(
            f"demos.path={path} is no Minari dataset. Name the folder with data/metadata.json."
        )
    recording = read_recording(folder)
    if task.id is None and recording.id is not None:
        # An id of the form module:name would make Gymnasium import the module.
        if recording.id not in gymnasium.registry:
            raise LmactError(
                f"{folder} was recorded in {recording.id[:80]!r}, which is not registered. Name "
                "the package that registers it, as in task.id=ale_py:ALE/Pong-v5."
            )
        task = replace(task, id=recording.id)
    same = recording.id == task.details.id
    if same and not task.max_episode_steps and recording.step_limit not in (None, task.max_steps):
        task = replace(task, max_episode_steps=recording.step_limit)
    return task


def open_dataset(folder: Path, task: Task, progress: Progress) -> Pool:
    if not isinstance(task, Gym):
        raise ImpossibleSetting(f"{folder} is a Minari dataset, which needs task=gym")
    with reading(folder):
        stamped = stamp(sorted(path for path in folder.rglob("[!.]*") if path.is_file()))
    key = digest([stamped, task.identity(), task.max_steps])
    if key not in _opened:
        _opened[key] = MinariPool(folder, task, key, progress)
    return _opened[key]


class MinariPool(Pool):
    """Episodes longer than the task's step limit are cut to it."""

    def __init__(self, folder: Path, task: Gym, key: str, progress: Progress) -> None:
        self._task = task
        self._dataset = dataset = Dataset(folder)
        recording = read_recording(folder)
        check_spaces(task, dataset)
        check_settings(task, recording, folder)
        self._episodes: list[dict[str, Any]] = cached_on_disk(
            key, partial(self._check_all, progress)
        )
        self.digest = digest(self._episodes)
        self._seeds = frozenset(str(each["seed"]) for each in self._episodes)
        self._adapted = task.without_seeds(self._seeds)
        if not self._adapted.evaluation_starts():
            raise ImpossibleSetting(f"{folder} uses every one of the evaluation's seeds")
        warnings = self._start_warnings()
        if dataset.lossy:
            warnings.append(
                "The dataset's images are JPEG, so they differ in look from the live ones. "
                "Record it with jpeg_encoding=False."
            )
        if reason := other_environment(task, recording, dataset) or self._normalise(progress):
            warnings.append(f"{reason}, so there is no normalised score.")
        self.warnings = warnings

    def __len__(self) -> int:
        return len(self._episodes)

    def id(self, index: int) -> str:
        return f"episode_{index}"

    def length(self, index: int) -> int:
        return int(self._episodes[index]["length"])

    def demonstration(self, index: int) -> Demonstration:
        shown, facts = self._read(index)
        if facts != self._episodes[index]:
            raise LmactError(f"{self._dataset.where(index)} has changed. Run this again.")
        steps = (Step(as_observation(seen), action, reward) for seen, action, reward in shown)
        return Demonstration(self.id(index), tuple(steps))

    def adapt(self, task: Task) -> Task:
        return self._adapted

    def _read(self, index: int) -> tuple[list[tuple[str | Pixels, str, float]], dict[str, Any]]:
        """The steps as a prompt shows them, and the little about them that is worth keeping."""
        task, episode = self._task, self._dataset.episode(index)
        recorded = zip(episode.observations, episode.actions, episode.rewards, strict=True)
        with reading(self._dataset.where(index)):
            steps = [
                (task.show(observation), task.details.actions.text(action), reward)
                for observation, action, reward in list(recorded)[: task.max_steps]
            ]
        if not math.isfinite(score := sum(reward for _, _, reward in steps)):
            raise LmactError(
                f"The rewards of {self._dataset.where(index)} are not finite: they add up to "
                f"{score}. Mend the environment, and record the dataset again."
            )
        if task.render:
            drawn = renderings(task, episode, self._dataset.where(index))
            steps = [(text, *step[1:]) for text, step in zip(drawn, steps, strict=True)]
        hashed = [(_fingerprint(observation), *rest) for observation, *rest in steps]
        return steps, {
            "seed": episode.seed,
            "length": len(steps),
            "score": score,
            "whole": episode.terminated or len(steps) == task.max_steps,
            "first": hashed[0][0],
            "content": digest(hashed),
        }

    def _check_all(self, progress: Progress) -> list[dict[str, Any]]:
        episodes = []
        for index in range(self._dataset.size):
            episodes.append(self._read(index)[1])
            progress("checking the dataset", index + 1, self._dataset.size)
        return episodes

    def _start_warnings(self) -> list[str]:
        task, firsts = self._adapted, {each["first"] for each in self._episodes}
        with task.make_env(next(iter(task.modalities)), task.max_steps) as env:
            starts = task.evaluation_starts()[:_STARTS_COMPARED]
            live = (env.reset(seed=0, options={"start": start})[0] for start in starts)
            if firsts.isdisjoint(map(_fingerprint, live)):
                return []
        return [f"In {task.name} other seeds give the same starts as the demonstrations have."]

    def _normalise(self, progress: Progress) -> str | None:
        """Sets the baselines, or returns why they would mean nothing."""
        scores = [each["score"] for each in self._episodes if each["whole"]]
        if len(scores) < math.floor(_SHARE_THAT_MUST_BE_WHOLE * len(self)) or not scores:
            return f"{len(self) - len(scores)} of the dataset's episodes were stopped early"
        task = self._task
        key = ["random play", task.identity(), task.max_steps, gymnasium.__version__]
        chance: list[float] = cached_on_disk(key, partial(estimate_random_play, task, progress))
        error = math.sqrt(pvariance(chance) * (1 / len(chance) + 1 / len(scores)))
        if fmean(scores) <= fmean(chance) + 3 * error:
            return (
                f"The dataset's mean of {fmean(scores):.4g} is not clearly above the "
                f"{fmean(chance):.4g} of random play"
            )
        self.baselines = Baselines(fmean(chance), fmean(scores))
        return None


def _fingerprint(observation: str | Pixels) -> str:
    content = observation.encode() if isinstance(observation, str) else observation.tobytes()
    return hashlib.sha256(content).hexdigest()[:24]
