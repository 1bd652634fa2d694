"""The arguments of a call, and the check that litellm sends each of them as it is given."""

import json
import re
from collections.abc import Iterator
from typing import Any, get_args

from lmact.errors import LmactError
from lmact.models.api.faults import quote
from lmact.models.api.litellm_internals import (
    capture_request,
    own_parameters,
    provider_parameters,
)
from lmact.models.api.route import KEY_VARIABLES, PLACEHOLDER_KEY, PLAIN_SERVER, Route
from lmact.models.api.settings import ApiSettings, Effort, nested_names

# These say where a request goes, and are no part of its body.
_ADDRESSING = {"api_version", "aws_region_name", "vertex_location", "vertex_project"}
# These have a setting of their own, or would change what one attempt is or may cost.
_RESERVED = {
    *("model", "messages", "contents", "stream", "n", "candidateCount", "best_of", "timeout"),
    *("temperature", "reasoning_effort", "max_tokens", "max_completion_tokens"),
    *("max_output_tokens", "maxOutputTokens", "base_url", "max_retries", "cached_content"),
    *("drop_params", "additional_drop_params", "prompt_cache_options", "cache_control"),
    *("tools", "web_search_options", "truncate_prompt_tokens"),
}
_REPRICING = {"service_tier", "speed", "inference_geo"}
_CONSTRAINTS = {"grammar", "structured_outputs", "response_format", "json_schema", "stop"}
_DETAILS = {"gemini": ("low", "medium", "high"), "claude": ()}


def call_arguments(settings: ApiSettings, route: Route) -> dict[str, Any]:
    """Everything but the prompt and the key."""
    arguments: dict[str, Any] = {
        "model": route.litellm_id,
        "api_base": route.api_base,
        "max_retries": 0,
        "num_retries": 0,
        "drop_params": False,
    }
    if route.caching == "breakpoints":
        # Or the provider would charge for writing each prompt's tail, which is never read again.
        arguments["prompt_cache_options"] = {"mode": "explicit"}
    headers = route.headers()
    if settings.service_tier and route.provider == "gemini":
        # How long Google may keep the request in its queue.
        headers = {"X-Server-Timeout": f"{settings.timeout + settings.queue_seconds:.0f}"} | headers
    if headers:
        arguments["extra_headers"] = headers
    if route.api_version and route.provider.startswith("azure"):
        arguments["api_version"] = route.api_version
    return arguments | _sampling(settings, route) | settings.extra


def check_parameters(settings: ApiSettings, route: Route) -> None:
    _check_names(settings)
    if settings.transcript:
        _check_transcript(settings, route)
    if settings.decoding == "legal":
        _check_legal_decoding(settings, route)
    if settings.caching == "implicit" and route.family != "gemini":
        raise LmactError(
            f"model.caching=implicit is for Gemini, and not for {route.model}. Use true or false."
        )
    details = _DETAILS.get(route.family, ("low", "high"))
    if settings.image_detail and settings.image_detail not in details:
        raise LmactError(
            f"{route.model} does not take model.image_detail={settings.image_detail}. "
            f"Use {' or '.join([*details, 'null'])}."
        )
    if settings.max_tokens > (most := route.facts.get("max_output_tokens") or settings.max_tokens):
        raise LmactError(f"{route.model} writes at most {most} tokens. Lower model.max_tokens.")
    chosen = _sampling(settings, route) | settings.extra
    for name in _ADDRESSING:
        chosen.pop(name, None)
    sent = _as_sent(route, chosen)
    for name, value in chosen.items():
        key = f"model.extra.{name}" if name in settings.extra else f"model.{name}"
        fix = "Leave it out" if name in settings.extra else f"Choose another value, or {key}=null"
        if isinstance(sent, str) and name.startswith("max_") and name not in settings.extra:
            continue
        without = _as_sent(route, {other: chosen[other] for other in chosen if other != name})
        if isinstance(sent, str):
            if without == sent:
                continue
            raise LmactError(f"{route.model} does not take {key}={value}. {fix}. ({sent})")
        if isinstance(without, str):
            continue
        if not _arrives(name, value, sent, without):
            raise LmactError(
                f"litellm would drop or change {key}={value} for {route.model}. {fix}."
            )
    if isinstance(sent, str):
        raise LmactError(f"litellm cannot call {route.model}. Check the model's settings. ({sent})")


def _sampling(settings: ApiSettings, route: Route) -> dict[str, Any]:
    # Azure's reasoning models refuse `max_tokens`, and a deployment's name hides the model from
    # litellm. Every model there takes the newer name, from this version of the API on.
    version = str(settings.extra.get("api_version") or route.api_version or "latest")
    renamed = route.provider == "azure" and version >= "2024-09"
    chosen = {
        "max_completion_tokens" if renamed else "max_tokens": settings.max_tokens,
        "temperature": settings.temperature,
        "reasoning_effort": settings.reasoning_effort,
        "service_tier": settings.service_tier,
    }
    return {name: value for name, value in chosen.items() if value is not None}


def _check_names(settings: ApiSettings) -> None:
    own = own_parameters() - _ADDRESSING
    nested = set(nested_names(settings.extra))
    taken = {"service_tier"} if settings.service_tier else set()
    taken |= _CONSTRAINTS if settings.decoding == "legal" else set()
    if reserved := (nested & (_RESERVED | taken)) | (settings.extra.keys() & own):
        raise LmactError(
            f"model.extra cannot hold '{min(reserved)}': it has a setting of its own, or it "
            "changes how requests are made. Leave it out."
        )
    if (repricing := nested & _REPRICING) and settings.prices.input is None:
        flex = " For flex, set model.service_tier=flex instead."
        raise LmactError(
            f"'{min(repricing)}' in model.extra changes the price. Give the prices that apply in "
            f"model.prices.{flex if 'service_tier' in repricing else ''}"
        )


def _check_legal_decoding(settings: ApiSettings, route: Route) -> None:
    if route.provider != PLAIN_SERVER or route.is_ollama:
        raise LmactError(
            "model.decoding=legal needs a server that takes a grammar, as llama.cpp and vLLM do. "
            "Use model=vllm, with the server's address as model.api_base, or model=hf."
        )


def _check_transcript(settings: ApiSettings, route: Route) -> None:
    if route.provider != PLAIN_SERVER:
        raise LmactError(
            "model.transcript=true needs an OpenAI-style completions endpoint. "
            "Use model=vllm, with the server's address as model.api_base."
        )
    unfit = {"stop", "prompt", "echo", "suffix", "chat_template_kwargs"}
    keys = [f"extra.{name}" for name in sorted(unfit.intersection(nested_names(settings.extra)))]
    if keys := keys + ["reasoning_effort"] * bool(settings.reasoning_effort):
        raise LmactError(
            f"model.{keys[0]} does not go with model.transcript=true, where a reply is the rest "
            "of one line. Leave it out."
        )


def _arrives(name: str, value: Any, sent: dict[str, Any], without: dict[str, Any]) -> bool:
    before = list(_leaves(without))
    added = [leaf for path, leaf in _leaves(sent) if (path, leaf) not in before]
    if name == "reasoning_effort":
        # It may go as a budget of tokens, but not as another level.
        levels = [leaf for leaf in added if leaf in get_args(Effort)]
        return value in levels if levels else bool(added)
    if isinstance(value, int | float):
        # litellm fills in some defaults, so the value may have been there already.
        return value in added or any(
            leaf == value and "token" in path.lower() for path, leaf in before
        )
    return bool(added)


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, f"{path}/{key}")
    else:
        yield path, value


def _as_sent(route: Route, parameters: dict[str, Any]) -> dict[str, Any] | str:
    """What litellm would make of these parameters, or its reason for refusing. Sends nothing."""
    try:
        if route.provider not in KEY_VARIABLES:
            # Writing a request could make other providers log in, so only their mapping is asked.
            return provider_parameters(route.provider, route.model, parameters)
        nowhere = {"api_base": "http://nowhere.invalid/v1", "api_key": PLACEHOLDER_KEY}
        call = {"model": route.litellm_id, "max_retries": 0, "drop_params": False}
        return dict(json.loads(capture_request(call | nowhere | parameters).content))
    except Exception as error:
        # The rest of litellm's message advises dropping the parameter.
        return quote(re.split(r"\s*To drop", str(error))[0])
