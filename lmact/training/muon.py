"""Muon for an adapter's matrices, with the strongest directions of each layer's input damped.

Muon (Jordan and others, 2024) takes equally large steps in all the directions of a matrix's
gradient. A layer's input is ruled by a few directions that all tokens share. Damping them lets
the rate be high enough for the weak ones, which tell tokens apart.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from lmact.core import derive_seed

_MOMENTUM = 0.9
_DAMPED_DIRECTIONS = 64
_ROWS_PER_PASS = 512
# The size of a step's entries, as a share of the rate. Adam's are about as large.
_STEP_SIZE = 0.2


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Sequence[Any]) -> None:
        super().__init__(weights, {"lr": 0.0})
        # For a matrix that reads a layer's input: directions, and the share taken off each.
        self._damping: dict[Any, tuple[Any, Any]] = {}

    @torch.no_grad()
    def calibrate(self, model: Any, read: Callable[[], None], seed: int) -> None:
        """Finds the directions while `read` runs the new `model`, and damps its first weights."""
        inputs: dict[Any, list[Any]] = defaultdict(list)

        def note(layer: Any, arguments: tuple[Any, ...]) -> None:
            rows = arguments[0].flatten(end_dim=-2)
            inputs[layer.weight].append(rows[:: len(rows) // _ROWS_PER_PASS + 1].float().cpu())

        layers = [each for name, each in model.named_modules() if name.endswith("lora_A.default")]
        hooks = [layer.register_forward_pre_hook(note) for layer in layers]
        read()
        for hook in hooks:
            hook.remove()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(seed, "directions"))
            for weight, parts in inputs.items():
                rows = torch.cat(parts)
                if count := min(_DAMPED_DIRECTIONS, min(rows.shape) // 4):
                    _, sizes, directions = torch.svd_lowrank(rows, q=count, niter=1)
                    # The first layer's input spans only as many directions as there are tokens.
                    kept = sizes > 1e-5 * sizes[0]
                    shares = 1 - sizes[kept][-1:] / sizes[kept]
                    self._damping[weight] = directions[:, kept].to(weight), shares.to(weight)
                    weight.copy_(self._damped(weight, weight))

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in (each for each in group["params"] if each.grad is not None):
            gradient = self._damped(weight, weight.grad)
            mean = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            mean.lerp_(gradient, 1 - _MOMENTUM)
            update = self._damped(weight, _orthogonal(gradient.lerp(mean, _MOMENTUM)))
            weight.sub_(update, alpha=group["lr"] * _STEP_SIZE * math.sqrt(max(weight.shape)))

    def _damped(self, weight: Any, matrix: Any) -> Any:
        if weight not in self._damping:
            return matrix
        directions, shares = self._damping[weight]
        return matrix - (matrix @ directions * shares) @ directions.T


def _orthogonal(matrix: Any) -> Any:
    """The matrix with its singular values at 1. One side is only as long as the adapter's rank."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-20)
    # Not every accelerator has eigh.
    values, vectors = torch.linalg.eigh((matrix @ matrix.T).cpu())
    root = (vectors * (values.clamp(min=0) + 1e-6).rsqrt()) @ vectors.T
    return root.to(matrix) @ matrix
