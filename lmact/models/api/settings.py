"""The config keys of a model behind an API."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeAlias

from annotated_types import Ge, Gt, Lt

from lmact.errors import LmactError, hide_path
from lmact.identity import OPERATIONAL
from lmact.models.base import Model

Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

# Google aims at 1 to 15 minutes.
_USUAL_FLEX_WAIT, _LONGEST_FLEX_WAIT = 300.0, 900.0
_SECRET_NAME = re.compile(r"(key|_token|headers)$|secret|password|credential|access_key", re.I)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The most that one request may hold. None is no limit, or for `context` litellm's figure."""

    # The model's context in tokens, by default litellm's figure.
    context: Annotated[int, Gt(0)] | None = None
    # The most images in one request.
    images: Annotated[int, Ge(0)] | None = None
    # The most bytes in one request.
    request_bytes: Annotated[int, Gt(0)] | None = None


@dataclass(frozen=True, kw_only=True)
class ApiSettings(Model):
    # litellm's name for the provider. With it, `id` is the server's own name for the model.
    provider: str | None = None
    # How long a reasoning model thinks. None leaves it to the provider.
    reasoning_effort: Effort | None = None
    # The detail at which images are read, which decides their tokens. Only Gemini has `medium`.
    image_detail: Literal["low", "medium", "high"] | None = None
    # Further arguments for litellm, such as top_p or seed. For Ollama they are its options.
    extra: dict[str, Any] = field(default_factory=dict)
    # Whether a base model is sent a plain transcript, through the server's completions endpoint.
    transcript: bool = False
    # `legal` has llama.cpp or vLLM hold the reply to a grammar of the legal actions.
    decoding: Literal["free", "legal"] = "free"
    # `flex` is cheaper and slower. None is the provider's default.
    service_tier: Literal["flex"] | None = field(default=None, metadata=OPERATIONAL)
    # The server's address, with or without its scheme, its `/v1`, its endpoint or a query.
    api_base: str | None = field(default=None, metadata=OPERATIONAL)
    # The name of the variable that holds the key. Settings are stored, so none holds the key.
    api_key_env: str | None = field(default=None, metadata=OPERATIONAL)
    # For each further header, the name of the variable that holds its value.
    headers_env: dict[str, str] = field(default_factory=dict, metadata=OPERATIONAL)
    # Whether a count of input tokens that shows a cut prompt stops the run.
    detect_truncation: bool = field(default=True, metadata=OPERATIONAL)
    # The most seconds that one attempt may take.
    timeout: Annotated[float, Gt(0), Lt(1e6)] = field(default=600.0, metadata=OPERATIONAL)
    # Whether prompts are cached. On Gemini, true makes named caches, `implicit` leaves it to
    # Google's own cache, and `auto` uses whichever is cheaper. Elsewhere `auto` is true.
    caching: bool | Literal["auto", "implicit"] = field(default="auto", metadata=OPERATIONAL)
    # Whether the model takes images. None asks litellm, and means yes for a model that it lacks.
    vision: bool | None = field(default=None, metadata=OPERATIONAL)
    # A setting whose prompts would pass one of these limits is skipped.
    limits: Limits = field(default=Limits(), metadata=OPERATIONAL)

    def __post_init__(self) -> None:
        hide_path(self.api_base or "")
        # Checked this early so that a pasted key is never stored. The messages do not repeat it.
        for key, variable in self.variables.items():
            if variable not in os.environ and not re.fullmatch(r"[A-Z_][A-Z\d_]*", variable):
                raise LmactError(
                    f"{key} takes the name of an environment variable, not its value: "
                    f"run `export MY_SECRET=...` and set {key}=MY_SECRET."
                )
        for name in nested_names(self.extra):
            if _SECRET_NAME.search(name):
                raise LmactError(
                    f"model.extra cannot hold '{name}', because settings are stored with the "
                    "results. Put the key in an environment variable, and name that with "
                    "model.api_key_env or model.headers_env."
                )

    @property
    def queue_seconds(self) -> float:
        """How long the provider may keep a request waiting, on top of `timeout`."""
        return _LONGEST_FLEX_WAIT if self.service_tier else 0.0

    @property
    def seconds_per_request(self) -> float:
        return _USUAL_FLEX_WAIT if self.service_tier else super().seconds_per_request

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that hold its secrets, by the setting that names each."""
        if not all(re.fullmatch(r"[\w-]+", header, re.ASCII) for header in self.headers_env):
            raise LmactError("Name each header and its variable: model.headers_env.X-Team=MY_TEAM")
        named = {f"model.headers_env.{header}": name for header, name in self.headers_env.items()}
        return named | ({"model.api_key_env": self.api_key_env} if self.api_key_env else {})


def nested_names(parameters: Mapping[str, Any]) -> Iterator[str]:
    for name, value in parameters.items():
        yield str(name)
        if isinstance(value, Mapping):
            yield from nested_names(value)
