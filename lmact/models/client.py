"""A run's connection to a model, and the ways in which a request can fail."""

from abc import ABC, abstractmethod

from lmact.core import Reply, Request
from lmact.errors import LmactError


class Outage(Exception):
    """One attempt failed in a way that may pass: a rate limit, a 5xx, a time-out, a lost reply.

    `maybe_billed` is true when the request may have been served although no reply arrived,
    `unreachable` when no connection could be made, and `shed` when a cheap tier had no room.
    """

    def __init__(
        self,
        message: str,
        *,
        retry_after: float | None = None,
        maybe_billed: bool = False,
        unreachable: bool = False,
        shed: bool = False,
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.maybe_billed = maybe_billed
        self.unreachable = unreachable
        self.shed = shed


class Rejected(LmactError):
    """No retry would help, as with a bad key or an unknown model. The run stops."""

    # Whether the provider answered without saying what that cost.
    maybe_billed = False


class PromptTruncated(Rejected):
    """The server read less than was sent.

    `doubted` holds the counts of input tokens that show an earlier prompt to have been cut too.
    """

    def __init__(self, message: str, doubted: range = range(0)) -> None:
        super().__init__(message)
        self.doubted = doubted


class RequestRejected(Rejected):
    """The cause may lie in this one prompt, so the run's other episodes go on."""


class Blocked(RequestRejected):
    """A provider's filter held back the prompt or the reply, so the model made no move."""


class Interrupted(LmactError):
    """The model's own code raised `KeyboardInterrupt`, so the launch stops as at a Ctrl-C."""


class Client(ABC):
    """One run's connection to a model. It is used from one event loop, and never blocks it."""

    @abstractmethod
    async def complete(self, request: Request) -> Reply:
        """Sends `request` once, and raises `Outage` or `Rejected` if that fails. Never retries.

        An empty or cut-off reply, or a refusal in the model's words, is returned like any other.
        """

    def cost_of_failure(self, request: Request) -> float:
        """The dollars that the failed attempt at `request` is known to have cost."""
        return 0.0

    async def release(self, frozen_digest: str) -> float:
        """Deletes what was cached for the prompts whose `Prompt.frozen_digest` this is.

        Returns the dollars not yet reported, or a refund of storage paid ahead. Never raises.
        """
        return 0.0

    async def end_episode(self, frozen_digest: str, episode: int) -> float:
        """Like `release`, for what was cached of one `Request.episode` alone."""
        return 0.0

    async def close(self) -> None:  # noqa: B027
        """Frees connections and memory."""
