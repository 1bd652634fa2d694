"""Gives an environment its own seeded states of the global `random`, `np.random` and torch."""

import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from lmact.core import derive_seed

_lock = threading.RLock()
_in_use = False


class _Generator(NamedTuple):
    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    seed: Callable[[int], object]


def _numpy_state() -> Any:
    state: Any = np.random.get_state(legacy=False)
    if "key" in state["state"]:
        # NumPy sets a list several times faster than an array.
        state["state"]["key"] = state["state"]["key"].tolist()
    return state


def _generators() -> dict[str, _Generator]:
    generators = {
        "random": _Generator(random.getstate, random.setstate, random.seed),
        "numpy": _Generator(_numpy_state, np.random.set_state, np.random.seed),
    }
    # Importing torch takes seconds, and an environment that uses it has done so.
    torch: Any = sys.modules.get("torch")
    if hasattr(torch, "get_rng_state"):
        seed = torch.default_generator.manual_seed
        generators["torch"] = _Generator(torch.get_rng_state, torch.set_rng_state, seed)
    return generators


class GlobalRandom:
    """States of the global generators that are seeded by `labels`, and go on from use to use."""

    def __init__(self, *labels: object) -> None:
        self._labels = labels
        self._states: dict[str, Any] = {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Puts the caller's states back afterwards. Within another use it changes nothing."""
        global _in_use
        with _lock:
            if _in_use:
                yield
                return
            generators = _generators()
            callers = {name: generator.get_state() for name, generator in generators.items()}
            try:
                _in_use = True
                for name, generator in generators.items():
                    if name in self._states:
                        generator.set_state(self._states[name])
                    else:
                        generator.seed(derive_seed(*self._labels, name) % 2**32)
                yield
            finally:
                _in_use = False
                for name, generator in generators.items():
                    self._states[name] = generator.get_state()
                    generator.set_state(callers[name])
