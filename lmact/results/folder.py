"""The files of one run, and how the runs under a results folder are found."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, cast

import yaml
from filelock import FileLock, Timeout

from lmact.core import Image, Observation
from lmact.errors import LmactError
from lmact.results.journal import Journal, StoredObservation, check_format, read_journal
from lmact.results.migration import upgraded_summary, without_secrets
from lmact.results.schema import Summary, damage_in
from lmact.results.writer import LOCK, announced
from lmact.system import write_atomically

FORMAT_VERSION = 1
# Names the SLURM job that was submitted for a run.
SLURM_CLAIM = ".slurm.json"
# `lmact status` holds the lock for an instant, to see whether it is free.
_SECONDS_FOR_THE_LOCK = 0.5
# The one in C is ten times as fast, and some builds of PyYAML lack it.
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_RUN_NAME = re.compile(r".+-\d+shot-\w+-[0-9a-f]{12}")

# The measures of each step of each episode, by episode number.
Diagnosis: TypeAlias = dict[int, list[dict[str, float]]]


class RunBusy(LmactError):
    """Another process is writing the run."""


class DamagedFile(LmactError):
    """A file that can be rebuilt from the journals is unreadable."""


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held by whoever writes the run. The system frees it if that process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / LOCK).acquire(timeout=_SECONDS_FOR_THE_LOCK)
        except Timeout:
            raise RunBusy(
                f"another process is writing {self.path}; wait for it, or stop it"
            ) from None
        with held, announced(self.path):
            yield

    def journal_path(self, episode: int) -> Path:
        return self.path / "episodes" / f"{episode:05d}.jsonl"

    @property
    def shared_journal_path(self) -> Path:
        """Calls that were made once for several episodes."""
        return self.path / "shared.jsonl"

    def episodes(self) -> list[int]:
        """The numbers of the episodes that were begun."""
        stems = (path.stem for path in (self.path / "episodes").glob("*.jsonl"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def journal(self, episode: int) -> Journal:
        return read_journal(self.journal_path(episode))

    def has_calls(self) -> bool:
        """Whether any reply is stored. After a kill, the summary may not know of it yet."""
        paths = [self.shared_journal_path, *map(self.journal_path, self.episodes())]
        return any(read_journal(path).calls for path in paths)

    def image_path(self, digest: str) -> Path:
        if not digest.isalnum():
            raise LmactError(f"A journal in {self.path} names the image {digest!r}: it is damaged.")
        return self.path / "images" / f"{digest}.png"

    def store(self, observation: Observation) -> StoredObservation:
        if isinstance(observation, str):
            return observation
        if not (path := self.image_path(observation.digest)).exists():
            write_atomically(path, observation.png)
        return {"image": observation.digest}

    def load(self, stored: StoredObservation) -> Observation:
        if isinstance(stored, str):
            return stored
        png = self.image_path(stored["image"]).read_bytes()
        # The size is in the PNG's first chunk.
        return Image(stored["image"], int.from_bytes(png[16:20]), int.from_bytes(png[20:24]), png)

    def write_config(self, config: Mapping[str, Any]) -> None:
        document = {"format_version": FORMAT_VERSION, **config}
        write_atomically(
            self.path / "config.yaml", yaml.dump(document, Dumper=_DUMPER, sort_keys=False)
        )

    def read_config(self) -> dict[str, Any]:
        return without_secrets(yaml.safe_load((self.path / "config.yaml").read_bytes()))

    def write_summary(self, summary: Summary) -> None:
        write_atomically(self.path / "summary.json", json.dumps(summary, indent=1) + "\n")

    def read_summary(self) -> Summary | None:
        """The stored summary, if any, with `folder` set to where the run lies now."""
        if (stored := self._read_json("summary.json", damage_in)) is None:
            return None
        return cast(Summary, upgraded_summary(stored) | {"folder": str(self.path)})

    def write_diagnosis(self, diagnosis: Diagnosis) -> None:
        document = {"format_version": FORMAT_VERSION, "episodes": diagnosis}
        write_atomically(self.path / "diagnosis.json", json.dumps(document, separators=(",", ":")))

    def read_diagnosis(self) -> Diagnosis:
        document = self._read_json("diagnosis.json") or {"episodes": {}}
        return {int(episode): steps for episode, steps in document["episodes"].items()}

    def _read_json(
        self, name: str, damage: Callable[[Any], str | None] = lambda _: None
    ) -> dict[str, Any] | None:
        path = self.path / name
        try:
            document: dict[str, Any] = json.loads(path.read_bytes())
            if not isinstance(document["format_version"], int):
                raise TypeError("no format version")
            check_format(path, document, FORMAT_VERSION)
            if problem := damage(document):
                raise ValueError(problem)
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise DamagedFile(
                f"{path} is damaged ({error}). The run's command rebuilds it from the journals."
            ) from None
        return document


def find_runs(root: Path, *, queued: bool = False) -> Iterator[RunFolder]:
    """Every run at or below `root`, whole or not, without walking through its own folders.

    With `queued`, also those that were only submitted to SLURM.
    """
    signs = {"summary.json", "config.yaml", "episodes", *[SLURM_CLAIM] * queued}
    for folder, children, files in os.walk(root):
        parts = len(signs & {*files, *children})
        if parts + bool(_RUN_NAME.fullmatch(Path(folder).name)) >= 2:
            children.clear()
            yield RunFolder(Path(folder))
        children[:] = sorted(child for child in children if not child.startswith("."))


def only_run(path: Path) -> RunFolder:
    if not path.is_dir():
        raise LmactError(f"There is no folder {path}. `lmact status` lists the runs' folders.")
    if len(runs := list(find_runs(path))) != 1:
        raise LmactError(
            f"{path} holds {len(runs) or 'no'} runs. Name one run's folder; `lmact status` lists "
            "them."
        )
    return runs[0]
