"""Requests that litellm writes once, and into which each step's prompt is then filled.

litellm would check and convert every one of a prompt's thousands of images again at each step.
These requests are therefore missing from litellm's own log.
"""

import copy
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import httpx

from lmact.models.api.content import Block, Message, as_messages
from lmact.models.api.dialogues import gemini_fields
from lmact.models.api.litellm_internals import capture_request
from lmact.models.api.route import PLACEHOLDER_KEY


@dataclass(frozen=True)
class RequestTemplate:
    url: httpx.URL
    headers: httpx.Headers
    # The body without the prompt.
    fields: dict[str, Any]


class ChatTemplate(RequestTemplate):
    """For requests in OpenAI's chat format."""

    @classmethod
    def of(cls, arguments: dict[str, Any], sample: list[Message]) -> Self | None:
        """None unless litellm passes on the `sample` just as it is."""
        try:
            # Without the key, a sample that litellm sent on a connection of its own is free.
            keyless = arguments | {"api_key": PLACEHOLDER_KEY}
            request = capture_request(keyless, copy.deepcopy(sample))
        except Exception:
            # The ordinary call will say what is wrong.
            return None
        fields = json.loads(request.content)
        if (
            fields.pop("messages", None) != sample
            or fields.get("prompt_cache_key") != arguments.get("prompt_cache_key")
            or request.headers.get("authorization") != f"Bearer {PLACEHOLDER_KEY}"
        ):
            return None
        request.headers["authorization"] = f"Bearer {arguments['api_key']}"
        return cls(request.url, request.headers, fields)

    def body(self, messages: list[Message], cache_key: str | None, more: dict[str, Any]) -> bytes:
        fields = self.fields | more | ({"prompt_cache_key": cache_key} if cache_key else {})
        turns = (_turn(each["role"], "content", each["content"], _chat_block) for each in messages)
        return _body("messages", turns, fields)


class DialogueTemplate(RequestTemplate):
    """For a prompt that dialogues.py has written."""

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> Self:
        request = capture_request(arguments)
        fields = json.loads(request.content)
        # litellm itself sends some of OpenAI's models to the Responses API.
        del fields["messages" if "messages" in fields else "input"]
        return cls(request.url, request.headers, fields)

    def for_responses(self, *, reasons: bool) -> Self:
        """The same settings under their names in OpenAI's Responses API, which stores nothing."""
        fields: dict[str, Any] = {"store": False} | self.fields
        for name in fields.keys() & {"max_tokens", "max_completion_tokens"}:
            fields["max_output_tokens"] = fields.pop(name)
        if effort := fields.pop("reasoning_effort", None):
            fields["reasoning"] = fields.get("reasoning", {}) | {"effort": effort}
        if verbosity := fields.pop("verbosity", None):
            fields["text"] = {"verbosity": verbosity}
        if reasons:
            fields["include"] = ["reasoning.encrypted_content"]
        path = self.url.path.replace("/chat/completions", "/responses")
        return type(self)(self.url.copy_with(path=path), self.headers, fields)

    def body(self, more: dict[str, Any]) -> bytes:
        return json.dumps(self.fields | more).encode()


class GeminiTemplate(RequestTemplate):
    """For requests to Gemini that name a cache, or leave caching to Google."""

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> Self:
        request = capture_request(arguments)
        fields = json.loads(request.content)
        del fields["contents"]
        return cls(request.url, request.headers, fields)

    def body(self, cache_name: str | None, blocks: list[Block]) -> bytes:
        named = {"cachedContent": cache_name} if cache_name else {}
        return gemini_body(self.fields | named, blocks)


class CompletionTemplate(RequestTemplate):
    """For a server's completions endpoint, which takes the fields of its chat endpoint.

    litellm's own way there leads through OpenAI's SDK, and past the check of the parameters.
    """

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> Self:
        request = capture_request(arguments)
        fields = json.loads(request.content)
        del fields["messages"]
        path = request.url.path.removesuffix("/chat/completions")
        return cls(request.url.copy_with(path=f"{path}/completions"), request.headers, fields)

    def body(self, transcript: str, more: dict[str, Any]) -> bytes:
        own = {"prompt": transcript, "stop": ["\n"]}
        return json.dumps(self.fields | more | own).encode()


def gemini_body(fields: dict[str, Any], blocks: list[Block]) -> bytes:
    """A JSON object of the blocks, as litellm would send them, and at least one other field."""
    if any("reply" in block or block.get("role") == "tools" for block in blocks):
        return json.dumps(gemini_fields(blocks) | fields).encode()
    messages = as_messages(blocks) or [{"role": "user", "content": []}]
    if messages[0]["role"] == "system":
        parts = [{"text": block["text"]} for block in messages.pop(0)["content"]]
        fields = fields | {"system_instruction": {"parts": parts}}
    turns = (
        _turn("user" if each["role"] == "user" else "model", "parts", each["content"], _gemini_part)
        for each in messages
    )
    return _body("contents", turns, fields)


def _body(key: str, turns: Iterable[list[bytes]], fields: dict[str, Any]) -> bytes:
    others = json.dumps(fields, separators=(",", ":")).removeprefix("{")
    # One join, since each further copy of so large a body would leave a hole in the heap.
    pieces = [piece for turn in turns for piece in turn]
    pieces[0] = f'{{"{key}":['.encode() + pieces[0]
    pieces[-1] += f"],{others}".encode()
    return b",".join(pieces)


def _turn(
    role: str, key: str, content: str | list[Block], write: Callable[[Block], str]
) -> list[bytes]:
    """Its JSON, in pieces to be joined with commas."""
    opening = f'{{"role":"{role}","{key}":'
    if isinstance(content, str):
        return [f"{opening}{json.dumps(content)}}}".encode()]
    pieces = [write(block).encode() for block in content] or [b""]
    pieces[0] = f"{opening}[".encode() + pieces[0]
    pieces[-1] += b"]}"
    return pieces


def _chat_block(block: Block) -> str:
    # The few blocks with a cache mark.
    if len(block) > 2:
        return json.dumps(block)
    if "text" in block:
        return f'{{"type":"text","text":{json.dumps(block["text"])}}}'
    # Base64 and the few names of details need no escaping, and searching them for it is slow.
    image = block["image_url"]
    detail = f',"detail":"{image["detail"]}"' if "detail" in image else ""
    return f'{{"type":"image_url","image_url":{{"url":"{image["url"]}"{detail}}}}}'


def _gemini_part(block: Block) -> str:
    if "text" in block:
        return f'{{"text":{json.dumps(block["text"])}}}'
    image = block["image_url"]
    part = f'"inline_data":{{"data":"{image["url"].partition(",")[2]}","mime_type":"image/png"}}'
    if "detail" in image:
        part += f',"media_resolution":{{"level":"MEDIA_RESOLUTION_{image["detail"].upper()}"}}'
    return f"{{{part}}}"
