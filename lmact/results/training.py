"""What training an adapter took. It is kept with the adapter, and with each run that used it."""

import json
from pathlib import Path

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from lmact.results.journal import check_format
from lmact.system import write_atomically

FORMAT_VERSION = 1
_NAME = "training.json"


class Training(TypedDict):
    # The name of the adapter's folder, and the digest of its weights.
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


_VALIDATOR = TypeAdapter(Training)


def write_training(folder: Path, training: Training) -> None:
    document = {"format_version": FORMAT_VERSION, **training}
    write_atomically(folder / _NAME, json.dumps(document, indent=1) + "\n")


def read_training(folder: Path) -> Training | None:
    """None if the folder has no such record, or a damaged one."""
    try:
        document = dict(json.loads((folder / _NAME).read_bytes()))
        check_format(folder / _NAME, document, FORMAT_VERSION)
        return _VALIDATOR.validate_python(document)
    except (FileNotFoundError, ValueError, TypeError):
        return None
