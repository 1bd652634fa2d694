"""A language model: its settings, and how it answers a request."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Annotated, Any, ClassVar

from annotated_types import Ge, Gt

from lmact.core import Message, Prompt, Reply, Role, Usage
from lmact.errors import LmactError
from lmact.identity import OPERATIONAL, identify
from lmact.models.answering import AnsweringClient
from lmact.models.client import Client, Outage
from lmact.prices.billing import Billing, FlatBilling
from lmact.prices.settings import Prices
from lmact.prices.tokens import estimate_prompt

__all__ = ["CACHE_IDLE_SECONDS", "Client", "FunctionModel", "Model", "Outage", "Served", "Size"]

# How long the shortest-lived of the providers' caches keeps an entry that is not read.
CACHE_IDLE_SECONDS = 300.0


@dataclass(frozen=True, kw_only=True)
class Size:
    tokens: int
    images: int
    # Of the request's body.
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Served:
    """What answers to a model's id on a server that the user chose."""

    # Its scheme, host and port, with no secret.
    address: str
    # What the server tells of its weights, such as their path or digest. It is the same on any
    # node, and empty if the server tells nothing or cannot be reached.
    weights: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Model:
    """A language model and its settings. A subclass needs one method, `answer`.

    Its fields are its config keys under `model`. `name` names its folder of results, and `id` is
    what its provider calls it. Add fields as a `@dataclass(frozen=True)` that is cheap to make.
    """

    # The name of the model's folder of results.
    name: str = ""
    # What the provider or server calls the model.
    id: str = ""
    # The sampling temperature. None leaves it to the provider.
    temperature: Annotated[float, Ge(0)] | None = None
    # The most tokens in a reply, thinking included. Plans and budgets rest on this number.
    max_tokens: Annotated[int, Gt(0)] = 2048
    # Your account's limit on requests, which lmact stays within.
    requests_per_minute: Annotated[float, Gt(0)] | None = field(default=None, metadata=OPERATIONAL)
    # Your account's limit on tokens, which lmact stays within.
    tokens_per_minute: Annotated[float, Gt(0)] | None = field(default=None, metadata=OPERATIONAL)
    # How often a failed request is tried again. It is at most 4 if the server has never answered.
    retries: Annotated[int, Ge(0)] = field(default=10, metadata=OPERATIONAL)
    # The seconds before the first retry. The wait doubles each time, up to two minutes.
    retry_wait: Annotated[float, Gt(0)] = field(default=2.0, metadata=OPERATIONAL)
    # Your own prices, which replace the listed ones.
    prices: Prices = field(default=Prices(), metadata=OPERATIONAL)

    def __init_subclass__(cls) -> None:
        # What a parent's client does with roles says nothing of a new client.
        if "connect" in vars(cls) and "takes_role" not in vars(cls):
            cls.takes_role = Model.takes_role  # type: ignore[method-assign]

    def __getstate__(self) -> dict[str, Any]:
        # The billing keeps token counts, which do not pickle. A copy makes its own.
        return {name: value for name, value in vars(self).items() if name != "billing"}

    @staticmethod
    def from_function(function: Callable[..., Any], name: str = "", **settings: Any) -> "Model":
        """A model that answers with `function(messages)`, which is as `answer` describes.

        Args:
            function: Plain or async. It returns text or a `Reply`.
            name: Names the results. By default it is the function's name.
            settings: Any model's keys, such as `retries` or `prices={"input": 1, "output": 2}` in
                dollars per million tokens. `thread_safe=False` makes one call at a time.
        """
        if not callable(function):
            raise LmactError(f"Model.from_function takes a function, not {function!r:.60}.")
        keys = sorted({each.name for each in fields(FunctionModel)} - {"function"})
        if unknown := settings.keys() - keys:
            raise LmactError(f"Unknown key 'model.{min(unknown)}'. Choose from: {', '.join(keys)}.")
        # A `functools.partial` keeps its function in `func`, and a lambda is named "<lambda>".
        own = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        return FunctionModel(function=function, name=name or own.strip("<>"), **settings)

    def answer(self, messages: list[Message]) -> str | Reply | Awaitable[str | Reply]:
        """The reply to OpenAI-style `messages`. It may be plain or async.

        A plain one is called from several threads at once, unless `most_concurrency` is 1.
        """
        raise NotImplementedError

    def connect(self) -> Client:
        """Does the slow imports and loading, once per run and before the event loop starts.

        Define it in place of `answer` to get whole `Request`s.
        """
        return AnsweringClient(self.id, self.answer, self.billing, self.most_concurrency)

    def check(self) -> None:
        """Raises `LmactError`, with the fix, if it cannot be called: no key, a missing extra."""
        if self._uses_answer and type(self).answer is Model.answer:
            raise LmactError(f"{type(self).__name__} must still define: answer(self, messages).")

    @cached_property
    def billing(self) -> Billing:
        """What its requests cost."""
        if self.prices == Prices():
            return Billing(self.count_tokens)
        return FlatBilling(self.count_tokens, self.id, self.prices, self.max_tokens)

    @property
    def is_free(self) -> bool:
        """Whether playing a run again is taken to cost nothing."""
        return self._uses_answer and self.prices == Prices()

    def sees_images(self) -> bool:
        """Whether its prompts may hold images."""
        return True

    def takes_role(self, role: Role) -> bool:
        """Whether its client sends those of `Prompt.turns` that have this `role` as such."""
        return role == "user" or (self._uses_answer and role != "tools")

    def measure(self, prompt: Prompt) -> Size:
        """Estimates the size of `prompt` with no key. Count each passage once, and keep it."""
        size = estimate_prompt(prompt)
        return Size(tokens=size.tokens, images=size.images, bytes=size.bytes)

    def count_tokens(self, prompt: Prompt) -> int:
        return self.measure(prompt).tokens

    def why_too_large(self, size: Size) -> str | None:
        """Why a request of this `size` and its reply would not fit, or None if they would."""
        return None

    @property
    def needs_choices(self) -> bool:
        """Whether it picks among `Request.choices` instead of writing an action."""
        return False

    @property
    def needs_transcript(self) -> bool:
        """Whether it is a base model, which continues a plain text to the end of the line."""
        return False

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

    def served(self) -> Served | None:
        """Asks its server what it serves under `id`. None if `id` alone says that."""
        return None

    def identity(self) -> dict[str, Any]:
        return identify(self)

    @property
    def _uses_answer(self) -> bool:
        return type(self).connect is Model.connect


@dataclass(frozen=True, kw_only=True)
class FunctionModel(Model):
    """What `Model.from_function` makes."""

    made_by: ClassVar[str] = "lmact.Model.from_function"
    # The function that is given the messages and returns the reply.
    function: Callable[..., Any]
    # Whether several threads may call the function at once.
    thread_safe: bool = field(default=True, metadata=OPERATIONAL)

    def answer(self, messages: list[Message]) -> Any:
        return self.function(messages)

    @property
    def most_concurrency(self) -> int | None:
        return None if self.thread_safe else 1
