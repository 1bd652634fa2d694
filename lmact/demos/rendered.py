"""Keeps rendered demonstrations, so that a sweep renders each one once."""

from lmact.core import Demonstration
from lmact.demos.pool import Pool

_Key = tuple[str, str]
_kept: dict[_Key, dict[int, Demonstration]] = {}


def rendered(pool: Pool, modality: str, index: int) -> Demonstration:
    """Only the pool last used is kept, which bounds the memory of a sweep over many tasks."""
    key = (pool.digest, modality)
    if key not in _kept:
        _kept.clear()
    demonstrations = _kept.setdefault(key, {})
    if index not in demonstrations:
        demonstrations[index] = pool.demonstration(index)
    return demonstrations[index]
