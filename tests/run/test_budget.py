import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lmact
from lmact.run.budget import Budget, BudgetSpent, Need
from lmact.run.stopping import Stop
from tests.support.provider import Answer, Provider
from tests.support.running import ROOT, evaluate, gpt, journals, stumble_to_target, sweep

SPENDER = """
import asyncio, pathlib, sys
from lmact.run.budget import Budget, BudgetSpent
from lmact.run.stopping import Stop

async def spend():
    budget, requests = Budget(pathlib.Path(sys.argv[1]), 100), 0
    try:
        while True:
            await budget.reserve(5, Stop())
            if sys.argv[2] == "die":
                return 0
            await budget.settle(5, 1)
            requests += 1
    except BudgetSpent:
        return requests

print(asyncio.run(spend()))
"""


def spend_in_processes(folder, *fates):
    started = [
        subprocess.Popen(
            [sys.executable, "-c", SPENDER, folder, f], cwd=ROOT, stdout=subprocess.PIPE
        )
        for f in fates
    ]
    return sum(int(process.communicate(timeout=120)[0]) for process in started)


def test_processes_share_one_cap_and_a_dead_ones_reservation_stays_spent(tmp_path):
    assert spend_in_processes(tmp_path, "die") == 0
    # The last request goes out when 95 is spent, of which 5 is the dead reservation.
    assert spend_in_processes(tmp_path, "live", "live", "live") == 91


def test_a_request_waits_for_a_reservation_that_will_shrink(tmp_path):
    async def scenario():
        budget = Budget(tmp_path, 10)
        await budget.reserve(8, Stop())
        second = asyncio.create_task(budget.reserve(8, Stop()))
        await asyncio.sleep(0.2)
        assert not second.done()
        await budget.settle(8, 1)
        await second
        await budget.settle(8, 2)
        with pytest.raises(BudgetSpent):
            await budget.reserve(8, Stop())

    asyncio.run(scenario())


@pytest.mark.parametrize("model", ["gpt-4o", "claude-sonnet", "gemini-pro"])
def test_the_cap_holds_over_a_sweep_even_when_every_reply_is_as_long_as_it_may_be(tmp_path, model):
    setting = f"task=cheetah model={model} shots=1 seed=0,1 max_steps=2 model.max_tokens=2000"
    with Provider(Answer(text="x", reasoning_tokens=1999)) as provider:
        runs = sweep(tmp_path, setting, f"model.api_base={provider.url} budget_usd=0.9")
        assert 0.3 < provider.billed_usd <= 0.9
    assert [run["status"] for run in runs] == ["incomplete"] * 2
    assert all("budget_usd=0.9" in run["reason"] for run in runs)


def test_a_budget_needs_prices(tmp_path):
    with Provider("a1") as provider:
        setting = f"model=api model.id=openai/home-made model.api_base={provider.url} episodes=1"
        with pytest.raises(lmact.LmactError, match=r"model\.prices\.input"):
            evaluate(tmp_path, setting, "budget_usd=1")
        assert provider.count == 0
        assert evaluate(tmp_path, setting)["cost_usd"] is None
        prices = "budget_usd=1 model.prices.input=1 model.prices.output=0 tag=priced"
        priced = evaluate(tmp_path, setting, prices)
    assert priced["cost_usd"] == pytest.approx(priced["tokens"]["input"] / 1e6)


def test_caches_made_for_requests_that_fail_count_against_the_cap(tmp_path):
    setting = "task=cheetah model=gemini-pro shots=1 episodes=1 seed=range(8) model.max_tokens=9"
    with Provider(Answer(status=503, text="Down.")) as provider:
        limits = f"model.api_base={provider.url} budget_usd=0.6 model.retries=0 max_steps=2"
        runs = sweep(tmp_path, setting, limits)
        assert 0.1 < provider.billed_usd <= 0.6 and "budget_usd" in runs[-1]["reason"]
        assert sum(run["cost_usd"] for run in runs) == pytest.approx(provider.billed_usd, rel=0.01)


def begun(summary):
    return len(journals(summary)) if (Path(summary["folder"]) / "episodes").is_dir() else 0


def test_a_short_budget_buys_whole_episodes_evenly_and_the_next_launch_goes_on(tmp_path):
    setting = "task=grid_world shots=0,8 seed=0,1 episodes=10 max_steps=4 diagnose=false"
    with Provider(stumble_to_target) as provider:
        runs = sweep(tmp_path, setting, gpt(provider), "model.max_tokens=200 budget_usd=0.08")
        assert 0.05 < provider.billed_usd <= 0.08
        counts = [run["episodes_completed"] for run in runs]
        assert 2 <= min(counts) <= max(counts) <= min(counts) + 1 < 10
        for run, count in zip(runs, counts, strict=True):
            assert run["episode_numbers"] == [*range(count)] and begun(run) == count
            assert run["status"] == "incomplete" and "budget_usd=0.08" in run["reason"]
        runs = sweep(tmp_path, setting, gpt(provider), "model.max_tokens=200 budget_usd=0.2")
    assert [run["status"] for run in runs] == ["complete"] * 4
    assert provider.count == sum(run["steps"] for run in runs)


def test_a_run_that_is_too_dear_or_fails_does_not_hold_up_the_others(tmp_path):
    def reply(seen):
        return Answer(status=401) if "mini" in seen.model else "up"

    setting = "task=grid_world episodes=5 max_steps=2 diagnose=false model.max_tokens=500"
    with Provider(reply) as provider:
        both = "shots=0,512 model.id=gpt-4o,gpt-4o-mini budget_usd=0.02"
        runs = sweep(tmp_path, setting, gpt(provider), both)
    found = {(run["shots"], run["identity"]["model"]["id"]): run for run in runs}
    assert found[0, "gpt-4o"]["status"] == "complete"
    assert "budget" not in found[0, "gpt-4o-mini"]["reason"]
    assert "another episode needs" in found[512, "gpt-4o"]["reason"] and not begun(
        found[512, "gpt-4o"]
    )


def test_a_total_budget_counts_what_is_stored_and_holds_over_launches(tmp_path):
    with Provider("up") as provider:
        setting = f"task=grid_world max_steps=3 model.max_tokens=9 diagnose=false {gpt(provider)}"
        uncapped = evaluate(tmp_path, setting, "episodes=4 seed=1")
        cap = f"total_budget_usd={4 * uncapped['cost_usd']:.4f}"
        first = evaluate(tmp_path, setting, cap, "budget_usd=9")
        assert first["reason"].startswith("total_budget_usd=") and first["episodes_completed"] > 4
        count = provider.count
        assert evaluate(tmp_path, setting, cap, "seed=2")["calls"] == 0
        assert provider.count == count and provider.billed_usd <= 4 * uncapped["cost_usd"]
        # It caps what is stored, so a run that is moved away no longer counts.
        shutil.rmtree(uncapped["folder"])
        more = evaluate(tmp_path, setting, cap)["episodes_completed"]
        assert more - first["episodes_completed"] in (3, 4, 5)


def test_launches_at_the_same_time_share_a_total_budget(tmp_path):
    async def scenario():
        one, other = (
            Budget(tmp_path / name, 100, within=Budget(tmp_path, 10, "total_budget_usd"))
            for name in "ab"
        )
        need = Need(least=6, most=6, last_request=1)
        await one.hold(0, lambda: need, Stop())
        second = asyncio.create_task(other.hold(0, lambda: need, Stop()))
        await one.reserve(5, Stop())
        await one.settle(5, 4)
        await asyncio.sleep(0.1)
        assert not second.done()
        one.release(0)
        with pytest.raises(BudgetSpent, match=r"total_budget_usd=10 is reached: \$4 was billed"):
            await second

    asyncio.run(scenario())
