"""This installation and its machine: the version, the folders, the cores and safe writing."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

VERSION = "0.1.0"
_PACKAGE = Path(__file__).resolve().parent
# A wheel holds conf/ inside the package, and a checkout beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
# What `lmact train` keeps beside an adapter: the record of its finished training, and its losses.
TRAINING_RECORD, TRAINING_PROGRESS = "training.json", "progress.json"


def cache_dir() -> Path:
    return Path(os.environ.get("LMACT_CACHE") or platformdirs.user_cache_dir("lmact"))


def usable_cores() -> int:
    """The cores that this process may use, which on a cluster are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def write_atomically(path: Path, content: bytes | str) -> None:
    """After a crash or a full disk, `path` holds the old content or the new, never a part."""
    with replacing(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}.tmp")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
