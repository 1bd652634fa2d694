"""An outage is never a move, a lasting fault stops at once, and the model's own failures count."""

import asyncio
import gc
import logging
import threading
import time
import traceback
import weakref
from dataclasses import replace
from email.utils import formatdate

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmact.core import Request
from lmact.models.api.faults import Fault, retry_after
from lmact.models.base import Outage
from lmact.models.client import Blocked, Rejected
from tests.support.api_models import (
    FORMATS,
    episode,
    loopback_only,  # noqa: F401
    picture,
    preset,
    question,
    send,
    with_client,
)
from tests.support.provider import Answer, Provider

each_format = pytest.mark.parametrize("name", FORMATS.values())
# Requests that name a Gemini cache, or take images to OpenAI, are sent by other code than the rest.
(WITH_CACHE,) = episode(shots=1, steps=1, images=True, demonstration_steps=20)
each_way = pytest.mark.parametrize(
    ("name", "asked"),
    [
        *((name, question()) for name in FORMATS.values()),
        ("gemini-pro", WITH_CACHE),
        ("gpt", question(picture(0), "Your move?")),
    ],
    ids=[*FORMATS, "gemini-cache", "openai-image"],
)
GEMINI_QUOTA = "You exceeded your current quota, please check your plan and billing details."
SPEND_CAP = {"error": {"message": "No.", "details": {"error_code": "enforced_spend_limit_reached"}}}
OPENROUTER = {
    "error": {
        "message": "Provider returned error",
        "metadata": {"raw": '{"error": {"message": "No such field: top_a"}}'},
    }
}


def gemini_limit(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "37s"}]
    return Answer(status=429, body={"error": {"message": GEMINI_QUOTA, "details": details}})


def outcomes(name, answers, asked=None, **settings):
    """What each answer comes to. Each must take exactly one request."""

    async def work(client):
        found = []
        for _ in answers:
            try:
                found.append(await client.complete(asked or question()))
            except (Outage, Rejected) as error:
                found.append(error)
        return found

    with Provider(lambda seen: answers[seen.number]) as provider:
        found = with_client(preset(name, provider, **settings), work)
    assert [bool(seen.stored) for seen in provider.seen] == [asked is WITH_CACHE] * len(answers)
    return found


@each_way
def test_passing_faults_are_outages(name, asked):
    # Each with its wait, and whether it may have been billed.
    cases = [
        (Answer(status=429, headers={"Retry-After": "7"}), 7, False),
        (Answer(status=429, headers={"Retry-After": "2", "retry-after-ms": "1500"}), 1.5, False),
        (gemini_limit("GenerateRequestsPerMinutePerProjectPerModel"), 37, False),
        (Answer(status=400, text="upstream said: 429 Too Many Requests"), None, False),
        (Answer(status=400, body={"error": {"code": 429, "message": "Later."}}), None, False),
        (Answer(status=408), None, False),
        (Answer(status=500), None, False),
        (Answer(status=503, headers={"Retry-After": "soon"}), None, False),
        (Answer(status=529, text="Overloaded"), None, False),
        (Answer(status=504, body=b"<html>Gateway Time-out</html>"), None, True),
        (Answer(drop=True), None, True),
        (Answer(body=b'{"choices": [{"mess'), None, True),
        (Answer(body=b""), None, True),
        (Answer(body=b"\xff\xfe\x00"), None, True),
        (Answer(body={}), None, True),
        (Answer(body=[1]), None, True),
        (Answer(body={"code": 503, "message": "overloaded", "choices": []}), None, True),
        (Answer(body={"error": {"message": "Upstream failed", "code": 502}}), None, True),
        (Answer(body={"error": "Upstream failed", "choices": []}), None, True),
        (
            Answer(body={"choices": [{"message": {"content": "le"}, "finish_reason": "error"}]}),
            None,
            True,
        ),
        (Answer(text="left", headers={"content-length": 9999, "connection": "close"}), None, True),
    ]
    found = outcomes(name, [answer for answer, *_ in cases], asked)
    assert [type(outcome) for outcome in found] == [Outage] * len(cases)
    assert [(o.retry_after, o.maybe_billed) for o in found] == [case[1:] for case in cases]


@each_way
def test_lasting_faults_name_their_cause(name, asked):
    no_quota = {"error": {"message": GEMINI_QUOTA, "code": "insufficient_quota"}}
    cases = [
        (Answer(status=401), "wants a key. Set .*_API_KEY"),
        (Answer(status=429, body=no_quota), "no credit"),
        (Answer(status=400, text="Your credit balance is too low."), "no credit"),
        (gemini_limit("GenerateRequestsPerDayPerProjectPerModel"), "quota for today"),
        (Answer(status=429, text="Request too large for x on tokens per min (TPM)"), "fewer shots"),
        (Answer(status=429, body=SPEND_CAP), "no credit"),
        (Answer(status=400, text="You have reached your workspace API usage limits."), "no credit"),
        (Answer(status=400, text="This organization has been disabled."), "disabled"),
        (Answer(status=400, body=OPENROUTER), "400: No such field: top_a"),
        (Answer(status=404), "Check model.id"),
        (Answer(status=413, body=b"<html></html>"), "too large. Use fewer shots"),
        (Answer(status=400, text="prompt is too long: 1429000 tokens > 1000000"), "too large"),
        (Answer(status=400, text="This model's maximum context length is 8192"), "too large"),
        (Answer(status=400, text="The input token count (5) exceeds the maximum"), "too large"),
        (Answer(status=500, text="the request exceeds the available context size"), "too large"),
        (Answer(status=500, text="image input is not supported"), "takes no images"),
        (Answer(status=400, text="Invalid `signature` in `thinking` block"), "refused"),
        (Answer(status=422, text="No such field"), "refused.*No such field"),
        (Answer(status=307, headers={"location": "/elsewhere"}), "redirects.*/elsewhere"),
    ]
    for outcome, (_, message) in zip(
        outcomes(name, [a for a, _ in cases], asked), cases, strict=True
    ):
        with pytest.raises(Rejected, match=message):
            raise outcome


@each_way
def test_the_models_own_failures_are_paid_replies(name, asked):
    cases = [
        (Answer(text=""), "", "stop"),
        (Answer(text=None), "", "stop"),
        (Answer(text="Reasoning: we", finish="length"), "Reasoning: we", "length"),
        (Answer(text=None, finish="length", reasoning_tokens=8192), "", "length"),
        (Answer(text=" left\n", reasoning_tokens=50), " left\n", "stop"),
        (Answer(text="<think>Action: up?</think>left"), "left", "stop"),
        (Answer(text="It is near.\n</think>\n\nleft"), "left", "stop"),
        (Answer(text="<think>Action: up"), "", "length"),
    ]

    async def work(client):
        replies = [await client.complete(asked) for _ in cases]
        return replies, await client.release(asked.prompt.frozen_digest)

    with Provider(lambda seen: cases[seen.number][0]) as provider:
        replies, refund = with_client(preset(name, provider), work)
    assert [(reply.text, reply.finish) for reply in replies] == [case[1:] for case in cases]
    assert [vars(reply.usage) for reply in replies] == [seen.usage for seen in provider.seen]
    cost = refund + sum(reply.cost_usd for reply in replies)
    # Storage is billed by the time, which the two sides read at different moments.
    assert cost == pytest.approx(provider.billed_usd, abs=1e-4 if refund else 1e-9)


@pytest.mark.parametrize("name", ["gpt", "gemini-pro"])
def test_no_choices_after_thinking_to_the_limit_is_cut_off(name):
    [reply] = outcomes(name, [Answer(finish="no_choices", reasoning_tokens=8189)])
    assert (reply.text, reply.finish, reply.usage.output) == ("", "length", 8189)


def test_a_reply_that_gemini_offers_to_continue_is_cut_off():
    content = {"role": "model", "parts": [{"text": "Reasoning: we"}]}
    candidate = {"content": content, "finishReason": "CONTINUATION", "continuationToken": "more"}
    counts = {"promptTokenCount": 6000, "candidatesTokenCount": 3}
    part = Answer(body={"candidates": [candidate], "usageMetadata": counts})
    for asked in (question(), WITH_CACHE):
        (reply,) = outcomes("gemini-pro", [part], asked)
        assert (reply.text, reply.finish, reply.usage.output) == ("Reasoning: we", "length", 3)


def test_a_filters_block_is_no_move_but_a_refusal_in_the_models_words_is():
    blocked = {"promptFeedback": {"blockReason": "OTHER"}, "usageMetadata": {"promptTokenCount": 9}}
    message = {"content": None, "refusal": "I can't."}
    declined = {"choices": [{"message": message, "finish_reason": "stop"}]}
    filtered = {"error": {"code": "content_filter", "message": "The prompt was filtered."}}
    for name, answer in [
        ("gemini-pro", Answer(body=blocked)),
        ("gpt", Answer(status=400, body=filtered)),
        ("gpt", Answer(status=400, text="Content Exists Risk")),
    ]:
        with Provider(answer) as provider, pytest.raises(Blocked, match="made no move"):
            send(preset(name, provider), question())
    [reply] = outcomes("gpt", [Answer(body=declined)])
    assert (reply.text, reply.finish) == ("I can't.", "refusal")


@each_format
def test_the_providers_own_model_version_is_reported(name):
    assert outcomes(name, [Answer(model_version="v-2027")])[0].model_version == "v-2027"


@each_format
def test_missing_usage_is_estimated_with_one_warning(name, caplog):
    replies = outcomes(name, [Answer(text="left", report_usage=False)] * 2)
    assert all(
        r.text == "left" and r.usage.input and r.usage.output and r.cost_usd for r in replies
    )
    assert caplog.text.count("reported no usage") == 1
    assert all(reply.estimated for reply in replies)
    assert not outcomes(name, [Answer(text="left")])[0].estimated


@pytest.mark.slow
@each_way
def test_a_time_out_may_have_been_billed(name, asked):
    with Provider(Answer(delay=30)) as provider, pytest.raises(Outage, match="timed out") as raised:
        send(preset(name, provider, timeout=1), asked)
    assert raised.value.maybe_billed


@each_format
def test_a_server_that_is_down_has_billed_nothing(name):
    with Provider() as provider:
        model = preset(name, provider)
    with pytest.raises(Outage, match="cannot connect") as raised:
        send(model, question())
    assert not raised.value.maybe_billed


def test_a_requests_own_temperature_is_sent_or_refused():
    warm = Request(prompt=question().prompt, temperature=0.7)
    with Provider() as provider:
        send(preset("gpt-4o", provider), warm)
        with pytest.raises(Rejected, match="temperature"):
            send(preset("gpt", provider), warm)
        with pytest.raises(Rejected, match="temperature"):
            send(preset("gemini-flash", provider), replace(WITH_CACHE, temperature=0.7))
    assert [seen.body["temperature"] for seen in provider.seen] == [0.7]


@each_way
def test_a_key_that_the_server_echoes_reaches_no_error_or_log(
    name, asked, monkeypatch, caplog, capfd
):
    key = "sk-do-not-show-0123456789"
    monkeypatch.setenv("LAB_LOGIN", key)
    caplog.set_level(logging.DEBUG)
    echoes = [Answer(status=status, text=f"{'x' * 380} {key}\x1b[2J") for status in (401, 400, 500)]
    errors = outcomes(name, [*echoes, Answer(body={"error": key})], asked, api_key_env="LAB_LOGIN")
    assert "Check LAB_LOGIN" in str(errors[0])
    assert [(error.__cause__, error.__context__) for error in errors] == [(None, None)] * 4
    shown = "".join(line for error in errors for line in traceback.format_exception(error))
    assert key[:9] not in shown + caplog.text + "".join(capfd.readouterr())
    assert "\x1b" not in shown


def test_connections_do_not_limit_concurrency():
    everyone = threading.Barrier(130, timeout=30)

    async def work(client):
        return await asyncio.gather(*(client.complete(question()) for _ in range(130)))

    with Provider(lambda _: str(everyone.wait())) as provider:
        replies = with_client(preset("gpt-4o", provider), work)
    assert len({reply.text for reply in replies}) == 130


@each_way
def test_a_sent_request_is_freed_without_a_collection(name, asked, monkeypatch):
    requests = []
    build = httpx.AsyncClient.build_request

    def watch(*arguments, **options):
        requests.append(weakref.ref(request := build(*arguments, **options)))
        return request

    async def work(client):
        for _ in range(3):
            await client.complete(asked)
        return [request() is None for request in requests[-3:-1]]

    monkeypatch.setattr(httpx.AsyncClient, "build_request", watch)
    gc.disable()
    try:
        with Provider() as provider:
            assert with_client(preset(name, provider), work) == [True, True]
    finally:
        gc.enable()


def test_retry_after_may_be_a_date():
    header = {"retry-after": formatdate(time.time() + 600, usegmt=True)}
    assert 500 < retry_after(Fault(429, "", header)) <= 600


@given(st.text() | st.sampled_from(["nan", "inf", "-3", "1e999", "Fri, 99 Dec 99999 00:00:00"]))
def test_any_retry_after_gives_a_finite_wait_or_none(header):
    wait = retry_after(Fault(429, header, {"retry-after": header}))
    assert wait is None or 0 <= wait < float("inf")
