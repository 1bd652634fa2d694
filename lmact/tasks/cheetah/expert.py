"""The cheetah's expert: a small network from the observation to the six torques."""

import io
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from lmact.errors import LmactError
from lmact.system import write_atomically
from lmact.tasks.cheetah.physics import State

# A weight matrix (outputs by inputs) and a bias.
Layer: TypeAlias = tuple[NDArray[np.floating], NDArray[np.floating]]

SHIPPED_WEIGHTS = Path(__file__).with_name("expert.npz")
_FORMAT_VERSION = 1


def torques(layers: Sequence[Layer], state: State) -> NDArray[np.float64]:
    values = state
    for weight, bias in layers[:-1]:
        values = np.tanh(weight @ values + bias)
    weight, bias = layers[-1]
    return np.clip(weight @ values + bias, -1.0, 1.0)


def write_layers(path: Path, layers: Sequence[Layer]) -> None:
    arrays = {"format_version": np.array(_FORMAT_VERSION), "layers": np.array(len(layers))}
    for index, (weight, bias) in enumerate(layers):
        arrays |= {f"weight{index}": weight, f"bias{index}": bias}
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **arrays)
    write_atomically(path, content.getvalue())


def read_layers(path: Path) -> list[Layer]:
    with np.load(path, allow_pickle=False) as file:
        if file["format_version"] != _FORMAT_VERSION:
            raise LmactError(f"{path} was written by another release of lmact. Reinstall lmact.")
        # In double precision, processors agree far beyond the three decimals of an action.
        return [
            (file[f"weight{index}"].astype(np.float64), file[f"bias{index}"].astype(np.float64))
            for index in range(file["layers"])
        ]


@cache
def shipped_layers() -> list[Layer]:
    return read_layers(SHIPPED_WEIGHTS)
