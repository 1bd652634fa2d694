"""A reply is a move only if the provider says that the model finished or was cut off."""

import asyncio
import json

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmact.models.api.connection import Connection
from lmact.models.api.replies import read_response
from lmact.models.base import Outage
from lmact.models.client import Blocked, PromptTruncated, Rejected
from tests.support.api_models import (
    FORMATS,
    episode,
    loopback_only,  # noqa: F401
    picture,
    preset,
    question,
    with_client,
)
from tests.support.provider import Answer, Provider

# Every ending in the SDKs of OpenAI 3.76, Anthropic 2.25 and Google 3.12, and some from gateways.
MEANINGS = {
    "openai": {
        "stop": "stop eos end_turn",
        "length": "length model_length",
        "blocked": "content_filter sensitive",
        None: "tool_calls function_call network_error error abort insufficient_system_resource",
    },
    "anthropic": {
        "stop": "end_turn stop_sequence",
        "length": "max_tokens model_context_window_exceeded",
        "blocked": "refusal",
        None: "tool_use pause_turn server_timeout compaction schema_enforcement_failed",
    },
    "gemini": {
        "stop": "STOP",
        "length": "MAX_TOKENS CONTINUATION",
        "blocked": "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY "
        "IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION ESCALATION MODEL_ARMOR",
        None: "FINISH_REASON_UNSPECIFIED OTHER MALFORMED_FUNCTION_CALL IMAGE_OTHER NO_IMAGE "
        "UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS MISSING_THOUGHT_SIGNATURE MALFORMED_RESPONSE "
        "PUP_LIMITED_DISABLED",
    },
}
MEANING = {
    reason.lower(): finish
    for kinds in MEANINGS.values()
    for finish, reasons in kinds.items()
    for reason in reasons.split()
}


def ending(wire, reason, text="left", **more):
    def edit(body):
        if wire == "openai":
            body["choices"][0] |= {"finish_reason": reason, **more}
        elif wire == "gemini":
            body["candidates"][0]["finishReason"] = reason
        else:
            body |= {"stop_reason": reason, **more}

    return Answer(text=text, edit=edit)


def attempts(model_of, answers, asked):
    """For each answer, the reply or the error, and the dollars counted for it."""

    async def work(client):
        found = []
        for _ in answers:
            try:
                found.append((reply := await client.complete(asked), reply.cost_usd))
            except (Outage, Rejected) as error:
                found.append((error, client.cost_of_failure(asked)))
        return found

    with Provider(lambda seen: answers[seen.number]) as provider:
        return with_client(model_of(provider), work), provider


@pytest.mark.parametrize("wire", FORMATS)
def test_each_ending_that_a_provider_lists_and_every_one_is_paid_for(wire):
    cases = [(r, finish) for finish, listed in MEANINGS[wire].items() for r in listed.split()]
    cases += [(None, None), ("", None), ("brand_new", None)]
    answers = [ending(wire, reason) for reason, _ in cases]
    found, provider = attempts(lambda server: preset(FORMATS[wire], server), answers, question())
    for (outcome, _), (reason, finish) in zip(found, cases, strict=True):
        if reason == "PUP_LIMITED_DISABLED":
            assert type(outcome) is Rejected and "account is limited or disabled" in str(outcome)
        elif finish == "blocked":
            assert type(outcome) is Blocked and reason in str(outcome)
        elif finish is None:
            assert type(outcome) is Outage and (reason or "no reason") in str(outcome)
            assert not outcome.maybe_billed
        else:
            assert (outcome.text, outcome.finish) == ("left", finish)
    assert sum(cost for _, cost in found) == pytest.approx(provider.billed_usd)


@pytest.mark.parametrize("id", ["openai/gpt-4o", "openrouter/x/y", "azure/gpt-4o"])
def test_a_failure_behind_a_gateways_stop_is_retried(id):
    answers = [
        ending("openai", "network_error", text=""),
        ending("openai", "stop", provider_specific_fields={"native_finish_reason": "error"}),
        ending("openai", None, text=None),
        Answer(finish="no_choices"),
        Answer(body={"code": 503, "message": "overloaded", "choices": []}),
        ending("openai", "stop", text="", native_finish_reason="network_error"),
        ending("openai", "stop", native_finish_reason="STOP"),
    ]

    def model(server):
        return preset("api", id=id, api_base=server.url + "/v1" * ("azure" not in id))

    *failures, (reply, _) = attempts(model, answers, question())[0]
    assert [type(outcome) for outcome, _ in failures] == [Outage] * 6 and reply.text == "left"


@pytest.mark.parametrize(
    ("body", "finish"),
    [
        ({"output": {}, "stopReason": "end_turn"}, "stop"),
        ({"output": {}, "stopReason": "malformed_model_output"}, None),
        ({"message": {}, "finish_reason": "ERROR"}, None),
        ({"object": "response", "status": "completed"}, "stop"),
        ({"object": "response", "status": "cancelled"}, None),
        ({"object": "response", "incomplete_details": {"reason": "max_output_tokens"}}, "length"),
    ],
)
def test_in_another_format_the_responses_own_ending_overrules_litellms(body, finish):
    choice = {"finish_reason": "stop", "message": {"content": "left"}}
    parsed = {"choices": [choice], "usage": {"prompt_tokens": 9}}
    connection = Connection(preset("gpt")._route, 1)
    assert connection._read(httpx.Response(200, json=body), parsed).finish == finish
    asyncio.run(connection.close())


def test_claudes_refusal_names_its_category_and_costs_what_is_billed():
    answers = [
        Answer(finish="refusal"),
        Answer(finish="refusal", category="cyber"),
        Answer(finish="refusal", category="cyber", text="Reasoning: we"),
        Answer(finish="refusal", category="reasoning_extraction"),
    ]
    found, provider = attempts(lambda server: preset("claude-sonnet", server), answers, question())
    assert [(type(error), cost > 0) for error, cost in found] == [
        *[(Blocked, False)] * 2,
        *[(Blocked, True)] * 2,
    ]
    assert sum(cost for _, cost in found) == pytest.approx(provider.billed_usd)
    assert "(reasoning_extraction)" in str(found[3][0]) and "prompt=plain" in str(found[3][0])


@pytest.mark.parametrize(
    ("prompt", "cached", "written", "total", "expected"),
    [
        (3619, 3000, 3537, 3620, (3619, 3000, 619)),
        (3619, 3000, 500, 3620, (3619, 3000, 500)),
        # These gateways count the cache's tokens apart from the prompt's.
        (80, 3000, 500, 81, (3580, 3000, 500)),
        (4000, 3000, 500, 7501, (7500, 3000, 500)),
    ],
)
def test_no_token_of_a_prompt_is_billed_twice(prompt, cached, written, total, expected):
    counts = {"prompt_tokens": prompt, "completion_tokens": 1, "total_tokens": total}
    counts["prompt_tokens_details"] = {"cached_tokens": cached, "cache_write_tokens": written}
    usage = read_response({"choices": [], "usage": counts}).usage
    assert (usage.input, usage.cached, usage.cache_write, usage.output) == (*expected, 1)


FIELDS = st.sampled_from(
    [
        *("choices", "message", "content", "finish_reason", "usage", "prompt_tokens", "text"),
        *("candidates", "parts", "usageMetadata", "promptTokenCount", "stop_reason", "type"),
        *("finishReason", "native_finish_reason", "promptFeedback", "stop_details"),
    ]
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=4),
    max_leaves=8,
)
REASONS = JUNK | st.sampled_from(sorted(MEANING)).flatmap(
    lambda word: st.sampled_from([word, word.upper(), f"{word} ", f"not_{word}", [word]])
)


def meaning(reason):
    return MEANING.get(reason.lower()) if isinstance(reason, str) else None


@pytest.mark.slow
@settings(max_examples=150)
@given(st.sampled_from(list(FORMATS)), REASONS, st.none() | REASONS, st.just("left") | JUNK, JUNK)
def test_no_odd_ending_or_body_becomes_a_move(wire, reason, native, content, counts):
    choice = {"finish_reason": reason, "native_finish_reason": native}
    candidate = {"finishReason": reason, "content": {"parts": [{"text": content}]}}
    body = {
        "openai": {"choices": [choice | {"message": {"content": content}}], "usage": counts},
        "anthropic": {"stop_reason": reason, "content": content, "usage": counts},
        "gemini": {"candidates": [candidate], "usageMetadata": counts},
    }[wire]
    given = [
        each for each in (reason, native if wire == "openai" else None) if each not in (None, "")
    ]
    understood = bool(given) and all(map(meaning, given))
    reading = read_response(json.loads(json.dumps(body)))
    if reading and reading.finish:
        assert understood and reading.finish in map(meaning, given)
        assert isinstance(reading.text, str)
    elif understood and content == "left":
        assert reading is None and not isinstance(counts, dict | None)


@pytest.mark.slow
@settings(max_examples=60)
@given(JUNK)
def test_json_that_names_no_ending_is_no_move(body):
    reading = read_response(body)
    assert reading is None or reading.finish is None


def counting(tokens_of):
    def answer(seen):
        return Answer(
            text="fire", edit=lambda body: body.update(usage={"prompt_tokens": tokens_of(seen)})
        )

    return answer


def steps_played(model, requests):
    async def work(client):
        for played, request in enumerate(requests):
            try:
                await client.complete(request)
            except PromptTruncated as error:
                assert "OLLAMA_CONTEXT_LENGTH" in str(error) and "detect_truncation" in str(error)
                return played
        return len(requests)

    return with_client(model, work)


@pytest.mark.parametrize(("name", "id"), [("ollama", "x"), ("vllm", "x"), ("gpt", "gpt-6.2-sol")])
def test_any_server_that_leaves_out_text_or_images_stops_the_run(name, id):
    with Provider(counting(lambda seen: 3900)) as provider:
        model = preset(name, provider, id=id)
        assert steps_played(model, [question("word " * 4000), question("word " * 9000)]) == 1
        five_hundred_images = episode(shots=5, steps=1, images=True)
        assert steps_played(model, five_hundred_images) == 0
        unchecked = preset(name, provider, id=id, detect_truncation=False)
        assert steps_played(unchecked, five_hundred_images) == 1


@pytest.mark.parametrize("images", [True, False])
def test_a_count_that_stops_growing_is_noticed_at_once(images):
    """Of a model that spends far more than our estimate: 256 an image, and a token a digit."""

    def whole(seen):
        return 256 * len(seen.images) + round(len(seen.text) * (0.2 if images else 0.9))

    requests = episode(shots=0, steps=30, images=images)
    with Provider(counting(lambda seen: min(whole(seen), 3900))) as provider:
        played = steps_played(preset("vllm", provider, id="x"), requests)
    assert played == sum(whole(seen) <= 3900 for seen in provider.seen) + 1 < 30


@pytest.mark.parametrize("per_image", [35, 64, 1500])
def test_a_server_that_reads_it_all_is_never_doubted(per_image):
    def whole(seen):
        # A gateway's servers have templates of different lengths.
        return per_image * len(seen.images) + len(seen.text) // 5 + 150 * (seen.number % 2)

    requests = [*episode(shots=1, steps=20, images=True), question(picture(1)), question()]
    with Provider(counting(whole)) as provider:
        assert steps_played(preset("vllm", provider, id="x"), requests) == len(requests)
