import ast
import json
import os
import random
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmact.demos.scripts import ScriptedPool
from lmact.demos.sources import shipped_pool_path
from lmact.errors import LmactError
from lmact.tasks.actions import format_numbers, parse_numbers
from lmact.tasks.cheetah import Cheetah, expert, physics
from tests.support.extras import hide, needs

TASK = Cheetah()
TRACES = Path(__file__).parents[1] / "data" / "traces" / "cheetah.jsonl"
AT_REST = str({"position": [0.0] * 8, "velocity": [0.0] * 9})


def numbers(observation):
    fields = ast.literal_eval(observation)
    return np.array(fields["position"] + fields["velocity"])


def text(values):
    return str({"position": values[:8].tolist(), "velocity": values[8:].tolist()})


def started(start):
    env = TASK.make_env("dict", TASK.max_steps)
    env.reset(options={"start": start})
    return env


@pytest.fixture(scope="module")
def pool():
    return ScriptedPool(shipped_pool_path(TASK), TASK, "dict")


@pytest.mark.parametrize("line", TRACES.read_text().splitlines(), ids=["first", "second"])
def test_reproduces_the_authors_traces(line):
    trace = json.loads(line)
    env = started(trace["first_observation"])
    assert env.observe() == trace["first_observation"]
    steps = [env.step(action) for action in trace["actions"]]
    assert [step[1] for step in steps] == pytest.approx(trace["rewards"], abs=1e-6)
    assert numbers(steps[-1][0]) == pytest.approx(numbers(trace["last_observation"]), abs=1e-6)
    assert [step[2:4] for step in steps] == [(False, False)] * 99 + [(False, True)]


@needs("needs what dm-control's suite imports, which `make test` installs", module="dm_env")
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_starts_and_steps_as_the_dm_control_suite_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs the suite's warning to a file here.
    physics.engine()
    from dm_control import suite

    theirs = suite.load("cheetah", "run", task_kwargs={"random": 7})
    first = np.concatenate(list(theirs.reset().observation.values()))
    assert physics.settled_state(np.random.RandomState(7)) == pytest.approx(first, abs=1e-9)
    ours = started(text(first))
    for _ in range(100):
        action = ours.expert_action(random.Random(0))
        observation, reward, *_ = ours.step(action)
        step = theirs.step(parse_numbers(action))
        expected = np.concatenate(list(step.observation.values()))
        assert numbers(observation) == pytest.approx(expected, abs=1e-6)
        assert reward == pytest.approx(step.reward, abs=1e-6)


def test_is_silent_and_needs_no_opengl(tmp_path):
    code = (
        "import sys; from lmact.tasks.cheetah import Cheetah; task = Cheetah();"
        "assert 'mujoco' not in sys.modules; task.make_env('dict', 1).reset(seed=0);"
        "assert not {'OpenGL', 'glfw'} & set(sys.modules)"
    )
    environment = {name: value for name, value in os.environ.items() if name != "MUJOCO_GL"}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert not list(tmp_path.iterdir())


def test_without_dm_control_it_names_a_command_that_works_on_every_python(monkeypatch):
    hide(monkeypatch, "dm_control")
    physics.model.cache_clear()
    with pytest.raises(LmactError, match="Run: pip install --no-deps dm-control"):
        TASK.check()


def test_a_broken_opengl_setting_names_the_fix(tmp_path):
    code = "from lmact.tasks.cheetah import Cheetah; Cheetah().check()"
    environment = {**os.environ, "MUJOCO_GL": "nonsense"}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert "LmactError" in done.stderr
    assert "unset MUJOCO_GL" in done.stderr


@pytest.mark.parametrize(
    "start",
    [
        "",
        "[1, 2]",
        "[" * 100_000,
        "{'position': [0.0], 'velocity': [0.0]}",
        "{'position': 'eight ch', 'velocity': 'nine char'}",
        AT_REST.replace("0.0", "NaN", 1),
        AT_REST.replace("0.0", "1e999", 1),
        AT_REST.replace("0.0", "true", 1),
        AT_REST.replace("0.0", "1e6", 1),
    ],
    ids=lambda start: start[:24],
)
def test_refuses_what_is_no_start(start):
    with pytest.raises(LmactError, match="cheetah"):
        started(start)


def test_reads_a_start_saved_as_json():
    saved = json.dumps({"velocity": [0] * 9, "position": [0] * 8}, indent=2) + "\r\n"
    assert started(saved).observe() == AT_REST


@pytest.mark.parametrize(
    ("action", "well_formed", "legal"),
    [
        ("[1, -1, 0, .5, 1e-3,0.25]", True, True),
        ("[1.001, 0, 0, 0, 0, 0]", True, False),
        ("[0, 0, 0]", True, False),
        ("[nan, 0, 0, 0, 0, 0]", False, False),
        ("0, 0, 0, 0, 0, 0", False, False),
    ],
)
def test_tells_malformed_actions_from_illegal_ones(action, well_formed, legal):
    assert TASK.well_formed(action) == well_formed
    assert (action in started(AT_REST).legal_actions()) == legal


@given(st.lists(st.lists(st.floats(-1, 1), min_size=6, max_size=6), min_size=1, max_size=20))
def test_any_legal_play_gives_rewards_in_range_and_observations_that_are_starts(plays):
    env = started(TASK.evaluation_starts()[0])
    for torques in plays:
        observation, reward, _, _, info = env.step(str(torques))
        assert 0 <= reward <= 1
        assert not info["illegal"]
    assert started(observation).observe() == observation


def test_replay_tolerates_drift_but_not_another_state():
    start = TASK.evaluation_starts()[0]
    assert TASK.same_observation(start, text(numbers(start) + 2e-6))
    assert not TASK.same_observation(start, text(numbers(start) + np.eye(17)[3] * 1e-3))
    assert not TASK.same_observation("damaged", start)


def test_features_put_the_next_step_nearer_than_a_distant_one(pool):
    steps = pool.demonstration(0).steps
    now, soon, late = (TASK.features(steps[i].observation, "dict") for i in (50, 51, 90))
    assert now.shape == (17,)
    assert 0 < np.linalg.norm(now - soon) < np.linalg.norm(now - late)


def test_the_expert_reacts_to_the_observation_alone(pool):
    for step in pool.demonstration(3).steps[::9]:
        chosen = started(step.observation).expert_action(random.Random())
        assert parse_numbers(chosen) == pytest.approx(parse_numbers(step.action), abs=2e-3)


def test_the_expert_beats_the_papers_from_evaluation_starts():
    returns = []
    for start in TASK.evaluation_starts()[:10]:
        env = started(start)
        returns.append(sum(env.step(env.expert_action(random.Random()))[1] for _ in range(100)))
    assert fmean(returns) >= 37.4


def test_judge_measures_the_distance_from_the_expert():
    env = started(TASK.evaluation_starts()[0])
    before, best = env.observe(), env.expert_action(random.Random())
    torques = np.array(parse_numbers(best))
    assert env.judge(best) == {"expert_distance": 0.0, "blunder": 0.0}
    assert env.judge(format_numbers(-torques)) == {
        "expert_distance": pytest.approx(2 * np.linalg.norm(torques)),
        "blunder": 1.0,
    }
    assert env.observe() == before


def test_the_shipped_pool_is_full_and_strong(pool):
    assert len({script.start for script in pool.scripts}) == 1000
    assert fmean(script.score for script in pool.scripts) >= 37.4
    assert 0.2 <= pool.baselines.random <= 0.6
    assert TASK.same_observation(pool.scripts[-1].start, TASK.pool_starts()[-1])


def test_scripts_replay_to_their_return_from_a_start_that_has_drifted(pool):
    rng = np.random.default_rng(0)
    for script in pool.scripts[::50]:
        env = started(text(numbers(script.start) + rng.uniform(-1e-9, 1e-9, 17)))
        score = sum(env.advance(action)[0] for action in script.actions)
        assert score == pytest.approx(script.score, abs=TASK.reward_tolerance)


@pytest.mark.slow
def test_training_writes_weights_that_run_faster_than_chance(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from scripts import train_cheetah as train

    monkeypatch.setattr(train, "_STARTS", 8)
    monkeypatch.setattr(train, "_EPOCHS", 1)
    train.train(tmp_path / "expert.npz", iterations=10, episodes=24, seed=0)
    layers = expert.read_layers(tmp_path / "expert.npz")
    simulation = physics.Simulation(numbers(TASK.evaluation_starts()[0]))
    score = sum(simulation.step(expert.torques(layers, simulation.state())) for _ in range(100))
    assert score > 0.6


def test_refuses_weights_of_another_format(tmp_path):
    np.savez(tmp_path / "expert.npz", format_version=2)
    with pytest.raises(LmactError, match="another release"):
        expert.read_layers(tmp_path / "expert.npz")
