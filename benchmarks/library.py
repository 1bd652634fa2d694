"""What `lmact.evaluate` adds to one free episode."""

import asyncio
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from statistics import median

import lmact
from benchmarks.measuring import Row
from lmact.launch.preparing import playable
from lmact.run.rollout import Rollout
from tests.support.jobs import specs

_ROUNDS = 9


def library(tasks=("tic_tac_toe", "grid_world", "chess", "cheetah", "phoenix")) -> Iterator[Row]:
    """The floor is the bare rollout of the same episode, which stores and checks nothing."""
    for task in tasks:
        # The first round imports and loads what every later one finds.
        rounds = [(_evaluated(task, seed), _rolled_out(task, seed)) for seed in range(_ROUNDS + 1)]
        whole, bare = (1000 * median(each) for each in zip(*rounds[1:], strict=True))
        figure = f"{whole / bare:.1f}x ({whole:.0f} ms; the rollout alone {bare:.1f} ms)"
        yield Row(f"one random episode through evaluate, {task}", figure, "2x", whole <= 2 * bare)


def _evaluated(task: str, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"output_dir": folder, "wandb": {"mode": "disabled"}, "diagnose": False}
        started = time.process_time()
        lmact.evaluate(task=task, episodes=1, seed=seed, **quiet)
        return time.process_time() - started


def _rolled_out(task: str, seed: int) -> float:
    async def play(spec) -> None:
        with closing(Rollout(spec, 0)) as rollout:
            async for _ in rollout.run(rollout.actor()):
                pass

    with playable(specs(f"task={task} seed={seed}")[0]) as spec:
        started = time.process_time()
        asyncio.run(play(spec))
        return time.process_time() - started
