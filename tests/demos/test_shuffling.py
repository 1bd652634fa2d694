"""Shuffled actions remove the rule, or the setting is skipped."""

from dataclasses import dataclass
from typing import ClassVar

import pytest

import lmact
from lmact.demos.sampling import DemoSettings
from lmact.demos.shuffling import left_by_shuffling
from lmact.demos.sources import open_pool
from tests.support.running import evaluate


class HabitEnv(lmact.TaskEnv):
    def begin(self, start):
        pass

    def act(self, action):
        return 0.0, False

    def observe(self):
        return "here"

    def legal_actions(self):
        return lmact.ListedActions(self.task.fixed_actions)

    def expert_action(self, rng):
        favourites = self.hidden_rule or "a"
        return rng.choice(favourites if rng.random() < self.task.habit else "abcdef")


@dataclass(frozen=True, kw_only=True)
class Habit(lmact.Task):
    name: str = "habit"
    habit: float
    favourites: int = 0

    modalities: ClassVar = {"text": "inline"}
    fixed_actions = tuple("abcdef")
    max_steps = 10
    exact_means = (0, 1)

    def draw_hidden_rule(self, rng):
        return "".join(rng.sample(self.fixed_actions, self.favourites)) or None

    def make_env(self, modality, max_steps):
        return HabitEnv(self, modality, max_steps)

    def evaluation_starts(self):
        return ["start"]

    def pool_starts(self):
        return [str(number) for number in range(20)]


@pytest.mark.slow
@pytest.mark.usefixtures("quick_pools")
@pytest.mark.parametrize(
    ("habit", "favourites", "reason"),
    [
        (0.8, 0, "one and the same"),
        (0.8, 1, "one and the same"),
        (0.9, 2, "how often each action"),
        (0.2, 0, None),
        (0.0, 2, None),
    ],
)
def test_a_task_of_ones_own_is_measured(habit, favourites, reason):
    task = Habit(habit=habit, favourites=favourites)
    left = left_by_shuffling(task, open_pool(task, "text", DemoSettings()), 4)
    assert reason in left if reason else left is None


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("task=bandit shots=4", "100% of the actions"),
        ("task=bandit shots=4 demos.noise=0.5", "how often each action"),
        ("task=dark_room shots=4", "no control"),
        ("task=dark_room shots=4 task.steps=6", "the observations alone"),
        ("task=grid_world shots=1", "one and the same"),
        ("task=grid_world shots=8 demos.repeat=true", "one and the same"),
    ],
)
def test_a_control_that_gives_the_rule_away_is_skipped(tmp_path, setting, reason):
    summary = evaluate(tmp_path, setting, "model=nearest demos.shuffle_actions=true")
    assert summary["status"] == "skipped" and reason in summary["reason"]


@pytest.mark.parametrize("rule", ["lookup", "attribute", "pair", "tree"])
def test_on_cue_it_leaves_chance(tmp_path, rule):
    words = f"task=cue task.rule={rule} model=ideal shots=16 episodes=40 diagnose=false"
    assert 0.1 < evaluate(tmp_path, words, "demos.shuffle_actions=true")["score_mean"] < 0.4
