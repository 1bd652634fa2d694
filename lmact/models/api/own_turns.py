"""Reads from a response what a conversation sends back: the reasoning and the tool calls."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from lmact.core import ToolCall

# Where servers, gateways and litellm put reasoning and its signatures in a chat message.
_REASONING_FIELDS = (
    *("reasoning_content", "reasoning", "reasoning_details", "reasoning_items"),
    *("thinking_blocks", "extra_content"),
)


class Written(NamedTuple):
    """The fields of `Reply` with these names."""

    tool_calls: tuple[ToolCall, ...] = ()
    thought: str = ""
    raw: Mapping[str, Any] | None = None


def from_chat(message: Mapping[str, Any]) -> Written:
    content = message.get("content") or message.get("refusal") or ""
    raw: dict[str, Any] = {"role": "assistant", "content": content}
    raw |= {name: message[name] for name in _REASONING_FIELDS if message.get(name)}
    if signatures := (message.get("provider_specific_fields") or {}).get("thought_signatures"):
        raw["provider_specific_fields"] = {"thought_signatures": signatures}
    calls = []
    for number, given in enumerate(message.get("tool_calls") or ()):
        function = given["function"]
        call = _call(given.get("id") or f"call_{number}", function["name"], function["arguments"])
        calls.append(call)
        sent = given | call.in_message()
        sent.pop("index", None)
        if not _is_object(call.arguments):
            # Servers parse the arguments of earlier calls, and refuse the request if they cannot.
            sent["function"]["arguments"] = "{}"
        raw.setdefault("tool_calls", []).append(sent)
    thought = message.get("reasoning_content") or message.get("reasoning")
    return Written(tuple(calls), _joined([thought]), {"chat": raw})


def from_ollama(message: Mapping[str, Any]) -> Written:
    return from_chat({**message, "reasoning": message.get("thinking")})


def from_anthropic(content: list[dict[str, Any]]) -> Written:
    uses = [block for block in content if block["type"] == "tool_use"]
    # Claude may write a blank text, and takes none back.
    kept = [block for block in content if block["type"] != "text" or block["text"].strip()]
    return Written(
        tuple(_call(use["id"], use["name"], use["input"]) for use in uses),
        _joined(block.get("thinking") for block in content),
        {"anthropic": kept},
    )


def from_responses(items: list[dict[str, Any]]) -> Written:
    calls = [item for item in items if item["type"] == "function_call"]
    return Written(
        tuple(_call(call["call_id"], call["name"], call["arguments"]) for call in calls),
        _joined(each["text"] for item in items for each in item.get("summary") or ()),
        {"responses": items},
    )


def from_gemini(parts: list[dict[str, Any]]) -> Written:
    calls = [part["functionCall"] for part in parts if "functionCall" in part]
    return Written(
        tuple(_call(call.get("id", ""), call["name"], call.get("args", {})) for call in calls),
        _joined(part.get("text") for part in parts if part.get("thought")),
        {"gemini": parts},
    )


def _call(id: Any, name: Any, arguments: Any) -> ToolCall:
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return ToolCall(id=str(id), name=_joined([name]), arguments=_joined([arguments]))


def _is_object(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(text), dict)
    return False


def _joined(texts: Iterable[Any]) -> str:
    text = "\n\n".join(each for each in texts if each and isinstance(each, str))
    # JSON can carry half of a character, which could not be written to a file.
    return text.encode(errors="replace").decode()
