import json
import random
import zlib

import pytest

import lmact
from benchmarks.precision import FAMILIES, simulate
from lmact.results.precision import StoppingRule
from tests.report.made_up import store_run
from tests.support.jobs import sized_jobs
from tests.support.provider import Answer, Provider
from tests.support.running import evaluate, gpt, only_summary, quiet, stumble_to_target


def reach(summary):
    low, high = summary["score_ci95"]
    gap = summary["baselines"]["expert"] - summary["baselines"]["random"]
    return max(summary["score_mean"] - low, high - summary["score_mean"]) / gap


def test_a_run_ends_complete_at_the_first_stretch_that_is_precise_enough(tmp_path):
    setting = "task=grid_world model=random diagnose=false"
    short = evaluate(tmp_path, setting, "precision=0.2")
    played = short["episodes_completed"]
    assert (short["status"], short["episodes"]) == ("complete", 100)
    assert 15 < played < 100 and reach(short) <= 0.2
    assert len(list(tmp_path.glob("**/episodes/*"))) == played
    assert sized_jobs(*quiet(tmp_path), setting, "precision=0.2")[0].episodes_left == 0
    assert lmact.load_results(tmp_path)[0]["score_ci95"] == short["score_ci95"]

    capped = evaluate(tmp_path / "fewer", setting, f"precision=0.2 episodes={played - 1}")
    assert capped["status"] == "complete" and reach(capped) > 0.2

    # More precision continues the run, and asking for less again does not shrink what is stored.
    finer = evaluate(tmp_path, setting, "precision=0.15")
    assert finer["episodes_completed"] > played and finer["scores"][:played] == short["scores"]
    again = evaluate(tmp_path, setting, "precision=0.2")
    assert (again["scores"], again["score_ci95"]) == (short["scores"], short["score_ci95"])
    assert only_summary(tmp_path)["scores"] == finer["scores"]
    assert evaluate(tmp_path, setting, "episodes=80")["episodes_completed"] == 80
    assert evaluate(tmp_path, setting, "precision=0.2")["scores"] == short["scores"]
    assert only_summary(tmp_path)["episodes_completed"] == 80


@pytest.mark.slow
def test_the_result_does_not_depend_on_which_episodes_finish_first(tmp_path):
    def reply(seen):
        return Answer(text=stumble_to_target(seen), delay=zlib.crc32(seen.text.encode()) % 3 / 200)

    found = []
    for concurrency in (1, 64):
        with Provider(reply) as provider:
            setting = f"task=grid_world modality=coords max_steps=3 concurrency={concurrency}"
            found.append(
                evaluate(tmp_path / str(concurrency), setting, gpt(provider), "precision=0.19")
            )
        assert found[-1]["cost_usd"] == pytest.approx(provider.billed_usd)
    alone, together = found
    assert 15 < alone["episodes_completed"] < 60 and together["status"] == "complete"
    assert (together["scores"], together["score_ci95"]) == (alone["scores"], alone["score_ci95"])
    assert together["calls"] < 1.3 * alone["calls"]


def test_precision_needs_a_scale(tmp_path):
    with pytest.raises(lmact.LmactError, match="gap between random play and the expert"):
        evaluate(tmp_path, "task=dark_room max_steps=3 precision=0.1")


def test_scores_that_agree_do_not_end_a_run_as_soon_as_scores_that_lie_close():
    rule, rng = StoppingRule(0.05, None, (0, 1)), random.Random(0)
    assert rule.settled_at([rng.gauss(0.4, 0.05) for _ in range(100)]) < 50
    assert rule.settled_at([0.0] * 100) > 70
    assert rule.settled_at([0.1] + [0.0] * 99) > 70


@pytest.mark.parametrize("family", [name for name in FAMILIES if name.startswith("rare")])
def test_the_interval_covers_a_rare_reward(family):
    covered, _ = simulate(FAMILIES[family][1], 0.1, 100, runs=100, seed=0)
    assert covered >= 0.94


def test_a_run_that_an_earlier_rule_ended_stays_complete(tmp_path):
    path = store_run(tmp_path, [0.4, 0.41, 0.42] * 5).path / "summary.json"
    ended = {"episodes": 100, "precision": 0.05}
    path.write_text(json.dumps(json.loads(path.read_text()) | ended))
    (run,) = lmact.load_results(tmp_path)
    assert (run["status"], run["episodes_counted"]) == ("complete", 15)
