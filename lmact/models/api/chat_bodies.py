"""The bodies of requests with images in OpenAI's chat format.

litellm would check and serialise every one of their thousands of blocks again at each step.
"""

import copy
import json
from typing import Any

from lmact.models.api.content import Block, Layout
from lmact.models.api.forms import RequestForm, user_turn
from lmact.models.api.rehearsal import rehearse
from lmact.models.api.route import PLACEHOLDER_KEY, Caching


class ChatForm(RequestForm):
    @classmethod
    def of(cls, arguments: dict[str, Any], image: Block, caching: Caching) -> "ChatForm | None":
        """None unless litellm passes on texts and images, marked or not, just as they are."""
        sample = Layout([{"type": "text", "text": "."}, image] * 2, 3, [4]).marked(caching)
        try:
            # Without the key, a rehearsal that litellm sent on a connection of its own is free.
            request = rehearse(arguments | {"api_key": PLACEHOLDER_KEY}, copy.deepcopy(sample))
        except Exception:
            # The ordinary call will say what is wrong.
            return None
        fields = json.loads(request.content)
        if (
            fields.pop("messages", None) != [{"role": "user", "content": sample}]
            or fields.get("prompt_cache_key") != arguments.get("prompt_cache_key")
            or request.headers.get("authorization") != f"Bearer {PLACEHOLDER_KEY}"
        ):
            return None
        request.headers["authorization"] = f"Bearer {arguments['api_key']}"
        return cls(request.url, request.headers, fields)

    def body(self, blocks: list[Block], cache_key: str | None) -> bytes:
        fields = self.fields | ({"prompt_cache_key": cache_key} if cache_key else {})
        return user_turn("messages", "content", map(_block, blocks), fields)


def _block(block: Block) -> str:
    # The few blocks with a cache mark.
    if len(block) > 2:
        return json.dumps(block)
    if "text" in block:
        return f'{{"type":"text","text":{json.dumps(block["text"])}}}'
    # Base64 and the few names of details need no escaping, and searching them for it is slow.
    image = block["image_url"]
    detail = f',"detail":"{image["detail"]}"' if "detail" in image else ""
    return f'{{"type":"image_url","image_url":{{"url":"{image["url"]}"{detail}}}}}'
