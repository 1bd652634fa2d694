"""Environments of one's own that use global generators, stray from their spaces or give NaN."""

import json
import lzma
import random
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence

import lmact
from lmact.demos import making
from lmact.demos.sampling import DemoSettings
from lmact.demos.sources import open_pool
from lmact.tasks.gym import Gym
from lmact.tasks.gym.spaces import cast_to_space, show
from tests.support.provider import Provider
from tests.support.running import evaluate, gpt, journals, sweep


def from_torch():
    import torch

    return torch.rand(1).item()


DRAWS = {"random": random.random, "numpy": np.random.randn, "torch": from_torch}


class Drifting(gymnasium.Env):
    def __init__(self, source="numpy", reward=None):
        self.observation_space, self.action_space = Box(-9, 9, (2,)), Discrete(2)
        self.draw, self.reward = DRAWS[source], reward
        self.offset = self.draw()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        seen = np.array([self.offset, self.draw()])
        return seen, self.draw() if self.reward is None else float(self.reward), False, False, {}


class DiceEnv(lmact.TaskEnv):
    def begin(self, start):
        self.face = np.random.randint(1000)

    def act(self, action):
        self.face = np.random.randint(1000)
        return random.random() if self.task.reward is None else float(self.task.reward), False

    def observe(self):
        return f"{self.face} {np.random.randint(1000)}"

    def legal_actions(self):
        return lmact.ListedActions(self.task.fixed_actions)

    def expert_action(self, rng):
        return random.choice(self.task.fixed_actions)


@dataclass(frozen=True, kw_only=True)
class Dice(lmact.Task):
    name: str = "dice"
    reward: str | None = None

    modalities: ClassVar = {"text": "inline"}
    fixed_actions = ("0", "1")
    max_steps = 3

    def make_env(self, modality, max_steps):
        return DiceEnv(self, modality, max_steps)

    def evaluation_starts(self):
        return ["a", "b"]

    def pool_starts(self):
        return ["c", "d"]


@pytest.fixture(autouse=True)
def own_tasks(monkeypatch):
    monkeypatch.setattr(making, "usable_cores", lambda: 1)
    monkeypatch.setattr(making, "RANDOM_EPISODES", 20)
    gymnasium.register("Drifting-v0", Drifting, max_episode_steps=3)
    yield
    del gymnasium.registry["Drifting-v0"]


@pytest.fixture
def dice(tmp_path):
    (folder := tmp_path / "conf" / "task").mkdir(parents=True)
    (folder / "dice.yaml").write_text(f"_target_: {__name__}.Dice\nreward: null\n")
    return f"--config-dir={folder.parent} task=dice"


def play(env, seed, look=False):
    seen = [env.reset(seed=seed)[0]]
    for _ in range(3):
        if look:
            env.observe(), env.expert_action(random.Random(0))
        seen.append(env.step("0")[:2])
    return seen


@pytest.mark.parametrize("source", DRAWS)
def test_global_draws_follow_the_episodes_seed_and_leave_the_callers_alone(source):
    torch = pytest.importorskip("torch") if source == "torch" else None

    def seed_and_draw(seed):
        (torch.manual_seed if torch else random.seed)(seed), np.random.seed(seed)
        return DRAWS[source]()

    task, episodes = Gym(id="Drifting-v0", kwargs={"source": source}), []
    for callers_seed, episodes_seed in ((1, 5), (2, 5), (1, 6)):
        _, following = seed_and_draw(callers_seed), DRAWS[source]()
        seed_and_draw(callers_seed)
        episodes.append(play(task.make_env("text", 3), episodes_seed))
        assert DRAWS[source]() == following
    assert episodes[0] == episodes[1] != episodes[2]
    assert len({reward for _, reward in episodes[0][1:]}) == 3


def test_looking_changes_no_episode_and_foretells_none():
    task = Dice()
    seen = play(task.make_env("text", 3), 0)
    assert seen == play(task.make_env("text", 3), 0, look=True)
    assert seen[0].split()[1] != seen[1][0].split()[0]
    with warnings.catch_warnings(action="ignore"):
        lmact.check_task(task)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gym", "own"])
def test_runs_are_repeatable_and_paired_at_any_concurrency(tmp_path, dice, kind):
    task = "task=gym task.id=Drifting-v0" if kind == "gym" else f"{dice} shots=2"
    with Provider("1") as provider:
        one, many = (
            evaluate(tmp_path / str(n), task, gpt(provider), f"episodes=6 concurrency={n}")
            for n in (1, 6)
        )
    other = evaluate(tmp_path, task, "model=random episodes=6")
    assert one["scores"] == many["scores"] == other["scores"] and len({*one["scores"]}) == 6
    assert journals(one)[3][-1] == journals(many)[3][-1]


@pytest.mark.parametrize(
    ("space", "value", "shown"),
    [
        (Box(-5, 5, (2,), np.int64), np.array([0.7, -1.9]), [0.7, -1.9]),
        (Box(0, 255, (2,), np.uint8), [300, -1], [300, -1]),
        (Box(0, 1, (1,), np.float16), np.array([1234.567]), [1234.567]),
        (Box(0, 1, (1,)), np.array([1_700_000_001]), [1_700_000_001]),
        (Box(0, 1, (2,)), np.array([1.5, 2.5, 3.5]), [1.5, 2.5, 3.5]),
        (Discrete(3), 2.5, 2.5),
        (MultiBinary(2), np.array([0.5, 200]), [0.5, 200]),
        (Dict(at=Sequence(Discrete(3))), {"at": (0.25,)}, {"at": [0.25]}),
        (Box(-5, 5, (2,), np.int64), np.array([1.0, -2.0]), [1, -2]),
    ],
)
def test_the_true_values_are_shown_whatever_the_space_declares(space, value, shown):
    text = show(space, cast_to_space(space, value, 3), 3)
    assert json.loads(text) == shown and (shown != [1, -2] or text == "[1, -2]")


@pytest.mark.parametrize("value", [0.5, 300, -1, np.nan])
def test_an_image_that_is_not_of_bytes_is_refused(value):
    space = Box(0, 255, (32, 32), np.uint8)
    with pytest.raises(lmact.LmactError, match="declares an image of bytes"):
        show(space, cast_to_space(space, np.full((32, 32), value), 3), 3)


@pytest.mark.parametrize("reward", ["nan", "-inf"])
def test_a_reward_that_is_no_number_stops_its_own_run_before_it_is_stored(tmp_path, reward):
    bad, good = sweep(tmp_path, f"task=gym task.id=Drifting-v0 +task.kwargs.reward='{reward}',1")
    assert f"gave the reward {reward}" in bad["reason"] and bad["status"] == "incomplete"
    assert good["score_mean"] == 3
    stored = "".join(path.read_text() for path in Path(bad["folder"]).rglob("*.json*"))
    assert "NaN" not in stored and "Infinity" not in stored


def test_such_a_reward_is_in_no_pool(tmp_path):
    with pytest.raises(lmact.LmactError, match="gave the reward inf"):
        open_pool(Dice(reward="inf"), "text", DemoSettings())
    making.make_pool(Dice(), path := tmp_path / "dice.jsonl.xz")
    rewrite_header(path, random_mean=float("nan"))
    with pytest.raises(lmact.LmactError, match="holds the reward nan"):
        open_pool(Dice(), "text", DemoSettings(path=path))


def rewrite_header(path, **fields):
    header, _, episodes = lzma.decompress(path.read_bytes()).partition(b"\n")
    header = json.dumps(json.loads(header) | fields).encode()
    path.write_bytes(lzma.compress(header + b"\n" + episodes))


def test_a_pool_made_by_other_code_is_used_with_a_new_random_baseline(tmp_path):
    header = making.make_pool(Dice(), path := tmp_path / "dice.jsonl.xz")
    rewrite_header(path, task=header.task | {"code": "earlier"}, random_mean=99)
    pool = open_pool(Dice(), "text", DemoSettings(path=path))
    assert len(pool.demonstration(0).steps) == 3 and not pool.warnings
    assert pool.baselines.random == header.random_mean


def test_an_edited_environment_wrapper_or_registration_is_another_task():
    class Edited(Drifting):
        def step(self, action):
            return np.zeros(2), 1.0, True, False, {}

    def identity(entry_point, **options):
        del gymnasium.registry["Drifting-v0"]
        gymnasium.register("Drifting-v0", entry_point, **options)
        return Gym(id="Drifting-v0").identity()["code"]

    codes = [
        identity(Drifting),
        identity(Edited),
        identity(Drifting, kwargs={"reward": 2}),
        identity(Drifting, max_episode_steps=9),
        identity(lambda: gymnasium.wrappers.TransformReward(Drifting(), lambda reward: reward)),
        identity(lambda: gymnasium.wrappers.TransformReward(Drifting(), lambda reward: -reward)),
    ]
    assert len({*codes}) == len(codes) and identity(Drifting) == codes[0]
    assert "code" not in Gym(id="CartPole-v1").identity()
