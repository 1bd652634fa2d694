"""The bodies of requests that make or name a Gemini cache.

litellm would take longer over converting their images than all else in a step takes.
"""

import json
from dataclasses import dataclass
from typing import Any

import httpx

from lmact.models.api.content import Block
from lmact.models.api.rehearsal import rehearse


@dataclass(frozen=True)
class GeminiForm:
    """A request as litellm writes it, with the contents and the cache's name left to fill in."""

    url: httpx.URL
    headers: httpx.Headers
    fields: dict[str, Any]

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> "GeminiForm":
        request = rehearse(arguments | {"cached_content": "cachedContents/rehearsal"})
        fields = json.loads(request.content)
        del fields["contents"]
        return cls(request.url, request.headers, fields)

    def body(self, cache_name: str, blocks: list[Block]) -> bytes:
        return with_contents(self.fields | {"cachedContent": cache_name}, blocks)


def with_contents(fields: dict[str, Any], blocks: list[Block]) -> bytes:
    """A JSON object of the blocks, as litellm would send them, and at least one other field."""
    parts = ",".join(map(_part, blocks))
    others = json.dumps(fields, separators=(",", ":")).removeprefix("{")
    return f'{{"contents":[{{"role":"user","parts":[{parts}]}}],{others}'.encode()


def _part(block: Block) -> str:
    if "text" in block:
        return f'{{"text":{json.dumps(block["text"])}}}'
    # Base64 and the few names of details need no escaping, and searching them for it is slow.
    image = block["image_url"]
    part = f'"inline_data":{{"data":"{image["url"].partition(",")[2]}","mime_type":"image/png"}}'
    if "detail" in image:
        part += f',"media_resolution":{{"level":"MEDIA_RESOLUTION_{image["detail"].upper()}"}}'
    return f"{{{part}}}"
