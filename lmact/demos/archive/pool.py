"""A task's folder of the archive as a pool. Every file that a run may need is checked at once."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from lmact.core import Demonstration, Image, Observation, Step, digest
from lmact.demos.archive.agreement import (
    check_opening,
    image_warnings,
    text_warnings,
    translate_actions,
)
from lmact.demos.archive.bags import Bag
from lmact.demos.archive.folders import TaskFolder, damaged, find_folder
from lmact.demos.caching import cached_on_disk
from lmact.demos.making import Progress
from lmact.demos.pool import Pool
from lmact.errors import ImpossibleSetting, LmactError
from lmact.tasks.base import ArchiveLayout, Task
from lmact.text import decode, tidy

_opened: dict[tuple[TaskFolder, str], "ArchivePool"] = {}


def open_archive(
    path: Path, task: Task, modality: str, action_map: Mapping[str, str], progress: Progress
) -> Pool:
    if (layout := task.archive) is None:
        raise ImpossibleSetting(
            f"{path} is no Minari dataset or lmact pool, and the authors' archive has nothing for "
            f"task={task.name} with these settings"
        )
    folder = find_folder(path, layout.folder)
    key = folder, digest([task.identity(), modality, action_map])
    if key not in _opened:
        _opened[key] = ArchivePool(folder, layout, task, modality, action_map, progress)
    return _opened[key]


class ArchivePool(Pool):
    has_rewards = False

    def __init__(
        self,
        folder: TaskFolder,
        layout: ArchiveLayout,
        task: Task,
        modality: str,
        action_map: Mapping[str, str],
        progress: Progress,
    ) -> None:
        self._folder = folder
        self._rgb_size = layout.rgb_size
        self._observations = _observation_file(folder, layout, modality)
        self._words = _read_words(folder, layout.word_list) if layout.word_list else None
        task = self.adapt(task)
        bags = (self._bag(index, layout.actions) for index in self._all)
        self._actions = translate_actions(
            {bag.where: bag.texts() for bag in bags}, task, action_map
        )
        # Reading gigabytes of frames is worth doing only once.
        key = [folder.stamp, folder.label, self._observations, layout.actions, layout.rgb_size]
        self._checksums: list[int] = cached_on_disk(key, partial(self._check_all, progress))
        self._starts = None
        if layout.starts:
            self._starts = [self._start(index, layout.starts) for index in self._all]
        self.digest = digest([self._checksums, self._actions, self._starts, self._words])
        self.warnings = self._compare(task, modality, layout)

    def __len__(self) -> int:
        return len(self._folder.demonstrations)

    def id(self, index: int) -> str:
        return self._folder.demonstrations[index]

    def length(self, index: int) -> int:
        return len(self._actions[index])

    def demonstration(self, index: int) -> Demonstration:
        bag = self._bag(index, self._observations)
        if bag.checksum != self._checksums[index]:
            raise LmactError(f"{bag.where} has changed since it was checked. Run this again.")
        steps = map(Step, bag.observations(self._rgb_size), self._actions[index])
        return Demonstration(self.id(index), tuple(steps))

    def evaluation_starts(self) -> Sequence[str] | None:
        return self._starts

    def adapt(self, task: Task) -> Task:
        return task.with_word_list(self._words) if self._words else task

    @property
    def _all(self) -> range:
        return range(len(self))

    def _where(self, index: int, file: str) -> str:
        return self._folder.where(f"{self.id(index)}/{file}.bag")

    def _bag(self, index: int, file: str) -> Bag:
        return Bag.read(self._folder, f"{self.id(index)}/{file}.bag")

    def _one_per_action(self, index: int, file: str) -> Bag:
        bag = self._bag(index, file)
        if len(bag.records) != self.length(index):
            raise damaged(
                bag.where,
                f"has {len(bag.records)} records, but its actions file has {self.length(index)}",
            )
        return bag

    def _start(self, index: int, file: str) -> str:
        return self._one_per_action(index, file).texts()[0]

    def _check_all(self, progress: Progress) -> list[int]:
        checksums = []
        for index in self._all:
            bag = self._one_per_action(index, self._observations)
            bag.check_observations(self._rgb_size)
            checksums.append(bag.checksum)
            progress(f"checking {self._observations}", index + 1, len(self))
        return checksums

    def _first_observation(self, index: int) -> Observation:
        return next(self._bag(index, self._observations).observations(self._rgb_size))

    def _compare(self, task: Task, modality: str, layout: ArchiveLayout) -> list[str]:
        """Raises for a file that belongs to another episode, and warns of another look."""
        if self._starts and layout.starts:
            firsts = zip(self._starts, self._actions, strict=True)
            for index, (start, actions) in enumerate(firsts):
                files = self._where(index, layout.starts), self._where(index, layout.actions)
                check_opening(task, start, actions[0], *files)
        if isinstance(first := self._first_observation(0), Image):
            return image_warnings(task, first, self._starts[0] if self._starts else None)
        recorded = {
            self._where(index, self._observations): (start, self._first_observation(index))
            for index, start in enumerate(self._starts or ())
        }
        return text_warnings(task, modality, recorded)


def _observation_file(folder: TaskFolder, layout: ArchiveLayout, modality: str) -> str:
    names = layout.observations.get(modality, ())
    for name in names:
        if any(f"{each}/{name}.bag" in folder.sizes for each in folder.demonstrations):
            return name
    files = " or ".join(f"{name}.bag" for name in names) or "files"
    raise ImpossibleSetting(f"{folder.label} has no {files} for modality={modality}")


def _read_words(folder: TaskFolder, name: str) -> list[str]:
    lines = decode(folder.read(name), name).split("\n")
    words = {tidy(line).upper() for line in lines} - {""}
    if 2 * sum(word.isalnum() for word in words) <= len(words):
        raise damaged(folder.where(name), "is not a list of words, one to a line")
    return sorted(words)
