import re
import shlex
from dataclasses import astuple

import numpy as np
import pytest
from scipy.stats import ttest_rel

from lmact.cli.main import main
from lmact.cost.plans import Planner
from lmact.results.power import episodes_to_detect
from lmact.run import asked, dry_run
from lmact.run.dry_run import DryRun
from tests.support import jobs
from tests.support.api_models import question
from tests.support.provider import Answer, Provider
from tests.support.running import evaluate, gpt, only_summary, quiet, sweep


def plan(output_dir, overrides):
    return jobs.planned(*quiet(output_dir), overrides)


@pytest.mark.slow
def test_phoenix_at_16_shots_fits_gemini_at_full_length_and_32_do_not(tmp_path):
    sixteen, thirty_two = plan(tmp_path, "task=phoenix model=gemini-pro shots=16,32 episodes=1")
    assert sixteen.skipped is None and sixteen.largest.images == 1700
    assert sixteen.plan.requests == 100
    assert sixteen.plan.cost.input_cached < sixteen.plan.cost.input_uncached / 4
    assert "3,300 images" in thirty_two.skipped and thirty_two.most_shots == 29
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting", ["task=cheetah model=claude-sonnet", "task=phoenix model=gemini-pro"]
)
def test_the_plan_is_within_a_tenth_of_what_is_then_sent(tmp_path, setting):
    setting += " shots=2 episodes=2 max_steps=8"
    (job,) = plan(tmp_path, setting)
    with Provider("x") as provider:
        summary = evaluate(tmp_path, setting, f"model.api_base={provider.url}")
    largest = max(seen.usage["input"] for seen in provider.seen)
    assert job.plan.requests == provider.count
    assert job.largest.tokens == pytest.approx(largest, rel=0.1)
    assert job.plan.input_tokens == pytest.approx(summary["tokens"]["input"], rel=0.1)
    assert job.plan.cost.input_cached == pytest.approx(summary["cost_usd"], rel=0.1)
    assert plan(tmp_path, setting)[0].plan.requests == 0


@pytest.mark.parametrize("more", ["prompt=cot_legal", "demos.permute_actions=true", "replay=true"])
def test_the_prompt_shown_is_the_one_sent(tmp_path, more):
    setting = f"model=gpt-4o shots=1 episodes=1 {more}"
    (job,) = plan(tmp_path, setting)
    (request,) = DryRun(job.spec).first_requests()["agent"]
    with Provider("x") as provider:
        evaluate(tmp_path, setting, f"model.api_base={provider.url}")
    assert request.prompt.text() == provider.seen[0].text


@pytest.mark.slow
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


def planned(capsys, tmp_path, overrides):
    assert main(["plan", *quiet(tmp_path), *overrides.split()]) == 0
    return capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "error"),
    [
        ("model=claude-sonnet model.tokens_per_minute=900000", 0.02),
        ("model=gpt method.votes=2 prompt.rewards=true prompt.shuffle_rewards=true", 0.02),
        ("model=gemini-pro", 0.15),
    ],
)
def test_a_sample_of_a_long_episodes_steps_gives_the_plan_of_them_all(
    tmp_path, monkeypatch, setting, error
):
    (job,) = plan(tmp_path, f"task=grid_world shots=1 trials=16 episodes=1 {setting}")
    kept = len(DryRun(job.spec).requests(0, 1)["agent"])
    for module in (asked, dry_run):
        monkeypatch.setattr(module, "WHOLE_STEPS", 400)
    sampled, whole = job.plan, Planner(job.spec).plan(1)
    assert kept < 0.6 * sampled.requests
    assert (sampled.requests, sampled.largest) == (whole.requests, whole.largest)
    assert sampled.input_tokens == pytest.approx(whole.input_tokens, rel=0.002)
    assert sampled.rate_limited_seconds == pytest.approx(whole.rate_limited_seconds, rel=0.01)
    assert astuple(sampled.cost) == pytest.approx(astuple(whole.cost), rel=error)


def test_a_role_that_is_seldom_asked_gets_samples_of_its_own():
    seldom = asked.Asked()
    for step in (225, 250):
        seldom.add(step, question(), kept=False)
    assert seldom.unsampled() == {225, 250} and seldom.count_before(250) == 1


def test_a_plan_says_what_it_costs_if_the_cache_fails(tmp_path, capsys):
    setting = "task=cheetah model=gemini-pro shots=1 episodes=2 max_steps=4 model.max_tokens=9"
    words = re.search(
        r"alone costs .(\S+), and the range ends at .(\S+)\.\n", planned(capsys, tmp_path, setting)
    )
    with Provider("x", on_cache=lambda _: Answer(status=404)) as provider:
        evaluate(tmp_path, setting, f"model.api_base={provider.url}")
    assert [*map(float, words.groups())] == pytest.approx([provider.billed_usd] * 2, rel=0.05)


@pytest.mark.slow
def test_the_pilot_that_a_plan_offers_brings_it_near_the_bill(tmp_path, capsys):
    with Provider(Answer(text="a1", reasoning_tokens=20)) as provider:
        setting = f"task=tic_tac_toe {gpt(provider)} shots=0,8 episodes=16 diagnose=false"
        said = planned(capsys, tmp_path, setting)
        assert "Without a pilot, this assumes" in said
        (command,) = re.findall(r"^  lmact (.*)  # about", said, re.MULTILINE)
        assert main(shlex.split(command)) == 0
        assert (only_summary(tmp_path)["shots"], only_summary(tmp_path)["episodes"]) == (0, 10)
        runs, before = [job.forecast for job in plan(tmp_path, setting)], provider.billed_usd
        assert [(run.episodes, run.pilot_episodes) for run in runs] == [(6, 10), (16, 10)]

        said = planned(capsys, tmp_path, f"{setting} total_budget_usd=0.06 --detect 0.5")
        assert "assumes" not in said and f"${0.06 - before:.4f} is left" in said
        level, needed = (int(re.search(p, said)[1]) for p in (r"about (\d+) ep", r"episodes=(\d+)"))
        assert 0 < level < 16 and needed == episodes_to_detect(runs[0].spread, 0.5)
        # A model that is asked to reason writes other replies, so it needs a pilot of its own.
        assert plan(tmp_path, f"{setting} prompt=cot")[0].forecast.pilot_episodes == 0
        sweep(tmp_path, setting)
        billed = provider.billed_usd - before
    assert sum(run.usd for run in runs) == pytest.approx(billed, rel=0.2)
    assert sum(run.low for run in runs) < billed < sum(run.high for run in runs)


def test_the_episodes_to_detect_a_difference_give_a_paired_test_its_power():
    episodes, rng = episodes_to_detect(0.3, 0.2), np.random.default_rng(0)
    first, second = (rng.normal(mean, 0.3, (4000, episodes)) for mean in (0.2, 0.0))
    assert (ttest_rel(first, second, axis=1).pvalue < 0.05).mean() == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("difference", ["0", "-1", "nan"])
def test_detect_takes_a_normalised_difference(capsys, difference):
    assert main(["plan", f"--detect={difference}"]) == 2
    assert "--detect takes" in capsys.readouterr().err
