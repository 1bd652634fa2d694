"""The protocol, seen from the provider's side and in the journals."""

import asyncio
import json
import re
import time
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.provider import Answer, Provider
from tests.support.running import (
    evaluate,
    gpt,
    journals,
    records,
    stumble_to_target,
    sweep,
    walk_to_target,
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    ["task=grid_world", "task=tic_tac_toe modality=image", "task=chess", "task=phoenix"],
)
def test_journals_are_identical_at_any_concurrency(tmp_path, setting):
    def reply(seen):
        return Answer(text="nonsense", delay=0.02 * (seen.number % 3))

    def run(concurrency):
        with Provider(reply) as provider:
            size = f"episodes=5 max_steps=4 concurrency={concurrency}"
            return evaluate(tmp_path / concurrency, setting, gpt(provider), size)

    one, many = run("1"), run("16")
    assert one["status"] == "complete" and journals(one) == journals(many)


@pytest.mark.slow
def test_episodes_are_in_flight_together_up_to_the_concurrency(tmp_path):
    with Provider(Answer(text="up", delay=1)) as provider:
        evaluate(tmp_path, gpt(provider), "task=grid_world episodes=6 max_steps=1 concurrency=4")
    assert provider.most_in_flight == 4


def test_episodes_are_paired_over_models_modalities_and_shots(tmp_path):
    runs = sweep(
        tmp_path, "task=grid_world model=random,nearest modality=coords,ascii shots=4,16 episodes=5"
    )
    headers = [records(run, "episode") for run in runs]
    dealt = [[(h["start"], h["seed"], h["demonstrations"][:4]) for h in each] for each in headers]
    assert all(each == dealt[0] for each in dealt) and len(runs) == 8
    assert all(len(set(header["demonstrations"])) == 16 for header in headers[1])
    assert len({tuple(header["demonstrations"]) for header in headers[0]}) == 5
    other_seed = evaluate(tmp_path, "task=grid_world shots=4 episodes=5 seed=1")
    assert [h["start"] for h in records(other_seed, "episode")] != [h["start"] for h in headers[0]]


def test_a_fallback_does_not_consume_the_opponents_chances(tmp_path):
    with Provider("nonsense") as provider:
        fallen = evaluate(tmp_path, gpt(provider), "episodes=8 concurrency=1")
    executed = iter(step["action"] for step in records(fallen, "step"))
    with Provider(lambda seen: next(executed)) as provider:
        chosen = evaluate(tmp_path, gpt(provider), "episodes=8 concurrency=1 tag=chosen")
    assert (fallen["illegal_action_rate"], chosen["illegal_action_rate"]) == (1, 0)
    boards = [[step["next_observation"] for step in records(r, "step")] for r in (fallen, chosen)]
    assert boards[0] == boards[1]


def test_the_history_shows_what_was_executed_and_no_reasoning_or_reward(tmp_path):
    with Provider("Reasoning: a hunch\nAction: Left.") as provider:
        summary = evaluate(tmp_path, gpt(provider), "task=grid_world episodes=1 max_steps=4")
    last = provider.seen[-1].text
    executed = [step["action"] for step in records(summary, "step")]
    assert re.findall(r"Action: (\w+)\n", last) == executed[:-1]
    assert not re.search("hunch|Left|eward|grid", last)


def test_illegal_replies_are_counted_by_kind(tmp_path):
    def taken_cell(seen):
        board = seen.text.rpartition("Observation:\n")[2].splitlines()[:5:2]
        cells = [
            (row, n)
            for row, line in zip("abc", board, strict=True)
            for n in range(3)
            if line[4 * n] != " "
        ]
        return f"{cells[0][0]}{cells[0][1] + 1}"

    answers = [
        lambda seen: "  \n",
        lambda seen: Answer(edit=lambda body: body["choices"][0]["message"].update(refusal=" ")),
        lambda seen: Answer(text="Let me think about", finish="length"),
        lambda seen: "B2",
        taken_cell,
    ]
    with Provider(lambda seen: answers[seen.number](seen)) as provider:
        setting = "episodes=5 max_steps=1 concurrency=1 prompt.reading=strict"
        summary = evaluate(tmp_path, gpt(provider), setting)
    rates = {"empty": 0.4, "cut_off": 0.2, "malformed": 0.2, "illegal": 0.2}
    assert summary["illegal_action_rates"] == pytest.approx(rates)
    assert summary["illegal_action_rate"] == 1 and summary["counts"] == {"refused_replies": 1}


def test_more_episodes_run_only_the_new_ones_and_fewer_lose_nothing(tmp_path):
    with Provider(stumble_to_target) as provider:
        setting = f"task=grid_world {gpt(provider)}"
        two = evaluate(tmp_path, setting, "episodes=2")
        four = evaluate(tmp_path, setting, "episodes=4")
        assert provider.count == four["calls"] > two["calls"]
        assert journals(four)[:2] == journals(two)[:2]
        assert evaluate(tmp_path, setting, "episodes=4") == four
        assert evaluate(tmp_path, setting, "episodes=2") == two
        assert provider.count == four["calls"]
    assert json.loads(Path(four["folder"], "summary.json").read_text())["scores"] == four["scores"]
    # A finished run needs no key either.
    keyless = f"task=grid_world model=gpt-4o model.api_base={provider.url} episodes=4"
    assert evaluate(tmp_path, keyless)["status"] == "complete"


@pytest.mark.parametrize("task", ["tic_tac_toe", "chess", "crossword", "cheetah", "phoenix"])
def test_every_task_resumes_from_a_reply_that_was_stored_but_not_played(tmp_path, task):
    with Provider("nonsense") as provider:
        setting = f"task={task} {gpt(provider)} shots=1 episodes=1 max_steps=4 seed=1"
        whole = evaluate(tmp_path, setting)
        (expected,) = journals(whole)
        path = Path(whole["folder"], "episodes", "00000.jsonl")
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:4]))
        resumed = evaluate(tmp_path, setting)
        assert provider.count == 2 * whole["calls"] - 2
    steps = [record for record in expected if record["type"] == "step"]
    assert records(resumed, "step") == steps and resumed["status"] == "complete"


def test_on_another_machine_the_journals_numbers_stand(tmp_path, monkeypatch):
    from lmact.tasks.cheetah import Cheetah

    with Provider("[0.5, 0.5, 0.5, 0.5, 0.5, 0.5]") as provider:
        setting = f"task=cheetah {gpt(provider)} episodes=1 max_steps=4"
        whole = evaluate(tmp_path, setting)
        path = Path(whole["folder"], "episodes", "00000.jsonl")
        kept = path.read_text().splitlines(keepends=True)[:6]
        path.write_text("".join(kept))
        env_class = type(Cheetah().make_env("dict", 1))
        exact = env_class.observe

        def drifting(env):
            return re.sub(r"-?\d\.\d+(?!\d*e)", lambda m: repr(float(m[0]) + 1e-8), exact(env))

        monkeypatch.setattr(env_class, "observe", drifting)
        assert evaluate(tmp_path, setting)["status"] == "complete"
    assert provider.count == 5
    assert json.loads(kept[4])["next_observation"] in provider.seen[-1].text


@pytest.mark.slow
def test_a_rate_limit_pauses_the_whole_run_for_its_retry_after(tmp_path):
    arrivals = []

    def reply(seen):
        arrivals.append(time.monotonic())
        limited = Answer(status=429, text="Slow down.", headers={"retry-after": "2"})
        return limited if seen.number == 0 else Answer(text="up", delay=1)

    with Provider(reply) as provider:
        evaluate(tmp_path, gpt(provider), "task=grid_world episodes=2 max_steps=2")
    assert len(arrivals) == 5 and arrivals[2] - arrivals[0] >= 2


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["requests_per_minute=300", "tokens_per_minute=600000"])
def test_rate_limits_space_the_requests(tmp_path, limit):
    started = time.monotonic()
    with Provider("up") as provider:
        evaluate(tmp_path, gpt(provider), f"task=grid_world episodes=11 max_steps=1 model.{limit}")
    assert provider.count == 11 and time.monotonic() - started >= 2


@pytest.mark.slow
def test_one_request_that_always_fails_costs_only_its_episode(tmp_path):
    first = []

    def reply(seen):
        first.append(seen.text)
        return Answer(status=500, text="Oops.") if seen.text == first[0] else walk_to_target(seen)

    with Provider(reply) as provider:
        summary = evaluate(tmp_path, gpt(provider), "task=grid_world episodes=4 model.retries=7")
    assert (summary["status"], summary["scores"]) == ("incomplete", [1, 1, 1])
    assert summary["illegal_action_rate"] == 0 and "Oops" in summary["reason"]


def test_a_server_that_was_never_there_is_given_up_early(tmp_path):
    with Provider() as provider:
        closed = gpt(provider)
    summary = evaluate(tmp_path, closed, "episodes=1")
    assert summary["status"] == "incomplete" and "at try 5: No answer" in summary["reason"]


def test_a_change_of_model_version_is_warned_of_across_resumes(tmp_path):
    setting = "task=grid_world max_steps=1"
    with Provider(lambda seen: Answer(text="up", model_version=f"v{seen.number}")) as provider:
        assert evaluate(tmp_path, gpt(provider), setting, "episodes=1")["warnings"] == []
        summary = evaluate(tmp_path, gpt(provider), setting, "episodes=2")
    assert summary["model_versions"] == {"agent": ["v0", "v1"]}
    assert "version changed" in summary["warnings"][0]


def test_a_poor_cache_hit_rate_is_warned_of(tmp_path):
    setting = "task=cheetah model=claude-sonnet shots=1 episodes=1 max_steps=4"
    with Provider("[0, 0, 0, 0, 0, 0]") as provider:
        good = evaluate(tmp_path, setting, f"model.api_base={provider.url}")
    assert good["warnings"] == [] and good["tokens"]["cached"] > 0.7 * good["tokens"]["input"]
    message = {"type": "message", "role": "assistant", "model": "m", "stop_reason": "end_turn"}
    uncached = {"content": [], "usage": {"input_tokens": 20_000, "output_tokens": 1}, "id": "1"}
    with Provider(Answer(body=message | uncached)) as provider:
        # A count that never changes would be taken for a server that cuts prompts.
        server = f"model.api_base={provider.url} model.detect_truncation=false"
        poor = evaluate(tmp_path, setting, server, "tag=poor")
    assert "Poor cache hit rate" in poor["warnings"][0]


@pytest.mark.slow
@pytest.mark.parametrize(("resample", "caches"), [("true", 3), ("false", 1)])
def test_explicit_caches_are_made_per_prefix_paid_for_and_deleted(tmp_path, resample, caches):
    setting = (
        f"task=cheetah model=gemini-pro shots=1 episodes=3 max_steps=3 demos.resample={resample}"
    )
    with Provider(Answer(text="x", delay=0.2)) as provider:
        summary = evaluate(tmp_path, setting, f"model.api_base={provider.url}")
        assert provider.cache_calls.count("POST") == caches and not provider.live_caches
        assert summary["cost_usd"] == pytest.approx(provider.billed_usd, rel=0.01)
    assert ("demos.resample" in summary["variant"]) == (resample == "false")


def test_replay_forces_the_experts_actions_and_scores_each_step(tmp_path):
    def copy_first_two_steps(seen):
        shown, _, own = seen.text.partition("Your own episode")
        step = own.count("Observation:") - 1
        return re.findall(r"Action: (.*)\n", shown)[step] if step < 2 else "[0]"

    with Provider(copy_first_two_steps) as provider:
        summary = evaluate(
            tmp_path, gpt(provider), "task=cheetah replay=true episodes=2 max_steps=5"
        )
    assert summary["shots"] == 1 and summary["replay_accuracy_by_step"] == [1, 1, 0, 0, 0]
    assert summary["replay_accuracy"] == summary["score_mean"] == 0.4
    assert summary["score_normalized"] is None and "[0]" not in provider.seen[-1].text


def test_evaluate_works_inside_a_running_event_loop(tmp_path):
    async def notebook_cell():
        with Provider(walk_to_target) as provider:
            return evaluate(tmp_path, gpt(provider), "task=grid_world episodes=2")

    assert asyncio.run(notebook_cell())["scores"] == [1, 1]


def test_a_runs_size_does_not_grow_with_shots(tmp_path):
    runs = sweep(tmp_path, "task=grid_world modality=image shots=0,64 episodes=3")
    sizes = [
        sum(p.stat().st_size for p in Path(r["folder"]).rglob("*") if p.is_file()) for r in runs
    ]
    assert all(0 < more - fewer < 3 * 64 * 10 for fewer, more in pairwise(sizes))
