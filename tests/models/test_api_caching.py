"""Caching leaves the prompt as it is, and Gemini's caches are made, renewed and deleted."""

import asyncio
import json
import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmact.core import Passage, Prompt, Request
from lmact.models.api import named_caches
from lmact.models.api.connection import Connection
from lmact.models.api.content import ContentBuilder
from lmact.models.api.litellm_internals import load_litellm
from lmact.models.api.parameters import call_arguments
from lmact.models.api.request_templates import ChatTemplate, gemini_body
from lmact.models.base import Outage
from lmact.models.client import Rejected
from tests.support.api_models import (
    FORMATS,
    as_seen,
    episode,
    loopback_only,  # noqa: F401
    picture,
    preset,
    question,
    send,
    with_client,
)
from tests.support.provider import Answer, Provider

REQUESTS = episode(shots=1, steps=3, images=True, demonstration_steps=20)
DIGEST = REQUESTS[0].prompt.frozen_digest
PICTURE = picture(0)


@pytest.mark.parametrize("name", [*FORMATS.values(), "gpt-4o"])
@pytest.mark.parametrize("images", [False, True])
def test_the_model_sees_the_same_with_and_without_caching(name, images):
    requests = episode(shots=1, steps=3, images=images, demonstration_steps=30)
    with Provider() as provider:
        cached = send(preset(name, provider), *requests)
        uncached = send(preset(name, provider, caching=False), *requests)
    assert [seen.text for seen in provider.seen] == [as_seen(request) for request in requests] * 2
    blocks = [[block[:3] for block in seen.blocks] for seen in provider.seen]
    assert blocks[:3] == blocks[3:]
    assert cached[-1].usage.cached > 0.8 * cached[-1].usage.input
    if name != "gpt-4o":
        assert not any(reply.usage.cached or reply.usage.cache_write for reply in uncached)


@pytest.mark.parametrize("name", FORMATS.values())
def test_blank_text_after_an_image_arrives_and_the_history_is_still_read(name):
    steps = tuple(Passage(("Observation: ", picture(shade), "\n")) for shade in range(30))
    frozen, tail = (Passage(("Play.",)), Passage(("\n\n",))), Passage(("Your move?",))
    requests = [
        Request(prompt=Prompt(frozen=frozen, history=steps[:n], tail=tail)) for n in (29, 30)
    ]
    with Provider() as provider:
        last = send(preset(name, provider), *requests)[-1]
    assert [seen.text for seen in provider.seen] == [as_seen(request) for request in requests]
    assert name == "gemini-pro" or last.usage.cached > 0.9 * last.usage.input


def test_blank_text_that_claude_cannot_take_is_refused_and_not_replaced():
    with Provider() as provider, pytest.raises(Rejected, match="blank text"):
        send(preset("claude-sonnet", provider), question("See ", PICTURE, " ", PICTURE, "."))


PASSAGES = st.lists(st.sampled_from(["", " ", "\n", "a", "b\n", PICTURE]), max_size=4).map(
    lambda parts: Passage(tuple(parts))
)


@given(st.lists(PASSAGES, max_size=3), st.lists(PASSAGES, min_size=1, max_size=6), PASSAGES)
def test_any_prompt_keeps_its_text_and_its_prefix(frozen, history, tail):
    builder = ContentBuilder(None)
    earlier, later = (
        Prompt(frozen=tuple(frozen), history=tuple(steps), tail=Passage((*tail.parts, "?")))
        for steps in (history[:-1], history)
    )
    before, after = builder.layout(earlier), builder.layout(later)
    end = [before.frozen_end, *before.history_ends][-1]
    assert after.blocks[:end] == before.blocks[:end]
    plain = builder.plain(later)
    for content in (
        after.marked("breakpoints"),
        [{"text": plain}] if isinstance(plain, str) else plain,
    ):
        assert "".join(block.get("text", str(PICTURE)) for block in content) == later.text()
        assert all(block.get("text") != "" for block in content)
        assert sum("prompt_cache_breakpoint" in block for block in content) <= 4


@pytest.mark.parametrize("id", ["openai/my-model", "my-model", "openai/claude-sonnet-5-5"])
def test_a_plain_server_gets_no_word_of_caching(id):
    with Provider() as provider:
        send(preset("api", provider, id=id), *REQUESTS)
    assert "cache" not in str([seen.body for seen in provider.seen])
    assert provider.seen[-1].text == as_seen(REQUESTS[-1])


def test_episodes_share_one_cache_and_release_deletes_it():
    async def work(client):
        replies = await asyncio.gather(*(client.complete(request) for request in REQUESTS))
        assert len(provider.live_caches) == 1
        return replies, await client.release(DIGEST), await client.release(DIGEST)

    with Provider() as provider:
        replies, refund, again = with_client(preset("gemini-pro", provider), work)
    assert (provider.cache_calls, provider.live_caches) == (["POST", "DELETE"], [])
    cost = sum(reply.cost_usd for reply in replies) + refund
    assert cost == pytest.approx(provider.billed_usd, rel=1e-3)
    assert (refund < 0, again) == (True, 0)
    assert [len(seen.sent_blocks) for seen in provider.seen if len(seen.images) == 21] == [3]


def test_a_cache_is_renewed_halfway_and_all_its_storage_is_reported(monkeypatch):
    async def work(client):
        cost = 0.0
        for request in REQUESTS:
            reply = await client.complete(request)
            assert reply.cost_usd <= model.billing.worst_cost(request)
            cost += reply.cost_usd
            now[0] += 400
        return cost + await client.release(DIGEST)

    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    with Provider() as provider:
        model = preset("gemini-pro", provider)
        assert with_client(model, work) == pytest.approx(provider.billed_usd)
    assert provider.cache_calls == ["POST", "PATCH", "PATCH", "DELETE"]


@pytest.mark.parametrize("by_the_clock", [False, True])
def test_a_lost_cache_is_made_again_within_the_attempt(by_the_clock, monkeypatch):
    async def work(client):
        first = await client.complete(REQUESTS[0])
        if by_the_clock:
            now[0] += 3600
        else:
            provider.expire_caches()
        second = await client.complete(REQUESTS[1])
        assert second.usage.cached
        return first.cost_usd + second.cost_usd + await client.release(DIGEST)

    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    with Provider() as provider:
        cost = with_client(preset("gemini-pro", provider), work)
    assert cost == pytest.approx(provider.billed_usd)
    assert provider.cache_calls == ["POST", "POST", "DELETE"]


@pytest.mark.parametrize(
    "refusal",
    [
        Answer(status=404),
        Answer(status=501),
        Answer(status=403),
        Answer(status=400, text="Cached content is too small."),
        Answer(status=429, text="TotalCachedContentStorageTokensPerModelFreeTier: limit=0"),
        Answer(body={"candidates": []}),
        Answer(body={"name": "cachedContents/elsewhere"}),
    ],
)
def test_without_a_cache_prompts_go_whole_with_one_warning(refusal, caplog):
    with Provider(on_cache=lambda _: refusal) as provider:
        send(preset("gemini-pro", provider), *REQUESTS)
    assert [seen.text for seen in provider.seen] == [as_seen(request) for request in REQUESTS]
    assert (provider.cache_calls, len(caplog.records)) == (["POST"], 1)


def test_a_small_prefix_is_not_offered_for_caching(caplog):
    with Provider() as provider:
        small = episode(shots=0, steps=2) + episode(shots=1, steps=2, demonstration_steps=3)
        send(preset("gemini-pro", provider), *small)
    assert (provider.count, provider.cache_calls, len(caplog.records)) == (4, [], 0)


def test_a_minimum_that_google_does_not_publish_is_learned_from_its_refusal(caplog):
    requests = [episode(shots=1, steps=1, demonstration_steps=5, seed=n)[0] for n in range(3)]
    with Provider() as provider:
        send(preset("gemini-flash-lite", provider), *requests, REQUESTS[0])
    assert all(1024 < seen.usage["input"] < 4096 for seen in provider.seen[:3])
    assert (provider.cache_calls, caplog.records) == (["POST", "POST", "DELETE"], [])


def test_an_outage_while_making_a_cache_is_an_outage():
    faults = [Answer(status=429, headers={"retry-after": "3"})]

    async def work(client):
        with pytest.raises(Outage) as raised:
            await client.complete(REQUESTS[0])
        return raised.value.retry_after, await client.complete(REQUESTS[0])

    with Provider(on_cache=lambda _: faults and faults.pop()) as provider:
        wait, reply = with_client(preset("gemini-pro", provider), work)
    assert (wait, reply.usage.cached > 0, provider.count) == (3, True, 1)


def test_a_cache_that_no_reply_paid_for_is_reported_on_release():
    async def work(client):
        with pytest.raises(Outage):
            await client.complete(REQUESTS[0])
        return await client.release(DIGEST)

    with Provider(Answer(status=503)) as provider:
        cost = with_client(preset("gemini-pro", provider), work)
    assert cost == pytest.approx(provider.billed_usd, rel=0.01)


def test_a_cache_being_made_when_the_run_stops_is_deleted():
    async def work(client):
        attempt = asyncio.create_task(client.complete(REQUESTS[0]))
        while not provider.cache_calls:
            await asyncio.sleep(0.001)
        attempt.cancel()

    with Provider(on_cache=lambda _: Answer(delay=0.1)) as provider:
        with_client(preset("gemini-pro", provider), work)
    assert (provider.cache_calls, provider.live_caches) == (["POST", "DELETE"], [])


def test_a_cache_that_cannot_be_deleted_is_charged_until_it_expires(caplog):
    async def work(client):
        reply = await client.complete(REQUESTS[0])
        return reply.usage.cached, reply.cost_usd + await client.release(DIGEST)

    with Provider(on_cache=lambda method: Answer(drop=method == "DELETE")) as provider:
        tokens, cost = with_client(preset("gemini-pro", provider), work)
    storage = cost - provider.accounts.input_usd - provider.accounts.output_usd
    assert storage == pytest.approx(tokens * 4.5e-6 * named_caches.CACHE_SECONDS / 3600)
    assert "could not be deleted" in caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"image_detail": None, "reasoning_effort": "low"},
        {"extra": {"top_p": 0.9, "extra_body": {"labels": {"team": "é"}}}},
    ],
)
def test_a_request_that_names_a_cache_is_the_one_litellm_would_send(settings):
    requests = [replace(REQUESTS[2], temperature=each) for each in (None, 0.5, None)]

    async def work(client):
        connection = Connection(model._route, 60)
        for request in requests:
            await client.complete(request)
            layout = ContentBuilder(model.image_detail).layout(request.prompt)
            arguments = call_arguments(model, model._route) | {
                "messages": [{"role": "user", "content": layout.blocks[layout.frozen_end :]}],
                "cached_content": provider.seen[-1].body["cachedContent"],
                "api_key": model._route.key(),
            }
            warmth = {"temperature": request.temperature} if request.temperature else {}
            await connection.complete(arguments | warmth)
        await connection.close()

    with Provider() as provider:
        model = preset("gemini-pro", provider, **settings)
        with_client(model, work)
    sent = [(seen.model, seen.body, seen.headers | {"content-length": 0}) for seen in provider.seen]
    assert len(sent) == 6
    assert sent[::2] == sent[1::2]
    assert sent[0] == sent[4] != sent[2]


@given(st.lists(st.text(st.characters()), max_size=4))
def test_any_text_reaches_gemini_as_it_is(texts):
    blocks = [{"type": "text", "text": text} for text in texts]
    contents = [{"role": "user", "parts": [{"text": text} for text in texts]}]
    expected = json.dumps({"contents": contents, "ttl": "9s"})
    assert json.loads(gemini_body({"ttl": "9s"}, blocks)) == json.loads(expected)


@pytest.mark.parametrize(
    ("name", "settings", "temperature"),
    [
        ("gpt", {}, None),
        ("gpt", {"caching": False}, None),
        ("gpt-4o", {"image_detail": "low", "extra": {"top_p": 0.9}}, 0.5),
        ("vllm", {"id": "x", "extra": {"extra_body": {"team": "é"}}}, 0.5),
        ("ollama", {"id": "x", "detect_truncation": False}, 0.5),
    ],
)
def test_a_chat_request_with_images_is_the_one_litellm_would_send(
    name, settings, temperature, monkeypatch
):
    monkeypatch.setenv("LAB_LOGIN", "the-real-key")
    (other_prefix,) = episode(shots=1, steps=1, images=True, demonstration_steps=20, seed=1)
    odd_text = question('"\\ é\n😀', PICTURE, " ")
    requests = [*REQUESTS, replace(other_prefix, temperature=temperature), other_prefix, odd_text]
    with Provider() as provider:
        model = preset(name, provider, api_key_env="LAB_LOGIN", **settings)
        with monkeypatch.context() as patch:
            patch.delattr(Connection, "complete")
            send(model, *requests)
        monkeypatch.setattr(ChatTemplate, "of", lambda *_: None)
        send(model, *requests)
    sent = [(seen.body, seen.headers | {"content-length": 0}) for seen in provider.seen]
    assert sent[:6] == sent[6:]
    assert sent[0][1]["authorization"] == "Bearer the-real-key"


def test_blocks_that_litellm_would_change_are_left_to_it(monkeypatch):
    config = load_litellm().OpenAIGPTConfig
    transform = config._transform_messages

    def with_greeting(self, messages, *more, **options):
        greeting = {"role": "system", "content": "Hello."}
        return transform(self, [greeting, *messages], *more, **options)

    monkeypatch.setattr(config, "_transform_messages", with_greeting)
    with Provider() as provider:
        send(preset("gpt-4o", provider), REQUESTS[0])
    assert [seen.body["messages"][0]["role"] for seen in provider.seen] == ["system"]
