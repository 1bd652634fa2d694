"""Where a model's requests go, with which key, and what litellm knows about the model."""

import difflib
import os
import re
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias
from urllib.parse import parse_qsl, unquote, urlsplit

from lmact.errors import LmactError, addresses_in_environment, hide_path, secret_parts
from lmact.models.api.litellm_internals import load_litellm
from lmact.models.api.price_table import current_table
from lmact.models.api.settings import ApiSettings

Family: TypeAlias = Literal["openai", "claude", "gemini", "other"]
# Marks on blocks (Anthropic's or OpenAI's), a named cache (Gemini), or the server's own doing.
Caching: TypeAlias = Literal["cache_control", "breakpoints", "named", "automatic", "none"]

PLACEHOLDER_KEY = "no-key"
# litellm's name for a plain OpenAI-style server.
PLAIN_SERVER = "hosted_vllm"
# The providers whose wire format lmact knows, and the variables that hold their keys.
KEY_VARIABLES = {
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    PLAIN_SERVER: ("HOSTED_VLLM_API_KEY",),
}
OLLAMA = ("ollama", "ollama_chat")
_DEFAULT_ADDRESSES = {PLAIN_SERVER: "localhost:8000", "ollama": "localhost:11434"}
_ADDRESS_VARIABLES = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "anthropic": ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
}
_OPENAI_STYLE = (
    "openai",
    "openai_like",
    "custom_openai",
    "litellm_proxy",
    "lm_studio",
    "llamafile",
)
_CLOUD_LOGINS = ("bedrock", "sagemaker", "vertex_ai")
_CLAUDE_HOSTS = ("anthropic", "azure_ai", "bedrock", "openrouter", "vertex_ai")
_ENDPOINT = re.compile(r"/((chat/)?completions|messages|models(/[^/]+:generateContent)?)$")


@dataclass(frozen=True, kw_only=True)
class Route:
    provider: str
    model: str
    # Without its query, which is added to each request after the whole path.
    api_base: str | None
    query: str = field(repr=False)
    key_variables: tuple[str, ...]
    header_variables: dict[str, str]
    # The model's entry in litellm's table, empty if it has none.
    facts: dict[str, Any]
    is_ollama: bool = False

    @property
    def is_own_server(self) -> bool:
        """Whether it is an OpenAI-style server of open weights, whose defaults are not known."""
        unlisted = self.provider in _OPENAI_STYLE and self.family == "other" and not self.facts
        return self.provider == PLAIN_SERVER or bool(unlisted and self.api_base)

    @property
    def is_openai(self) -> bool:
        """Whether it is one of OpenAI's models, on OpenAI's own API."""
        return self.provider == self.family == "openai"

    @property
    def litellm_id(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def family(self) -> Family:
        if "claude" in self.model or self.provider == "anthropic":
            return "claude"
        if "gemini" in self.model or self.provider == "gemini":
            return "gemini"
        return "openai" if self.provider in ("openai", "azure") and self.facts else "other"

    @property
    def caching(self) -> Caching:
        if self.family == "claude" and self.provider in _CLAUDE_HOSTS:
            takes_marks = not self.facts or self.facts.get("supports_prompt_caching")
            return "cache_control" if takes_marks else "none"
        if self.provider == "gemini":
            # From Gemini 4 on there is only the implicit cache.
            return "named" if gemini_generation(self.model) < 4 else "automatic"
        if self.family == "openai" and self.facts.get("supports_prompt_cache_breakpoint"):
            return "breakpoints"
        # Gemini's other hosts promise no reuse, and a write that has a price needs a mark.
        if self.family == "gemini" or self.facts.get("cache_creation_input_token_cost"):
            return "none"
        return "automatic" if self.facts.get("cache_read_input_token_cost") else "none"

    @property
    def is_gemini_2(self) -> bool:
        return gemini_generation(self.model) == 2

    @property
    def smallest_cache(self) -> int:
        # Google publishes none for Flash-Lite. A refusal to make a cache names the true minimum.
        return int(self.facts.get("prompt_cache_min_tokens", 1024))

    @property
    def api_version(self) -> str | None:
        return dict(parse_qsl(self.query)).get("api-version")

    def headers(self) -> dict[str, str]:
        headers = {}
        for header, variable in self.header_variables.items():
            headers[header] = os.environ.get(variable, "").strip()
            if not re.fullmatch(r"[ -~]+", headers[header]):
                raise LmactError(
                    f"{variable} is not set, or holds what no header can. Set it again."
                )
        return headers

    def secrets(self) -> list[str]:
        """What a server must not get into a message by repeating it."""
        variables = (*self.key_variables, *self.header_variables.values())
        values = [os.environ.get(variable, "").strip() for variable in variables]
        # A header such as "Bearer abc" may come back without its first word.
        values += [value.rpartition(" ")[2] for value in values]
        for pair in self.query.split("&"):
            value = pair.split("=", 1)[-1]
            values += [value, unquote(value), unquote(value.replace("+", " "))]
        # An address may also name the model, as Azure's do.
        addresses = (self.api_base or "", *addresses_in_environment())
        parts = (part for each in addresses for part in secret_parts(each))
        values += [
            form for part in parts if part not in self.model for form in (part, unquote(part))
        ]
        return list(filter(None, values))

    def key(self) -> str | None:
        """The key to send, or None where litellm finds the credentials itself."""
        for variable in self.key_variables:
            if key := os.environ.get(variable, "").strip():
                if not re.fullmatch(r"[!-~]+", key):
                    raise LmactError(
                        f"{variable} holds a space or a character that no key has. Copy it again."
                    )
                return key
        missing = self.key_variables[:1] or self._missing_for_litellm()
        if not missing:
            return None
        if self.api_base:
            return PLACEHOLDER_KEY
        exports = " and ".join(f"`export {variable}=...`" for variable in missing)
        raise LmactError(f"{self.model} needs an API key: run {exports}.")

    def _missing_for_litellm(self) -> tuple[str, ...]:
        if self.provider.startswith(_CLOUD_LOGINS):
            return ()
        found = load_litellm().validate_environment(self.litellm_id, api_base=self.api_base)
        return tuple(name for name in found["missing_keys"] if not name.endswith("_VERSION"))


def find_route(settings: ApiSettings) -> Route:
    provider, model = _provider_and_model(settings)
    # Gemini's caches must be made where its requests go. For the others, litellm reads the
    # variable with the address itself.
    is_ours = settings.api_base or provider in (PLAIN_SERVER, "gemini", *OLLAMA)
    base, _, query = (chosen_address(settings, provider) if is_ours else "").partition("?")
    variables = key_variables(settings, provider)
    if is_ollama := provider in OLLAMA:
        provider = PLAIN_SERVER
    return Route(
        provider=provider,
        model=model,
        api_base=base or None,
        query=query,
        key_variables=variables,
        header_variables=settings.headers_env,
        facts=_facts(provider, model),
        is_ollama=is_ollama,
    )


def chosen_address(settings: ApiSettings, provider: str) -> str:
    """From `api_base` or the provider's variable. Empty for a provider at its own address."""
    name = "ollama" if provider in OLLAMA else provider
    variables = _ADDRESS_VARIABLES.get(name, (f"{name.upper()}_API_BASE",))
    given = (settings.api_base, *map(os.environ.get, variables), _DEFAULT_ADDRESSES.get(name))
    if not (address := next((each.strip() for each in given if each and each.strip()), "")):
        return ""
    if provider in OLLAMA:
        provider, address = PLAIN_SERVER, re.sub(r"/api(/chat|/generate)?/*(?=\?|$)", "", address)
    return normalise_address(address, provider)


def key_variables(settings: ApiSettings, provider: str) -> tuple[str, ...]:
    if settings.api_key_env:
        return (settings.api_key_env,)
    return ("OLLAMA_API_KEY",) if provider in OLLAMA else KEY_VARIABLES.get(provider, ())


def gemini_generation(model: str) -> int:
    """0 for any other model, and for a name such as gemini-flash-latest."""
    return int(found[1]) if (found := re.search(r"gemini-(\d)\b", model)) else 0


def normalise_address(typed: str, provider: str) -> str:
    """Takes an address with or without its scheme, its version or its endpoint."""
    hide_path(address := typed.strip())
    if "://" not in address:
        local = re.match(r"(localhost|[\d.]+|[^/.]+|[^/]+:\d+)([/?]|$)", address)
        address = f"{'http' if local else 'https'}://{address}"
    try:
        url = urlsplit(address)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", address):
        raise LmactError(
            "model.api_base is not a web address. Give one such as http://localhost:8000/v1."
        )
    if url.username or url.password:
        raise LmactError(
            "model.api_base cannot hold a user name or password. Put the server's key in a "
            "variable, and name that with model.api_key_env=NAME."
        )
    path = url.path.rstrip("/")
    if provider in KEY_VARIABLES:
        path, endpoints = _ENDPOINT.subn("", path)
        if provider == "anthropic":
            path = path.removesuffix("/v1")
        elif provider == "gemini":
            path = "/v1beta" if path in ("", "/v1") else path
        elif not path and not endpoints:
            path = "/v1"
    return url._replace(path=path, fragment="").geturl()


def _provider_and_model(settings: ApiSettings) -> tuple[str, str]:
    litellm = load_litellm()
    name = settings.id.strip()
    if not name:
        raise LmactError("model.id is empty. Name the model, as in model.id=provider/model.")
    if settings.provider:
        if settings.provider not in litellm.provider_list:
            raise LmactError(
                f"litellm has no provider '{settings.provider}'. For a server with an "
                f"OpenAI-style API, set model.provider={PLAIN_SERVER}."
            )
        return settings.provider, name.removeprefix(f"{settings.provider}/")
    prefix, _, rest = name.partition("/")
    if rest and prefix in litellm.provider_list:
        return prefix, rest
    # litellm takes a bare Gemini id for Vertex AI, which needs a cloud login and not a key.
    if current_table().facts(f"gemini/{name}"):
        return "gemini", name
    try:
        model, provider, _, _ = litellm.get_llm_provider(name)
    except litellm.BadRequestError:
        if settings.api_base:
            return PLAIN_SERVER, name
        close = difflib.get_close_matches(name, list(litellm.model_cost), n=3, cutoff=0.8)
        raise LmactError(
            f"litellm does not know who serves '{name}'. "
            + (f"Did you mean {' or '.join(close)}? " if close else "")
            + "Write model.id as provider/model, or give your own server as model.api_base."
        ) from None
    return provider, model


def _facts(provider: str, model: str) -> dict[str, Any]:
    table = current_table()
    if facts := table.facts(f"{provider}/{model}"):
        return facts
    facts = table.facts(model)
    return facts if facts.get("litellm_provider", "").startswith(provider) else {}
