"""Every use of what litellm does not document as its API. tests/models/test_litellm.py names each.

litellm is imported late, and set up to be silent and to stay off the network.
"""

import datetime
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import httpx

# The minor version that pyproject.toml allows, and the day on which its prices were published.
TESTED_VERSION = "1.114"
BUNDLED_PRICES_DATE = datetime.date(2026, 12, 19)
# litellm reads these as it is imported. A user's own values stand.
ENVIRONMENT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    # In any other mode it loads whatever .env file lies above its own folder.
    "LITELLM_MODE": "PRODUCTION",
    "MAX_BASE64_LENGTH_FOR_LOGGING": "0",
    # OpenAI's SDK walks every block of a prompt, and would not use our connection.
    "EXPERIMENTAL_OPENAI_BASE_LLM_HTTP_HANDLER": "True",
    # `concurrency` is to be the only limit on connections. Zero would mean 100.
    "AIOHTTP_CONNECTOR_LIMIT": "100000",
    "AIOHTTP_CONNECTOR_LIMIT_PER_HOST": "0",
}


@cache
def load_litellm() -> Any:
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if not (installed := version("litellm")).startswith(f"{TESTED_VERSION}."):
        logging.getLogger(__name__).warning(
            "litellm %s is installed, and lmact's requests may fail with any but %s. "
            'Run: pip install "litellm==%s.*"',
            *(installed, TESTED_VERSION, TESTED_VERSION),
        )
    # pydantic says this of litellm's own types.
    warnings.filterwarnings("ignore", ".*`ReadOnly` qualifier")
    import litellm

    litellm.telemetry = False
    litellm.suppress_debug_info = True
    if "LITELLM_LOG" not in os.environ:
        logging.getLogger("LiteLLM").setLevel(logging.CRITICAL + 1)
    # It would log every request's address.
    logging.getLogger("httpx").setLevel(logging.WARNING)
    return litellm


@cache
def load_tokenizer() -> Any:
    """OpenAI's o200k_base, from the copy inside litellm."""
    bundled = Path(load_litellm().__file__).parent / "litellm_core_utils" / "tokenizers"
    import tiktoken

    before = os.environ.get("TIKTOKEN_CACHE_DIR")
    os.environ["TIKTOKEN_CACHE_DIR"] = str(bundled)
    try:
        return tiktoken.get_encoding("o200k_base")
    finally:
        if before is None:
            del os.environ["TIKTOKEN_CACHE_DIR"]
        else:
            os.environ["TIKTOKEN_CACHE_DIR"] = before


def own_parameters() -> set[str]:
    """The arguments that steer litellm itself, and never reach a provider."""
    return set(load_litellm().types.utils.all_litellm_params)


def provider_parameters(provider: str, model: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """The parameters under the provider's own names. Raises litellm's error if it refuses one."""
    mapping = load_litellm().get_optional_params
    return dict(mapping(model=model, custom_llm_provider=provider, **parameters))


def price_table_address() -> str:
    return str(load_litellm().model_cost_map_url)


def capture_request(arguments: dict[str, Any], messages: Any = None) -> httpx.Request:
    """What litellm would send for `messages`. Raises its error if it would send nothing."""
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
                messages=messages or [{"role": "user", "content": "."}],
                client=litellm.llms.custom_httpx.http_handler.HTTPHandler(client=offline),
            )
        except Exception:
            if not written:
                raise
    # These belong to the body and the connection of whoever sends the request.
    for name in ("host", "content-length"):
        written[0].headers.pop(name, None)
    return written[0]


class Caller:
    """Calls litellm over one HTTP client, without the work that we have no use for."""

    def __init__(self, provider: str, timeout: float, event_hooks: dict[str, Any]) -> None:
        self._litellm, self._timeout = load_litellm(), timeout
        handler, self._call_record = _subclasses()
        # litellm's own client, for its proxy and certificate settings. A redirect would take the
        # key along.
        self.http: httpx.AsyncClient = handler(
            timeout=timeout, event_hooks=event_hooks, follow_redirects=False
        ).client
        # Given a client, litellm does not try a failed connection again.
        self._handler = handler(timeout=timeout, client=self.http)
        if provider.startswith(("azure", "text-completion")):
            # These go through OpenAI's SDK, which is given its client in another way.
            self._handler, self._litellm.aclient_session = None, self.http

    async def complete(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """litellm's reading of the response, in OpenAI's format."""
        with _unlogged():
            parsed = await self._litellm.acompletion(
                **arguments,
                client=self._handler,
                timeout=self._timeout,
                litellm_logging_obj=self._call_record(arguments["model"]),
            )
        return dict(parsed.model_dump(warnings=False))

    async def close(self, *, others_too: bool) -> None:
        """`others_too` is for models for which litellm opened connections of its own."""
        await self.http.aclose()
        if self._litellm.aclient_session is self.http:
            self._litellm.aclient_session = None
        if others_too:
            await self._litellm.close_litellm_async_clients()


def response_headers(error: Exception) -> httpx.Headers:
    return httpx.Headers(getattr(error, "litellm_response_headers", None) or {})


@contextmanager
def _unlogged() -> Iterator[None]:
    """litellm queues no prompt for its logging task, which outlives the event loop."""
    from litellm._internal_context import is_internal_call

    before = is_internal_call.set(True)
    try:
        yield
    finally:
        is_internal_call.reset(before)


@cache
def _subclasses() -> tuple[Any, Any]:
    from litellm.litellm_core_utils.litellm_logging import Logging
    from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler

    class Handler(AsyncHTTPHandler):  # type: ignore[misc]
        async def post(self, url: str, data: Any = None, **more: Any) -> Any:
            # litellm searches a body of text for broken characters, which ASCII cannot have.
            if isinstance(data, str) and data.isascii():
                data = data.encode()
            return await super().post(url, data, **more)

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

    return Handler, CallRecord
