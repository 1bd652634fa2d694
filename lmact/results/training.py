"""The records of an adapter's training: what it took, what it met, and how its loss went."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NotRequired, TypeVar

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from lmact.results.journal import check_format
from lmact.system import TRAINING_PROGRESS, TRAINING_RECORD, write_atomically

FORMAT_VERSION = 1
_MET = "seen.json"
_T = TypeVar("_T")


class Seen(TypedDict):
    """Whether training met a run's task, and any of its episodes' hidden rules and starts."""

    task: bool
    # None for a task without hidden rules.
    rules: bool | None
    starts: bool


class Training(TypedDict):
    """It is kept with the adapter, and with each run that used it."""

    # The digest of its data and settings, and that of its weights.
    adapter: str
    weights: str
    examples: int
    steps: int
    # Of the prompts and the actions, over all epochs.
    tokens: int
    # The mean over the last tenth of the steps.
    loss: float
    seconds: float
    cpu_seconds: float
    device: str
    # From `lmact train`: the version of the base model, and each setting with its teacher.
    base: NotRequired[str]
    taught: NotRequired[list[dict[str, Any]]]
    # Only in a run's copy.
    seen: NotRequired[Seen]


class Met(TypedDict):
    """One setting's task, and the hidden rules and starts of its episodes, all as digests."""

    name: str
    task: str
    rules: list[str]
    starts: list[str]


class _AllMet(TypedDict):
    settings: list[Met]


class Progress(TypedDict):
    """What `lmact train` is making in a folder, and the loss of each step that is on disk."""

    adapter: str
    config: dict[str, Any]
    wandb: dict[str, Any]
    steps: int
    losses: list[float]


_TRAINING, _ALL_MET, _PROGRESS = TypeAdapter(Training), TypeAdapter(_AllMet), TypeAdapter(Progress)


def seen_in_words(runs: Sequence[Seen]) -> str:
    """For one run, or for the seeds of one setting."""
    if not runs:
        return "what it saw is not recorded"
    words = ["task seen" if runs[0]["task"] else "task not seen"]
    if runs[0]["rules"] is not None:
        words.append("rules seen" if any(each["rules"] for each in runs) else "rules not seen")
    words.append("starts seen" if any(each["starts"] for each in runs) else "starts not seen")
    return ", ".join(words)


def write_training(folder: Path, training: Training) -> None:
    _write(folder / TRAINING_RECORD, training)


def read_training(folder: Path) -> Training | None:
    return _read(folder / TRAINING_RECORD, _TRAINING)


def write_met(folder: Path, met: list[Met]) -> None:
    _write(folder / _MET, {"settings": met})


def read_met(folder: Path) -> list[Met] | None:
    found = _read(folder / _MET, _ALL_MET)
    return found["settings"] if found else None


def write_progress(folder: Path, progress: Progress) -> None:
    _write(folder / TRAINING_PROGRESS, progress)


def read_progress(folder: Path) -> Progress | None:
    return _read(folder / TRAINING_PROGRESS, _PROGRESS)


def _write(path: Path, record: Any) -> None:
    document = {"format_version": FORMAT_VERSION, **record}
    write_atomically(path, json.dumps(document, indent=1) + "\n")


def _read(path: Path, validator: TypeAdapter[_T]) -> _T | None:
    """None if there is no such record, or a damaged one."""
    try:
        document = dict(json.loads(path.read_bytes()))
        check_format(path, document, FORMAT_VERSION)
        return validator.validate_python(document)
    except (FileNotFoundError, ValueError, TypeError):
        return None
