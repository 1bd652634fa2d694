"""What every model gives: its settings, what a request would take, and a client that sends one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from annotated_types import Ge, Gt

from lmact.core import Prompt, Reply, Request, Role, Usage
from lmact.errors import LmactError
from lmact.identity import OPERATIONAL, identify

# How long the shortest-lived of the providers' caches keeps an entry that is not read.
CACHE_IDLE_SECONDS = 300.0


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


@dataclass(frozen=True, kw_only=True)
class Size:
    tokens: int
    images: int
    # Of the request's body.
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """The expected cost, in dollars, of some requests sent in order."""

    input_uncached: float
    # As the model is set up to cache, storage included.
    input_cached: float
    # If every reply is as long as `max_tokens` allows.
    output_at_most: float


@dataclass(frozen=True, kw_only=True)
class Served:
    """What answers to a model's id on a server that the user chose."""

    # Its scheme, host and port, with no secret.
    address: str
    # What the server tells of its weights, such as their path or digest. It is the same on any
    # node, and empty if the server tells nothing or cannot be reached.
    weights: Mapping[str, str] = field(default_factory=dict)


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


@dataclass(frozen=True, kw_only=True)
class Model(ABC):
    """A language model and its settings. Subclass it as a frozen dataclass that is cheap to make.

    Its fields are its config keys under `model`. `name` names its folder of results, and `id` is
    what its provider calls it.
    """

    name: str = ""
    id: str = ""
    # None leaves it to the provider.
    temperature: Annotated[float, Ge(0)] | None = None
    max_tokens: Annotated[int, Gt(0)] = 2048
    requests_per_minute: Annotated[float, Gt(0)] | None = field(default=None, metadata=OPERATIONAL)
    tokens_per_minute: Annotated[float, Gt(0)] | None = field(default=None, metadata=OPERATIONAL)
    # How often one request is tried again after an outage, and the first wait in seconds.
    retries: Annotated[int, Ge(0)] = field(default=10, metadata=OPERATIONAL)
    retry_wait: Annotated[float, Gt(0)] = field(default=2.0, metadata=OPERATIONAL)

    @abstractmethod
    def check(self) -> None:
        """Raises `LmactError`, with the fix, if it cannot be called: no key, a missing extra."""

    @abstractmethod
    def sees_images(self) -> bool:
        """Whether its prompts may hold images."""

    @abstractmethod
    def measure(self, prompt: Prompt) -> Size:
        """Estimates the size of `prompt` with no key. Count each passage once, and keep it."""

    @abstractmethod
    def why_too_large(self, size: Size) -> str | None:
        """Why a request of this `size` and its reply would not fit, or None if they would."""

    misfit = why_too_large

    def __init_subclass__(cls) -> None:
        """`misfit` is the earlier name of `why_too_large`. A subclass may define either."""
        if method := vars(cls).get("why_too_large") or vars(cls).get("misfit"):
            cls.why_too_large = cls.misfit = method  # type: ignore[method-assign]
        # What a parent's client does with roles says nothing of a new client.
        if "connect" in vars(cls) and "takes_role" not in vars(cls):
            cls.takes_role = Model.takes_role  # type: ignore[method-assign]

    @abstractmethod
    def forecast(self, requests: Sequence[Request], *, warm: bool = False) -> Forecast | None:
        """The cost of sending one episode's `requests` in order, or None if the price is unknown.

        `warm` means that an earlier episode has already sent the same frozen prefix.
        """

    @abstractmethod
    def worst_cost(self, request: Request) -> float | None:
        """The most that one attempt at `request` can cost, or None if the price is unknown.

        It is asked at every step, so it runs no tokenizer.
        """

    @abstractmethod
    def connect(self) -> Client:
        """Does the slow imports and loading. Called once per run, before the event loop starts."""

    @property
    def needs_choices(self) -> bool:
        """Whether it picks among `Request.choices` instead of writing an action."""
        return False

    @property
    def needs_transcript(self) -> bool:
        """Whether it is a base model, which continues a plain text to the end of the line."""
        return False

    def takes_role(self, role: Role) -> bool:
        """Whether its client sends those of `Prompt.turns` that have this `role` as such."""
        return role == "user"

    @property
    def is_greedy(self) -> bool:
        """Whether it always takes its likeliest reply."""
        return self.temperature == 0

    def set_limits(self) -> dict[str, Any]:
        """The limits on a request's size that its settings give, as JSON data."""
        return {}

    @property
    def most_concurrency(self) -> int | None:
        """How many episodes it can usefully serve at once, if it has a limit of its own."""
        return None

    @property
    def seconds_per_request(self) -> float:
        """How long a reply is taken to need where none has been measured."""
        return 10.0

    def at_pace(self, seconds: float) -> "Model":
        """The same model, planned with replies that are known to take `seconds`."""
        return self

    @property
    def advice_on_cache_misses(self) -> str:
        return (
            "A gateway may drop the cache marks, or steps may be minutes apart: lower concurrency, "
            "or set model.tokens_per_minute."
        )

    def expects_cache_hits(self, request: Request) -> bool:
        """Whether most of `request`, which is not an episode's first, should come from a cache."""
        return False

    def planned_usage(self, request: Request, *, first: bool) -> Usage:
        """The input that `forecast` expects for `request`. It is asked at every step.

        `first` is true for an episode's first request, which no cache is expected to hold.
        """
        return Usage(input=self.measure(request.prompt).tokens)

    def planned_cost(self, request: Request, output_tokens: int, *, first: bool) -> float | None:
        """What `forecast` expects `request` to cost with a reply of `output_tokens`, or None.

        A run warns if its bill is well above this. `first` is as for `planned_usage`.
        """
        return None

    def passes_max_tokens(self, usage: Usage) -> bool:
        """Whether a reply's `usage` shows that the server ignores `max_tokens`."""
        return usage.output > 1.05 * self.max_tokens + 16

    def rate_limited_tokens(self, usage: Usage) -> int:
        """The tokens of a request's `usage` that the provider counts against its limit."""
        return usage.input

    def rate_limited_seconds(self, usage: Usage) -> float:
        """How much of the rate limits' time a request with this `usage` takes up."""
        tokens = self.rate_limited_tokens(usage)
        limits = ((1, self.requests_per_minute), (tokens, self.tokens_per_minute))
        return max((60 * amount / limit for amount, limit in limits if limit), default=0.0)

    def describe_prices(self) -> str | None:
        """The prices in use and their source, for `lmact plan`."""
        return None

    def cautions(self) -> list[str]:
        """What to warn of before any money is spent, such as old prices."""
        return []

    @property
    def is_free(self) -> bool:
        """Whether its replies are known to cost nothing."""
        return False

    def served(self) -> Served | None:
        """Asks its server what it serves under `id`. None if `id` alone says that."""
        return None

    def identity(self) -> dict[str, Any]:
        return identify(self)
