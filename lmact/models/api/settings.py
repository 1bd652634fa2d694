"""The config keys of a model behind an API."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeAlias

from annotated_types import Ge, Gt, Lt

from lmact.errors import LmactError
from lmact.identity import OPERATIONAL
from lmact.models.base import Model

Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Price: TypeAlias = Annotated[float, Ge(0), Lt(1e6)]

_SECRET_NAME = re.compile(r"(key|_token|headers)$|secret|password|credential|access_key", re.I)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The most that one request may hold. None is no limit, or for `context` litellm's figure."""

    context: Annotated[int, Gt(0)] | None = None
    images: Annotated[int, Ge(0)] | None = None
    request_bytes: Annotated[int, Gt(0)] | None = None


@dataclass(frozen=True, kw_only=True)
class Prices:
    """Dollars per million tokens. Each one that is given replaces litellm's, in every tier."""

    input: Price | None = None
    output: Price | None = None
    cache_read: Price | None = None
    cache_write: Price | None = None
    # Per hour as well.
    cache_storage: Price | None = None


@dataclass(frozen=True, kw_only=True)
class ApiSettings(Model):
    # litellm's name for the provider. With it, `id` is the server's own name for the model.
    provider: str | None = None
    reasoning_effort: Effort | None = None
    image_detail: Literal["low", "medium", "high"] | None = None
    # More arguments for litellm, such as top_p or seed.
    extra: dict[str, Any] = field(default_factory=dict)
    api_base: str | None = field(default=None, metadata=OPERATIONAL)
    # The name of the variable that holds the key. Settings are stored, so none holds the key.
    api_key_env: str | None = field(default=None, metadata=OPERATIONAL)
    # Seconds for one attempt.
    timeout: Annotated[float, Gt(0), Lt(1e6)] = field(default=600.0, metadata=OPERATIONAL)
    caching: bool = field(default=True, metadata=OPERATIONAL)
    # None asks litellm, and takes a model that it does not know to see images.
    vision: bool | None = field(default=None, metadata=OPERATIONAL)
    limits: Limits = field(default=Limits(), metadata=OPERATIONAL)
    prices: Prices = field(default=Prices(), metadata=OPERATIONAL)

    def __post_init__(self) -> None:
        # Checked this early so that a pasted key is never stored. The messages do not repeat it.
        variable = self.api_key_env
        if (
            variable
            and variable not in os.environ
            and not re.fullmatch(r"[A-Z_][A-Z\d_]*", variable)
        ):
            raise LmactError(
                "model.api_key_env takes the name of an environment variable, not the key: "
                "run `export MY_API_KEY=...` and set model.api_key_env=MY_API_KEY."
            )
        for name in nested_names(self.extra):
            if _SECRET_NAME.search(name):
                raise LmactError(
                    f"model.extra cannot hold '{name}', because settings are stored with the "
                    "results. Put the key in an environment variable named by model.api_key_env."
                )


def nested_names(parameters: Mapping[str, Any]) -> Iterator[str]:
    for name, value in parameters.items():
        yield str(name)
        if isinstance(value, Mapping):
            yield from nested_names(value)
