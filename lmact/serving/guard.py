"""Lets through only the part of OpenEnv's server that playing needs, and closes idle sessions."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass

from openenv.core.env_server.types import WSErrorCode, WSErrorResponse
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_PAGES = ("/health", "/metadata", "/schema")
# OpenEnv's `mcp` messages could open sessions that no connection owns.
_MESSAGE_TYPES = ("reset", "step", "state", "close")
_GOING_AWAY = 1001


@dataclass(frozen=True)
class Guard:
    """ASGI middleware. It lists what is allowed, so whatever OpenEnv adds stays out of reach."""

    app: ASGIApp
    idle_seconds: float

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not (scope["method"] == "GET" and scope["path"] in _PAGES):
            detail = f"Episodes are played over the WebSocket /ws. GET has {', '.join(_PAGES)}."
            await JSONResponse({"detail": detail}, 404)(scope, receive, send)
        elif scope["type"] != "websocket":
            await self.app(scope, receive, send)
        # Only browsers send an origin, and they let any web page connect to loopback.
        elif scope["path"] != "/ws" or scope["query_string"] or b"origin" in dict(scope["headers"]):
            await send({"type": "websocket.close"})
        else:
            connection = _Connection(receive, send, self.idle_seconds)
            await self.app(scope, connection.receive, connection.send)


@dataclass
class _Connection:
    """OpenEnv's own timeout frees an idle session's place, but lets its client play on."""

    _receive: Receive
    _send: Send
    _idle_seconds: float
    _closed: bool = False

    async def receive(self) -> Message:
        while not self._closed:
            try:
                message = await asyncio.wait_for(self._receive(), self._idle_seconds)
            except TimeoutError:
                reason = f"Idle for {self._idle_seconds:g} seconds"
                await self.send({"type": "websocket.close", "code": _GOING_AWAY, "reason": reason})
                break
            if message["type"] != "websocket.receive" or _type(message) in _MESSAGE_TYPES:
                return message
            text = f"A message is a JSON object whose type is one of {', '.join(_MESSAGE_TYPES)}."
            error = WSErrorResponse(data={"message": text, "code": WSErrorCode.UNKNOWN_TYPE})
            await self.send({"type": "websocket.send", "text": error.model_dump_json()})
        return {"type": "websocket.disconnect", "code": _GOING_AWAY}

    async def send(self, message: Message) -> None:
        """A client that has left, or that stops reading, is sent nothing more."""
        if self._closed:
            return
        self._closed = True
        with suppress(OSError):
            await asyncio.wait_for(self._send(message), self._idle_seconds)
            self._closed = message["type"] == "websocket.close"


def _type(message: Message) -> object:
    try:
        return json.loads(message["text"])["type"]
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
