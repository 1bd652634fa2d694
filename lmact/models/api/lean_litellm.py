"""Stand-ins for two of litellm's parts, without the work on each request that we have no use for.

Import it only after `load_litellm`.
"""

import datetime
from contextvars import ContextVar
from typing import Any

import httpx
from litellm.litellm_core_utils.litellm_logging import Logging
from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler

# While this is set, litellm queues no prompt for its logging task, which outlives the event loop.
unlogged: ContextVar[bool]
try:
    from litellm._internal_context import is_internal_call

    unlogged = is_internal_call
except ImportError:
    # The name is private. A release without it is slower, and no less right.
    unlogged = ContextVar("unlogged")


class Handler(AsyncHTTPHandler):  # type: ignore[misc]
    async def post(self, url: str, data: Any = None, **more: Any) -> httpx.Response:
        # litellm searches a body of text for broken characters, which ASCII cannot have.
        if isinstance(data, str) and data.isascii():
            data = data.encode()
        response: httpx.Response = await super().post(url, data, **more)
        return response


class CallRecord(Logging):  # type: ignore[misc]
    """Keeps no prompt and works out no cost."""

    def __init__(self, model: str) -> None:
        super().__init__(
            model=model,
            messages=[],
            stream=False,
            call_type="acompletion",
            start_time=datetime.datetime.now(),
            litellm_call_id="lmact",
            function_id="lmact",
        )

    def response_cost_calculator(self, *_: Any, **__: Any) -> None:
        return None
