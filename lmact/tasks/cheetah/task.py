"""The cheetah's observations, actions and starts."""

import json
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from lmact.core import Observation, random_stream
from lmact.errors import LmactError
from lmact.tasks.actions import BoxActions, format_numbers, parse_numbers
from lmact.tasks.base import ArchiveLayout, Layout, LazyStarts, Task
from lmact.tasks.cheetah import expert, physics
from lmact.tasks.cheetah.physics import MOTORS, POSITIONS, VELOCITIES, State
from lmact.tasks.env import TaskEnv

_ACTIONS = BoxActions((-1.0,) * MOTORS, (1.0,) * MOTORS)
_EVALUATION_STARTS = 1000
_POOL_STARTS = 1000
_LONGEST_OBSERVATION = 10_000
# A start beyond these would make the simulation blow up.
_LARGEST_START = np.array([10.0] * POSITIONS + [100.0] * VELOCITIES)
# About the standard deviation of each number in the pool, so that all count alike in a distance.
_SPREAD = np.array([0.03, 0.06, *[0.35] * 6, 2.4, 0.6, 1.1, 7.4, 10.8, 11.0, 6.5, 7.8, 6.6])
_OBSERVATION_TOLERANCE = 1e-4
# Further from the expert than one motor at full torque the wrong way.
_BLUNDER_DISTANCE = 2.0


def _format(state: State) -> str:
    return str({"position": state[:POSITIONS].tolist(), "velocity": state[POSITIONS:].tolist()})


def _parse(observation: Observation) -> State:
    text = str(observation)
    try:
        fields = json.loads(text[:_LONGEST_OBSERVATION].replace("'", '"'), parse_int=float)
        position, velocity = fields["position"], fields["velocity"]
        sized = (len(fields), len(position), len(velocity)) == (2, POSITIONS, VELOCITIES)
        if sized and all(isinstance(x, float) and math.isfinite(x) for x in position + velocity):
            return np.array(position + velocity)
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise LmactError(
        f"A cheetah's state is {{'position': [{POSITIONS} numbers], 'velocity': [{VELOCITIES} "
        f"numbers]}}, not {text[:80]!r}."
    )


def _start(purpose: str, index: int) -> str:
    return _format(physics.settled_state(random_stream("cheetah", purpose, index)))


@cache
def _starts(purpose: str, count: int) -> LazyStarts:
    return LazyStarts(count, partial(_start, purpose))


class CheetahEnv(TaskEnv):
    _simulation: physics.Simulation

    def begin(self, start: str) -> None:
        state = _parse(start)
        if (np.abs(state) > _LARGEST_START).any():
            raise LmactError(
                f"A cheetah starts with positions within ±{_LARGEST_START[0]:g} and velocities "
                f"within ±{_LARGEST_START[-1]:g}, not at {_format(state)}."
            )
        self._simulation = physics.Simulation(state)

    def act(self, action: str) -> tuple[float, bool]:
        return self._simulation.step(_torques(action)), False

    def observe(self) -> str:
        return _format(self._simulation.state())

    def legal_actions(self) -> BoxActions:
        return _ACTIONS

    def expert_action(self, rng: random.Random) -> str:
        return self._expert_action()

    def judge(self, action: str) -> Mapping[str, float]:
        distance = math.dist(_torques(action), _torques(self._expert_action()))
        return {"expert_distance": distance, "blunder": float(distance > _BLUNDER_DISTANCE)}

    def _expert_action(self) -> str:
        return format_numbers(expert.torques(expert.shipped_layers(), self._simulation.state()))


def _torques(legal_action: str) -> list[float]:
    return [float(item) for item in legal_action[1:-1].split(",")]


@dataclass(frozen=True, kw_only=True)
class Cheetah(Task):
    name: str = "cheetah"

    modalities: ClassVar[Mapping[str, Layout]] = {"dict": "line"}
    max_steps = 100
    lists_actions = False
    # Noise of 1e-9 on the starts moves no shipped return by over 3e-6. At 1e-6, 23 of the 1,000
    # move by more than this.
    reward_tolerance = 0.01
    rules = (
        "You control a simulated two-legged cheetah, seen from the side, that should run "
        "forward as fast as it can. `position` holds the torso's height and pitch, then the "
        "angles of the back thigh, shin and foot and of the front thigh, shin and foot. "
        "`velocity` holds the forward speed, then the rates of change of those eight. An "
        "action is a bracketed list of six torques from -1 to 1, one for each joint in that "
        "order, and lasts 0.01 seconds. A step earns a tenth of the forward speed in metres "
        "per second, but at least 0 and at most 1."
    )
    archive = ArchiveLayout(
        folder="dm_control_cheetah_run",
        actions="actions_txt",
        observations={"dict": ("observations_dict",)},
        starts="observations_dict",
    )

    def make_env(self, modality: str, max_steps: int) -> CheetahEnv:
        return CheetahEnv(self, modality, max_steps)

    def evaluation_starts(self) -> Sequence[str]:
        return _starts("evaluation", _EVALUATION_STARTS)

    def pool_starts(self) -> Sequence[str]:
        return _starts("pool", _POOL_STARTS)

    def check(self) -> None:
        physics.model()

    def well_formed(self, action: str) -> bool:
        return parse_numbers(action) is not None

    def features(self, observation: Observation, modality: str) -> NDArray[np.float32]:
        return np.array(_parse(observation) / _SPREAD, np.float32)

    def same_observation(self, recorded: Observation, live: Observation) -> bool:
        if recorded == live:
            return True
        try:
            return bool(np.abs(_parse(recorded) - _parse(live)).max() <= _OBSERVATION_TOLERANCE)
        except LmactError:
            return False
