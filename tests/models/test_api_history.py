"""The history is cached: in Gemini's named and implicit caches, and over trials."""

import asyncio
import time
from dataclasses import replace

import pytest

from lmact.errors import LmactError
from lmact.models.api.client import ApiClient
from tests.support.api_models import (
    as_seen,
    episode,
    loopback_only,  # noqa: F401
    preset,
    send,
    with_client,
)
from tests.support.provider import Answer, Provider
from tests.support.provider_billing import floor_input_cost
from tests.support.running import evaluate

HIT = Answer(text="fire", implicit_hit=True)
# A demonstration of about 4,600 tokens, and steps of 290.
SHAPE = {"shots": 1, "steps": 30, "images": True, "demonstration_steps": 16}
REQUESTS = episode(**SHAPE)


def play(model, *episodes, between_steps=lambda: None):
    """What the client reports for these episodes, played at once, in dollars."""

    async def one(client, requests):
        cost = 0.0
        for request in requests:
            reply = await client.complete(request)
            assert 0 < reply.cost_usd <= model.billing.worst_cost(request)
            cost += reply.cost_usd
            between_steps()
        return cost + await client.end_episode(request.prompt.frozen_digest, request.episode)

    async def work(client):
        costs = await asyncio.gather(*(one(client, each) for each in episodes))
        return sum(costs) + await client.release(episodes[0][0].prompt.frozen_digest)

    return with_client(model, work)


def caches_made(provider):
    return provider.cache_calls.count("POST")


@pytest.mark.parametrize("shape", [{}, {"shots": 0, "steps": 50}, {"chat": True, "images": False}])
def test_the_cache_is_made_again_as_forecast_and_the_model_sees_the_same(shape, monkeypatch):
    def ten_seconds_pass():
        now[0] += 10
        assert len(provider.live_caches) <= 1

    requests, now = episode(**SHAPE | shape), [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    with Provider("fire") as provider:
        model = preset("gemini-pro", provider)
        cost = play(model, requests, between_steps=ten_seconds_pass)
    assert [seen.text for seen in provider.seen] == [as_seen(request) for request in requests]
    assert cost == pytest.approx(provider.billed_usd) and not provider.live_caches
    paid = provider.accounts.input_usd + provider.accounts.storage_usd
    assert model.billing.episode_cost(requests).input_cached == pytest.approx(paid, rel=0.05)
    never_again = model.billing.episode_cost([replace(each, steps_left=0) for each in requests])
    assert paid < 0.7 * never_again.input_cached
    planned = sum(
        model.billing.planned_cost(each, 1, first=each is requests[0]) for each in requests
    )
    assert planned == pytest.approx(cost, rel=0.3)


def test_no_cache_is_made_that_the_steps_left_cannot_repay():
    requests = episode(**SHAPE | {"steps": 9})
    longer = [replace(each, steps_left=50) for each in requests]
    with Provider() as ending, Provider() as going_on:
        play(preset("gemini-pro", ending), requests)
        play(preset("gemini-pro", going_on), longer)
    assert (caches_made(ending), caches_made(going_on)) == (1, 2)


def test_a_history_is_not_stored_for_steps_so_slow_that_storage_costs_more(monkeypatch):
    def half_an_hour_passes():
        now[0] += 1800

    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    with Provider() as provider:
        model = preset("gemini-pro", provider, caching=True)
        play(model, REQUESTS, between_steps=half_an_hour_passes)
    assert len({seen.usage["cached"] for seen in provider.seen}) == 1


def test_episodes_that_share_demonstrations_keep_their_histories_apart():
    frozen = REQUESTS[0].prompt.frozen
    other = [
        replace(each, prompt=replace(each.prompt, frozen=frozen))
        for each in episode(**SHAPE, seed=1)
    ]
    with Provider() as provider:
        cost = play(preset("gemini-pro", provider), REQUESTS, other)
    sent = [
        [part.png for part in r.prompt.parts() if not isinstance(part, str)]
        for r in REQUESTS + other
    ]
    assert sorted(seen.images for seen in provider.seen) == sorted(sent)
    assert caches_made(provider) > 4 and not provider.live_caches
    assert cost == pytest.approx(provider.billed_usd, rel=1e-3)


def test_a_history_that_begins_anew_is_not_read_from_the_old_cache():
    requests = REQUESTS[:12] * 2
    with Provider() as provider:
        cost = play(preset("gemini-pro", provider), requests)
    assert [seen.text for seen in provider.seen] == [as_seen(request) for request in requests]
    cached = [seen.usage["cached"] for seen in provider.seen]
    assert cached[12] == cached[0] < cached[11]
    assert cost == pytest.approx(provider.billed_usd, rel=1e-3)


@pytest.mark.parametrize("status", [400, 429, 503])
def test_the_old_cache_serves_on_if_no_new_one_can_be_made(status):
    def only_the_first(method):
        return method == "POST" and caches_made(provider) > 1 and Answer(status=status)

    with Provider(on_cache=only_the_first) as provider:
        cost = play(preset("gemini-pro", provider), REQUESTS)
    assert all(seen.stored for seen in provider.seen) and caches_made(provider) == 2
    assert cost == pytest.approx(provider.billed_usd, rel=1e-3)


def test_a_request_refused_for_its_new_cache_goes_again_without_it():
    def no_turn_of_the_models_first(seen):
        return Answer(status=400 if seen.sent_blocks[0].role == "assistant" else 200)

    requests = episode(**SHAPE | {"chat": True})
    with Provider(no_turn_of_the_models_first) as provider:
        cost = play(preset("gemini-pro", provider), requests)
    assert [seen.text for seen in provider.seen if seen.usage] == list(map(as_seen, requests))
    assert provider.count == len(requests) + 1
    assert cost == pytest.approx(provider.billed_usd, rel=1e-3)


def test_a_lost_cache_of_the_history_is_made_again():
    def lose_it():
        if provider.count == 10:
            provider.expire_caches()

    with Provider() as provider:
        cost = play(preset("gemini-pro", provider), REQUESTS[:12], between_steps=lose_it)
    assert provider.seen[10].usage["cached"] > provider.seen[0].usage["cached"]
    assert cost == pytest.approx(provider.billed_usd, rel=1e-3)


def test_no_cache_is_made_for_history_that_replies_report_as_read():
    with Provider(HIT) as provider:
        play(preset("gemini-pro", provider), REQUESTS)
    assert caches_made(provider) == 1


@pytest.mark.parametrize("settings", [{"caching": "implicit"}, {"id": "gemini/gemini-4-argon"}])
def test_implicit_caching_makes_no_cache_and_counts_the_reported_hits(settings):
    with Provider(HIT) as hitting, Provider("fire") as missing:
        model = preset("gemini-pro", hitting, **settings)
        model.check()
        costs = play(model, REQUESTS), play(preset("gemini-pro", missing, **settings), REQUESTS)
    assert hitting.cache_calls == missing.cache_calls == []
    assert costs == pytest.approx((hitting.billed_usd, missing.billed_usd))
    forecast = model.billing.episode_cost(REQUESTS)
    assert (forecast.input_cached, forecast.input_uncached) == pytest.approx(costs, rel=0.3)
    assert "does not promise" in " ".join(model.billing.cautions())


@pytest.mark.parametrize("id", ["gemini/gemini-3.1-pro-preview", "gemini/gemini-4-argon"])
def test_a_request_left_to_the_implicit_cache_is_the_one_litellm_would_send(id, monkeypatch):
    request = episode(shots=1, steps=2, images=True, demonstration_steps=2, chat=True)[-1]
    with Provider() as provider:
        model = preset("gemini-pro", provider, id=id, caching="implicit")
        send(model, request)
        monkeypatch.setattr(ApiClient, "_ask_gemini", lambda c, r, _, blocks: c._ask(r, blocks))
        send(model, request)
    ours, litellms = provider.seen
    assert ours.body == litellms.body


def test_a_run_warns_when_the_implicit_cache_misses(tmp_path):
    run = "task=grid_world modality=image shots=4 episodes=1 max_steps=5 diagnose=false"
    with Provider("up") as provider:
        model = f"model=gemini-flash model.image_detail=high model.api_base={provider.url}"
        (warning,) = evaluate(tmp_path, run, model, "model.caching=implicit")["warnings"]
    assert "Poor cache hit rate" in warning and "model.caching=true" in warning


def test_only_gemini_takes_implicit_caching():
    with pytest.raises(LmactError, match="implicit is for Gemini"):
        preset("gpt", api_base="http://127.0.0.1:1", caching="implicit").check()


def test_a_run_pays_for_its_caches_deletes_them_and_raises_no_alarm(tmp_path):
    run = "task=cheetah shots=0 max_steps=10 trials=3 episodes=2 budget_usd=5 diagnose=false"
    with Provider("up") as provider:
        summary = evaluate(tmp_path, run, f"model=gemini-pro model.api_base={provider.url}")
    assert caches_made(provider) > 2 and not provider.live_caches
    assert summary["cost_usd"] == pytest.approx(provider.billed_usd, rel=0.01)
    assert not [each for each in summary["warnings"] if "bill" in each or "cache" in each]


@pytest.mark.parametrize("model", ["gpt", "claude-sonnet", "gemini-pro model.caching=implicit"])
def test_trials_cost_little_more_than_the_floor(model, tmp_path):
    run = "task=cheetah shots=1 max_steps=8 trials=3 episodes=1 diagnose=false"
    with Provider(HIT) as provider:
        evaluate(tmp_path, run, f"model={model} model.api_base={provider.url}")
    assert provider.seen[-1].usage["cached"] > 0
    assert provider.accounts.input_usd <= 1.1 * floor_input_cost(provider.seen)
