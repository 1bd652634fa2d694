"""Reads a provider's own response.

litellm's reading is not enough: it takes any ending that it does not know for a finished reply,
fails on a response without choices, reports missing usage as zero and replaces the model's version.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from lmact.core import Finish, ToolCall, Usage
from lmact.models.api import own_turns
from lmact.models.api.own_turns import Written
from lmact.prompts.tools import TOOL

Ending: TypeAlias = Finish | Literal["blocked"]

# Stands for a refusal that the model wrote itself, which OpenAI returns in a field of its own.
_OWN_REFUSAL = "the model's refusal"
# The endings that are understood, from the SDKs of OpenAI, Anthropic, Google, Mistral and Cohere
# and from litellm's list. Where a response names several, the first kind wins.
_ENDINGS: dict[Ending, set[str]] = {
    # Anthropic's "refusal" is the verdict of a classifier.
    "blocked": {
        *("refusal", "content_filter", "content_filtered", "guardrail_intervened", "sensitive"),
        *("safety", "recitation", "language", "blocklist", "prohibited_content", "spii"),
        *("image_safety", "image_prohibited_content", "image_recitation", "escalation"),
        *("model_armor", "error_toxic"),
    },
    "refusal": {_OWN_REFUSAL},
    # Gemini's "continuation" offers the rest of a reply in a further request, which we never send.
    "length": {
        *("length", "max_tokens", "max_output_tokens", "model_length", "continuation"),
        *("model_context_window_exceeded", "error_limit"),
    },
    "stop": {"stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed"},
}
_KNOWN = {reason for reasons in _ENDINGS.values() for reason in reasons}
# Endings of a finished reply, but only to a request with tools.
_AFTER_A_CALL = {"tool_calls", "tool_call", "tool_use", "function_call"}
_AFTER_A_BROKEN_CALL = {"malformed_function_call", "malformed_tool_use"}
# Anthropic bills its other categories even if Claude has written nothing:
# https://platform.claude.com/docs/en/build-with-claude/refusals-and-fallback
_UNBILLED_REFUSALS = (None, "cyber", "general_harms")
_REASON_FIELD = re.compile(r"(stop|finish|done|completion)_?reason", re.IGNORECASE)


@dataclass(frozen=True)
class Reading:
    text: str
    # Why it ended, in the provider's words. A gateway may add those of the server behind it.
    reasons: Sequence[str]
    usage: Usage | None
    model_version: str | None
    # The kind of refusal, where the provider names one.
    category: str | None = None
    # The service tier that it was served in, where the provider names one.
    tier: str | None = None
    is_billed: bool = True
    # Whether the server returned a thought apart from the text.
    has_thought: bool = False
    written: Written = field(default_factory=Written)

    def with_tools(self) -> "Reading":
        """The same response, to a request that offered tools."""
        written, endings = self.written, _AFTER_A_CALL | _AFTER_A_BROKEN_CALL
        if any(reason.lower() in _AFTER_A_BROKEN_CALL for reason in self.reasons):
            # The provider returns nothing of such a call.
            written = Written((ToolCall(id="", name=TOOL, arguments=""),), written.thought)
        reasons = ["stop" if reason.lower() in endings else reason for reason in self.reasons]
        return replace(self, reasons=reasons, written=written)

    @property
    def finish(self) -> Ending | None:
        """None for an ending that is not understood."""
        said = {reason.lower() for reason in self.reasons}
        kinds = (kind for kind, reasons in _ENDINGS.items() if said & reasons)
        return next(kinds, None) if said <= _KNOWN else None


def read_response(body: Any) -> Reading | None:
    """None unless it is in a format that we know, and no error."""
    try:
        if body.get("error"):
            return None
        if "choices" in body:
            return _read_openai(body)
        if body.keys() & {"candidates", "promptFeedback", "usageMetadata"}:
            return _read_gemini(body)
        if body.get("object") == "response":
            return _read_responses(body)
        if "done_reason" in body:
            return _read_ollama(body)
        return _read_anthropic(body) if "stop_reason" in body else None
    except (AttributeError, KeyError, TypeError, ValueError):
        return None


def reasons_in(body: Any, depth: int = 3) -> Iterator[str]:
    """The endings that a response in some other format names, such as Bedrock's or Cohere's."""
    if isinstance(body, dict) and body.get("object") == "response":
        details = body.get("incomplete_details")
        yield str(details.get("reason") if isinstance(details, dict) else body.get("status"))
    elif depth and isinstance(body, dict | list):
        for name, value in body.items() if isinstance(body, dict) else enumerate(body):
            if _REASON_FIELD.fullmatch(str(name)):
                yield str(value)
            yield from reasons_in(value, depth - 1)


def _read_openai(body: dict[str, Any]) -> Reading | None:
    choice = body["choices"][0] if body["choices"] else {}
    if choice.get("error"):
        return None
    message = choice.get("message") or {}
    counts = body.get("usage") or {}
    details = counts.get("prompt_tokens_details") or {}
    prompt, cached = _count(counts, "prompt_tokens"), _count(details, "cached_tokens")
    written = _count(details, "cache_write_tokens") or _count(counts, "cache_creation_input_tokens")
    # Some gateways leave the cache's tokens out of the prompt's. Otherwise the two may overlap.
    apart = _count(counts, "total_tokens") - _count(counts, "completion_tokens") - prompt
    if max(cached, written) > prompt or apart == cached + written:
        prompt += cached + written
    # Some servers count reasoning in the total only.
    output = max(_count(counts, "completion_tokens"), _count(counts, "total_tokens") - prompt)
    reasons = _reasons(
        choice.get("finish_reason"),
        choice.get("native_finish_reason"),
        (choice.get("provider_specific_fields") or {}).get("native_finish_reason"),
        _OWN_REFUSAL if message.get("refusal") else None,
    )
    text = _text(message.get("content") or message.get("refusal") or choice.get("text") or "")
    usage, tier = _usage(prompt, cached, written, output), _name(body.get("service_tier"))
    thought = bool(message.get("reasoning_content") or message.get("reasoning"))
    version, turn = _name(body.get("model")), own_turns.from_chat(message)
    return Reading(text, reasons, usage, version, tier=tier, has_thought=thought, written=turn)


def _read_responses(body: dict[str, Any]) -> Reading:
    items, counts = body.get("output") or [], body.get("usage") or {}
    blocks = [block for item in items if item["type"] == "message" for block in item["content"]]
    text = "".join(block.get("text") or block.get("refusal") or "" for block in blocks)
    refused = any(block["type"] == "refusal" for block in blocks)
    details = counts.get("input_tokens_details") or {}
    cached, written = _count(details, "cached_tokens"), _count(details, "cache_write_tokens")
    return Reading(
        _text(text),
        _reasons(*reasons_in(body), _OWN_REFUSAL if refused else None),
        _usage(_count(counts, "input_tokens"), cached, written, _count(counts, "output_tokens")),
        _name(body.get("model")),
        tier=_name(body.get("service_tier")),
        written=own_turns.from_responses(items),
    )


def _read_ollama(body: dict[str, Any]) -> Reading:
    text = _text((body.get("message") or {}).get("content") or body.get("response") or "")
    usage = _usage(_count(body, "prompt_eval_count"), 0, 0, _count(body, "eval_count"))
    turn = own_turns.from_ollama(body.get("message") or {})
    reasons = _reasons(body["done_reason"])
    return Reading(text, reasons, usage, _name(body.get("model")), written=turn)


def _read_anthropic(body: dict[str, Any]) -> Reading:
    counts = body.get("usage") or {}
    read = _count(counts, "cache_read_input_tokens")
    written = _count(counts, "cache_creation_input_tokens")
    prompt = _count(counts, "input_tokens") + read + written
    category = _name((body.get("stop_details") or {}).get("category"))
    is_refused_at_once = body["stop_reason"] == "refusal" and not (
        body["content"] or _count(counts, "output_tokens")
    )
    return Reading(
        _text(body["content"] or ""),
        _reasons(body["stop_reason"]),
        _usage(prompt, read, written, _count(counts, "output_tokens")),
        _name(body.get("model")),
        category,
        is_billed=not (is_refused_at_once and category in _UNBILLED_REFUSALS),
        written=own_turns.from_anthropic(body["content"] or []),
    )


def _read_gemini(body: dict[str, Any]) -> Reading:
    candidate = (body.get("candidates") or [{}])[0]
    parts = (candidate.get("content") or {}).get("parts") or []
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    counts = body.get("usageMetadata") or {}
    output = _count(counts, "candidatesTokenCount") + _count(counts, "thoughtsTokenCount")
    cached = _count(counts, "cachedContentTokenCount")
    usage = _usage(_count(counts, "promptTokenCount"), cached, 0, output)
    blocked = _name((body.get("promptFeedback") or {}).get("blockReason"))
    blocked = None if blocked == "BLOCKED_REASON_UNSPECIFIED" else blocked
    reasons = _reasons(candidate.get("finishReason"), "refusal" if blocked else None)
    tier = _name(counts.get("serviceTier") or counts.get("trafficType"))
    version, turn = _name(body.get("modelVersion")), own_turns.from_gemini(parts)
    return Reading(_text(text), reasons, usage, version, blocked, tier, written=turn)


def _reasons(*given: Any) -> list[str]:
    return [_text(str(reason)) for reason in given if reason not in (None, "")]


def _text(content: Any) -> str:
    if not isinstance(content, str):
        content = "".join(block["text"] for block in content if block["type"] == "text")
    # JSON can carry half of a character, which could not be written to a file.
    return str(content.encode(errors="replace").decode())


def _count(counts: Any, name: str) -> int:
    value = counts.get(name) if isinstance(counts, dict) else None
    return int(value) if isinstance(value, int | float) and 0 < value < 1e12 else 0


def _usage(prompt: int, cached: int, written: int, output: int) -> Usage | None:
    if not prompt:
        return None
    cached = min(cached, prompt)
    written = min(written, prompt - cached)
    return Usage(input=prompt, cached=cached, cache_write=written, output=output)


def _name(reported: Any) -> str | None:
    return _text(reported) if isinstance(reported, str) and reported else None
