import pytest

from lmact.launch.arguments import parse_arguments
from lmact.launch.checking import prepared
from lmact.run.planning import Planner
from tests.support.provider import Provider
from tests.support.running import evaluate, quiet, sweep


def plan(output_dir, overrides):
    arguments = parse_arguments([*quiet(output_dir), *overrides.split()])
    with prepared(arguments, to_run=False) as checked:
        return checked.jobs


def test_phoenix_at_16_shots_fits_gemini_at_full_length_and_32_do_not(tmp_path):
    sixteen, thirty_two = plan(tmp_path, "task=phoenix model=gemini-pro shots=16,32 episodes=1")
    assert sixteen.skipped is None and sixteen.largest.images == 1700
    assert sixteen.estimate.requests == 100
    assert sixteen.estimate.cost.input_cached < sixteen.estimate.cost.input_uncached / 4
    assert "3,300 images" in thirty_two.skipped and thirty_two.most_shots == 29
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "setting", ["task=cheetah model=claude-sonnet", "task=phoenix model=gemini-pro"]
)
def test_the_plan_is_within_a_tenth_of_what_is_then_sent(tmp_path, setting):
    setting += " shots=2 episodes=2 max_steps=8"
    (job,) = plan(tmp_path, setting)
    with Provider("x") as provider:
        summary = evaluate(tmp_path, setting, f"model.api_base={provider.url}")
    largest = max(seen.usage["input"] for seen in provider.seen)
    assert job.estimate.requests == provider.count
    assert job.largest.tokens == pytest.approx(largest, rel=0.1)
    assert job.estimate.input_tokens == pytest.approx(summary["tokens"]["input"], rel=0.1)
    assert job.estimate.cost.input_cached == pytest.approx(summary["cost_usd"], rel=0.1)
    assert plan(tmp_path, setting)[0].estimate.requests == 0


@pytest.mark.parametrize("more", ["prompt=cot_legal", "demos.permute_actions=true", "replay=true"])
def test_the_prompt_shown_is_the_one_sent(tmp_path, more):
    setting = f"model=gpt-4o shots=1 episodes=1 {more}"
    (job,) = plan(tmp_path, setting)
    (request,) = Planner(job.spec).first_requests()["agent"]
    with Provider("x") as provider:
        evaluate(tmp_path, setting, f"model.api_base={provider.url}")
    assert request.prompt.text() == provider.seen[0].text


def test_what_cannot_fit_is_skipped_and_max_is_the_largest_power_of_two_that_can(tmp_path):
    setting = "task=phoenix model=gpt-4o model.limits.images=350 episodes=1 max_steps=1"
    with Provider("x") as provider:
        runs = sweep(tmp_path, setting, f"model.api_base={provider.url} shots=4,16,max")
    assert [(run["shots"], run["status"]) for run in runs] == [
        (4, "skipped"),
        (16, "skipped"),
        (2, "complete"),
    ]
    assert all("at most shots=3 fit" in run["reason"] for run in runs[:2])
    assert [len(seen.images) for seen in provider.seen] == [201]
    assert evaluate(tmp_path, "shots=max episodes=1")["shots"] == 512
