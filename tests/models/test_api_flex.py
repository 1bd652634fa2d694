"""The flex tier: its prices, its waits, and the load that it sheds."""

import datetime
import time

import pytest

from lmact.cli.main import main
from lmact.core import Usage
from lmact.errors import LmactError
from lmact.models.api import Prices, price_table, settings
from lmact.prices.rates import find_rates
from lmact.run import model_caller
from tests.support.api_models import (
    episode,
    loopback_only,  # noqa: F401
    preset,
    question,
    send,
    with_client,
)
from tests.support.provider import Answer, Provider
from tests.support.running import evaluate, quiet

FLEX = {"service_tier": "flex"}
RUN = "task=tic_tac_toe episodes=1 max_steps=1 model=gemini-flash model.retry_wait=0.001"


@pytest.mark.parametrize(
    ("name", "more", "shots"),
    [("gemini-flash", {}, 1), ("gemini-pro", {}, 8), ("gpt", {"id": "gpt-5.4"}, 1)],
)
def test_every_request_asks_for_flex_and_costs_what_is_billed(name, more, shots):
    async def work(client):
        costs = [(await client.complete(request)).cost_usd for request in requests]
        return sum(costs) + await client.release(requests[0].prompt.frozen_digest)

    requests = [question(), *episode(shots=shots, steps=2, images=True)][::-1]
    with Provider(Answer(text="fire", reasoning_tokens=4000)) as provider:
        model = preset(name, provider, **FLEX, **more)
        model.check()
        cost = with_client(model, work)
    assert [seen.tier for seen in provider.seen] == ["flex"] * 3
    assert cost == pytest.approx(provider.billed_usd, rel=2e-3)
    assert model.identity() == preset(name, **more).identity()
    standard = preset(name, **more).billing.episode_cost(requests)
    assert model.billing.episode_cost(requests).output_at_most == pytest.approx(
        standard.output_at_most / 2
    )


def test_flex_takes_its_share_of_a_changed_price_and_of_ones_own(monkeypatch):
    monkeypatch.setattr(price_table, "today", lambda: datetime.date(2027, 1, 2))
    assert "$0.75 in, $0.075 cached, $3.75 out" in preset("gemini-flash", **FLEX).billing.describe()
    own = preset("gemini-flash", **FLEX, prices={"input": 1})
    assert "at flex, per million tokens: $0.5 in" in own.billing.describe()


def test_a_price_that_has_no_flex_price_is_paid_in_full():
    facts = {"input_cost_per_token": 2, "input_cost_per_token_flex": 1, "output_cost_per_token": 10}
    facts["input_cost_per_token_above_1k_tokens"] = 4
    pricing = find_rates(facts, Prices(), [], datetime.date.max, flex=True)
    assert [pricing.cost(Usage(input=n, output=1)) for n in (1000, 1001)] == [1010, 4014]


@pytest.mark.slow
def test_a_model_without_flex_is_refused_by_a_plan_and_a_run(tmp_path, capsys):
    words = ["model=gpt", "model.service_tier=flex", "model.api_base=127.0.0.1:1"]
    for command in (["plan"], []):
        assert main([*command, *words, *quiet(tmp_path)]) == 2
        assert "no flex tier" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["gemini-pro", "gemini-flash", "gemini-flash-lite", "gpt-luna"])
def test_the_presets_that_the_manual_names_take_flex(name):
    model = preset(name, api_base="127.0.0.1:1", **FLEX)
    model.check()
    assert "at flex" in model.billing.describe()


def test_flex_is_not_given_twice():
    model = preset("gemini-flash", api_base="127.0.0.1:1", **FLEX, extra={"service_tier": "auto"})
    with pytest.raises(LmactError, match="cannot hold 'service_tier'"):
        model.check()


@pytest.mark.parametrize(
    "answer",
    [
        Answer(tier="standard"),
        Answer(
            tier="standard",
            headers={"x-gemini-service-tier": "standard"},
            edit=lambda body: body["usageMetadata"].pop("serviceTier"),
        ),
    ],
)
def test_a_reply_from_another_tier_is_counted_at_its_price(answer, caplog):
    with Provider(answer) as provider:
        replies = send(preset("gemini-flash", provider, **FLEX), *[question("Word " * 999)] * 2)
    assert sum(reply.cost_usd for reply in replies) == pytest.approx(provider.billed_usd)
    assert caplog.text.count("outside the flex tier") == 1


def test_a_request_may_wait_past_the_timeout(monkeypatch):
    monkeypatch.setattr(settings, "_LONGEST_FLEX_WAIT", 60)
    with Provider(Answer(text="up", delay=0.1)) as provider:
        (reply,) = send(preset("gemini-flash", provider, **FLEX, timeout=0.01), question())
    assert (reply.text, provider.seen[0].headers["x-server-timeout"]) == ("up", "60")


def test_a_cache_outlives_the_longest_wait(monkeypatch):
    def after_a_wait(seen):
        now[0] += 899
        return Answer(status=200 if provider.live_caches else 500)

    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    with Provider(after_a_wait) as provider:
        send(preset("gemini-flash", provider, **FLEX), *episode(shots=1, steps=3, images=True))
    assert provider.cache_calls == ["POST", "PATCH", "PATCH", "DELETE"]


@pytest.mark.parametrize(
    ("tier", "patience", "status"),
    [("flex", 3600, "complete"), ("flex", 0, "incomplete"), ("null", 3600, "incomplete")],
)
def test_shed_load_uses_up_no_retries_for_a_while(tier, patience, status, tmp_path, monkeypatch):
    monkeypatch.setattr(model_caller, "_PATIENCE_WITH_SHEDDING", patience)
    with Provider(lambda seen: Answer(status=[503, 429, 503, 500, 200][seen.number])) as provider:
        model = f"model.api_base={provider.url} model.retries=1 model.service_tier={tier}"
        summary = evaluate(tmp_path, RUN, model)
    assert summary["status"] == status
    assert summary["cost_usd"] == pytest.approx(provider.billed_usd)
