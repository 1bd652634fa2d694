"""Keeps what was worked out from a run's files in the user's cache, until one of them changes."""

import hashlib
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from lmact.core import digest
from lmact.results.folder import RunFolder
from lmact.results.schema import Summary
from lmact.system import cache_dir, write_atomically

# Within one tick of a file system's clock, a file can change again and keep its times.
_SETTLING_SECONDS = 2.0


@cache
def code_digest() -> str:
    """Changes with any edit of lmact, so that nothing worked out by other code is used."""
    hashed = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        hashed.update(path.read_bytes())
    return hashed.hexdigest()


def fingerprint(folder: RunFolder) -> str | None:
    """Changes with any journal or other record of the run. None while they are changing.

    It includes the time of a file's last change, which copying and `touch` cannot set back.
    """
    try:
        files = sorted(
            (entry.name, entry.stat())
            for path in (folder.path, folder.path / "episodes")
            if path.is_dir()
            for entry in os.scandir(path)
            if entry.name.endswith((".json", ".jsonl", ".yaml")) and entry.name[0] != "."
        )
    except OSError:
        return None
    if any(stat.st_ctime > time.time() - _SETTLING_SECONDS for _, stat in files):
        return None
    marks = [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in files]
    return digest([code_digest(), str(folder.path), marks])


def remembered(
    folder: RunFolder, read: Callable[[RunFolder], tuple[Summary, list[str]]]
) -> tuple[Summary, list[str]]:
    """What `read` gives: the run's summary, and the warnings to log. An error is not kept."""
    # Taken first, so that what is written during the reading makes it stale.
    key = fingerprint(folder)
    if (known := _recall(folder, key)) is None:
        known = read(folder)
        if key:
            with suppress(OSError):
                write_atomically(_path(folder), json.dumps({key: known}))
    summary, warnings = known
    return summary, warnings


def is_remembered(folder: RunFolder) -> bool:
    return _recall(folder, fingerprint(folder)) is not None


def _recall(folder: RunFolder, key: str | None) -> Any:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return json.loads(_path(folder).read_bytes())[key]
    return None


def _path(folder: RunFolder) -> Path:
    return cache_dir() / "summaries" / f"{digest(str(folder.path.absolute()))}.json"
