"""Trains the cheetah's expert by proximal policy optimisation (Schulman et al., 2017).

    python -m scripts.train_cheetah [--iterations N] [--output FILE]

MuJoCo runs on every core, and the networks on a GPU if there is one. It needs the `hf` extra, and
replaces the package's weights every 25 iterations unless `--output` is given.

The shipped weights are the checkpoint after 325 of the 400 iterations, which took 8 minutes on an
H100 with 16 cores. Training does not repeat bit for bit, and new weights need a new pool.
"""

import argparse
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from lmact.core import random_stream
from lmact.tasks.cheetah import physics
from lmact.tasks.cheetah.expert import SHIPPED_WEIGHTS, Layer, write_layers
from lmact.tasks.cheetah.task import Cheetah

_STEPS = Cheetah().max_steps
_STARTS = 4096
_EPOCHS = 5
_MINIBATCHES = 16
_LEARNING_RATE = 1e-3
_DISCOUNT = 0.995
_TRACE_DECAY = 0.95
_CLIP = 0.2
# The exploration noise falls from the first to the second.
_NOISE = (0.9, 0.15)
# A mean far outside the motors' range would never be explored away from.
_OVERSHOOT, _OVERSHOOT_COST = 1.3, 0.01
# Typical sizes of the observation's numbers in a run.
_SCALE = (0.1, 0.2, *[0.4] * 6, 3.0, 0.7, 1.5, *[8.0] * 6)
_VALUE_SCALE = 10.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Episodes:
    """Indexed by step, then by episode."""

    inputs: Tensor
    actions: Tensor
    rewards: Tensor


class _ParallelCheetahs:
    """Many cheetahs that run side by side, from starts that neither pool nor evaluation uses."""

    def __init__(self, size: int, seed: int, device: torch.device) -> None:
        self._starts = np.array(
            [physics.settled_state(random_stream("cheetah", "training", i)) for i in range(_STARTS)]
        )
        # The starts came first, as they import MuJoCo without OpenGL.
        from mujoco.batch import Batch

        self._batch = Batch(physics.model(), size)
        self._speeds = self._batch.bind("sensordata")[:, 0]
        self._rng = np.random.default_rng(seed)
        self._scale = torch.tensor(_SCALE, device=device)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def run(self, actor: nn.Sequential, noise: float) -> _Episodes:
        batch, device = self._batch, self._scale.device
        batch.reset()
        starts = self._rng.choice(self._starts, batch.nsim)
        batch.qpos[:, 1:], batch.qvel[:] = np.split(starts, [physics.POSITIONS], axis=1)
        inputs, actions, speeds = [], [], []
        for _ in range(_STEPS):
            state = np.concatenate((batch.qpos[:, 1:], batch.qvel), axis=1, dtype=np.float32)
            inputs.append(torch.from_numpy(state).to(device) / self._scale)
            mean = actor(inputs[-1])
            actions.append(mean + noise * torch.randn_like(mean))
            batch.ctrl[:] = actions[-1].clamp(-1, 1).cpu().numpy()
            batch.step(stage=physics.engine().mjtStage.mjSTAGE_VEL.value)
            speeds.append(self._speeds.astype(np.float32))
        rewards = torch.from_numpy(np.array(speeds)).to(device) / physics.FULL_REWARD_SPEED
        return _Episodes(torch.stack(inputs), torch.stack(actions), rewards.clamp(0, 1))


def _network(inputs: int, width: int, outputs: int, activation: type[nn.Module]) -> nn.Sequential:
    network = nn.Sequential(
        *(nn.Linear(inputs, width), activation()),
        *(nn.Linear(width, width), activation()),
        *(nn.Linear(width, width), activation()),
        nn.Linear(width, outputs),
    )
    for layer in network[::2]:
        nn.init.orthogonal_(layer.weight, 0.01 if layer is network[-1] else 1.0)
        nn.init.zeros_(layer.bias)
    return network


def _advantages(rewards: Tensor, values: Tensor) -> Tensor:
    """Generalised advantage estimates. Nothing is earned after the last step."""
    advantages = rewards - values
    advantages[:-1] += _DISCOUNT * values[1:]
    for step in reversed(range(_STEPS - 1)):
        advantages[step] += _DISCOUNT * _TRACE_DECAY * advantages[step + 1]
    return advantages


def _improve(
    actor: nn.Sequential,
    critic: nn.Sequential,
    optimiser: torch.optim.Optimizer,
    episodes: _Episodes,
    noise: float,
) -> None:
    # The critic is told the time, on which the value depends. The actor is not.
    clock = torch.linspace(-2, 2, _STEPS, device=episodes.inputs.device)
    clock = clock[:, None, None].expand(*episodes.rewards.shape, 1)
    timed = torch.cat((episodes.inputs, clock), dim=-1).flatten(0, 1)
    inputs, actions = episodes.inputs.flatten(0, 1), episodes.actions.flatten(0, 1)

    def log_density(means: Tensor, chosen: Tensor) -> Tensor:
        return -((chosen - means) / noise).square().sum(-1) / 2

    with torch.no_grad():
        values = _VALUE_SCALE * critic(timed).view_as(episodes.rewards)
        advantages = _advantages(episodes.rewards, values).flatten()
        targets = (advantages + values.flatten()) / _VALUE_SCALE
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        before = log_density(actor(inputs), actions)
    for _ in range(_EPOCHS):
        for rows in torch.randperm(len(inputs), device=inputs.device).chunk(_MINIBATCHES):
            means, gain = actor(inputs[rows]), advantages[rows]
            ratio = (log_density(means, actions[rows]) - before[rows]).exp()
            loss = -torch.minimum(ratio * gain, ratio.clamp(1 - _CLIP, 1 + _CLIP) * gain).mean()
            loss += _OVERSHOOT_COST * (means.abs() - _OVERSHOOT).relu().square().sum(-1).mean()
            loss += (critic(timed[rows])[:, 0] - targets[rows]).square().mean()
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(actor.parameters(), 1.0)
            optimiser.step()


def _layers(actor: nn.Sequential) -> list[Layer]:
    """The actor's weights, with the inputs' scale folded into the first layer."""
    layers = [(each.weight.numpy(force=True), each.bias.numpy(force=True)) for each in actor[::2]]
    return [(layers[0][0] / np.array(_SCALE, np.float32), layers[0][1]), *layers[1:]]


def train(output: Path, *, iterations: int, episodes: int, seed: int) -> None:
    torch.manual_seed(seed)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    actor = _network(len(_SCALE), 128, physics.MOTORS, nn.Tanh).to(device)
    critic = _network(len(_SCALE) + 1, 512, 1, nn.SiLU).to(device)
    optimiser = torch.optim.Adam([*actor.parameters(), *critic.parameters()], fused=True)
    cheetahs = _ParallelCheetahs(episodes, seed, device)
    for iteration in range(iterations):
        done = iteration / iterations
        noise = _NOISE[0] + done * (_NOISE[1] - _NOISE[0])
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - done)
        _improve(actor, critic, optimiser, cheetahs.run(actor, noise), noise)
        if (iterations - 1 - iteration) % 25 == 0:
            score = cheetahs.run(actor, 0.0).rewards.sum(0).mean().item()
            _log.info("iteration %d of %d: mean return %.2f", iteration + 1, iterations, score)
            write_layers(output, _layers(actor))


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains the cheetah's expert.")
    parser.add_argument("--output", type=Path, default=SHIPPED_WEIGHTS)
    parser.add_argument("--iterations", type=int, default=400)
    parser.add_argument("--episodes", type=int, default=2048, help="in each iteration")
    parser.add_argument("--seed", type=int, default=0)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    train(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
