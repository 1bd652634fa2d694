"""Keeps what is slow to learn about a user's files, in the user's cache."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from lmact import __version__
from lmact.core import digest
from lmact.files import cache_dir, write_atomically


def stamp(paths: Iterable[Path]) -> str:
    """Changes whenever one of the files is written, replaced or moved."""
    stats = ((str(path), path.stat()) for path in paths)
    return digest([(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats])


def remembered(key: Any, learn: Callable[[], Any]) -> Any:
    """What `learn` gave when this key was last seen. Both are JSON data."""
    path = cache_dir() / "imported" / f"{digest([__version__, key])}.json"
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    text = json.dumps(learn())
    # A cache that cannot be written only costs time.
    with suppress(OSError):
        write_atomically(path, text)
    return json.loads(text)
