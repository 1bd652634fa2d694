"""A request as litellm writes it, with the prompt left to fill in."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import httpx


@dataclass(frozen=True)
class RequestForm:
    url: httpx.URL
    headers: httpx.Headers
    fields: dict[str, Any]


def user_turn(
    turns_key: str, parts_key: str, parts: Iterable[str], fields: dict[str, Any]
) -> bytes:
    """A JSON body of one user turn, whose parts are already JSON, and at least one other field."""
    others = json.dumps(fields, separators=(",", ":")).removeprefix("{")
    # One join, since each further copy of so large a body would leave a hole in the heap.
    pieces = [part.encode() for part in parts] or [b""]
    pieces[0] = f'{{"{turns_key}":[{{"role":"user","{parts_key}":['.encode() + pieces[0]
    pieces[-1] += f"]}}],{others}".encode()
    return b",".join(pieces)
