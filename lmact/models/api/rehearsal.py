"""Has litellm write a request that is never sent."""

from typing import Any

import httpx

from lmact.models.api.content import Block
from lmact.models.api.library import load_litellm

# These belong to the body and the connection of whoever sends the request.
_SENDERS_HEADERS = ("host", "content-length")


def rehearse(arguments: dict[str, Any], content: str | list[Block] = ".") -> httpx.Request:
    """The request for one user message. Raises litellm's error if it writes none."""
    litellm = load_litellm()
    written: list[httpx.Request] = []

    def keep(request: httpx.Request) -> httpx.Response:
        written.append(request)
        return httpx.Response(400, json={"error": {"message": "not sent"}})

    with httpx.Client(transport=httpx.MockTransport(keep)) as offline:
        offline.headers.clear()
        try:
            litellm.completion(
                **arguments,
                messages=[{"role": "user", "content": content}],
                client=litellm.llms.custom_httpx.http_handler.HTTPHandler(client=offline),
            )
        except Exception:
            if not written:
                raise
    for name in _SENDERS_HEADERS:
        written[0].headers.pop(name, None)
    return written[0]
