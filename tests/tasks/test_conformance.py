"""One suite for every built-in task, and what each shipped pool must be."""

import subprocess
import sys
import weakref

import pytest

import lmact
from lmact.config.making import make_task
from lmact.demos.scripts import ScriptedPool
from lmact.demos.sources import SHIPPED_POOLS, shipped_pool_path
from tests.support.running import ROOT, quiet

# The pool's size, and the bounds of random play's mean and of the pool's.
TARGETS = {
    "tic_tac_toe": (1000, (0.005, 0.185), (0.817, 0.897)),
    "grid_world": (1000, (0.089, 0.159), (1, 1)),
    "chess": (1000, (-1, -0.97), (0.99, 1)),
    "crossword": (1000, (0, 0.05), (10, 25)),
    "cheetah": (1000, (0.2, 0.6), (37.4, 100)),
    "phoenix": (256, (70, 115), (460, 10_000)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_conformance(name):
    lmact.check_task(name)


@pytest.mark.parametrize("name", TARGETS)
def test_the_shipped_pool_is_full_distinct_strong_and_replays(name):
    task, (size, chance, expert) = make_task(name), TARGETS[name]
    pool = ScriptedPool(shipped_pool_path(task), task, task.resolve_modality(None))
    scores = [script.score for script in pool.scripts]
    assert len({script.start for script in pool.scripts}) == len(pool) == size
    assert pool.baselines.expert == pytest.approx(sum(scores) / size) and min(scores) >= 0
    assert expert[0] <= pool.baselines.expert <= expert[1]
    assert chance[0] <= pool.baselines.random <= chance[1]
    starts = task.evaluation_starts()
    assert not {script.start for script in pool.scripts} & set(starts[:100])
    for modality in task.modalities:
        shown = ScriptedPool(pool.path, task, modality)
        for index in (0, size // 2, size - 1):
            rewards = [step.reward for step in shown.demonstration(index).steps]
            assert sum(rewards) == pytest.approx(scores[index], abs=task.reward_tolerance)


@pytest.mark.parametrize("name", TARGETS)
def test_a_finished_environment_is_freed_at_once(name):
    env = lmact.make_env(name)
    env.reset(seed=0)
    env.step(env.action_space.sample())
    gone = weakref.ref(env)
    env.task.shut_down()
    del env
    assert gone() is None


def test_shipped_data_stays_under_15_mb():
    files = [path for path in SHIPPED_POOLS.parents[1].rglob("*") if path.suffix != ".pyc"]
    assert sum(path.stat().st_size for path in files if path.is_file()) < 15_000_000


def test_an_illegal_action_sent_straight_to_an_environment_forfeits():
    env = lmact.make_env("Tic-Tac-Toe", modality="TXT")
    env.reset(seed=0)
    assert env.step("z9")[1:] == (-1, True, False, {"illegal": True})


@pytest.mark.slow
def test_a_text_baseline_needs_no_engine_and_imports_no_heavy_library(tmp_path):
    heavy = {"litellm", "mujoco", "ale_py", "torch", "wandb", "matplotlib", "chess"}
    script = (
        f"import sys, lmact; lmact.evaluate({['episodes=1', *quiet(tmp_path)]})\n"
        f"print(*{heavy} & set(sys.modules))"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout.strip()) == (0, "")
