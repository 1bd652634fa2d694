"""Reads a provider's own response.

litellm's reading is not enough: it fails on a response without choices, reports missing usage as
zero, and replaces the model's version.
"""

from dataclasses import dataclass
from typing import Any

from lmact.core import Finish, Usage

# Gemini's "continuation" offers the rest of a long reply in a further request, which we never send.
_LENGTH = {"continuation", "length", "max_tokens", "model_length", "model_context_window_exceeded"}
_REFUSAL = {
    "blocklist",
    "content_filter",
    "image_safety",
    "language",
    "prohibited_content",
    "recitation",
    "refusal",
    "safety",
    "spii",
}
# The server gave up, so what it wrote is not the model's whole reply.
_FAILED = {"abort", "error", "insufficient_system_resource"}


@dataclass(frozen=True)
class Reading:
    text: str
    # None if the response gives no reason.
    finish: Finish | None
    usage: Usage | None
    model_version: str | None


def read_response(body: Any) -> Reading | None:
    """None unless it is a reply, however empty, in one of the three formats."""
    try:
        if body.get("error"):
            return None
        if "choices" in body:
            return _read_openai(body)
        if body.keys() & {"candidates", "promptFeedback", "usageMetadata"}:
            return _read_gemini(body)
        return _read_anthropic(body) if "stop_reason" in body else None
    except (AttributeError, KeyError, TypeError, ValueError):
        return None


def _read_openai(body: dict[str, Any]) -> Reading | None:
    choice = body["choices"][0] if body["choices"] else {"message": {}}
    if choice.get("error"):
        return None
    message = choice["message"] if choice.get("finish_reason") is None else choice.get("message")
    content, refusal = (message or {}).get("content"), (message or {}).get("refusal")
    counts = body.get("usage") or {}
    details = counts.get("prompt_tokens_details") or {}
    prompt = _count(counts, "prompt_tokens")
    usage = _usage(
        prompt,
        _count(details, "cached_tokens"),
        _count(details, "cache_write_tokens") or _count(counts, "cache_creation_input_tokens"),
        # Some servers count reasoning in the total only.
        max(_count(counts, "completion_tokens"), _count(counts, "total_tokens") - prompt),
    )
    text = _text(content or refusal or "")
    finish = "refusal" if refusal else _finish(choice.get("finish_reason"))
    return Reading(text, finish, usage, _version(body.get("model")))


def _read_anthropic(body: dict[str, Any]) -> Reading:
    counts = body.get("usage") or {}
    read = _count(counts, "cache_read_input_tokens")
    written = _count(counts, "cache_creation_input_tokens")
    prompt = _count(counts, "input_tokens") + read + written
    usage = _usage(prompt, read, written, _count(counts, "output_tokens"))
    text = _text(body["content"] or "")
    return Reading(text, _finish(body["stop_reason"]), usage, _version(body.get("model")))


def _read_gemini(body: dict[str, Any]) -> Reading:
    candidate = (body.get("candidates") or [{}])[0]
    parts = (candidate.get("content") or {}).get("parts") or []
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    counts = body.get("usageMetadata") or {}
    output = _count(counts, "candidatesTokenCount") + _count(counts, "thoughtsTokenCount")
    cached = _count(counts, "cachedContentTokenCount")
    usage = _usage(_count(counts, "promptTokenCount"), cached, 0, output)
    blocked = (body.get("promptFeedback") or {}).get("blockReason")
    finish = "refusal" if blocked else _finish(candidate.get("finishReason"))
    return Reading(_text(text), finish, usage, _version(body.get("modelVersion")))


def _text(content: Any) -> str:
    if not isinstance(content, str):
        content = "".join(block["text"] for block in content if block["type"] == "text")
    # JSON can carry half of a character, which could not be written to a file.
    return str(content.encode(errors="replace").decode())


def _finish(reason: str | None) -> Finish | None:
    if reason is None:
        return None
    reason = reason.lower()
    if reason in _FAILED:
        raise ValueError(reason)
    return "length" if reason in _LENGTH else "refusal" if reason in _REFUSAL else "stop"


def _count(counts: Any, name: str) -> int:
    value = counts.get(name) if isinstance(counts, dict) else None
    return int(value) if isinstance(value, int | float) and 0 < value < 1e12 else 0


def _usage(prompt: int, cached: int, written: int, output: int) -> Usage | None:
    if not prompt:
        return None
    cached = min(cached, prompt)
    written = min(written, prompt - cached)
    return Usage(input=prompt, cached=cached, cache_write=written, output=output)


def _version(reported: Any) -> str | None:
    return _text(reported) if isinstance(reported, str) and reported else None
