"""dm_control's cheetah model, stepped by MuJoCo exactly as `dm_control.suite` steps it.

Importing the suite takes seconds and each of its environments compiles the model again, so only
its model file is used. A test checks that the two give the same numbers.
"""

import importlib.util
import os
import random
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lmact.errors import LmactError

# Every position but the horizontal one, then every velocity.
State: TypeAlias = NDArray[np.float64]

POSITIONS = 8
VELOCITIES = 9
MOTORS = 6
FULL_REWARD_SPEED = 10.0
_SETTLING_STEPS = 200
# The default of 13 MB takes a millisecond to allocate, and a cheetah needs a few kilobytes.
_ARENA_BYTES = 1 << 19


@cache
def engine() -> Any:
    """The `mujoco` module, without OpenGL unless the user has asked for it."""
    backend = os.environ.setdefault("MUJOCO_GL", "disable")
    try:
        import mujoco
    # A missing OpenGL library surfaces as any of these.
    except (ImportError, AttributeError, OSError, RuntimeError) as error:
        fix = "pip install mujoco" if backend == "disable" else "unset MUJOCO_GL"
        raise LmactError(f"MuJoCo does not load ({error}). Run: {fix}") from None
    return mujoco


@cache
def model() -> Any:
    mujoco = engine()
    package = importlib.util.find_spec("dm_control")
    if package is None or not package.submodule_search_locations:
        raise LmactError(
            "The cheetah's model is a file of dm-control, whose own dependencies lmact does not "
            "need. Run: pip install --no-deps dm-control"
        )
    path = Path(package.submodule_search_locations[0], "suite", "cheetah.xml")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*deprecated")
        spec = mujoco.MjSpec.from_file(str(path))
        spec.memory = _ARENA_BYTES
        return spec.compile()


class Simulation:
    def __init__(self, state: State) -> None:
        self._mujoco, self._model = engine(), model()
        self._data = self._mujoco.MjData(self._model)
        self._data.qpos[1:] = state[:POSITIONS]
        self._data.qvel[:] = state[POSITIONS:]
        self._mujoco.mj_forward(self._model, self._data)

    def state(self) -> State:
        return np.concatenate((self._data.qpos[1:], self._data.qvel))

    def step(self, torques: Sequence[float]) -> float:
        """Advances 10 ms and returns the reward."""
        self._data.ctrl[:] = torques
        # The halves of a step in this order leave the speed sensor at the new state.
        self._mujoco.mj_step2(self._model, self._data)
        self._mujoco.mj_step1(self._model, self._data)
        return min(max(float(self._data.sensordata[0]) / FULL_REWARD_SPEED, 0.0), 1.0)


def settled_state(rng: random.Random) -> State:
    """The suite's start: random joint angles, then two seconds in which the body comes to rest."""
    mujoco, cheetah = engine(), model()
    data = mujoco.MjData(cheetah)
    mujoco.mj_forward(cheetah, data)
    limited = cheetah.jnt_limited == 1
    data.qpos[limited] = [rng.uniform(low, high) for low, high in cheetah.jnt_range[limited]]
    # As in the suite, the first step still feels the forces of the upright pose.
    mujoco.mj_step2(cheetah, data)
    mujoco.mj_step(cheetah, data, _SETTLING_STEPS - 1)
    return np.concatenate((data.qpos[1:], data.qvel))
