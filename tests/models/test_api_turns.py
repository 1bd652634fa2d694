"""System messages, turns and plain transcripts, as the loopback provider receives them."""

import json
from dataclasses import replace

import pytest

from lmact import LmactError
from lmact.core import Image
from lmact.models.api.connection import Connection
from lmact.models.api.content import ContentBuilder, as_messages
from lmact.models.api.litellm_internals import capture_request
from lmact.models.api.parameters import call_arguments
from lmact.models.api.request_templates import ChatTemplate, gemini_body
from lmact.models.base import Outage
from lmact.models.client import Blocked, PromptTruncated
from tests.support.api_models import (
    FORMATS,
    episode,
    loopback_only,  # noqa: F401
    preset,
    question,
    send,
)
from tests.support.provider import Answer, Provider
from tests.support.running import evaluate, walk_to_target

REQUESTS = episode(shots=1, steps=3, images=True, demonstration_steps=20, chat=True)
BASE = {"id": "base", "transcript": True}


def turns_of(request):
    return [
        (role, "".join("<image>" if isinstance(part, Image) else part for part in parts))
        for role, parts in request.prompt.turns()
    ]


@pytest.mark.parametrize("name", [*FORMATS.values(), "gpt-4o", "vllm"])
@pytest.mark.parametrize("caching", [True, False])
def test_each_turn_arrives_under_its_role_and_within_the_estimated_bytes(name, caching):
    requests = [*REQUESTS, *episode(shots=1, steps=2, demonstration_steps=15, chat=True)]
    with Provider() as provider:
        model = preset(name, provider, caching=caching, **{"id": "x"} if name == "vllm" else {})
        send(model, *requests)
    assert [seen.turns for seen in provider.seen] == list(map(turns_of, requests))
    assert bool(provider.seen[0].stored) == (name == "gemini-pro" and caching)
    for seen, request in zip(provider.seen, requests, strict=True):
        assert int(seen.headers["content-length"]) <= model.measure(request.prompt).bytes


@pytest.mark.parametrize(("name", "settings"), [("gpt", {}), ("vllm", {"id": "x"})])
def test_turns_with_images_are_written_as_litellm_would(name, settings, monkeypatch):
    with Provider() as provider:
        model = preset(name, provider, **settings)
        with monkeypatch.context() as patch:
            patch.delattr(Connection, "complete")
            send(model, *REQUESTS)
        monkeypatch.setattr(ChatTemplate, "of", lambda *_: None)
        send(model, *REQUESTS)
    bodies = [seen.body for seen in provider.seen]
    assert bodies[:3] == bodies[3:]


def test_geminis_turns_and_system_instruction_are_written_as_litellm_would():
    model = preset("gemini-pro", api_base="http://127.0.0.1:1")
    blocks = ContentBuilder(model.image_detail).layout(REQUESTS[-1].prompt).blocks
    arguments = call_arguments(model, model._route) | {"api_key": "none"}
    theirs = json.loads(capture_request(arguments, as_messages(blocks)).content)
    ours = json.loads(gemini_body({"generationConfig": theirs["generationConfig"]}, blocks))
    assert ours == theirs and "system_instruction" in ours


def test_a_server_that_drops_old_turns_is_caught():
    def at_most_300(body):
        body["usage"]["prompt_tokens"] = min(body["usage"]["prompt_tokens"], 300)

    with Provider(Answer(edit=at_most_300)) as provider, pytest.raises(PromptTruncated):
        send(preset("vllm", provider, id="x"), *episode(shots=0, steps=9, chat=True))


@pytest.mark.parametrize("name", FORMATS.values())
def test_a_run_in_turns_keeps_to_its_budget_and_raises_no_alarm(tmp_path, name):
    run = "task=grid_world shots=32 episodes=1 prompt.layout=chat prompt.system=Win budget_usd=9"
    with Provider(walk_to_target) as provider:
        summary = evaluate(tmp_path, run, f"model={name} model.api_base={provider.url}")
    assert (summary["scores"], summary["warnings"]) == ([1], [])
    assert summary["cost_usd"] == pytest.approx(provider.billed_usd, rel=0.01)
    assert summary["tokens"]["cached"] > 0.7 * summary["tokens"]["input"]
    assert all(seen.turns[0] == ("system", "Win") for seen in provider.seen)


def test_a_base_model_plays_through_the_completions_endpoint(tmp_path):
    with Provider(lambda seen: f" {walk_to_target(seen)}") as provider:
        model = f"model=vllm model.id=x model.transcript=true model.api_base={provider.url}"
        summary = evaluate(tmp_path, "task=grid_world shots=1 episodes=2 model.retries=0", model)
        images = evaluate(tmp_path, "task=grid_world modality=image", model)
    assert (summary["scores"], summary["warnings"], images["status"]) == ([1, 1], [], "skipped")
    for seen in provider.seen:
        assert (seen.format, seen.body["stop"]) == ("completions", ["\n"])
        assert seen.text.startswith("Observation: {") and seen.text.endswith("} Action:")


def test_a_completion_carries_the_key_and_every_setting(monkeypatch):
    monkeypatch.setenv("HOSTED_VLLM_API_KEY", "the-real-key")
    with Provider(key="the-real-key") as provider:
        address = f"{provider.url}/v1/completions?team=a"
        model = preset("vllm", **BASE, api_base=address, max_tokens=9, extra={"top_k": 3})
        model.check()
        send(model, replace(question("Action: "), temperature=0.5))
    fields = {"model": "base", "max_tokens": 9, "temperature": 0.5, "top_k": 3}
    assert provider.seen[0].body.items() >= (fields | {"prompt": "Action:", "stop": ["\n"]}).items()
    assert provider.requests[0][1] == "team=a"


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (Answer(text=" up"), (" up", "stop")),
        (Answer(text=" u", finish="length"), (" u", "length")),
        (Answer(text=" up\nObservation: 1 Action: down", finish="length"), (" up", "stop")),
        (Answer(finish="refusal"), None),
        (Answer(text=" up", finish="abort"), None),
        (Answer(text=" up", finish=None), None),
        (Answer(finish="no_choices"), None),
        (Answer(status=503), None),
    ],
)
def test_only_a_finished_or_cut_off_completion_is_a_move(answer, expected):
    with Provider(answer) as provider:
        try:
            (reply,) = send(preset("vllm", provider, **BASE), question())
        except (Outage, Blocked):
            reply = None
    assert (reply and (reply.text, reply.finish)) == expected


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("gpt-4o", {"transcript": True}, "completions endpoint"),
        ("vllm", BASE | {"extra": {"stop": "."}}, "model.extra.stop"),
        ("vllm", BASE | {"reasoning_effort": "low"}, "model.reasoning_effort"),
    ],
)
def test_settings_that_a_completion_cannot_take_are_named(name, settings, cause):
    with pytest.raises(LmactError, match=cause):
        preset(name, api_base="http://127.0.0.1:1", **settings).check()
