"""Datasets recorded with Minari's own collector."""

import warnings
from pathlib import Path

import gymnasium
import pytest


def record(folder, env, choose, seeds, steps=None, **collector) -> Path:
    """Returns the dataset's folder. `steps` stops each episode early."""
    import minari

    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setenv("MINARI_DATASETS_PATH", str(folder))
        with minari.DataCollector(env, **collector) as recorder:
            for seed in seeds:
                observation, _ = recorder.reset(seed=seed)
                for _ in range(steps or 10_000):
                    observation, _, terminated, truncated, _ = recorder.step(choose(observation))
                    if terminated or truncated:
                        break
            recorder.create_dataset("recorded-v0")
    return Path(folder, "recorded-v0")


def balance(observation):
    _, _, angle, spin = observation
    return int(angle + 0.5 * spin > 0)


def record_cartpole(folder, seeds=range(8), **collector) -> Path:
    """Episodes of CartPole-v1, limited to 50 steps, each of which scores 50."""
    env = gymnasium.make("CartPole-v1", max_episode_steps=50)
    return record(folder, env, balance, seeds, **collector)
