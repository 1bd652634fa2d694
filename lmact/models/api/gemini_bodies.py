"""The bodies of requests that make or name a Gemini cache.

litellm would take longer over converting their images than all else in a step takes.
"""

import json
from typing import Any

from lmact.models.api.content import Block
from lmact.models.api.forms import RequestForm, user_turn
from lmact.models.api.rehearsal import rehearse


class GeminiForm(RequestForm):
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
    return user_turn("contents", "parts", map(_part, blocks), fields)


def _part(block: Block) -> str:
    if "text" in block:
        return f'{{"text":{json.dumps(block["text"])}}}'
    # Base64 and the few names of details need no escaping, and searching them for it is slow.
    image = block["image_url"]
    part = f'"inline_data":{{"data":"{image["url"].partition(",")[2]}","mime_type":"image/png"}}'
    if "detail" in image:
        part += f',"media_resolution":{{"level":"MEDIA_RESOLUTION_{image["detail"].upper()}"}}'
    return f"{{{part}}}"
