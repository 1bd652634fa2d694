import json
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmact
from lmact.core import as_observation
from lmact.tasks.grid_world import GridWorld

TRACES = (Path(__file__).parents[1] / "data/traces/grid_world.jsonl").read_text().splitlines()


@pytest.mark.parametrize("trace", [json.loads(line) for line in TRACES])
def test_reproduces_the_reference_trace(trace):
    drawn = lmact.make_env("grid_world", modality="ascii")
    assert drawn.reset(options={"start": trace["coords"][0]})[0] == trace["first_txt"]
    env = lmact.make_env("grid_world", modality="coords")
    observation, _ = env.reset(options={"start": trace["first_txt"]})
    for seen, action, expected in zip(
        trace["coords"], trace["actions"], trace["rewards"], strict=True
    ):
        assert observation == seen and env.judge(action)["optimal"] == 1
        observation, reward, terminated, _, _ = env.step(action)
        assert reward == expected == terminated


def test_a_wall_holds_the_player_until_the_step_limit():
    env = lmact.make_env("grid_world")
    start, _ = env.reset(options={"start": "{'player': [1, 1], 'target': [5, 5]}"})
    results = [env.step("up")[:4] for _ in range(25)]
    assert results == [(start, 0, False, False)] * 24 + [(start, 0, False, True)]


@given(st.sampled_from([(12, 0), (4, 0), (20, 0), (8, 10)]), st.integers(0, 10_000))
def test_the_expert_always_arrives_and_every_modality_shows_the_same_state(shape, seed):
    task = GridWorld(size=shape[0], obstacles=shape[1])
    envs = [task.make_env(modality, task.max_steps) for modality in task.modalities]
    seen = [as_observation(env.reset(seed=seed)[0]) for env in envs]
    features = [task.features(*pair) for pair in zip(seen, task.modalities, strict=True)]
    assert np.array_equal(features[0], features[1]) and np.array_equal(features[0], features[2])
    assert seen[1].count("wall") == 4 * (task.size - 1) + task.obstacles
    over = False
    while not over:
        _, reward, terminated, truncated, _ = envs[0].step(
            envs[0].expert_action(random.Random(seed))
        )
        over = terminated or truncated
    assert reward == 1


def test_without_borders_only_the_lines_between_cells_go():
    lined, plain = (
        lmact.make_env("grid_world", modality="image", borders=each).reset(seed=0)[0]
        for each in (True, False)
    )
    rows, columns = np.nonzero((lined != plain).any(axis=2))
    assert len(rows) == 31 * 12 * 12 and ((rows % 16 == 15) | (columns % 16 == 15)).all()
    assert len(np.unique(plain.reshape(-1, 3), axis=0)) == 4
    located = [GridWorld().features(as_observation(each), "image") for each in (lined, plain)]
    assert np.array_equal(*located)


@given(st.text(alphabet="{}[]', :|\n01playertgwil", max_size=40))
def test_a_bad_start_gets_a_plain_error(start):
    with pytest.raises(lmact.LmactError):
        GridWorld().make_env("coords", 25).reset(options={"start": start})
