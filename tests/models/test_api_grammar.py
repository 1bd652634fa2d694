"""`model.decoding=legal` through a server's grammar. The benchmarks run it on a real llama.cpp."""

import ast
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmact.errors import LmactError
from lmact.models.api.client import ChatTemplate
from lmact.models.api.grammar import grammar_fields, keeps_to_grammar
from lmact.models.client import Rejected
from tests.support.api_models import loopback_only, preset, question, send  # noqa: F401
from tests.support.provider import Answer, Provider
from tests.support.running import evaluate

LEGAL = {"id": "x", "decoding": "legal"}
ASKED = replace(question("Action: "), choices=["left", "leftfire"])
LITERAL = r'"(?:[ !#-\[\]-~]|\\u[\da-f]{4}|\\U[\da-f]{8})*"'
WORDS = st.text(st.characters(codec="utf-8"), min_size=1, max_size=4)


def allows(grammar, text):
    """Reads the part of GBNF that lmact writes as a regular expression."""
    rule = grammar.removeprefix("root ::= ").removesuffix("\n").replace("\\n", "\\u000a")
    pieces = re.findall(rf"{LITERAL}|\[\^\\\w+\]|[()|* ]", rule)
    assert "".join(pieces) == rule
    pattern = (re.escape(ast.literal_eval(p)) if p[0] == '"' else p.strip() for p in pieces)
    return bool(re.fullmatch("".join(pattern), text))


@given(st.lists(WORDS, min_size=1, max_size=4), WORDS)
def test_the_grammar_allows_the_choices_and_nothing_else(choices, other):
    request = replace(ASKED, choices=choices)
    grammar = grammar_fields(request, transcript=False)["grammar"]
    assert all(allows(grammar, each) and keeps_to_grammar(request, each) for each in choices)
    assert allows(grammar, other) == (other in choices)


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        ("Act now.\nAction: left", True),
        ("Action: leftfire", True),
        ("left", False),
        ("Action: up", False),
        ("Action: up Action: left", False),
        ("Action: left, I think", False),
    ],
)
def test_reasoning_is_free_up_to_the_marker(text, allowed):
    fields = grammar_fields(replace(ASKED, answer_marker="Action:"), transcript=False)
    assert allows(fields["grammar"], text) == allowed


@pytest.mark.parametrize(("transcript", "written"), [(False, "left"), (True, " left\n")])
def test_llama_cpp_and_vllm_each_find_the_grammar(transcript, written):
    with Provider(written.rstrip()) as provider:
        model = preset("vllm", provider, **LEGAL, transcript=transcript)
        model.check()
        send(model, ASKED, question())
    held, free = (seen.body for seen in provider.seen)
    assert allows(held["grammar"], written)
    assert held["structured_outputs"] == {"grammar": held["grammar"]}
    assert "grammar" not in str(free)


def test_a_request_with_a_grammar_is_the_one_litellm_would_send(monkeypatch):
    with Provider("left") as provider:
        model = preset("vllm", provider, **LEGAL, extra={"extra_body": {"team": "a"}})
        send(model, ASKED)
        monkeypatch.setattr(ChatTemplate, "of", lambda *_: None)
        send(model, ASKED)
    assert provider.seen[0].body == provider.seen[1].body


def test_a_server_that_ignores_the_grammar_is_not_scored():
    with Provider("I go left.") as provider, pytest.raises(Rejected, match="ignores the grammar"):
        send(preset("vllm", provider, **LEGAL), ASKED)
    with Provider(Answer(text="le", finish="length")) as provider:
        assert send(preset("vllm", provider, **LEGAL), ASKED)[0].finish == "length"


def thinking():
    message = {"content": "", "reasoning_content": "left"}
    return Answer(edit=lambda body: body["choices"][0].update(message=message))


def test_a_thought_that_llama_cpps_template_opens_is_free_until_it_closes():
    files = {
        "/props": {"default_generation_settings": {}},
        "/apply-template": {"prompt": "<|im_start|>assistant\n<think>\n"},
    }
    with Provider("Not up.</think>\n\nleft", files=files) as provider:
        (reply,) = send(preset("vllm", provider, **LEGAL), ASKED)
    grammar = provider.seen[0].body["grammar"]
    assert reply.text == "left" and allows(grammar, "Not up.</think>\n\nleft")
    assert not allows(grammar, "left") and not allows(grammar, "Not up.</think>up")


def test_a_grammar_that_held_only_the_thought_is_named_as_the_cause():
    with Provider(thinking()) as provider, pytest.raises(Rejected, match="enable_thinking=false"):
        send(preset("vllm", provider, **LEGAL), ASKED)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("gpt", {"decoding": "legal"}, "takes a grammar"),
        ("ollama", LEGAL, "takes a grammar"),
        ("vllm", LEGAL | {"extra": {"extra_body": {"grammar": "x"}}}, "cannot hold 'grammar'"),
    ],
)
def test_what_cannot_take_a_grammar_is_refused(name, settings, cause):
    with pytest.raises(LmactError, match=cause):
        preset(name, api_base="http://127.0.0.1:1", **settings).check()


def test_a_run_is_labelled_apart_from_ranking_by_likelihood(tmp_path):
    def first_choice(seen):
        return ast.literal_eval(re.search(LITERAL, seen.body["grammar"])[0])

    with Provider(first_choice) as provider:
        model = f"model=vllm model.id=x model.decoding=legal model.api_base={provider.url}"
        summary = evaluate(tmp_path, "task=tic_tac_toe episodes=2", model)
    assert (summary["status"], summary["illegal_action_rate"]) == ("complete", 0)
    assert summary["variant"]["model.decoding"] == "legal_by_grammar"
