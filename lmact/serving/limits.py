"""How much a server takes from its clients."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Limits:
    reply_characters: int = 100_000
    # Room for the longest reply, whose characters JSON may write with 12 bytes each.
    message_bytes: int = 2**21
    sessions: int = 256
    idle_seconds: float = 1800
