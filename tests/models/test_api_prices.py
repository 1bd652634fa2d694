"""Prices have dates, and the user is told how old they are."""

import json
import os
from datetime import UTC, date, datetime

import pytest

from lmact.cli.main import main
from lmact.errors import LmactError
from lmact.models.api import price_table
from tests.support.api_models import (
    loopback_only,  # noqa: F401
    preset,
    question,
    with_client,
)
from tests.support.provider import Answer, Provider

MILLIONS = {"promptTokenCount": 2_000_000, "cachedContentTokenCount": 1_000_000}
DEAR = Answer(edit=lambda body: body.update(usageMetadata=MILLIONS | {"thoughtsTokenCount": 10**6}))


@pytest.fixture(autouse=True)
def set_day(monkeypatch, tmp_path):
    def set_day(day):
        monkeypatch.setattr(price_table, "today", lambda: date.fromisoformat(day))

    monkeypatch.setenv("LMACT_CACHE", str(tmp_path / "cache"))
    set_day("2026-12-26")
    return set_day


@pytest.mark.parametrize(
    ("name", "settings", "before", "after"),
    [
        ("gemini-flash", {}, 0.75 + 0.075 + 3.75, 1.5 + 0.15 + 7.5),
        ("api", {"id": "gemini-3.8-flash", "temperature": None}, 4.575, 9.15),
        ("gemini-flash", {"id": "gemini/gemini-3.1-flash-lite"}, 1.775, 1.775),
        ("gemini-flash", {"prices": {"output": 1}}, 0.75 + 0.075 + 1, 1.5 + 0.15 + 1),
        (
            "gemini-flash-lite",
            {"prices": {"change": {"date": "2027-01-01", "input": 1}}},
            1.775,
            2.525,
        ),
    ],
)
def test_a_run_that_outlasts_a_price_pays_the_new_one(name, settings, before, after, set_day):
    async def work(client):
        set_day("2026-12-31")
        old = await client.complete(question())
        set_day("2027-01-01")
        return old.cost_usd, (await client.complete(question())).cost_usd

    with Provider(DEAR) as provider:
        assert with_client(preset(name, provider, **settings), work) == pytest.approx(
            (before, after)
        )


def test_the_plan_and_the_reservation_follow_the_change(set_day):
    model = preset("gemini-flash")
    before = (
        model.billing.worst_cost(question()),
        model.billing.episode_cost([question()]).input_cached,
    )
    set_day("2027-01-01")
    after = (
        model.billing.worst_cost(question()),
        model.billing.episode_cost([question()]).input_cached,
    )
    assert after == pytest.approx([2 * each for each in before], rel=0.01)


@pytest.mark.slow
def test_plan_shows_its_prices_and_warns_of_a_change_an_old_table_and_a_retirement(
    set_day, capsys, tmp_path
):
    def plan(model):
        words = f"plan task=grid_world episodes=1 max_steps=1 output_dir={tmp_path} {model}"
        assert main(words.split()) == 0
        return capsys.readouterr()

    out, err = plan("model=gemini-flash")
    assert "$0.75 in, $0.075 cached, $3.75 out" in out and "2026-12-19, 7 days old" in out
    assert "From 2027-01-01" in err and "$1.5 in" in err and "--update" not in err
    err = plan("model=api model.id=deepseek/deepseek-chat").err
    assert "was retired on 2026-07-24" in err and "deepseek-v4-flash" in err
    assert plan("model=claude-sonnet").err == ""
    set_day("2027-03-01")
    out, err = plan("model=gemini-flash")
    assert "$1.5 in, $0.15 cached, $7.5 out" in out and "the change of 2027-01-01" in out
    assert "72 days old" in err and "lmact prices --update" in err and "From" not in err


@pytest.mark.parametrize("tier", ["sonnet", "opus"])
def test_a_preset_newer_than_the_table_has_its_prices_and_its_checks(tier):
    new, old = preset(f"claude-{tier}"), preset(f"claude-{tier}", id=f"claude-{tier}-5-5")
    assert new.id != old.id and new.billing.worst_cost(question()) == old.billing.worst_cost(
        question()
    )
    with pytest.raises(LmactError, match=r"does not take model\.temperature"):
        preset(f"claude-{tier}", temperature=0, api_base="127.0.0.1:1").check()


def test_a_newer_table_is_taken_from_an_address_or_a_file(set_day, capsys, tmp_path, monkeypatch):
    price = {"input_cost_per_token": 9e-6, "output_cost_per_token": 1e-5}
    later = [{"effective_at": "2027-04-01T08:00:00Z", "input_cost_per_token": 1e-6}]
    table = {
        "gpt-6.2-sol": price | {"litellm_provider": "openai", "supports_vision": False},
        "openai/gpt-7": price | {"scheduled_pricing": later},
        "openai/gpt-latest": {"alias_of": "openai/gpt-7"},
    }
    set_day("2027-03-01")
    with Provider(files={"/table.json": table}) as server:
        monkeypatch.setattr("litellm.model_cost_map_url", f"{server.url}/table.json")
        assert main(["prices", "--update"]) == 0
        assert main(["prices", "--update", f"{server.url}/none?key=hidden"]) == 2
    out, err = capsys.readouterr()
    assert "2027-03-01, which is 0 days old" in out and "404" in err and "hidden" not in err
    for model in (preset("gpt"), preset("gpt", id="openai/gpt-latest")):
        assert "$9 in" in model.billing.describe() and "above" not in model.billing.describe()
        assert model.billing.cautions() == []
    assert preset("gpt").sees_images() and "$2 in" in preset("claude-sonnet").billing.describe()
    set_day("2027-04-01")
    assert "$1 in" in preset("gpt", id="openai/gpt-7").billing.describe()

    path = tmp_path / "table.json"
    path.write_text(json.dumps({"gpt-6.2-sol": price | {"input_cost_per_token": 7e-6}}), "utf-16")
    os.utime(path, (0, datetime(2027, 3, 20, 12, tzinfo=UTC).timestamp()))
    assert main(["prices", "--update", str(path)]) == 0
    assert "$7 in" in preset("gpt").billing.describe()
    assert "2027-03-20, 12 days old" in preset("gpt").billing.describe()


@pytest.mark.parametrize(
    "content",
    ["", "<html>", "[1]", "{}", '{"m": {"input_cost_per_token": "1"}}', "[" * 100_000],
    ids=lambda content: content[:9],
)
def test_what_is_no_table_is_refused_and_changes_nothing(content, tmp_path):
    (path := tmp_path / "table.json").write_text(content)
    with pytest.raises(LmactError, match="Cannot take prices"):
        price_table.update_table(str(path))
    assert price_table.current_table().newer == {}
