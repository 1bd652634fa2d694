"""The loopback provider's tools and signed reasoning, and what it refuses about them."""

import hashlib
import json
from itertools import groupby

from tests.support.provider_types import Block, Invalid

# The fields of OpenAI's Responses API that a request may have here.
RESPONSES_FIELDS = {
    *("model", "input", "tools", "store", "include", "reasoning", "text", "max_output_tokens"),
    *("temperature", "top_p", "service_tier", "prompt_cache_key", "prompt_cache_options"),
}


def sign(tokens, content, earlier=()):
    """It carries the reasoning's tokens, and for Claude a hash of the prompt before it."""
    signed = f"{tokens}.{_hash([(block.role, *block[:2]) for block in earlier])}"
    return f"{signed}.{_hash([signed, content])}"


def _hash(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]


def _reasoning(format, signature, content):
    signed, _, mark = str(signature).rpartition(".")
    if mark != _hash([signed, content]):
        raise Invalid(format, 400, "Invalid signature for the reasoning.")
    return Block(f"<reasoning {signed}>", hidden=int(signed.partition(".")[0]))


def check_binding(format, blocks):
    """Claude's thinking is valid only after the very prompt that led to it."""
    for place, block in enumerate(blocks if format == "anthropic" else ()):
        if block.hidden and sign(block.hidden, "", blocks[:place]).split(".")[1] not in block.text:
            raise Invalid(format, 400, "The thinking block is bound to a different conversation.")


def without_old_reasoning(blocks):
    """Keeps that of the last reply alone."""
    last = max((i for i, block in enumerate(blocks) if block.role == "assistant"), default=0)
    return [b._replace(hidden=0) if i < last - 2 else b for i, b in enumerate(blocks)]


def tool_blocks(format, body):
    if body.get("tools") and "cachedContent" in body:
        raise Invalid(format, 400, "Tools belong in the CachedContent.")
    return [Block(json.dumps(tool), role="tools") for tool in body.get("tools", ())]


def as_plain_turns(format, body):
    """The body with a block of text for each call, result and piece of reasoning."""
    if format == "completions":
        return body
    if format == "gemini":
        turns, key = [(t["role"], *_gemini(t["parts"])) for t in body["contents"]], "parts"
    elif format == "anthropic":
        turns, key = [(m["role"], *_anthropic(m["content"])) for m in body["messages"]], "content"
    else:
        turns, key = _responses(body) if "input" in body else _chat(body["messages"]), "content"
    waiting = []
    for _, _, calls, results in [*turns, (None, None, [], [])]:
        if results != waiting:
            raise Invalid(format, 400, "Each tool call must be followed by its result.")
        waiting = calls
    plain = [{"role": role, key: parts} for role, parts, _, _ in turns]
    return body | {"contents" if format == "gemini" else "messages": plain}


def _call(name, arguments):
    return Block(f"{name}({arguments if isinstance(arguments, str) else json.dumps(arguments)})")


def _listed(content):
    return [Block(content)] * bool(content) if isinstance(content, str | None) else content


def _anthropic(content):
    if isinstance(content, str):
        return content, [], []
    parts, calls, results = [], [], []
    for block in content:
        if block["type"] == "thinking":
            parts.append(_reasoning("anthropic", block.get("signature"), block["thinking"]))
        elif block["type"] == "tool_use":
            if "thought" in block["id"] and content[0]["type"] != "thinking":
                raise Invalid("anthropic", 400, "Expected `thinking`, but found `tool_use`.")
            calls.append(block["id"])
            parts.append(_call(block["name"], block["input"]))
        elif block["type"] == "tool_result":
            results.append(block["tool_use_id"])
            inner = block["content"]
            *first, last = [{"type": "text", "text": inner}] if isinstance(inner, str) else inner
            parts += [*first, last | {k: block[k] for k in block.keys() & {"cache_control"}}]
        else:
            parts.append(block)
    if content and content[-1]["type"] == "thinking":
        raise Invalid("anthropic", 400, "The final block of a message cannot be `thinking`.")
    return parts, calls, results


def _gemini(given):
    parts, calls, results = [], [], []
    for part in given:
        signature = part.get("thoughtSignature")
        if signature is not None:
            parts.append(_reasoning("gemini", signature, ""))
        if call := part.get("functionCall"):
            if not calls and signature is None:
                raise Invalid("gemini", 400, "Function call is missing a thought_signature.")
            calls.append(call["name"])
            parts.append(_call(call["name"], call["args"]))
        elif result := part.get("functionResponse") or part.get("function_response"):
            results.append(result["name"])
            parts += map(Block, result["response"].values())
        else:
            parts.append(part)
    return parts, calls, results


def _chat(messages):
    turns = []
    for message in messages:
        role, parts, calls = message["role"], message["content"], message.get("tool_calls", [])
        if thought := message.get("reasoning_content"):
            parts = [Block("<reasoning>", hidden=len(thought.split())), *_listed(parts)]
        for call in calls:
            try:
                json.loads(call["function"]["arguments"])
            except ValueError:
                raise Invalid("openai", 400, "Failed to parse tool call arguments.") from None
            parts = [*_listed(parts), _call(**call["function"])]
        if role == "tool" and any("image_url" in part for part in _listed(parts)):
            raise Invalid("openai", 400, "Image URLs are only allowed for the role 'user'.")
        results = [message["tool_call_id"]] if role == "tool" else []
        role = "user" if results else role
        if role == "user" and turns and turns[-1][3]:
            _, before, _, earlier = turns.pop()
            parts, results = [*_listed(before), *_listed(parts)], earlier + results
        turns.append((role, parts, [call["id"] for call in calls], results))
    return turns


def _responses(body):
    if unknown := body.keys() - RESPONSES_FIELDS:
        raise Invalid("openai", 400, f"Unknown parameter: {min(unknown)}")

    def role_of(item):
        return item.get("role") or ("user" if "output" in item else "assistant")

    turns = []
    for role, group in groupby(body["input"], role_of):
        items, parts = list(group), []
        kinds = [item.get("type") for item in items]
        if kinds[-1] == "reasoning":
            raise Invalid("openai", 400, "A reasoning item lacks its required following item.")
        for kind, item in zip(kinds, items, strict=True):
            if "thought" in item.get("id", "") and kinds[0] != "reasoning":
                raise Invalid("openai", 400, "An item lacks its required 'reasoning' item.")
            if kind == "reasoning":
                parts.append(_reasoning("openai", item.get("encrypted_content"), ""))
            elif kind == "function_call":
                parts.append(_call(item["name"], item["arguments"]))
            else:
                given = _listed(item["output" if "output" in item else "content"])
                parts += [_responses_part(role, part) for part in given]
        ids = [item["call_id"] for item in items if "call_id" in item]
        turns.append((role, parts, *(([], ids) if role == "user" else (ids, []))))
    return turns


def _responses_part(role, part):
    if isinstance(part, Block):
        return part
    allowed = ("output_text",) if role == "assistant" else ("input_text", "input_image")
    if part["type"] not in allowed:
        raise Invalid("openai", 400, f"Invalid value: {part['type']}")
    marked = "prompt_cache_breakpoint" in part
    if "text" in part:
        return Block(part["text"], marked=marked)
    return Block(None, part["image_url"].partition(",")[2], part["detail"], marked)


def complete(format, body, answer, seen):
    """Adds the answer's calls and signatures to a response."""
    if answer.finish == "no_choices":
        return
    tokens, ended = answer.reasoning_tokens, answer.calls and answer.finish == "stop"
    # An id tells whether reasoning came with it, and is the same for the same prompt.
    name = f"{'thought' if tokens else 'plain'}_{len(seen.blocks)}"
    calls = [(f"{name}_{i}", *call) for i, call in enumerate(answer.calls)]
    if format == "anthropic":
        if tokens:
            thinking = body["content"][0]
            thinking["signature"] = sign(tokens, thinking["thinking"], seen.blocks)
        body["content"] += [
            {"type": "tool_use", "id": id, "name": tool, "input": _parsed(text) or {}}
            for id, tool, text in calls
        ]
        body |= {"stop_reason": "tool_use"} if ended else {}
    elif format == "gemini":
        _complete_gemini(body["candidates"][0], answer)
    elif "input" in seen.body:
        _as_response(body, answer, name, calls)
    elif format == "openai":
        choice = body["choices"][0]
        choice["message"] |= {"reasoning_content": answer.thought} if answer.thought else {}
        for id, tool, text in calls:
            call = {"id": id, "type": "function", "function": {"name": tool, "arguments": text}}
            choice["message"].setdefault("tool_calls", []).append(call)
        choice |= {"finish_reason": "tool_calls"} if ended else {}


def _parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return None


def _complete_gemini(candidate, answer):
    calls = [{"functionCall": {"name": name, "args": _parsed(text)}} for name, text in answer.calls]
    if any(call["functionCall"]["args"] is None for call in calls):
        candidate |= {"finishReason": "MALFORMED_FUNCTION_CALL", "content": {}}
        return
    parts = candidate["content"].get("parts", [])
    if calls:
        parts = candidate["content"]["parts"] = [*(p for p in parts if p["text"]), *calls]
    if calls or answer.reasoning_tokens:
        (calls[0] if calls else parts[-1])["thoughtSignature"] = sign(answer.reasoning_tokens, "")


def _as_response(body, answer, name, calls):
    items = []
    if answer.reasoning_tokens:
        hidden = sign(answer.reasoning_tokens, "")
        items.append({"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": hidden})
    if answer.text:
        content = [{"type": "output_text", "text": answer.text, "annotations": []}]
        items.append({"type": "message", "id": name, "role": "assistant", "content": content})
    items += [
        {"type": "function_call", "id": id, "call_id": id, "name": tool, "arguments": text}
        for id, tool, text in calls
    ]
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(answer.finish)
    counts = body["usage"]
    del body["choices"]
    body |= {
        "object": "response",
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "error": None,
        "output": items,
        "usage": {
            "input_tokens": counts["prompt_tokens"],
            "input_tokens_details": counts["prompt_tokens_details"],
            "output_tokens": counts["completion_tokens"],
        },
    }
