"""Asks a server that the user chose what it serves. No question costs money or needs litellm."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias
from urllib.parse import urlsplit

import httpx

from lmact.errors import LmactError, redact
from lmact.models.api.route import (
    KEY_VARIABLES,
    OLLAMA,
    PLAIN_SERVER,
    chosen_address,
    key_variables,
)
from lmact.models.api.settings import ApiSettings
from lmact.models.base import Served

Kind: TypeAlias = Literal["vllm", "llama.cpp", "ollama", "other"]

_SECONDS_TO_ANSWER = 3.0
# As vLLM, LM Studio, Groq and OpenRouter name it in their lists of models.
_CONTEXT_FIELDS = ("max_model_len", "loaded_context_length", "context_window", "context_length")
# Enough to find the variable with a provider's address. litellm would take seconds to import.
_MAKERS = {"claude": "anthropic", "gemini": "gemini", r"(chat)?gpt-|o\d": "openai"}


class Unanswered(Exception):
    """The server cannot be reached or is busy, so its silence says nothing about it."""


@dataclass(frozen=True, kw_only=True)
class Description:
    kind: Kind = "other"
    # The tokens that it takes in one request, the reply included.
    context: int | None = None
    weights: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Server:
    # With its query.
    address: str = field(repr=False)
    model: str
    headers: dict[str, str] = field(repr=False)
    timeout: float = _SECONDS_TO_ANSWER

    def ask(self, path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        """The JSON answer, which is empty if there is no such endpoint or it refuses."""
        response = self.send(path, body)
        if response.status_code in (429, 502, 503, 504):
            raise Unanswered(f"HTTP {response.status_code}")
        with suppress(ValueError, RecursionError):
            if response.is_success and isinstance(answer := response.json(), dict):
                return answer
        return {}

    def send(self, path: str, body: dict[str, Any] | None = None) -> httpx.Response:
        method, url = "GET" if body is None else "POST", self.url(path)
        # Loading the certificates takes longer than a local server does to answer.
        verify = url.startswith("https")
        try:
            return httpx.request(
                method, url, json=body, headers=self.headers, timeout=self.timeout, verify=verify
            )
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise Unanswered(type(error).__name__) from None

    def url(self, path: str) -> str:
        """A `path` that begins with a slash lies beside the OpenAI-style API, and not in it."""
        base, mark, query = self.address.partition("?")
        base = base.removesuffix("/v1") if path.startswith("/") else f"{base}/"
        return f"{base}{path}{mark}{query}"

    def describe(self) -> Description:
        listed = _entries(self.ask("models"), "data")
        named = [each for each in listed if self._is_ours(each.get("id"))]
        # llama.cpp answers to any name.
        alone = [each for each in listed if len(listed) == 1 and "meta" in each]
        entry = next(iter(named + alone), {})
        context = _first_count(*map(entry.get, _CONTEXT_FIELDS))
        if entry.get("owned_by") == "vllm" or "max_model_len" in entry:
            weights = _texts(root=entry.get("root"), parent=entry.get("parent"))
            return Description(kind="vllm", context=context, weights=weights)
        if "default_generation_settings" in (props := self.ask("/props")) or "meta" in entry:
            meta = _table(entry.get("meta"))
            slot = _table(props.get("default_generation_settings"))
            path = props.get("model_path") or entry.get("id")
            return Description(
                kind="llama.cpp",
                context=_first_count(slot.get("n_ctx"), meta.get("n_ctx")),
                weights=_texts(path=path, size=meta.get("size"), parameters=meta.get("n_params")),
            )
        if "models" in (tags := self.ask("/api/tags")):
            weights = _texts(digest=self._ollama_entry(tags).get("digest"))
            return Description(kind="ollama", context=self.ollama_context(), weights=weights)
        return Description(context=context, weights=_texts(root=entry.get("root")))

    def ollama_context(self) -> int | None:
        """Ollama knows it only while the model is loaded."""
        return _first_count(self._ollama_entry(self.ask("/api/ps")).get("context_length"))

    def _ollama_entry(self, answer: dict[str, Any]) -> dict[str, Any]:
        models = _entries(answer, "models")
        return next((m for m in models if self._is_ours(m.get("name") or m.get("model"))), {})

    def _is_ours(self, name: object) -> bool:
        return str(name).lower() in (self.model.lower(), f"{self.model.lower()}:latest")


def find_served(settings: ApiSettings) -> Served | None:
    """None unless the user chose the address."""
    provider, model = _provider_and_model(settings)
    try:
        address = chosen_address(settings, provider)
    except LmactError:
        # `check` says what is wrong with it.
        return None
    if not address:
        return None
    url, weights = urlsplit(address), {}
    headers = {name: os.environ.get(each, "") for name, each in settings.headers_env.items()}
    # A provider's key is not sent on a guess of the provider.
    is_sure = settings.provider or settings.id.startswith(f"{provider}/")
    variables = key_variables(settings, provider if is_sure else PLAIN_SERVER)
    if key := next(filter(None, (os.environ.get(name, "").strip() for name in variables)), None):
        headers["authorization"] = f"Bearer {key}"
    if provider not in ("anthropic", "gemini"):
        with suppress(Unanswered):
            weights = Server(address, model, headers).describe().weights
    return Served(address=f"{url.scheme}://{url.netloc}", weights=weights)


def _provider_and_model(settings: ApiSettings) -> tuple[str, str]:
    name = settings.id.strip()
    prefix, _, rest = name.partition("/")
    if settings.provider:
        return settings.provider, name.removeprefix(f"{settings.provider}/")
    if rest and (prefix in (*KEY_VARIABLES, *OLLAMA) or not settings.api_base):
        return prefix, rest
    makers = (maker for start, maker in _MAKERS.items() if re.match(start, name))
    return next(makers, PLAIN_SERVER if settings.api_base else ""), name


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _entries(answer: dict[str, Any], key: str) -> list[dict[str, Any]]:
    return list(map(_table, answer[key])) if isinstance(answer.get(key), list) else []


def _first_count(*values: Any) -> int | None:
    return next((value for value in values if isinstance(value, int) and value > 0), None)


def _texts(**values: Any) -> dict[str, str]:
    return {name: redact(str(value)) for name, value in values.items() if value}
