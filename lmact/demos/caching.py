"""Caches the checks of imported files on disk, and rendered demonstrations in memory."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from lmact.core import Demonstration, digest
from lmact.demos.pool import Pool
from lmact.system import VERSION, cache_dir, write_atomically

_rendered: dict[tuple[str, str], dict[int, Demonstration]] = {}


def stamp(paths: Iterable[Path]) -> str:
    """Changes whenever one of the files is written, replaced or moved."""
    stats = ((str(path), path.stat()) for path in paths)
    return digest([(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats])


def cached_on_disk(key: Any, compute: Callable[[], Any]) -> Any:
    """The result of `compute`, which is called only for a new `key`. Both are JSON data."""
    path = cache_dir() / "imported" / f"{digest([VERSION, key])}.json"
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    text = json.dumps(compute())
    # A cache that cannot be written only costs time.
    with suppress(OSError):
        write_atomically(path, text)
    return json.loads(text)


def cached_demonstration(pool: Pool, look: str, index: int) -> Demonstration:
    """Only the pool last used is kept, which bounds the memory of a sweep over many tasks.

    `look` stands for the task's settings and the modality, which a pool's digest leaves out.
    """
    if pool.keeps_demonstrations:
        return pool.demonstration(index)
    key = (pool.digest, look)
    if key not in _rendered:
        _rendered.clear()
    demonstrations = _rendered.setdefault(key, {})
    if index not in demonstrations:
        demonstrations[index] = pool.demonstration(index)
    return demonstrations[index]
