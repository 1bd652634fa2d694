"""Presets, addresses, keys and the checks made before any paid call."""

import pickle
import subprocess
import sys

import pytest

from lmact.errors import LmactError
from lmact.models.api.litellm_internals import load_litellm
from lmact.models.api.route import find_route, normalise_address
from lmact.models.base import Outage
from tests.support.api_models import (
    PRESETS,
    episode,
    loopback_only,  # noqa: F401
    picture,
    preset,
    question,
    send,
)
from tests.support.provider import Answer, Provider

KEYS = {
    "gemini-pro": "GEMINI_API_KEY",
    "gemini-flash": "GEMINI_API_KEY",
    "claude-sonnet": "ANTHROPIC_API_KEY",
    "claude-opus": "ANTHROPIC_API_KEY",
    "gpt": "OPENAI_API_KEY",
    "gpt-4o": "OPENAI_API_KEY",
}


@pytest.fixture
def provider():
    with Provider("left") as provider:
        yield provider


@pytest.mark.parametrize(("name", "variable"), KEYS.items())
def test_a_preset_sends_the_protocols_parameters_and_its_key(name, variable, monkeypatch):
    with Provider("left", key="the-secret-key") as provider:
        monkeypatch.setenv(variable, " the-secret-key\n")
        model = preset(name, provider)
        model.check()
        assert provider.count == 0
        [reply] = send(model, question("See ", picture(1), " and move."))
    [seen] = provider.seen
    sent = seen.body.get("generationConfig", seen.body)
    limits = [value for key, value in sent.items() if key.endswith("_tokens")]
    assert (sent.get("temperature"), limits) == (
        (0, [2048]) if name == "gpt-4o" else (None, [8192])
    )
    assert (seen.text, seen.images) == ("See <image> and move.", [picture(1).png])
    assert seen.blocks[1].detail == ("low" if "gemini" in name else None)
    assert (reply.text, reply.finish, reply.model_version) == ("left", "stop", seen.model)
    assert reply.cost_usd == pytest.approx(provider.billed_usd)
    assert model.sees_images()
    assert model.id in load_litellm().model_cost
    assert "the-secret-key" not in repr(model) + str(pickle.dumps(model))


@pytest.mark.parametrize(("name", "variable"), KEYS.items())
def test_a_missing_key_is_named(name, variable):
    with pytest.raises(LmactError, match=f"export {variable}="):
        preset(name).check()


def test_another_providers_missing_key_is_named():
    with pytest.raises(LmactError, match="export OPENROUTER_API_KEY="):
        preset("api", id="openrouter/qwen/qwen3-8b").check()


@pytest.mark.parametrize(
    ("name", "typed", "served"),
    [
        ("vllm", "Qwen/Qwen3-8B", "Qwen/Qwen3-8B"),
        ("vllm", "openai/gpt-oss-20b", "openai/gpt-oss-20b"),
        ("vllm", "hosted_vllm/Qwen/Qwen3-8B", "Qwen/Qwen3-8B"),
        ("ollama", "llama3.2:3b", "llama3.2:3b"),
        ("api", "ollama_chat/llama3.2", "llama3.2"),
        ("api", "openai/my-model", "my-model"),
        ("api", "my-model", "my-model"),
    ],
)
def test_a_plain_server_gets_the_bare_id_and_a_string(name, typed, served, provider):
    model = preset(name, provider, id=typed)
    model.check()
    [reply] = send(model, question("Your ", "move?"))
    assert (
        provider.seen[0].body.items()
        >= {
            "model": served,
            "messages": [{"role": "user", "content": "Your move?"}],
            "temperature": 0,
            "max_tokens": 2048,
            "presence_penalty": 0,
            "repeat_penalty": 1,
        }.items()
    )
    assert reply.cost_usd is None
    assert model.billing.worst_cost(question()) is None
    assert model.billing.episode_cost([question()]) is None


@pytest.mark.parametrize("id", ["deepseek/deepseek-chat", "openrouter/x/y", "groq/z", "mistral/z"])
def test_other_providers_work_through_litellm(id, provider):
    model = preset("api", id=id, api_base=f"{provider.url}/v1")
    model.check()
    [reply] = send(model, question())
    assert (reply.text, reply.usage.input) == ("left", provider.seen[0].usage["input"])


def test_azure_works_over_litellms_own_connection():
    answers = [Answer(text="left"), Answer(status=429, headers={"retry-after": "4"})]
    with Provider(lambda seen: answers[seen.number]) as provider:
        model = preset("api", provider, id="azure/gpt-4o", extra={"api_version": "2024-10-21"})
        model.check()
        assert send(model, question())[0].text == "left"
        with pytest.raises(Outage) as raised:
            send(model, question())
    assert (raised.value.retry_after, provider.count) == (4, 2)


@pytest.mark.parametrize("deployment", ["gpt-5", "lab-reasoner"])
def test_an_azure_deployment_gets_the_limit_that_gpt_5_takes(deployment, provider):
    address = f"{provider.url}?api-version=2024-10-21"
    model = preset("api", id=f"azure/{deployment}", api_base=address, temperature=None)
    model.check()
    assert send(model, question())[0].text == "left"
    assert provider.requests[0][1] == "api-version=2024-10-21"
    limits = {name: value for name, value in provider.seen[0].body.items() if "tokens" in name}
    assert limits == {"max_completion_tokens": 2048}


@pytest.mark.parametrize("name", ["gpt", "claude-sonnet", "gemini-pro"])
def test_a_query_and_headers_go_with_every_request_after_the_whole_path(name, monkeypatch):
    monkeypatch.setenv("LAB_TEAM", "vision lab")
    with Provider("left") as provider:
        address = f"{provider.url}/v1?api-version=2024-10-21&sig=a%2Fb"
        model = preset(name, api_base=address, headers_env={"X-Team": "LAB_TEAM"})
        model.check()
        replies = send(model, question(), *episode(shots=1, steps=1, images=True))
    assert [reply.text for reply in replies] == ["left"] * 2
    assert len(provider.requests) == (4 if name == "gemini-pro" else 2)
    sent = {(query, headers["x-team"]) for _, query, headers in provider.requests}
    assert sent == {("api-version=2024-10-21&sig=a%2Fb", "vision lab")}
    monkeypatch.delenv("LAB_TEAM")
    with pytest.raises(LmactError, match="X-Team names LAB_TEAM, which is not set"):
        model.check()


def test_a_providers_key_is_not_sent_to_an_unrelated_server(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-secret-key")
    send(preset("api", provider, id="my-model"), question())
    assert "the-secret-key" not in str(provider.seen[0].headers)


def test_the_key_may_be_in_another_variable(provider, monkeypatch):
    model = preset("gpt", provider, api_key_env="LAB_LOGIN")
    with pytest.raises(LmactError, match="LAB_LOGIN, which is not set"):
        model.check()
    monkeypatch.setenv("LAB_LOGIN", "\N{LEFT DOUBLE QUOTATION MARK}the-secret-key")
    with pytest.raises(LmactError, match="Copy it again"):
        model.check()
    monkeypatch.setenv("LAB_LOGIN", "the-secret-key")
    send(model, question())
    assert provider.seen[0].headers["authorization"] == "Bearer the-secret-key"


@pytest.mark.parametrize(
    "settings",
    [
        {"api_key_env": "sk-pasted0123"},
        {"api_key_env": "AIzaSy_pasted0123"},
        {"headers_env": {"X-Team": "pasted0123"}},
        {"extra": {"api_key": "pasted0123"}},
        {"extra": {"extra_headers": {"Authorization": "pasted0123"}}},
        {"extra": {"extra_body": {"access_token": "pasted0123"}}},
    ],
)
def test_a_key_in_the_settings_is_refused_without_repeating_it(settings):
    with pytest.raises(LmactError, match=r"api_key_env|headers_env") as raised:
        preset("gpt", **settings)
    assert "pasted0123" not in str(raised.value)


@pytest.mark.parametrize("name", ["gpt", "claude-sonnet", "gemini-pro"])
@pytest.mark.parametrize("form", ["{host}", " http://{host}/ ", "http://{host}/v1/"])
def test_an_address_works_as_people_type_it(name, form, provider):
    address = form.format(host=provider.url.removeprefix("http://"))
    assert send(preset(name, api_base=address), question())[0].text == "left"


@pytest.mark.parametrize(
    ("provider", "typed", "meant"),
    [
        ("openai", "gpu7:8000/v1/chat/completions", "http://gpu7:8000/v1"),
        ("openai", "llm.example.org/team/v2", "https://llm.example.org/team/v2"),
        ("openai", "http://[::1]:8000", "http://[::1]:8000/v1"),
        ("openai", "https://example.org/chat/completions", "https://example.org"),
        ("anthropic", "https://example.org/claude/v1/messages", "https://example.org/claude"),
        ("gemini", "localhost/v1beta/models/x:generateContent", "http://localhost/v1beta"),
        ("azure", "https://example.org/", "https://example.org"),
    ],
)
def test_addresses_are_completed(provider, typed, meant):
    assert normalise_address(typed, provider) == meant


def test_local_servers_have_their_usual_addresses():
    assert find_route(preset("vllm", id="x")).api_base == "http://localhost:8000/v1"
    assert find_route(preset("ollama", id="x")).api_base == "http://localhost:11434/v1"
    native = preset("ollama", id="x", api_base="box:11434/api/chat")
    assert find_route(native).api_base == "http://box:11434/v1"


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("gpt", {"temperature": 0}, "does not take model.temperature=0.*temperature=null"),
        ("gpt", {"temperature": 0, "reasoning_effort": "minimal"}, "does not take"),
        ("claude-opus", {"temperature": 0}, "does not take model.temperature=0"),
        ("gemini-flash", {"temperature": 1}, "does not take model.temperature=1"),
        ("gpt-4o", {"reasoning_effort": "low"}, "does not take model.reasoning_effort=low"),
        ("gemini-pro", {"reasoning_effort": "minimal"}, "change model.reasoning_effort=minimal"),
        ("gemini-pro", {"reasoning_effort": "none"}, "model.reasoning_effort=none"),
        ("claude-sonnet", {"reasoning_effort": "minimal"}, "change model.reasoning_effort"),
        ("gemini-pro", {"extra": {"top_q": 0.5}}, "drop or change model.extra.top_q"),
        ("claude-sonnet", {"extra": {"seed": 1}}, "does not take model.extra.seed"),
        ("claude-sonnet", {"image_detail": "low"}, "image_detail=low. Use null"),
        ("gpt-4o", {"max_tokens": 20_000}, "at most 16384"),
        ("gpt", {"extra": {"drop_params": True}}, "cannot hold 'drop_params'"),
        ("gpt", {"extra": {"mock_response": "left"}}, "cannot hold 'mock_response'"),
        ("gpt", {"extra": {"extra_body": {"n": 4}}}, "cannot hold 'n'"),
        ("gpt", {"extra": {"service_tier": "priority"}}, "changes the price"),
        ("gpt", {"api_base": "ftp://example.org"}, "not a web address"),
        ("gpt", {"api_base": "localhost:80o0"}, "not a web address"),
        ("api", {"id": "gpt4o-mini", "api_base": None}, "Did you mean gpt-4o-mini"),
        ("api", {"id": " "}, "model.id is empty"),
        ("vllm", {"id": "x", "provider": "vlm"}, "no provider 'vlm'"),
        ("vllm", {"id": "x", "prices": {"input": 1}}, "both model.prices.input and"),
    ],
)
def test_what_would_not_be_sent_as_given_is_refused(name, settings, message, provider):
    with pytest.raises(LmactError, match=message) as raised:
        preset(name, **{"api_base": provider.url} | settings).check()
    assert "drop_params=True" not in str(raised.value).replace(" ", "")


@pytest.mark.parametrize(
    ("name", "settings", "on_the_wire"),
    [
        ("gpt", {"reasoning_effort": "high"}, "'reasoning_effort': 'high'"),
        ("claude-opus", {"reasoning_effort": "max"}, "'effort': 'max'"),
        ("claude-opus", {"max_tokens": 128_000}, "'max_tokens': 128000"),
        ("gemini-pro", {"reasoning_effort": "low"}, "'thinkingLevel': 'low'"),
        ("gemini-pro", {"temperature": 0}, "'temperature': 0"),
        ("gemini-pro", {"temperature": 1}, "'temperature': 1"),
        ("gpt-4o", {"extra": {"seed": 7, "stop": ["\n"]}}, "'seed': 7"),
        ("vllm", {"id": "x", "extra": {"top_k": 20}}, "'top_k': 20"),
        ("api", {"id": "gemini-2.5-pro", "reasoning_effort": "low"}, "'thinkingBudget'"),
    ],
)
def test_what_passes_the_check_arrives(name, settings, on_the_wire, provider):
    model = preset(name, provider, **settings)
    model.check()
    send(model, question())
    assert on_the_wire in str(provider.seen[0].body)


def test_only_what_can_change_a_result_is_identity():
    operational = {
        "api_base": "localhost:1",
        "api_key_env": "OTHER",
        "timeout": 5,
        "caching": False,
        "vision": True,
        "limits": {"context": 5},
        "prices": {"input": 1},
    }
    assert preset("gemini-pro", **operational).identity() == {
        "name": "gemini-pro",
        "id": "gemini/gemini-3.1-pro-preview",
        "max_tokens": 8192,
        "image_detail": "low",
    }


def test_vision_comes_from_litellm_unless_given():
    assert not preset("api", id="gpt-3.5-turbo").sees_images()
    assert preset("vllm", id="x").sees_images()
    assert not preset("vllm", id="x", vision=False).sees_images()


@pytest.mark.slow
def test_a_process_imports_litellm_late_stays_offline_and_exits_silently():
    script = """
import asyncio, sys
def stay_local(event, arguments):
    host = {"socket.getaddrinfo": lambda: arguments[0], "socket.connect": lambda: arguments[1][0]}
    if event in host and host[event]() != "127.0.0.1":
        print("reached for", host[event]())
        raise OSError
sys.addaudithook(stay_local)
from tests.support.api_models import FORMATS, episode, preset, with_client
from tests.support.provider import Answer, Provider
from lmact.models.base import Outage
preset("gpt")
assert "litellm" not in sys.modules
requests = episode(shots=1, steps=2, demonstration_steps=20)
async def work(client):
    await client.complete(requests[0])
    try:
        await client.complete(requests[1])
    except Outage:
        await client.close()
        return asyncio.all_tasks() - {asyncio.current_task()}
with Provider(lambda seen: Answer(status=500 if seen.number % 2 else 200)) as provider:
    for name in FORMATS.values():
        model = preset(name, provider)
        model.check()
        model.billing.episode_cost(requests)
        assert with_client(model, work) == set()
"""
    command = [sys.executable, "-W", "always::ResourceWarning", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, cwd=PRESETS.parents[1])
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
