import asyncio
import subprocess
import sys

import pytest

import lmact
from lmact.run.budget import Budget, BudgetSpent
from lmact.run.stopping import Stop
from tests.support.provider import Answer, Provider
from tests.support.running import ROOT, evaluate, sweep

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
    setting = f"task=cheetah model={model} shots=1 seed=0,1 episodes=4 model.max_tokens=500"
    with Provider(Answer(text="x", reasoning_tokens=499)) as provider:
        runs = sweep(tmp_path, setting, f"model.api_base={provider.url} budget_usd=1.5")
        assert 0.5 < provider.billed_usd <= 1.5
    assert [run["status"] for run in runs] == ["incomplete"] * 2
    assert all("budget_usd=1.5" in run["reason"] for run in runs)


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
