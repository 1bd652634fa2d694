"""The loopback provider's three wire formats: reading requests and writing responses."""

import re

from tests.support import provider_dialogues as dialogues
from tests.support.provider_billing import takes_breakpoints
from tests.support.provider_types import Block, Invalid

MOST_IMAGES = {"completions": 0, "openai": 1500, "anthropic": 600, "gemini": 3600}
GOOGLE_STATUS = {
    400: "INVALID_ARGUMENT",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
}
ANTHROPIC_ERROR = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def recognise(path, body):
    """The format and the model of a request."""
    if re.fullmatch(r"(/v1|/openai/deployments/[^/]+|/openai/v1)/chat/completions", path):
        return "openai", body["model"]
    if path == "/v1/responses":
        return "openai", body["model"]
    if path == "/v1/completions":
        return "completions", body["model"]
    if path == "/v1/messages":
        return "anthropic", body["model"]
    if match := re.fullmatch(r"/v1(?:beta|alpha)/models/([^:]+):generateContent", path):
        return "gemini", match[1]
    raise Invalid("openai", 404, f"No route for {path}")


def read_blocks(format, body):
    read = {"anthropic": _anthropic_block, "gemini": _gemini_block}.get(format, _openai_block)
    blocks = []
    for role, content in _turns(format, dialogues.as_plain_turns(format, body)):
        parts = [Block(content)] if isinstance(content, str) else content
        own = [part if isinstance(part, Block) else read(part) for part in parts]
        if not own or (role != "user" and any(block.image for block in own)):
            raise Invalid(format, 400, f"A turn of the {role} must hold text.")
        if blocks:
            own[0] = own[0]._replace(new_turn=True)
        blocks += own if role == "user" else [block._replace(role=role) for block in own]
    blocks[:0] = dialogues.tool_blocks(format, body)
    dialogues.check_binding(format, blocks)
    marks = sum(block.marked for block in blocks)
    if not blocks or any(block.text == "" for block in blocks):
        raise Invalid(format, 400, "text content blocks must be non-empty")
    if format == "anthropic" and any(block.text and block.text.isspace() for block in blocks):
        raise Invalid(format, 400, "text content blocks must contain non-whitespace text")
    if marks > 4:
        raise Invalid(format, 400, "A maximum of 4 blocks with cache_control may be provided.")
    uses_breakpoints = format == "openai" and (marks or "prompt_cache_options" in body)
    if uses_breakpoints and not takes_breakpoints(body["model"]):
        raise Invalid(format, 400, "prompt_cache_breakpoint is not supported on this model")
    if sum(block.image is not None for block in blocks) > MOST_IMAGES[format]:
        raise Invalid(format, 400, f"Too many images: at most {MOST_IMAGES[format]} are allowed.")
    return blocks


def _turns(format, body):
    """The roles and their content, by the strictest rules that servers of this format have."""
    if format == "completions":
        if "messages" in body or not isinstance(body.get("prompt"), str):
            raise Invalid(format, 400, "A completion takes a prompt, and no messages.")
        return [("user", body["prompt"])]
    if format == "gemini":
        system = (body.get("system_instruction") or body.get("systemInstruction") or {}).get(
            "parts"
        )
        if system and "cachedContent" in body:
            raise Invalid(format, 400, "A system instruction belongs in the CachedContent.")
        names = {"user": "user", "model": "assistant"}
        turns = [(names.get(turn["role"]), turn["parts"]) for turn in body["contents"]]
    else:
        turns = [(message["role"], message["content"]) for message in body["messages"]]
        system = body.get("system")
        if format == "openai" and turns[0][0] == "system":
            system = turns.pop(0)[1]
    roles = [role for role, _ in turns]
    if "cachedContent" in body and roles[0] == "assistant":
        # A cache ends in the user's turn.
        roles.insert(0, "user")
    if roles != ["user", *["assistant", "user"] * (len(roles) // 2)]:
        raise Invalid(format, 400, "Roles must alternate, and begin and end with the user.")
    return [("system", system), *turns] if system else turns


def _openai_block(part):
    if unknown := part.keys() & {"cache_control", "role"}:
        raise Invalid("openai", 400, f"Unknown parameter: {min(unknown)}")
    marked = "prompt_cache_breakpoint" in part
    if part["type"] == "text":
        return Block(part["text"], marked=marked)
    image = part["image_url"]
    return Block(None, image["url"].partition(",")[2], image.get("detail"), marked)


def _anthropic_block(part):
    marked = "cache_control" in part
    if part["type"] == "text":
        return Block(part["text"], marked=marked)
    return Block(None, part["source"]["data"], marked=marked)


def _gemini_block(part):
    if "text" in part:
        return Block(part["text"])
    level = part.get("media_resolution", {}).get("level", "")
    detail = level.removeprefix("MEDIA_RESOLUTION_").lower() or None
    return Block(None, part["inline_data"]["data"], detail)


def write(format, answer, seen):
    if answer.body is not None or answer.drop:
        return answer.body
    if answer.status != 200:
        return _error(format, answer.status, answer.text or "Something went wrong.")
    writer = {"openai": _openai, "anthropic": _anthropic, "gemini": _gemini}.get(
        format, _completion
    )
    body = writer(answer, seen.usage, answer.model_version or seen.model)
    if seen.tier and format == "gemini":
        body["usageMetadata"]["serviceTier"] = seen.tier
    elif seen.tier:
        body["service_tier"] = seen.tier
    dialogues.complete(format, body, answer, seen)
    if not answer.report_usage:
        del body["usageMetadata" if format == "gemini" else "usage"]
    if answer.edit:
        answer.edit(body)
    return body


def _error(format, status, message):
    if format == "gemini":
        name = GOOGLE_STATUS.get(status, "UNAVAILABLE")
        return {"error": {"code": status, "message": message, "status": name}}
    if format == "anthropic":
        kind = ANTHROPIC_ERROR.get(status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def _openai(answer, usage, version):
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": answer.text},
        "finish_reason": "content_filter" if answer.finish == "refusal" else answer.finish,
    }
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": version,
        "choices": [] if answer.finish == "no_choices" else [choice],
        "usage": {
            "prompt_tokens": usage["input"],
            "completion_tokens": usage["output"],
            "total_tokens": usage["input"] + usage["output"],
            "prompt_tokens_details": {
                "cached_tokens": usage["cached"],
                "cache_write_tokens": usage["cache_write"],
            },
            "completion_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
        },
    }


def _completion(answer, usage, version):
    body = _openai(answer, usage, version) | {"object": "text_completion"}
    for choice in body["choices"]:
        choice["text"] = choice.pop("message")["content"]
    return body


def _anthropic(answer, usage, version):
    content = [{"type": "text", "text": answer.text}] if answer.text else []
    if answer.reasoning_tokens:
        content.insert(0, {"type": "thinking", "thinking": "Let me see.", "signature": "c2ln"})
    reasons = {"length": "max_tokens", "refusal": "refusal"}
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": version,
        "content": [] if answer.finish == "no_choices" else content,
        "stop_reason": reasons.get(answer.finish, "end_turn"),
        "stop_details": answer.category and {"type": "refusal", "category": answer.category},
        "usage": {
            "input_tokens": usage["input"] - usage["cached"] - usage["cache_write"],
            "cache_read_input_tokens": usage["cached"],
            "cache_creation_input_tokens": usage["cache_write"],
            "output_tokens": usage["output"],
        },
    }


def _gemini(answer, usage, version):
    parts = [] if answer.text is None else [{"text": answer.text}]
    if answer.reasoning_tokens:
        parts.insert(0, {"text": "Let me see.", "thought": True})
    candidate = {
        "content": {"role": "model"} | ({"parts": parts} if parts else {}),
        "finishReason": {"length": "MAX_TOKENS", "refusal": "SAFETY"}.get(answer.finish, "STOP"),
    }
    counts = {
        "promptTokenCount": usage["input"],
        "cachedContentTokenCount": usage["cached"],
        "candidatesTokenCount": usage["output"] - answer.reasoning_tokens,
        "thoughtsTokenCount": answer.reasoning_tokens,
        "totalTokenCount": usage["input"] + usage["output"],
    }
    # Google's JSON leaves out zeros and empty lists.
    body = {"usageMetadata": {k: n for k, n in counts.items() if n}, "modelVersion": version}
    return body if answer.finish == "no_choices" else {"candidates": [candidate], **body}
