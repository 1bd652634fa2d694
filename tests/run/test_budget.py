import asyncio
import json
import shutil
import subprocess
import sys
import threading
import zlib
from pathlib import Path

import pytest

import lmact
from lmact.results.bills import stored_costs
from lmact.run.budget import TOTAL_LEDGER, Budget, BudgetSpent, Hold, count_stored, total_used
from lmact.run.stopping import Stop
from tests.support.api_models import FORMATS
from tests.support.provider import Answer, Provider
from tests.support.running import (
    ROOT,
    evaluate,
    finish,
    gpt,
    journals,
    only_summary,
    quiet,
    records,
    start,
    stumble_to_target,
    sweep,
)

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


@pytest.mark.slow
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


@pytest.mark.parametrize("model", FORMATS.values())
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
        with pytest.raises(lmact.LmactError, match=r"prices --update.*model\.prices\.input"):
            evaluate(tmp_path, setting, "budget_usd=1")
        assert provider.count == 0
        assert evaluate(tmp_path, setting)["cost_usd"] is None
        prices = "budget_usd=1 model.prices.input=1 model.prices.output=0 tag=priced"
        priced = evaluate(tmp_path, setting, prices)
    assert priced["cost_usd"] == pytest.approx(priced["tokens"]["input"] / 1e6)


@pytest.mark.slow
def test_caches_made_for_requests_that_fail_count_against_the_cap(tmp_path):
    setting = "task=cheetah model=gemini-pro shots=1 episodes=1 seed=range(8) model.max_tokens=9"
    with Provider(Answer(status=503, text="Down.")) as provider:
        limits = f"model.api_base={provider.url} budget_usd=0.6 model.retries=0 max_steps=2"
        runs = sweep(tmp_path, setting, limits)
        assert 0.1 < provider.billed_usd <= 0.6 and "budget_usd" in runs[-1]["reason"]
        assert sum(run["cost_usd"] for run in runs) == pytest.approx(provider.billed_usd, rel=0.01)


def begun(summary):
    return len(journals(summary)) if (Path(summary["folder"]) / "episodes").is_dir() else 0


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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
        shutil.rmtree(uncapped["folder"])
        Path(first["folder"], "episodes", "00000.jsonl").unlink()
        evaluate(tmp_path, setting, cap)
        assert provider.billed_usd <= 4 * uncapped["cost_usd"]


def used(output_dir):
    return total_used(output_dir / TOTAL_LEDGER, stored_costs(output_dir))


@pytest.mark.parametrize("cap", ["null", "9"])
def test_the_total_is_the_bill_whatever_becomes_of_the_journals(tmp_path, cap):
    with Provider("up") as provider:
        setting = f"task=grid_world max_steps=3 episodes=3 total_budget_usd={cap} {gpt(provider)}"
        folder = Path(evaluate(tmp_path, setting)["folder"])
        (path := folder / "episodes" / "00001.jsonl").write_text(path.read_text().split("\n")[0])
        assert used(tmp_path) == pytest.approx(before := provider.billed_usd)
        evaluate(tmp_path, setting)
        assert used(tmp_path) == pytest.approx(provider.billed_usd) and used(tmp_path) > before
        shutil.rmtree(folder)
        assert used(tmp_path) == pytest.approx(provider.billed_usd)


def test_a_ledger_of_version_1_counts_its_runs_once(tmp_path):
    ledger = {"format_version": 1, "spent": 3, "correction": 2, "uncertain": 1}
    (tmp_path / "budget.json").write_text(json.dumps(ledger))
    for _ in range(2):
        count_stored(tmp_path, {"one": 3, "other": 2})
        assert total_used(tmp_path, {}) == 6


def ending(reason, **more):
    return Answer(text="up", edit=lambda b: b["choices"][0].update(finish_reason=reason), **more)


@pytest.mark.slow
def test_billed_failures_keep_under_a_total_through_a_kill_and_two_launches_at_once(tmp_path):
    held, go = threading.Event(), threading.Event()

    def reply(seen):
        if seen.number == 9:
            held.set()
            go.wait(240)
        return ending("network_error", reasoning_tokens=99) if seen.number % 2 == 0 else "up"

    with Provider(reply) as provider:
        setting = "task=grid_world concurrency=1 model.max_tokens=100 total_budget_usd=0.15"
        words = [*quiet(tmp_path), *f"{setting} max_steps=6 {gpt(provider)}".split()]
        killed = start(*words, cwd=tmp_path)
        assert held.wait(240)
        killed.kill()
        finish(killed)
        assert sum(stored_costs(tmp_path).values()) == pytest.approx(provider.billed_usd)
        go.set()
        beside = start(*words, "seed=1", cwd=tmp_path)
        evaluate(tmp_path, *words)
        assert "total_budget_usd" in finish(beside).stderr
    assert 0.08 < provider.billed_usd <= used(tmp_path) <= 0.15


def test_replies_without_usage_count_at_their_worst_case(tmp_path):
    with Provider(Answer(text="up", reasoning_tokens=1500, report_usage=False)) as provider:
        summary = evaluate(tmp_path, "task=grid_world max_steps=4 budget_usd=0.5", gpt(provider))
    assert 0.1 < provider.billed_usd <= summary["cost_usd"] <= 0.5
    assert any("upper bound" in each for each in only_summary(tmp_path)["warnings"])
    assert all(call["estimated"] for call in records(summary, "call"))


def test_a_block_without_usage_counts_at_its_worst_case(tmp_path):
    block = ending("content_filter", reasoning_tokens=1500, report_usage=False)
    with Provider(block) as provider:
        summary = evaluate(tmp_path, "task=grid_world max_steps=1 budget_usd=0.1", gpt(provider))
    assert "may have been billed" in summary["warnings"][0]
    assert 0 < provider.billed_usd <= used(tmp_path) <= 0.1


def test_a_lost_reply_counts_against_a_later_total_and_is_not_in_the_bill(tmp_path):
    with Provider(lambda seen: Answer(text="up", drop=not seen.number)) as provider:
        summary = evaluate(tmp_path, "task=grid_world max_steps=1 episodes=1", gpt(provider))
    assert summary["cost_usd"] == pytest.approx(provider.billed_usd)
    assert used(tmp_path) > provider.billed_usd + 2048 * 10e-6
    assert "may have been billed" in summary["warnings"][0]


@pytest.mark.slow
def test_a_budget_is_shared_evenly_when_the_server_counts_more_than_the_plan(tmp_path):
    def more(body):
        body["usage"]["prompt_tokens"] = int(1.6 * body["usage"]["prompt_tokens"])

    setting = "task=cheetah shots=1 seed=0,1,2,3 episodes=40 max_steps=1 model.max_tokens=9"
    with Provider(Answer(text="x", edit=more)) as provider:
        runs = sweep(tmp_path, setting, gpt(provider), "diagnose=false budget_usd=2.5")
    counts = [run["episodes_completed"] for run in runs]
    assert 3 <= min(counts) <= max(counts) <= min(counts) + 1


def test_blocked_episodes_are_paid_for_and_the_others_get_their_share(tmp_path):
    def reply(seen):
        blocked = zlib.crc32(seen.text.encode()) % 2
        return ending("content_filter") if blocked else "up"

    setting = "task=grid_world seed=0,1 episodes=12 max_steps=1 diagnose=false budget_usd=0.08"
    with Provider(reply) as provider:
        runs = sweep(tmp_path, setting, gpt(provider))
    assert [begun(run) for run in runs] == [12, 12]
    assert all(2 < run["episodes_completed"] < 10 for run in runs)
    assert sum(run["cost_usd"] for run in runs) == pytest.approx(provider.billed_usd)


@pytest.mark.parametrize(
    ("fault", "tries"),
    [
        (Answer(status=429), 5),
        (Answer(status=503), 5),
        (Answer(status=429, headers={"retry-after": "7200"}), 1),
    ],
)
def test_prompts_go_whole_while_gemini_makes_no_caches(tmp_path, fault, tries):
    setting = "task=cheetah model=gemini-pro shots=1 episodes=2 max_steps=2 concurrency=1"
    with Provider("x", on_cache=lambda _: fault) as provider:
        limits = f"model.api_base={provider.url} model.retries=0 model.retry_wait=0.001"
        summary = evaluate(tmp_path, setting, limits, "budget_usd=5")
        assert (summary["status"], provider.cache_calls) == ("complete", ["POST"] * tries)
        assert summary["cost_usd"] == pytest.approx(provider.billed_usd)
        assert "Poor cache hit rate" in summary["warnings"][0]


def test_launches_at_the_same_time_share_a_total_budget(tmp_path):
    async def scenario():
        one, other = (
            Budget(tmp_path / name, 100, within=Budget(tmp_path, 10, "total_budget_usd"))
            for name in "ab"
        )
        need = Hold(least=6, most=6, last_request=1)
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
