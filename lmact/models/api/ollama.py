"""Requests to Ollama's own API.

Its OpenAI-style API cannot turn off the repetition penalty or the cutting of long prompts, and puts
a chat template around a transcript.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from lmact.models.api.content import Block, Message

_BESIDE_THE_OPTIONS = ("think", "format", "keep_alive")


def ollama_fields(model: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A request without its prompt, from `settings` under their OpenAI-style names."""
    options = dict(settings)
    fields = {name: options.pop(name) for name in _BESIDE_THE_OPTIONS if name in options}
    options["num_predict"] = options.pop("max_tokens")
    if effort := options.pop("reasoning_effort", None):
        fields["think"] = effort != "none" and effort
    if isinstance(stop := options.get("stop"), str):
        options["stop"] = [stop]
    if (form := options.pop("response_format", {})).get("type", "text") != "text":
        fields["format"] = form.get("json_schema", {}).get("schema", "json")
    whole = {"stream": False, "truncate": False, "shift": False}
    return {"model": model, "options": options, **whole, **fields}


def ollama_messages(messages: list[Message]) -> Iterator[Message]:
    """A message's images come before its text, so each block is a message to keep its place."""
    for message in messages:
        role, content = message["role"], message["content"]
        if message.keys() & {"reasoning", "tool_calls"}:
            yield _own_turn(message)
            continue
        blocks: list[Block] = [{"text": content}] if isinstance(content, str) else content
        for block in blocks:
            if role == "tool":
                yield message | {"content": block["text"]}
            elif "text" in block:
                yield {"role": role, "content": block["text"]}
            else:
                yield {"role": role, "images": [block["image_url"]["url"].partition(",")[2]]}


def _own_turn(message: Message) -> Message:
    turn: Message = {"role": "assistant", "content": message["content"] or ""}
    if thought := message.get("reasoning"):
        turn["thinking"] = thought
    for call in message.get("tool_calls", ()):
        function = call["function"] | {"arguments": json.loads(call["function"]["arguments"])}
        turn.setdefault("tool_calls", []).append({"id": call["id"], "function": function})
    return turn
