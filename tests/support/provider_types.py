"""What the loopback provider saw, and what it is to answer."""

import base64
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple


class Block(NamedTuple):
    text: str | None = None
    # In base64.
    image: str | None = None
    detail: str | None = None
    marked: bool = False
    role: str = "user"
    # Whether another role spoke just before, which costs a few tokens.
    new_turn: bool = False
    # The tokens of the reasoning that it stands for.
    hidden: int = 0


@dataclass
class StoredCache:
    model: str
    blocks: list[Block]
    tokens: int
    made: float
    ends: float


@dataclass
class Seen:
    # "openai", "anthropic", "gemini", or "completions" for OpenAI's endpoint for plain text.
    format: str
    model: str
    body: dict = field(repr=False)
    # Names in lower case.
    headers: dict = field(repr=False)
    # From 0, in order of arrival.
    number: int
    sent_blocks: list[Block] = field(repr=False)
    stored: StoredCache | None = field(repr=False)
    # Filled in once it is billed: input (all of it), cached, cache_write and output.
    usage: dict | None = None
    input_usd: float = 0.0
    tier: str | None = None

    @property
    def blocks(self):
        return [*(self.stored.blocks if self.stored else []), *self.sent_blocks]

    @cached_property
    def text(self):
        """The whole prompt as the model sees it, cached content included."""
        return "".join("<image>" if block.image else block.text for block in self.blocks)

    @cached_property
    def turns(self):
        """Each role, and what it says."""
        return [
            (role, "".join("<image>" if block.image else block.text for block in blocks))
            for role, blocks in groupby(self.blocks, lambda block: block.role)
        ]

    @cached_property
    def images(self):
        return [base64.b64decode(block.image) for block in self.blocks if block.image]


@dataclass(frozen=True, kw_only=True)
class Answer:
    # The reply (None for null content) or, with a status other than 200, the error's message.
    text: str | None = ""
    # "stop", "length", "refusal", or "no_choices" for a response that holds only its usage.
    finish: str = "stop"
    # Of a refusal by Claude.
    category: str | None = None
    status: int = 200
    headers: dict = field(default_factory=dict)
    # Seconds before answering. A delayed reply is billed even if the client has gone.
    delay: float = 0.0
    # Closes the connection without answering.
    drop: bool = False
    model_version: str | None = None
    reasoning_tokens: int = 0
    # What a server with an OpenAI-style API returns as `reasoning_content`.
    thought: str | None = None
    # The name and the arguments, as text, of each tool call.
    calls: tuple = ()
    report_usage: bool = True
    # The service tier that it is served in, if not the one that was asked for.
    tier: str | None = None
    # Whether Gemini's implicit cache is tried.
    implicit_hit: bool = False
    # Takes the provider's own body, and changes it in place.
    edit: Any = None
    # Bytes or JSON data to send in place of the provider's own body.
    body: Any = None


@dataclass
class Invalid(Exception):
    """A request that the real provider would refuse."""

    format: str
    status: int
    message: str
