"""Conversations with tools on the routes that the loopback presets do not take."""

import json

from lmact.core import OwnTurn, Passage, Prompt, Reply
from lmact.models.api.content import ContentBuilder
from lmact.models.api.dialogues import chat_fields
from lmact.models.api.litellm_internals import capture_request
from lmact.models.api.ollama import ollama_messages
from lmact.models.api.own_turns import from_chat, from_ollama
from lmact.prompts.tools import define_tool

TOOL = define_tool({"tool": "Plays.", "tool_action": "The move."}, with_reasoning=False)


def after(written):
    turn = OwnTurn.of(Reply(text="", **written._asdict()))
    history = (Passage(("First?",)), Passage((turn, "Second?")))
    prompt = Prompt(frozen=(Passage((TOOL, "Play.")),), history=history, tail=Passage(()))
    return ContentBuilder(None).layout(prompt)


def test_claude_through_litellm_gets_its_thinking_back_and_a_mark_on_the_result():
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
    call = {"id": "t1", "function": {"name": "act", "arguments": '{"action": "up"}'}}
    layout = after(from_chat({"thinking_blocks": [thinking], "tool_calls": [call]}))
    fields = chat_fields(layout.marked("cache_control"), plain=False)
    arguments = {"model": "anthropic/claude-sonnet-5-6", "api_key": "k", "tools": fields["tools"]}
    _, own, last = json.loads(capture_request(arguments, fields["messages"]).content)["messages"]
    assert own["content"][0] == thinking and own["content"][-1]["input"] == {"action": "up"}
    (result,) = last["content"]
    assert result["tool_use_id"] == "t1" and "cache_control" in result
    assert result["content"] == [{"type": "text", "text": "Second?"}]


def test_ollama_gets_its_own_form_back():
    call = {"id": "c1", "function": {"name": "act", "arguments": {"action": "up"}}}
    message = {"role": "assistant", "content": "", "thinking": "Hm.", "tool_calls": [call]}
    fields = chat_fields(after(from_ollama(message)).blocks, plain=True)
    *_, own, result = ollama_messages(fields["messages"])
    assert (own, result) == (message, {"role": "tool", "tool_call_id": "c1", "content": "Second?"})
