"""The real games."""

import random
from functools import cache

import numpy as np
import pytest

import lmact
from lmact.demos.scripts import ScriptedPool
from lmact.demos.sources import shipped_pool_path
from lmact.errors import LmactError
from lmact.tasks.procgen import Procgen
from lmact.tasks.procgen import task as procgen_task
from lmact.tasks.procgen.maze import read_maze
from lmact.tasks.procgen.task import GOALS
from tests.support.extras import hide, needs
from tests.support.running import evaluate, sweep

envpool = needs("needs the procgen extra", module="envpool")


def test_without_the_extra_it_names_the_install_command(monkeypatch):
    hide(monkeypatch, "envpool")
    with pytest.raises(LmactError, match=r'pip install "\.\[procgen\]"'):
        lmact.make_env("procgen")


def test_a_game_is_named_in_any_spelling():
    assert Procgen(game="Coin-Run") == Procgen(game="coinrun")
    with pytest.raises(LmactError, match=r"no game 'pong'.*starpilot"):
        Procgen(game="pong")


@pytest.mark.slow
@envpool
class TestOnTheEngine:
    @pytest.mark.parametrize("game", ["maze", "starpilot"])
    def test_conformance(self, game, monkeypatch):
        # Telling all 2,000 mazes apart takes seconds, so it is done for fewer.
        unseen = cache(procgen_task._unseen_mazes.__wrapped__)
        monkeypatch.setattr(procgen_task, "_EVALUATION_LEVELS", 100)
        monkeypatch.setattr(procgen_task, "_POOL_LEVELS", 100)
        monkeypatch.setattr(procgen_task, "_unseen_mazes", unseen)
        monkeypatch.setattr(Procgen, "pool_size", 100)
        lmact.check_task("procgen", game=game)

    @pytest.mark.parametrize("game", GOALS)
    def test_a_level_is_the_same_every_time(self, game):
        def frames(start):
            env, rng = Procgen(game=game).make_env("image", 5), random.Random(0)
            env.reset(options={"start": start})
            return np.array([env.step(env.legal_actions().sample(rng))[0] for _ in range(2)])

        assert (frames("level 1") == frames("level 1")).all()
        assert (frames("level 1") != frames("level 2")).any()

    @pytest.mark.parametrize("difficulty", ["easy", "hard"])
    def test_the_expert_finishes_from_wherever_it_is_left(self, difficulty):
        task, rng = Procgen(difficulty=difficulty), random.Random(0)
        env = task.make_env("image", task.max_steps + 10)
        for start in task.evaluation_starts()[:15]:
            env.reset(options={"start": start})
            reward, over = 0, False
            while not over:
                action = env.expert_action(rng)
                if env.steps_taken < 10:
                    best, action = action, env.legal_actions().sample(rng)
                    assert env.judge(action)["optimal"] == (action == best)
                assert not reward
                reward, terminated, truncated, _ = env.advance(action)
                over = terminated or truncated
            assert reward == 10 and env.success

    def test_the_pool_is_of_solved_mazes_that_no_evaluation_meets(self):
        task = Procgen()
        pool = ScriptedPool(shipped_pool_path(task), task, "image")
        assert [script.score for script in pool.scripts] == [10] * 1000
        shown, met = (
            {read_maze("easy", int(start.split()[1])) for start in starts[:200]}
            for starts in ([script.start for script in pool.scripts], task.evaluation_starts())
        )
        assert len(shown) == 200 and not shown & met
        assert pool.demonstration(999).steps[-1].reward == 10

    def test_success_is_finishing_the_level_whatever_the_score(self, tmp_path):
        expert = evaluate(tmp_path, "task=procgen model=expert episodes=2")
        assert (expert["success_rate"], expert["score_normalized"]) == (1, 1)
        none, one = sweep(
            tmp_path, "task=procgen task.game=chaser shots=0,1 episodes=1 max_steps=30"
        )
        assert none["score_mean"] > 0 == none["success_rate"]
        assert one["status"] == "skipped"
