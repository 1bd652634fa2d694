"""A prompt with tools or with the model's own replies, in each provider's format.

A reply goes back exactly as it came, in `Reply.raw`, since providers check their signatures.
Claude gets its thinking blocks, Gemini its parts with their thought signatures, and OpenAI its
encrypted reasoning items, through the Responses API with `store=false`. Any other provider gets the
thought in the field in which it came. OpenAI's chat format and Gemini take a tool's result only as
text, so whatever follows the first image is sent right after the result.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from lmact.core import NOT_PLAYED, ToolCall, split_at_image, with_tool_results
from lmact.models.api.content import Block, Message, as_messages


class Turn(NamedTuple):
    role: str
    blocks: list[Block]
    # Of a reply that goes back as it came.
    raw: Any
    # The tool calls whose result it is.
    answers: tuple[ToolCall, ...]


@dataclass(frozen=True)
class Dialogue:
    system: list[Block]
    # Each tool's name, description and parameters.
    tools: list[dict[str, Any]]
    turns: list[Turn]

    @classmethod
    def of(cls, blocks: list[Block], form: str) -> "Dialogue":
        """A reply that did not come in this `form` goes as its text."""
        dialogue = cls([], [], [])
        calls: tuple[ToolCall, ...] = ()
        for message in as_messages(blocks):
            role, content = message["role"], message["content"]
            if role == "system":
                dialogue.system.extend(content)
            elif role == "tools":
                dialogue.tools.extend(json.loads(block["text"]) for block in content)
            else:
                # `as_messages` has copied the assistant's blocks.
                reply = content[0].pop("reply", None) if role == "assistant" else None
                raw = reply.raw.get(form) if reply and reply.raw else None
                dialogue.turns.append(Turn(role, content, raw, calls))
                calls = reply.tool_calls if reply and raw else ()
        return dialogue


def chat_fields(blocks: list[Block], *, plain: bool) -> dict[str, Any]:
    """OpenAI's chat format, which servers and litellm take."""
    dialogue = Dialogue.of(blocks, "chat")
    messages = [{"role": "system", "content": dialogue.system}] if dialogue.system else []
    messages += [turn.raw or {"role": turn.role, "content": turn.blocks} for turn in dialogue.turns]
    messages = list(map(_with_mark_outside, with_tool_results(messages)))
    tools = [{"type": "function", "function": tool} for tool in dialogue.tools]
    fields = {"messages": list(map(_with_a_string, messages)) if plain else messages}
    return fields | ({"tools": tools} if tools else {})


def _with_mark_outside(message: Message) -> Message:
    """Anthropic's mark belongs on a tool's result, and not on a block inside it."""
    if message["role"] != "tool" or "cache_control" not in (message["content"] or [""])[-1]:
        return message
    *first, last = map(dict, message["content"])
    return message | {"cache_control": last.pop("cache_control"), "content": [*first, last]}


def _with_a_string(message: Message) -> Message:
    content = message["content"]
    if isinstance(content, list) and len(content) == 1 and "text" in content[0]:
        return message | {"content": content[0]["text"]}
    return message


def anthropic_fields(blocks: list[Block]) -> dict[str, Any]:
    dialogue, messages = Dialogue.of(blocks, "anthropic"), []
    for turn in dialogue.turns:
        content = turn.raw or list(map(_anthropic_block, turn.blocks))
        if turn.answers:
            # As in `_with_mark_outside`.
            mark = content[-1].pop("cache_control", None)
            content = [
                {"type": "tool_result", "tool_use_id": call.id, "content": result}
                for call, result in _results(turn, content)
            ]
            content[-1] |= {"cache_control": mark} if mark else {}
        messages.append({"role": turn.role, "content": content})
    tools = [
        {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]}
        for t in dialogue.tools
    ]
    return _given(system=dialogue.system, tools=tools, messages=messages)


def _anthropic_block(block: Block) -> Block:
    block = dict(block)
    if image := block.pop("image_url", None):
        source = {"type": "base64", "media_type": "image/png", "data": _base64(image)}
        return block | {"type": "image", "source": source}
    return block


def responses_fields(blocks: list[Block]) -> dict[str, Any]:
    """OpenAI's Responses API, the only one of its own that returns reasoning."""
    dialogue = Dialogue.of(blocks, "responses")
    system = list(map(_responses_block, dialogue.system))
    items: list[dict[str, Any]] = [{"role": "system", "content": system}] if system else []
    for turn in dialogue.turns:
        if turn.role == "assistant":
            text = "".join(block["text"] for block in turn.blocks)
            items += turn.raw or [{"role": "assistant", "content": text}]
            continue
        content = list(map(_responses_block, turn.blocks))
        items += [
            {"type": "function_call_output", "call_id": call.id, "output": result}
            for call, result in _results(turn, content)
        ] or [{"role": "user", "content": content}]
    # Without `strict` the model's arguments are its own, as with the other providers.
    tools = [{"type": "function", **tool, "strict": False} for tool in dialogue.tools]
    return _given(tools=tools, input=items)


def _responses_block(block: Block) -> Block:
    if image := block.get("image_url"):
        shown = {"image_url": image["url"], "detail": image.get("detail", "auto")}
        return block | {"type": "input_image", **shown}
    return block | {"type": "input_text"}


def gemini_fields(blocks: list[Block]) -> dict[str, Any]:
    dialogue, contents = Dialogue.of(blocks, "gemini"), []
    for turn in dialogue.turns:
        texts, rest = split_at_image(turn.blocks) if turn.answers else ([], turn.blocks)
        # A call has an id only if Gemini gave it one.
        parts = [
            {"functionResponse": _given(id=call.id, name=call.name, response={"output": result})}
            for call, result in _results(turn, "".join(block["text"] for block in texts))
        ]
        parts += turn.raw or map(_gemini_part, rest)
        contents.append({"role": "user" if turn.role == "user" else "model", "parts": parts})
    return _given(
        system_instruction=dialogue.system and {"parts": [*map(_gemini_part, dialogue.system)]},
        tools=dialogue.tools and [{"functionDeclarations": dialogue.tools}],
        contents=contents,
    )


def _gemini_part(block: Block) -> dict[str, Any]:
    if not (image := block.get("image_url")):
        return {"text": block["text"]}
    level = "detail" in image and {"level": f"MEDIA_RESOLUTION_{image['detail'].upper()}"}
    data = {"data": _base64(image), "mime_type": "image/png"}
    return _given(inline_data=data, media_resolution=level)


def _results(turn: Turn, last: Any) -> Iterator[tuple[ToolCall, Any]]:
    for number, call in enumerate(turn.answers, 1):
        yield call, last if number == len(turn.answers) else NOT_PLAYED


def _base64(image: dict[str, str]) -> str:
    return image["url"].partition(",")[2]


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
