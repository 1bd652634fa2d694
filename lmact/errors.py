"""Errors whose message is meant for the user, and the scrubbing of secrets from messages."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any


class LmactError(Exception):
    """Bad input or a missing requirement. The message names the cause and the fix."""


class ImpossibleSetting(LmactError):
    """A combination that cannot exist. Its run is `skipped` and the rest of the sweep goes on."""


_names_a_secret = cache(re.compile(r"(KEY|TOKEN)(_|$)|SECRET|PASSWORD", re.IGNORECASE).search)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+(?=@)")
# The query or fragment of an address, which may lack its scheme, up to any closing punctuation.
_URL_QUERY = re.compile(
    r"""(://[^\s?#]{1,2000}(?=[?#])|[\w/\]](?=\?[\w.%-]+=))([?#](?:\S*[^\s'".,;:)])?)"""
)
_QUERY_VALUE = re.compile(r"([?&#])([\w.%-]*=(?!=|$))?[^&#]+")
_SHORTEST_SECRET = 8
_ADDRESS_VARIABLES = ("_API_BASE", "_BASE_URL")
# An address's host, and its path.
_ADDRESS = re.compile(r"\s*(?:\w+:/+)?(?:[^/@]*@)?(\[.*?\]|[^/:?#]*)[^/?#]*([^?#]*)")
# An address as it is given on a command line, in a file or in a shell.
_SET_ADDRESS = re.compile(
    r"""(?i)((?:api_base|base_url)(?:=|['"]?: )['"]?(?:\w+://)?+[^\s/'"$]+)(/[^\s?#'",]*)"""
)
# Any other part of the path to a model's server may be a token.
_PUBLIC_PART = re.compile(
    r"v\d(alpha|beta)?\d?\.?|api|openai|chat|completions|messages|models|deployments|\*\*\*|"
)
# The addresses of this process's model servers.
_addresses: set[str] = set()


def redact(text: str, *secrets: str) -> str:
    """Hides `secrets`, the environment's keys, an address's credentials and query values, and the
    path to a model's server."""
    return _redactor(*secrets)(text)


def _redactor(*secrets: str) -> Callable[[str], str]:
    """Reads the environment once, which takes far longer than redacting a short text."""
    known = [os.environ[name] for name in os.environ if _names_a_secret(name)]
    longest_first = sorted({each.strip() for each in (*secrets, *known)}, key=len, reverse=True)
    hidden = [each for each in longest_first if len(each) >= _SHORTEST_SECRET]
    from_environment = addresses_in_environment()

    def redacted(text: str) -> str:
        for address in sorted({*_addresses, *from_environment}, key=len, reverse=True):
            text = _without_path(text, address)
        for secret in hidden:
            text = text.replace(secret, "***")
        text = _SET_ADDRESS.sub(lambda address: address[1] + _masked(address[2]), text)
        if "?" in text or "#" in text:
            text = _URL_QUERY.sub(lambda url: url[1] + _QUERY_VALUE.sub(r"\1\2***", url[2]), text)
        return _URL_CREDENTIALS.sub("***", text)

    return redacted


def hide_path(address: str) -> None:
    """Has `redact` hide the path of a model server's address from now on.

    A token there looks like any other word, and the paths of other addresses must stay readable.
    """
    if secret_parts(address):
        _addresses.add(address)


def addresses_in_environment() -> list[str]:
    return [os.environ[name] for name in os.environ if name.endswith(_ADDRESS_VARIABLES)]


def secret_parts(address: str) -> list[str]:
    """The parts of an address's path that may be a token."""
    return [part for part in _split(address)[1].split("/") if not _PUBLIC_PART.fullmatch(part)]


def _split(address: str) -> tuple[str, str]:
    found = _ADDRESS.match(address)
    return (found[1], found[2].rstrip()) if found else ("", "")


def _masked(path: str) -> str:
    return "/".join(part if _PUBLIC_PART.fullmatch(part) else "***" for part in path.split("/"))


def _without_path(text: str, address: str) -> str:
    if not (parts := secret_parts(address)):
        return text
    host, path = _split(address)
    path = path[: path.rindex(parts[-1])] + parts[-1]
    pattern = rf"((?i:{re.escape(host)})(?::\w*)?){re.escape(path)}(?![\w-])"
    return re.sub(pattern, lambda found: found[1] + _masked(path), text)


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
    redacted = _redactor()

    def walk(node: Any) -> Any:
        if isinstance(node, dict):
            if isinstance(address := node.get("api_base"), str):
                hide_path(address)
            return {key: walk(item) for key, item in node.items()}
        if isinstance(node, list | tuple):
            return [walk(item) for item in node]
        return redacted(node) if isinstance(node, str) else node

    return walk(value)


@contextmanager
def redacting_logs() -> Iterator[None]:
    """Hydra's log files, if asked for, would also hold what libraries say, such as addresses."""

    def make_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = before(*args, **kwargs)
        with suppress(TypeError, ValueError):
            if (safe := redact(text := record.getMessage())) != text:
                record.msg, record.args = safe, ()
        return record

    before = logging.getLogRecordFactory()
    logging.setLogRecordFactory(make_record)
    try:
        yield
    finally:
        logging.setLogRecordFactory(before)
