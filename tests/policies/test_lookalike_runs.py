"""Whole runs of the swarm, through litellm against a loopback server."""

import ast
import json
import random
import re
import threading
from collections import Counter

import pytest

from tests.support.jobs import planned
from tests.support.provider import Answer, Provider
from tests.support.running import evaluate, finish, quiet, records, start, sweep, wait_until

pytestmark = pytest.mark.slow

MOVES = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0)}


def good_moves(text):
    state = ast.literal_eval(re.findall(r"\{'player'.*?\}", text)[-1])
    gap = [target - own for own, target in zip(state["player"], state["target"], strict=True)]
    return [name for name, move in MOVES.items() if move[0] * gap[0] + move[1] * gap[1] > 0]


def noisy_players(seen, *, accurate=True):
    """Players that mostly guess, equally at every temperature, and their coach."""
    rng = random.Random(f"{seen.text} {seen.body.get('temperature')}")
    if "Write an outline" in seen.text:
        return "Walk towards the target. " * 300
    good = good_moves(seen.text)
    if proposals := re.findall(r"Proposal (\d+): (\w+)", seen.text):
        return "\n".join(
            f"Verdict {number}: {(5 if action in good else -5) if accurate else rng.randint(-5, 5)}"
            for number, action in proposals
        )
    return rng.choice(good if rng.random() < 0.1 else list(MOVES))


def swarm(provider, coach="gpt-4o"):
    return (
        f"model=lookalike model.player=gpt-4o model.coach={coach} "
        f"model.player.api_base={provider.url} model.coach.api_base={provider.url}"
    )


def test_an_accurate_coach_makes_the_swarm_beat_the_lone_player_and_a_random_one_does_not(tmp_path):
    setting = "task=grid_world task.size=6 max_steps=6 episodes=24"
    with Provider(noisy_players, record=False) as provider:
        lone = evaluate(tmp_path, setting, swarm(provider), "model.players=1 model.coached=false")
        coached = evaluate(tmp_path, setting, swarm(provider))
        provider.reply = lambda seen: noisy_players(seen, accurate=False)
        misled = evaluate(tmp_path, setting, swarm(provider), "tag=random")
    assert coached["score_ci95"][0] > lone["score_ci95"][1]
    assert misled["score_mean"] <= lone["score_mean"]
    assert "unreadable_verdicts" not in coached["counts"]


def test_the_experiment_runs_five_arms_on_the_same_episodes_as_planned(tmp_path):
    with Provider(noisy_players) as provider:
        words = (
            f"experiment=lookalike task=grid_world {swarm(provider, 'claude-sonnet')} "
            "shots=2 demos.resample=false episodes=2 max_steps=3"
        )
        estimates = [job.plan for job in planned(*quiet(tmp_path), words)]
        runs = sweep(tmp_path, words)
        calls = provider.count
        assert sweep(tmp_path, words) == runs and provider.count == calls
    assert [run["model"] for run in runs] == ["lookalike"] * 3 + ["claude-sonnet", "random"]
    assert ["model.coach" in run["variant"] for run in runs] == [False, True, True, False, False]
    assert len({str([each["start"] for each in records(run, "episode")]) for run in runs}) == 1
    assert [each.requests for each in estimates] == [6, 13, 31, 6, 0] and calls == 56
    assert sum("Write an outline" in seen.text for seen in provider.seen) == 2
    assert sum(run["cost_usd"] for run in runs) == pytest.approx(provider.billed_usd)
    assert all(
        r["tokens"]["input"] < e.input_tokens for r, e in zip(runs[:3], estimates, strict=False)
    )
    verdicts = [seen.usage for seen in provider.seen if "Judge every" in seen.text]
    assert sum(each["cached"] for each in verdicts) > 0.6 * sum(each["input"] for each in verdicts)


def test_players_are_asked_at_the_same_time(tmp_path):
    together = threading.Barrier(4, timeout=60)

    def reply(seen):
        if "Judge every" not in seen.text:
            together.wait()
        return "up"

    with Provider(reply) as provider:
        run = evaluate(tmp_path, "task=grid_world episodes=1 max_steps=1", swarm(provider))
    assert run["counts"] == {"judged_proposals": 1, "unreadable_verdicts": 1}
    assert provider.count == 5 and provider.most_in_flight == 4


def test_a_spent_budget_and_a_kill_lose_no_reply_and_repeat_none(tmp_path):
    setting = "task=grid_world shots=1 episodes=1 max_steps=4 model.player.max_tokens=20"
    setting += " model.coach.max_tokens=1700"

    def hang_at_the_third_verdict(seen):
        return Answer(delay=300) if seen.number == 15 else noisy_players(seen)

    with Provider(noisy_players) as provider:
        whole = evaluate(tmp_path / "whole", setting, swarm(provider))
    with Provider(hang_at_the_third_verdict) as provider:
        capped = evaluate(tmp_path, setting, swarm(provider), "budget_usd=0.04")
        assert "budget_usd" in capped["reason"] and 0 < provider.billed_usd <= 0.04
        process = start(*quiet(tmp_path), *f"{setting} {swarm(provider)}".split(), cwd=tmp_path)
        wait_until(lambda: provider.count == 16)
        process.kill()
        finish(process)
        resumed = evaluate(tmp_path, setting, swarm(provider))
    assert records(resumed, "step") == records(whole, "step")
    sent = Counter(json.dumps(seen.body) for seen in provider.seen)
    assert sorted(sent.values()) == [1] * 20 + [2]


def test_it_plays_every_task_of_the_benchmark(tmp_path):
    tasks = "task=tic_tac_toe,grid_world,chess,crossword,cheetah,phoenix"
    with Provider("Verdict 1: 3 | plausible", record=False) as provider:
        runs = sweep(tmp_path, tasks, swarm(provider), "model.players=2 episodes=1 max_steps=2")
    assert [run["status"] for run in runs] == ["complete"] * 6
    assert {
        step["notes"]["proposals"][0]["verdict"] for r in runs for step in records(r, "step")
    } == {3}


def test_the_experiment_runs_with_its_own_default_models(tmp_path):
    with Provider("up") as provider:
        bases = f"model.player.api_base={provider.url} model.coach.api_base={provider.url}"
        runs = sweep(tmp_path, "experiment=lookalike task=grid_world episodes=1 max_steps=1", bases)
    assert [run["status"] for run in runs] == ["complete"] * 5
    sent = {seen.body["generationConfig"].get("temperature") for seen in provider.seen}
    assert {0, 0.333, 0.667, 1} <= sent
