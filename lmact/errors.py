"""Errors whose message is meant for the user, and the scrubbing of secrets from messages."""

import os
import re
from typing import Any


class LmactError(Exception):
    """Bad input or a missing requirement. The message names the cause and the fix."""


class ImpossibleSetting(LmactError):
    """A combination that cannot exist. Its run is `skipped` and the rest of the sweep goes on."""


_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN)(_|$)|SECRET|PASSWORD", re.IGNORECASE)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+(?=@)")
# The query or fragment of an address, which may lack its scheme, up to any closing punctuation.
_URL_QUERY = re.compile(
    r"""(://[^\s?#]{1,2000}(?=[?#])|[\w/\]](?=\?[\w.%-]+=))([?#](?:\S*[^\s'".,;:)])?)"""
)
_QUERY_VALUE = re.compile(r"([?&#])([\w.%-]*=(?!=|$))?[^&#]+")
_SHORTEST_SECRET = 8


def redact(text: str, *secrets: str) -> str:
    """Hides `secrets`, the environment's keys, and an address's credentials and query values."""
    known = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    for secret in sorted({*secrets, *known}, key=len, reverse=True):
        if len(secret.strip()) >= _SHORTEST_SECRET:
            text = text.replace(secret.strip(), "***")
    text = _URL_QUERY.sub(lambda url: url[1] + _QUERY_VALUE.sub(r"\1\2***", url[2]), text)
    return _URL_CREDENTIALS.sub("***", text)


def excerpt(text: str, longest: int) -> str:
    """The start of a provider's or a model's text, on one line and without control characters."""
    words = " ".join(text[: 10 * longest].split())
    shown = "".join(character if character.isprintable() else "?" for character in words[:longest])
    return shown + "..." * (len(words) > longest)


def missing_extra(what: str, extra: str) -> LmactError:
    return LmactError(
        f"{what} needs the optional '{extra}' extra. "
        f'Install it from the lmact checkout with: pip install ".[{extra}]"'
    )


def redact_tree(value: Any) -> Any:
    """`redact` for every text in JSON data."""
    if isinstance(value, dict):
        return {key: redact_tree(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_tree(item) for item in value]
    return redact(value) if isinstance(value, str) else value
