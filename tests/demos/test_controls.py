"""The controls must tell a policy that learns from one that only has priors."""

import re

import pytest

from tests.support.provider import Provider
from tests.support.running import evaluate, records, sweep, walk_to_target

ARMS = ("", "demos.permute_actions=true", "demos.shuffle_actions=true")


@pytest.mark.slow
def test_nearest_survives_permuted_names_and_fails_on_shuffled_actions(tmp_path):
    setting = "task=grid_world model=nearest shots=256 episodes=20"
    plain, permuted, shuffled = (evaluate(tmp_path, setting, arm) for arm in ARMS)
    assert plain["score_mean"] >= 0.7 and permuted["scores"] == plain["scores"]
    assert shuffled["score_mean"] <= 0.2
    assert [run["diagnosis"]["copied_nearest"] for run in (plain, permuted, shuffled)] == [1, 1, 1]


@pytest.mark.slow
def test_a_model_that_ignores_demonstrations_does_the_reverse(tmp_path):
    with Provider(walk_to_target, record=False) as provider:
        setting = f"task=grid_world model=gpt-4o shots=256 episodes=4 model.api_base={provider.url}"
        plain, permuted, shuffled = (evaluate(tmp_path, setting, arm) for arm in ARMS)
    assert plain["score_mean"] == shuffled["score_mean"] == 1 and permuted["score_mean"] <= 0.2
    assert plain["diagnosis"]["optimal"] == 1 and permuted["diagnosis"]["optimal"] < 0.5
    assert shuffled["diagnosis"]["copied_nearest"] < plain["diagnosis"]["copied_nearest"]


def first_prompt(output_dir, *overrides):
    with Provider("up") as provider:
        setting = (
            f"task=grid_world model=gpt-4o model.api_base={provider.url} episodes=1 max_steps=1"
        )
        summary = evaluate(output_dir, setting, "shots=8 on_change=continue", *overrides)
    return provider.seen[0].text, summary


def shown(prompt):
    return re.findall(r"Observation: (\{.*\}) Action: (\w+)", prompt)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_pools")
def test_what_each_control_does_to_the_prompt(tmp_path):
    plain = shown(first_prompt(tmp_path)[0])
    one = shown(first_prompt(tmp_path, "shots=1")[0])
    assert shown(first_prompt(tmp_path, "demos.repeat=true")[0]) == one * 8 != plain

    shuffled = shown(first_prompt(tmp_path, "demos.shuffle_actions=true")[0])
    (states, actions), (same_states, other_actions) = (
        zip(*p, strict=True) for p in (plain, shuffled)
    )
    assert states == same_states and actions != other_actions
    assert sorted(actions) == sorted(other_actions)

    prompt, summary = first_prompt(tmp_path, "demos.permute_actions=true prompt=legal")
    names = records(summary, "episode")[0]["action_names"]
    assert shown(prompt) == [(state, names[action]) for state, action in plain]
    assert all(action != name for action, name in names.items())
    assert (
        "left, right, up, down" in prompt and names[records(summary, "step")[0]["action"]] == "up"
    )

    prompt, summary = first_prompt(tmp_path, "demos.noise=0.5")
    assert shown(prompt)[0][0] == plain[0][0] and len(shown(prompt)) > 1.3 * len(plain)


@pytest.mark.usefixtures("quick_pools")
def test_noise_leaves_the_scale_of_scores_alone(tmp_path):
    clean, noisy = sweep(tmp_path, "task=grid_world shots=1 episodes=1 demos.noise=0,0.5")
    assert noisy["baselines"] == clean["baselines"] and noisy["folder"] != clean["folder"]


@pytest.mark.parametrize("task", ["tic_tac_toe", "grid_world", "chess", "crossword"])
def test_the_expert_measures_wholly_optimal_and_random_play_does_not(tmp_path, task):
    expert, chance = sweep(tmp_path, f"task={task} model=expert,random episodes=3 max_steps=8")
    assert expert["diagnosis"]["optimal"] == 1 and expert["diagnosis"]["blunder"] == 0
    assert chance["diagnosis"]["optimal"] < 0.9
    if task == "chess":
        assert expert["diagnosis"]["centipawn_loss"] == 0 < chance["diagnosis"]["centipawn_loss"]


def test_diagnosis_comes_later_from_the_journals_alone_and_leaves_out_fallbacks(tmp_path):
    with Provider(lambda seen: "oops" if seen.number % 2 else walk_to_target(seen)) as provider:
        setting = f"task=grid_world model=gpt-4o model.api_base={provider.url} episodes=3"
        without = evaluate(tmp_path, setting, "diagnose=false")
        diagnosed = evaluate(tmp_path, setting)
    assert without["diagnosis"] == {} and diagnosed["diagnosis"] == {"blunder": 0, "optimal": 1}
    assert provider.count == without["calls"]
