"""One attempt at a call through litellm, over a connection that shows us the raw response."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import httpx

from lmact.models.api.faults import Fault
from lmact.models.api.litellm_internals import Caller, response_headers
from lmact.models.api.replies import Reading, read_response, reasons_in
from lmact.models.api.route import KEY_VARIABLES, Route


@dataclass
class _Attempt:
    url: httpx.URL | None = None
    response: httpx.Response | None = None


_attempt: ContextVar[_Attempt] = ContextVar("attempt")


class Connection:
    def __init__(self, route: Route, timeout: float) -> None:
        self._provider, self._query, self._timeout = route.provider, route.query, timeout
        hooks = {"request": [_inspect_request, self._add_query], "response": [_keep_response]}
        self._litellm = Caller(route.provider, timeout, hooks)
        self._http = self._litellm.http
        self._bypassed = False

    async def complete(self, arguments: dict[str, Any]) -> Reading | Fault:
        attempt = _Attempt()
        watching = _attempt.set(attempt)
        try:
            async with asyncio.timeout(self._timeout):
                parsed = await self._litellm.complete(arguments)
        except Exception as error:
            if attempt.response is None:
                return self._unanswered(error, dispatched=attempt.url is not None)
            parsed = None
        finally:
            _attempt.reset(watching)
            self._bypassed |= attempt.url is None
            # Cancelled timers keep the attempt alive, and its response holds the whole prompt.
            response, attempt.response = attempt.response, None
        return self._read(response, parsed)

    async def post(self, url: httpx.URL, headers: httpx.Headers, body: bytes) -> Reading | Fault:
        """Like `complete`, for a request that is already written."""
        response = await self._exchange("POST", url, headers, body)
        return response if isinstance(response, Fault) else self._read(response, None)

    async def call(self, method: str, url: str, headers: dict[str, str], body: bytes | None) -> Any:
        """The JSON answer to a request that litellm has no function for, or a `Fault`."""
        response = await self._exchange(method, url, headers, body)
        if isinstance(response, Fault):
            return response
        answer = _json(response)
        return answer if response.is_success and isinstance(answer, dict) else _fault(response)

    async def close(self) -> None:
        await self._litellm.close(others_too=self._bypassed)

    async def _add_query(self, request: httpx.Request) -> None:
        if self._query:
            pairs = [*request.url.query.decode().split("&"), *self._query.split("&")]
            query = "&".join(dict.fromkeys(filter(None, pairs)))
            request.url = httpx.URL(f"{request.url.copy_with(query=None)}?{query}")

    async def _exchange(
        self, method: str, url: httpx.URL | str, headers: Mapping[str, str], body: bytes | None
    ) -> httpx.Response | Fault:
        try:
            async with asyncio.timeout(self._timeout):
                return await self._http.request(method, url, headers=headers, content=body)
        except Exception as error:
            return self._unanswered(error, dispatched=True)

    def _read(self, response: httpx.Response | None, parsed: Any) -> Reading | Fault:
        body = None if response is None else _json(response)
        if response is not None:
            if response.is_success and (reading := read_response(body)):
                if (litellms := read_response(parsed)) and "choices" not in (body or ()):
                    # What litellm wrote, it also takes back only in its own form.
                    reading = replace(reading, written=litellms.written)
                tier = response.headers.get("x-gemini-service-tier")
                return replace(reading, tier=tier) if tier else reading
            # Only a format that we do not know is left to litellm, which reads errors as replies.
            known = not isinstance(body, dict) or body.get("error") or "choices" in body
            if known or not response.is_success or parsed is None:
                return _fault(response)
        reading = read_response(parsed)
        if reading is None or reading.usage is None:
            return Fault(200, "no usage") if response is None else _fault(response)
        reasons = [*reading.reasons, *reasons_in(body)]
        # litellm also says "stop" where the provider says nothing.
        silent = reasons == ["stop"] and not reading.text and not reading.usage.output
        return replace(reading, reasons=[] if silent else reasons)

    def _unanswered(self, error: Exception, *, dispatched: bool) -> Fault:
        causes = _causes(error)
        if any(isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout) for cause in causes):
            return Fault(None, f"cannot connect ({causes[-1]})", sent=False)
        if any(isinstance(cause, TimeoutError | httpx.TimeoutException) for cause in causes):
            return Fault(None, f"timed out after {self._timeout:g} s (model.timeout)")
        if dispatched or any(isinstance(cause, httpx.TransportError) for cause in causes):
            return Fault(None, f"the connection broke ({causes[-1]!r})")
        # litellm sent the request over a connection of its own, or refused it itself.
        for cause in causes:
            if isinstance(cause, httpx.HTTPStatusError):
                return _fault(cause.response)
        status = getattr(error, "status_code", None)
        if self._provider in KEY_VARIABLES or not isinstance(status, int):
            status = 400
        return Fault(status, str(error), response_headers(error))


async def _inspect_request(request: httpx.Request) -> None:
    if attempt := _attempt.get(None):
        # litellm answers some errors by changing the request and sending it again.
        if attempt.url == request.url and request.method == "POST":
            raise RuntimeError("litellm tried to send a request twice")
        attempt.url, attempt.response = request.url, None


async def _keep_response(response: httpx.Response) -> None:
    await response.aread()
    # Its own stream refers back to it, which would hold the prompt until a full collection.
    response.stream = httpx.ByteStream(response.content)
    if attempt := _attempt.get(None):
        attempt.response = response


def _json(response: httpx.Response) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(response.content)
    return None


def _fault(response: httpx.Response) -> Fault:
    text = response.headers.get("location", "") if response.is_redirect else response.text
    return Fault(response.status_code, text, response.headers)


def _causes(error: BaseException) -> list[BaseException]:
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    return causes
