"""Writes lmact/demos/pools/means.json: python -m benchmarks.means [TASK ...]"""

import json
import sys
from collections.abc import Callable
from statistics import fmean

import numpy as np

from lmact.config.making import make_env
from lmact.core import derive_seed, random_stream
from lmact.demos.means import TABLE
from lmact.demos.scripts import Script, ScriptedPool
from lmact.demos.sources import shipped_pool_path
from lmact.tasks.base import Task
from lmact.tasks.env import TaskEnv
from lmact.tasks.grid_world import GridWorld
from lmact.tasks.grid_world.grid import MOVES, Grid, parse_grid
from lmact.tasks.tic_tac_toe import TicTacToe, random_play_value

TASKS = ("tic_tac_toe", "grid_world", "chess", "crossword", "cheetah", "phoenix")
# Those on which a replay of one demonstration scores well above random play.
_WITH_BLIND = ("cheetah", "phoenix")
_EPISODES = 256


def exact_random_means(task: Task) -> list[float] | None:
    """Over all evaluation starts, within 1, 2, ... steps."""
    starts = task.evaluation_starts()
    if isinstance(task, TicTacToe):
        steps = range(1, task.max_steps + 1)
        return [fmean(random_play_value(start, n) for start in starts) for n in steps]
    if isinstance(task, GridWorld):
        return _random_walks([parse_grid(start, task.size) for start in starts], task.max_steps)
    return None


def _random_walks(grids: list[Grid], steps: int) -> list[float]:
    """The chance of having reached the target, in a grid without obstacles."""
    size = grids[0].size
    cells = [(row, column) for row in range(1, size - 1) for column in range(1, size - 1)]
    index = {cell: number for number, cell in enumerate(cells)}
    after = [[index[Grid(size, cell, cell).moved(move).player] for cell in cells] for move in MOVES]
    pairs = tuple(np.array([(index[grid.player], index[grid.target]) for grid in grids]).T)
    reached, means = np.eye(len(cells)), []
    for _ in range(steps):
        reached = reached[after].mean(axis=0)
        np.fill_diagonal(reached, 1)
        means.append(float(reached[pairs].mean()))
    return means


def _returns(env: TaskEnv, act: Callable[[], str]) -> np.ndarray:
    rewards, over = np.zeros(env.max_steps), False
    while not over:
        step = env.steps_taken
        rewards[step], terminated, truncated, _ = env.advance(act())
        over = terminated or truncated
    return rewards.cumsum()


def _entry(name: str) -> dict[str, object]:
    task = make_env(name).unwrapped.task
    modality, starts = task.resolve_modality(None), task.evaluation_starts()
    pool = ScriptedPool(shipped_pool_path(task), task, modality)
    exact = exact_random_means(task)

    def play(kind: str, script: Script, number: int) -> np.ndarray:
        if kind == "expert":
            env.reset(seed=script.seed, options={"start": script.start, "replies": script.replies})
        else:
            env.reset(seed=derive_seed("random", number), options={"start": starts[number]})
        rng, actions = random_stream("means", number), iter(script.actions * (kind != "random"))
        return _returns(env, lambda: next(actions, None) or env.legal_actions().sample(rng))

    kinds = ["random"] * (not exact) + ["expert"] + ["blind"] * (name in _WITH_BLIND)
    means = {"random": exact}
    with task.make_env(modality, task.max_steps) as env:
        for kind in kinds:
            scripts = pool.scripts if exact else pool.scripts[:_EPISODES]
            returns = [play(kind, script, number) for number, script in enumerate(scripts)]
            means[kind] = np.mean(returns, axis=0).round(4).tolist()
    task.shut_down()
    return {"task": task.identity(), "pool": pool.digest, "exact": bool(exact), "means": means}


if __name__ == "__main__":
    names = sys.argv[1:] or TASKS
    kept = [each for each in json.loads(TABLE.read_text()) if each["task"]["name"] not in names]
    entries = sorted([*kept, *map(_entry, names)], key=lambda each: each["task"]["name"])
    TABLE.write_text("[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n")
