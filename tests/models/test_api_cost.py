"""Sizes, fit, forecasts and bounds, against the loopback provider's own bill."""

import datetime

import pytest

from lmact.core import Usage
from lmact.models.api import Prices, tokens
from lmact.models.base import Size
from lmact.prices.rates import find_rates
from tests.support.api_models import (
    FORMATS,
    episode,
    loopback_only,  # noqa: F401
    preset,
    question,
    send,
)
from tests.support.provider import Answer, Provider
from tests.support.provider_billing import floor_input_cost, rates


@pytest.mark.parametrize(
    ("name", "images", "shots", "chat"),
    [
        *(
            (name, images, 1, chat)
            for name in FORMATS.values()
            for images in (False, True)
            for chat in (False, True)
        ),
        ("gpt-4o", False, 1, False),
        ("gpt-4o", False, 1, True),
        # Past the threshold of the dearer prices.
        ("gpt", False, 14, False),
        ("gemini-pro", True, 8, False),
    ],
)
def test_an_episode_costs_little_more_than_the_floor_and_as_forecast(name, images, shots, chat):
    # Episodes of full length are in the benchmarks. In these, Gemini's cache is never made again.
    steps = 12
    requests = episode(shots=shots, steps=steps, images=images, chat=chat)
    with Provider("fire") as provider:
        model = preset(name, provider)
        replies = send(model, *requests)
    accounts, last = provider.accounts, provider.seen[-1]
    size = model.measure(requests[-1].prompt)
    assert model.why_too_large(size) is None
    assert (size.tokens, size.images) == (
        pytest.approx(last.usage["input"], rel=0.02),
        len(last.images),
    )
    excess = 1.5 if name == "gemini-pro" else 1.1
    assert accounts.input_usd <= excess * floor_input_cost(provider.seen)
    prepaid_storage = replies[0].usage.cached * 4.5e-6 * 600 / 3600
    assert sum(r.cost_usd for r in replies) == pytest.approx(
        accounts.input_usd + accounts.output_usd + prepaid_storage
    )
    assert all(
        r.cost_usd <= model.billing.worst_cost(q) for r, q in zip(replies, requests, strict=True)
    )
    forecast = model.billing.episode_cost(requests)
    storage = replies[0].usage.cached * 4.5e-6 * 10 * steps / 3600
    assert forecast.input_cached == pytest.approx(accounts.input_usd + storage, rel=0.03)
    sent = [seen.usage["input"] for seen in provider.seen]
    uncached = sum(count * rates(last.model, count).input for count in sent) / 1e6
    assert forecast.input_uncached == pytest.approx(uncached, rel=0.03)
    assert model.billing.expects_cache_hits(requests[-1]) == (
        last.usage["cached"] > 0.75 * sent[-1]
    )


@pytest.mark.parametrize("name", ["gpt", "claude-sonnet", "gpt-4o"])
def test_the_history_is_cached_at_zero_shots(name):
    requests = episode(shots=0, steps=30)
    with Provider() as provider:
        model = preset(name, provider)
        last = send(model, *requests)[-1]
    assert last.usage.cached > 0.9 * last.usage.input
    assert model.billing.episode_cost(requests).input_cached == pytest.approx(
        provider.billed_usd, rel=0.1
    )
    assert model.billing.expects_cache_hits(requests[-1])
    assert not model.billing.expects_cache_hits(requests[1])


@pytest.mark.parametrize("name", FORMATS.values())
def test_a_warm_forecast_leaves_out_writing_the_demonstrations(name):
    requests = episode(shots=1, steps=2)
    model = preset(name)
    saved = (
        model.billing.episode_cost(requests).input_cached
        - model.billing.episode_cost(requests, warm=True).input_cached
    )
    frozen = model.measure(requests[0].prompt).tokens
    assert saved == pytest.approx(frozen * (2e-6 if name == "gemini-pro" else 2.4e-6), rel=0.02)
    off = preset(name, caching=False).billing.episode_cost(requests)
    assert off.input_cached == off.input_uncached


@pytest.mark.parametrize("name", FORMATS.values())
def test_the_bound_holds_for_the_dearest_text_and_the_longest_reply(name):
    request = question("".join(chr(0x10000 + 37 * n) for n in range(3000)))
    with Provider(Answer(finish="length", reasoning_tokens=8192)) as provider:
        model = preset(name, provider)
        send(model, request)
    assert provider.billed_usd <= model.billing.worst_cost(request) < 1.3 * provider.billed_usd


@pytest.mark.parametrize("name", FORMATS.values())
@pytest.mark.parametrize("images", [False, True])
def test_the_requests_bytes_are_not_underestimated(name, images):
    request = episode(shots=1, steps=20, images=images)[-1]
    with Provider() as provider:
        model = preset(name, provider, caching=False)
        send(model, request)
    sent = int(provider.seen[0].headers["content-length"])
    assert sent <= model.measure(request.prompt).bytes < 1.5 * sent


def test_a_passage_is_counted_once_and_a_bound_counts_nothing(monkeypatch):
    counted = []
    monkeypatch.setattr(tokens.TokenCounter, "text_tokens", lambda _, t: counted.append(t) or 1)
    requests = episode(shots=2, steps=3)
    model = preset("gemini-pro")
    model.billing.worst_cost(requests[-1])
    model.billing.expects_cache_hits(requests[-1])
    assert not counted
    model.billing.episode_cost(requests)
    passages = {passage for request in requests for passage in request.prompt.passages()}
    assert len(counted) == sum(len(passage.parts) for passage in passages)


@pytest.mark.parametrize(("id", "count"), [("Qwen/Qwen3-8B", 12), ("meta-llama/Llama-3.1-8B", 4)])
def test_digits_count_as_the_models_tokenizer_splits_them(id, count):
    model = preset("vllm", id=id)
    digits, nothing = (model.measure(question(text).prompt) for text in ("123456789012", ""))
    assert digits.tokens - nothing.tokens == count


def test_phoenix_at_16_shots_fits_gemini_only_at_low_detail():
    prompt = episode(shots=16, steps=100, images=True)[-1].prompt
    low, default = preset("gemini-pro"), preset("gemini-pro", image_detail=None)
    assert (low.measure(prompt).images, low.why_too_large(low.measure(prompt))) == (1700, None)
    assert "model.limits.context" in default.why_too_large(default.measure(prompt))


@pytest.mark.parametrize(
    ("size", "limit"),
    [
        (Size(tokens=1, images=601, bytes=1), "images"),
        (Size(tokens=1, images=0, bytes=32_000_001), "request_bytes"),
        (Size(tokens=740_000, images=0, bytes=1), "context"),
    ],
)
def test_a_prompt_too_large_names_its_limit(size, limit):
    assert f"model.limits.{limit}" in preset("claude-sonnet").why_too_large(size)
    assert preset("claude-sonnet", limits={limit: 10**9}).why_too_large(size) is None


def test_given_prices_cost_an_unknown_model():
    with Provider("left") as provider:
        model = preset("vllm", provider, id="x", prices={"input": 1, "output": 2})
        replies = send(model, *episode(shots=1, steps=2, demonstration_steps=10))
    assert sum(reply.cost_usd for reply in replies) == pytest.approx(provider.billed_usd)


def test_a_tier_starts_above_its_threshold_in_either_notation():
    cheap = {"input_cost_per_token": 1, "output_cost_per_token": 10}
    dear = {"input_cost_per_token": 2, "output_cost_per_token": 30}
    suffixed = cheap | {f"{name}_above_1k_tokens": price for name, price in dear.items()}
    ranged = {"tiered_pricing": [cheap | {"range": [0, 1000]}, dear | {"range": [1000, 5000]}]}
    for facts in (suffixed, ranged):
        pricing = find_rates(facts, Prices(), [], datetime.date.max)
        assert [pricing.cost(Usage(input=n, output=1)) for n in (0, 1000, 1001)] == [10, 1010, 2032]
