import json
import pickle
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text, Tuple
from hypothesis import given
from hypothesis import strategies as st

import lmact
from lmact import LmactError
from lmact.demos import making
from lmact.demos.minari import pool as minari_pool
from lmact.demos.sampling import DemoSettings
from lmact.demos.sources import open_pool
from lmact.errors import ImpossibleSetting
from lmact.tasks.gym import Gym
from lmact.tasks.gym.spaces import NumberActions
from tests.support.minari_data import balance, record, record_cartpole
from tests.support.running import evaluate, journals, sweep

pytest.importorskip("minari")
CARTPOLE = Gym(id="CartPole-v1", max_episode_steps=50)
SPACES = {
    "colour": Box(0, 255, (32, 40, 3), np.uint8),
    "grey": Box(0, 255, (32, 40), np.uint8),
    "nested": Dict(z=Tuple([Discrete(3), Box(-1, 1, (2, 2))]), a=MultiDiscrete([4, 4])),
    "words": Text(8),
    "wide": Box(0, 1, (20_000,)),
    "unbounded": Box(-np.inf, np.inf, (1,)),
    "two": Discrete(2, start=5),
}


class Noise(gymnasium.Env):
    """Shows anything in its space, and pays for the action 6."""

    def __init__(self, observations="nested", actions="two"):
        self.observation_space = pickle.loads(pickle.dumps(SPACES[observations]))
        self.action_space = SPACES[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action == 6), False, False, {}


gymnasium.register("Noise-v0", f"{__name__}:Noise", max_episode_steps=4)


@pytest.fixture(scope="module", autouse=True)
def few_random_episodes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(making, "_ENOUGH_STEPS", 2000)
        yield


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    return record_cartpole(tmp_path_factory.mktemp("minari"))


@pytest.fixture
def copy(cartpole, tmp_path):
    return Path(shutil.copytree(cartpole, tmp_path / "copy"))


def opened(path, task=CARTPOLE):
    return open_pool(task, task.resolve_modality(None), DemoSettings(path=path))


def edit_metadata(dataset, spec=None, drop=()):
    file = dataset / "data" / "metadata.json"
    metadata = json.loads(file.read_text())
    metadata["env_spec"] = json.dumps(json.loads(metadata["env_spec"]) | (spec or {}))
    file.write_text(json.dumps({key: metadata[key] for key in metadata.keys() - drop}))


@pytest.mark.slow
def test_a_dataset_runs_with_no_code(cartpole, tmp_path):
    common = "task=gym model=nearest episodes=6"
    none, some = sweep(tmp_path, common, f"modality=all shots=0,8 demos.path={cartpole}")
    assert none["score_mean"] < 35 < 45 < some["score_mean"] <= 50
    assert (some["task"], some["modality"], some["warnings"]) == ("CartPole-v1", "text", [])
    assert some["baselines"] == {"random": pytest.approx(22, abs=3), "expert": 50}
    named = f"task.id=CartPole-v1 modality=txt shots=8 demos.path={cartpole / 'data'}"
    assert evaluate(tmp_path, common, named)["folder"] == some["folder"]


def test_steps_are_those_that_were_recorded(cartpole):
    task = Gym(id="CartPole-v1", max_episode_steps=40, action_names=("left", "right"), decimals=2)
    pool = pickle.loads(pickle.dumps(opened(cartpole, task)))
    env = gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=3)
    for step in pool.demonstration(3).steps:
        assert json.loads(step.observation) == [round(x, 2) for x in observation.tolist()]
        assert (step.action, step.reward) == (("left", "right")[balance(observation)], 1.0)
        observation, *_ = env.step(balance(observation))
    assert pool.length(3) == len(pool.demonstration(3).steps) == pool.baselines.expert == 40


@pytest.mark.parametrize("data_format", ["arrow", "parquet"])
def test_the_digest_follows_the_episodes_not_their_format(cartpole, tmp_path, data_format):
    same = record_cartpole(tmp_path / "same", data_format=data_format)
    other = record_cartpole(tmp_path / "other", range(1, 9), data_format=data_format)
    assert opened(cartpole).digest == opened(same).digest != opened(other).digest


def test_evaluation_avoids_the_datasets_seeds(tmp_path):
    seeds = CARTPOLE.evaluation_starts()
    dataset = record_cartpole(tmp_path, [int(seed) for seed in seeds[:2]])
    task = opened(dataset).adapt(CARTPOLE)
    assert list(task.evaluation_starts()) == list(seeds[2:])
    assert task.identity() == CARTPOLE.identity()


def test_random_play_is_measured_once(cartpole, monkeypatch):
    first = opened(cartpole)
    monkeypatch.setattr(minari_pool, "_opened", {})
    monkeypatch.delattr(making._EpisodeSet, "play_in")
    assert opened(cartpole).baselines == first.baselines


def test_box_actions_are_clipped_and_a_poor_dataset_is_no_baseline(tmp_path):
    env = gymnasium.make("Pendulum-v1", max_episode_steps=5)
    dataset = record(tmp_path, env, lambda _: np.array([2.5], np.float32), range(2))
    summary = evaluate(tmp_path, f"task=gym model=nearest shots=2 episodes=1 demos.path={dataset}")
    (journal,) = journals(summary)
    assert [(step["action"], step["illegal"]) for step in journal[1:]] == [("[2.0]", None)] * 5
    assert summary["score_normalized"] is None
    assert "not clearly above" in summary["warnings"][0]


@given(st.floats(-9, 9), st.floats(0.001, 3), st.floats(-20, 20), st.integers(0, 6))
def test_any_recorded_action_becomes_a_legal_one(low, width, value, decimals):
    space = Box(np.float32(low), np.float32(low + width), (1,))
    actions = NumberActions(space, decimals)
    text = actions.text(np.array([value]))
    assert text in actions.legal()
    assert space.contains(actions.value(text))


@pytest.mark.slow
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.parametrize("space", ["colour", "grey", "nested", "words"])
def test_recorded_and_live_observations_look_alike(tmp_path, space, data_format):
    env = gymnasium.make("Noise-v0", observations=space)
    options = {"data_format": data_format, "jpeg_encoding": False}
    task = Gym(id="Noise-v0", kwargs={"observations": space})
    pool = opened(record(tmp_path, env, lambda _: 6, range(4), **options), task)
    assert (pool.warnings, pool.baselines.expert) == ([], 4)
    with task.make_env(task.resolve_modality(None), 4) as live:
        live.reset(options={"start": "1"})
        for step in pool.demonstration(1).steps:
            seen = step.observation
            assert np.array_equal(seen if isinstance(seen, str) else seen.pixels(), live.observe())
            assert live.step(step.action)[1] == step.reward == 1


def test_jpeg_images_draw_a_warning(tmp_path):
    dataset = record(tmp_path, gymnasium.make("Noise-v0", observations="colour"), lambda _: 6, [0])
    overrides = "task=gym task.kwargs.observations=colour model=nearest shots=1 episodes=1"
    summary = evaluate(tmp_path, overrides, f"demos.path={dataset}")
    assert (summary["modality"], summary["scores"]) == ("image", [4])
    assert "JPEG" in summary["warnings"][0]


@pytest.mark.parametrize(
    "settings",
    [
        {"id": "CartPole-v1"},
        {"id": "Pendulum-v1"},
        {"id": "Blackjack-v1"},
        {"id": "FrozenLake-v1"},
        {"id": "Noise-v0"},
        {"id": "Noise-v0", "kwargs": {"observations": "grey"}},
    ],
)
def test_environments_conform(settings):
    assert lmact.check_task("gym", **settings) is None


def test_a_run_may_outlast_the_environments_own_limit(tmp_path):
    summary = evaluate(tmp_path, "task=gym task.id=Noise-v0 episodes=1 max_steps=9")
    assert len(journals(summary)[0]) == 1 + 9


def test_recorded_arguments_are_the_users_to_pass_on(tmp_path):
    moves = {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    dataset = record(tmp_path, env, moves.get, range(2))
    common = f"task=gym model=nearest shots=1 episodes=2 demos.path={dataset}"
    with pytest.raises(LmactError, match=r"Add 'task\.kwargs\.is_slippery=false'"):
        evaluate(tmp_path, common)
    same, other = sweep(tmp_path, common, "task.kwargs.is_slippery=false,true")
    assert (same["score_normalized"], other["score_normalized"]) == (1, None)
    assert "the same starts" in same["warnings"][0]
    assert "recorded with {'is_slippery': False}" in other["warnings"][1]


def test_episodes_that_cannot_be_compared_give_no_baselines(tmp_path):
    def make():
        return gymnasium.make("CartPole-v1", max_episode_steps=50)

    doubled = gymnasium.wrappers.TransformReward(make(), lambda reward: 2 * reward)
    for reason, dataset in {
        "do not replay": record(tmp_path / "doubled", doubled, balance, range(2)),
        "stopped early": record(tmp_path / "short", make(), balance, range(2), steps=40),
    }.items():
        assert opened(dataset).baselines is None
        assert reason in opened(dataset).warnings[0]


def test_other_spaces_and_tasks_are_refused(cartpole):
    with pytest.raises(ImpossibleSetting, match=r"observations in Box\(4,\) .* in Box\(3,\)"):
        opened(cartpole, Gym(id="Pendulum-v1"))
    with pytest.raises(ImpossibleSetting, match="needs task=gym"):
        opened(cartpole, lmact.make_env("tic_tac_toe").task)


def test_other_actions_are_refused(tmp_path):
    env = gymnasium.make("MountainCar-v0", max_episode_steps=2)
    with pytest.raises(ImpossibleSetting, match=r"actions in Discrete\(3\) .* in Box\(1,\)"):
        opened(record(tmp_path, env, lambda _: 0, [0]), Gym(id="MountainCarContinuous-v0"))


def test_nothing_that_a_dataset_names_is_imported(copy, tmp_path, monkeypatch):
    (tmp_path / "named_by_dataset.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    overrides = f"task=gym shots=1 episodes=1 demos.path={copy}"
    wrapper = {"name": "Wrapper", "entry_point": "named_by_dataset:Wrapper", "kwargs": {}}
    edit_metadata(copy, {"entry_point": "named_by_dataset:Env", "additional_wrappers": [wrapper]})
    assert evaluate(tmp_path, overrides)["status"] == "complete"
    edit_metadata(copy, drop={"observation_space"})
    with pytest.raises(LmactError, match=r"metadata\.json.*observation_space"):
        evaluate(tmp_path, overrides)
    edit_metadata(copy, {"id": "named_by_dataset:CartPole-v1"})
    with pytest.raises(LmactError, match="is not registered"):
        evaluate(tmp_path, overrides)
    assert "named_by_dataset" not in sys.modules


@pytest.mark.parametrize("name", ["main_data.hdf5", "metadata.json"])
def test_a_file_cut_short_is_named(copy, name):
    file = copy / "data" / name
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(LmactError, match=f"Cannot read .*{name}"):
        opened(copy)


def test_a_missing_extra_names_its_install_command(copy, monkeypatch):
    monkeypatch.setitem(sys.modules, "minari.serialization", None)
    with pytest.raises(LmactError, match=r'pip install "\.\[minari\]"'):
        opened(copy)


@pytest.mark.parametrize(
    ("overrides", "complaint"),
    [
        ("", "needs an environment"),
        ("task.id=CartPol-v1", "Did you mean: `CartPole`"),
        ("task.id=CartPole-v1 task.kwargs.colour=red", "colour"),
        ("task.id=CartPole-v1 task.action_names=[a,a]", "needs 2 different names"),
        ("task.id=Pendulum-v1 task.action_names=[a]", "Leave task.action_names out"),
        ("task.id=Noise-v0 task.kwargs.actions=nested", "or a bounded Box"),
        ("task.id=Noise-v0 task.kwargs.actions=unbounded", "or a bounded Box"),
        ("task.id=Noise-v0 task.kwargs.observations=wide", "at most 10,000 numbers"),
        (f"task.id=CartPole-v1 demos.path={Path(__file__).parent}", "is no Minari dataset"),
    ],
)
def test_bad_settings_name_their_fix(tmp_path, overrides, complaint):
    with pytest.raises(LmactError, match=complaint):
        evaluate(tmp_path, "task=gym", overrides)
