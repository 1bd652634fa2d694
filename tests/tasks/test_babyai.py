"""The real minigrid engine and its bot."""

import random

import gymnasium
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lmact
from lmact.errors import LmactError
from lmact.tasks.babyai import BabyAI
from lmact.tasks.babyai.engine import ACTIONS, open_level
from tests.support.extras import hide, needs
from tests.support.running import evaluate, sweep

minigrid = needs("needs the babyai extra", module="minigrid")


def test_without_the_extra_it_names_the_install_command(monkeypatch):
    hide(monkeypatch, "minigrid")
    with pytest.raises(LmactError, match=r'pip install "\.\[babyai\]"'):
        lmact.make_env("babyai")


@minigrid
class TestOnTheEngine:
    def test_conformance(self, monkeypatch):
        monkeypatch.setattr("lmact.tasks.babyai.task._STARTS", 40)
        monkeypatch.setattr(BabyAI, "pool_size", 40)
        lmact.check_task("babyai", level="GoToRedBall")

    def test_a_level_is_named_with_or_without_its_id(self):
        assert BabyAI(level="BabyAI-PickupLoc-v0") == BabyAI(level="PickupLoc")
        with pytest.raises(LmactError, match=r"no level 'GoToLokal'.*GoToLocal"):
            lmact.make_env("babyai", level="GoToLokal")

    @settings(max_examples=15)
    @given(st.integers(0, 10**6), st.lists(st.sampled_from(ACTIONS), max_size=20))
    def test_it_plays_as_minigrid_does_and_tells_what_lies_ahead(self, seed, actions):
        env = lmact.make_env("babyai")
        env.reset(options={"start": f"seed {seed}"})
        theirs = gymnasium.make("BabyAI-GoToLocal-v0").unwrapped
        theirs.reset(seed=seed)
        for action in actions:
            text, reward, over, *_ = env.step(action)
            _, their_reward, their_over, *_ = theirs.step(theirs.actions[action])
            assert (reward, over) == (pytest.approx(their_reward, abs=1e-6), their_over)
            mission, _, walls, objects = (line.split(": ")[1] for line in text.splitlines())
            ahead = theirs.grid.get(*theirs.front_pos)
            told = [each for each in objects.split("; ") if each.split()[2:] == ["1", "ahead"]]
            told += ["grey wall 1 ahead"] * ("1 ahead" in walls.split("; "))
            assert told == ([f"{ahead.color} {ahead.type} 1 ahead"] if ahead else [])
            assert mission == theirs.mission
            if over:
                break

    def test_left_and_right_are_the_agents_own(self):
        env = lmact.make_env("babyai")
        text, _ = env.reset(options={"start": "seed 1"})
        engine = open_level("GoToLocal", 1)
        beside = [each.split() for each in text.rpartition(": ")[2].split("; ")]
        assert any("left" in words or "right" in words for words in beside)
        for colour, kind, *place in beside:
            counts = dict(zip(place[1::2], map(int, place[::2]), strict=True))
            right = counts.get("right", 0) - counts.get("left", 0)
            at = engine.agent_pos + counts.get("ahead", 0) * engine.dir_vec
            found = engine.grid.get(*(at + right * engine.right_vec))
            assert (found.color, found.type) == (colour, kind)

    @pytest.mark.parametrize("level", ["GoToLocal", "PickupLoc", "Open"])
    def test_the_bot_finishes_after_another_player_has_turned_about(self, level):
        env, rng = BabyAI(level=level).make_env("text", 600), random.Random(0)
        env.reset(options={"start": "seed 3"})
        for action in ("left", "left", "forward", "right"):
            env.advance(action)
        over = False
        while not over:
            reward, terminated, truncated, _ = env.advance(env.expert_action(rng))
            over = terminated or truncated
        assert reward > 0 and env.success

    def test_the_shipped_pool_is_shown_in_both_modalities(self, tmp_path):
        runs = sweep(tmp_path, "task=babyai modality=all model=expert,blind shots=1 episodes=3")
        assert [run["status"] for run in runs] == ["complete"] * 4
        experts = [run for run in runs if run["model"] == "expert"]
        assert [run["success_rate"] for run in experts] == [1, 1]
        assert experts[0]["baselines"]["random"] < 0.3 < 0.9 < experts[0]["baselines"]["expert"]

    def test_a_level_that_the_bot_cannot_solve_runs_without_demonstrations(self, tmp_path):
        words = "task=babyai task.level=KeyInBox episodes=1 max_steps=2"
        assert evaluate(tmp_path, words)["status"] == "complete"
        assert evaluate(tmp_path, words, "model=nearest shots=1")["status"] == "skipped"
