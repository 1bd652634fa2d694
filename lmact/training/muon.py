"""The Muon optimiser (Jordan and others, 2024), for the thin matrices of an adapter.

It takes equally large steps in all the directions of a matrix's gradient. torch's own works in
16 bits, which most processors emulate slowly.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

_MOMENTUM = 0.9
# The size of a step's entries, as a share of the rate. Adam's are about as large.
_STEP_SIZE = 0.2


class Muon(torch.optim.Optimizer):  # type: ignore[misc]
    def __init__(self, weights: Sequence[Any]) -> None:
        super().__init__(weights, {"lr": 0.0})

    def step(self) -> None:
        (group,) = self.param_groups
        for weight in (each for each in group["params"] if each.grad is not None):
            mean = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            mean.lerp_(weight.grad, 1 - _MOMENTUM)
            update = _orthogonal(weight.grad.lerp(mean, _MOMENTUM))
            weight.data.sub_(update, alpha=group["lr"] * _STEP_SIZE * math.sqrt(max(weight.shape)))


def _orthogonal(matrix: Any) -> Any:
    """The matrix with its singular values at 1. One side is only as long as the adapter's rank."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-20)
    # Not every accelerator has eigh.
    values, vectors = torch.linalg.eigh((matrix @ matrix.T).cpu())
    root = (vectors * (values.clamp(min=0) + 1e-6).rsqrt()) @ vectors.T
    return root.to(matrix) @ matrix
