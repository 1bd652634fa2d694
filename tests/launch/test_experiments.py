"""Every experiment runs end to end at small size, and every preset composes."""

from collections import Counter

import pytest
from hydra import compose, initialize

from lmact.config.arguments import Arguments
from lmact.config.presets import Presets
from tests.support.jobs import specs
from tests.support.provider import Provider
from tests.support.running import evaluate, sweep, walk_to_target

SMALL = "episodes=1 max_steps=1 diagnose=false"


def statuses(runs):
    return Counter(run["status"] for run in runs)


@pytest.mark.slow
@pytest.mark.parametrize("group", ["task", "model", "prompt"])
def test_every_preset_gives_typed_settings(group):
    needs_id = {"api", "vllm", "ollama", "hf"}
    for name in set(Presets(Arguments()).options(group)) - {"gym"}:
        words = [f"{group}={name}", *([f"{group}.id=some/id"] * (name in needs_id))]
        (settings,) = specs(*words)
        names = {"task": settings.task.name, "model": settings.policy.name}
        assert names.get(group, "best" if settings.best_prompt else settings.prompt.name) == name


@pytest.mark.slow
def test_the_ablation_and_then_the_shot_sweep(tmp_path):
    with Provider("x", record=False) as provider:
        model = f"model=gemini-flash model.api_base={provider.url} {SMALL}"
        # Twelve pairs of task and modality, and crosswords never list their legal actions.
        assert statuses(sweep(tmp_path, "experiment=ablation", model)) == {
            "complete": 46,
            "skipped": 2,
        }
        assert statuses(sweep(tmp_path, "experiment=shots shots=2", model)) == {"complete": 12}
    runs = sweep(tmp_path, f"experiment=shots task=phoenix prompt=plain {SMALL}")
    assert [run["shots"] for run in runs if run["status"] == "complete"] == [
        0,
        *(2**n for n in range(9)),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "runs"),
    [("replay", 12), ("past_actions shots=1", 10), ("output_length", 5), ("why", 8)],
)
def test_the_other_experiments(tmp_path, experiment, runs):
    with Provider("x", record=False) as provider:
        model = f"model=gemini-flash model.api_base={provider.url} {SMALL}"
        assert statuses(sweep(tmp_path, f"experiment={experiment}", model)) == {"complete": runs}


@pytest.mark.slow
def test_best_is_the_winner_of_the_matching_stored_ablation(tmp_path):
    def needs_both(seen):
        return walk_to_target(seen) if "Reasoning:" in seen.text and "Legal" in seen.text else "up"

    with Provider(needs_both, record=False) as provider:
        setting = (
            f"task=grid_world modality=coords model=gpt-4o model.api_base={provider.url} episodes=2"
        )
        missing = evaluate(tmp_path, setting, "prompt=best")
        assert missing["status"] == "skipped" and provider.count == 0
        assert (
            "experiment=ablation task=grid_world model=gpt-4o modality=coords" in missing["reason"]
        )
        sweep(tmp_path, "experiment=ablation", setting)
        best = evaluate(tmp_path, setting, "prompt=best shots=2")
        assert (best["prompt"], best["scores"]) == ("cot_legal", [1, 1])
        assert best["folder"] == evaluate(tmp_path, setting, "prompt=cot_legal shots=2")["folder"]
        fresh = evaluate(tmp_path, setting, "prompt=best shots=1")
        assert (fresh["prompt"], fresh["identity"]["seed"]) == ("cot_legal", 1000)
        for other in ("modality=ascii", "model.id=gpt-4o-mini"):
            assert evaluate(tmp_path, setting, "prompt=best", other)["status"] == "skipped"


@pytest.mark.parametrize("prompts", ["plain,best", "best,plain"])
def test_jobs_for_one_run_merge_into_the_fullest(tmp_path, prompts, caplog):
    (run,) = sweep(tmp_path, f"prompt={prompts} episodes=3,1")
    assert (run["status"], run["episodes"]) == ("complete", 3)
    assert "experiment=ablation" in caplog.text


def test_a_callers_own_hydra_state_survives(tmp_path):
    with initialize(version_base="1.3"):
        assert evaluate(tmp_path, SMALL)["status"] == "complete"
        assert compose(overrides=["+own=1"]) == {"own": 1}
