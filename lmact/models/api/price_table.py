"""litellm's table of models and prices: the copy installed with it, or a newer one."""

import datetime
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import httpx

from lmact.errors import LmactError, redact
from lmact.models.api import litellm_internals
from lmact.system import cache_dir, write_atomically

FORMAT_VERSION = 1
_MOST_BYTES = 100_000_000
# What a newer table may change of a model that litellm knows. The rest steers litellm's requests.
_DATED = ("cost", "pricing", "deprecation", "successor")
# Models that came out after the installed table, and the entry that stands in until a table lists
# them. Their prices and limits are the same: platform.claude.com/docs/en/about-claude/pricing
_LISTED_AS = {"claude-sonnet-5-6": "claude-sonnet-5-5", "claude-opus-5-6": "claude-opus-5-5"}


def today() -> datetime.date:
    return datetime.datetime.now(datetime.UTC).date()


@dataclass(frozen=True)
class PriceTable:
    date: datetime.date
    # Empty for the installed table.
    newer: dict[str, dict[str, Any]]

    def facts(self, name: str) -> dict[str, Any]:
        """A model's entry, or an empty one."""
        # The table is read directly because `get_model_info` asks some servers over the network.
        listed = litellm_internals.load_litellm().model_cost
        if name in _LISTED_AS:
            # litellm's own requests go by it too.
            listed.setdefault(name, listed[_LISTED_AS[name]])
        installed = dict(listed.get(name, {}))
        if name not in self.newer:
            return installed
        kept = {key: value for key, value in installed.items() if not _is_dated(key)}
        return self.newer[name] | kept


def current_table() -> PriceTable:
    path = _stored_path()
    return _read_table(path, path.stat().st_mtime_ns if path.exists() else None)


def update_table(source: str | None) -> PriceTable:
    """Stores the table at an address or in a file, by default the one that litellm publishes."""
    source = source or litellm_internals.price_table_address()
    try:
        if source.startswith(("http://", "https://")):
            date, content = today(), _download(source)
        else:
            path = Path(source).expanduser()
            date = datetime.datetime.fromtimestamp(path.stat().st_mtime, datetime.UTC).date()
            with path.open("rb") as file:
                content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise ValueError(f"it has more than {_MOST_BYTES:,} bytes")
        models = _checked(json.loads(content))
    except (OSError, httpx.HTTPError, httpx.InvalidURL, ValueError, RecursionError) as error:
        cause = str(error).partition("\n")[0]
        raise LmactError(
            redact(f"Cannot take prices from {source} ({cause}). ")
            + "Give the address or a copy of litellm's model_prices_and_context_window.json."
        ) from None
    if date < litellm_internals.BUNDLED_PRICES_DATE:
        raise LmactError(f"{source} is from {date}, and so older than the installed prices.")
    document = {"format_version": FORMAT_VERSION, "date": str(date), "models": models}
    write_atomically(_stored_path(), json.dumps(document))
    return current_table()


def _stored_path() -> Path:
    return cache_dir() / "prices.json"


@cache
def _read_table(path: Path, modified: int | None) -> PriceTable:
    installed = PriceTable(litellm_internals.BUNDLED_PRICES_DATE, {})
    if modified is None:
        return installed
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise ValueError("a newer lmact wrote it")
        table = PriceTable(datetime.date.fromisoformat(stored["date"]), dict(stored["models"]))
    except (ValueError, KeyError, TypeError) as error:
        raise LmactError(f"Cannot read {path} ({error}). Run: lmact prices --update") from None
    return table if table.date >= installed.date else installed


def _download(address: str) -> bytes:
    content = bytearray()
    with httpx.stream("GET", address, follow_redirects=True, timeout=60) as response:
        for chunk in response.raise_for_status().iter_bytes():
            content += chunk
            if len(content) > _MOST_BYTES:
                break
    return bytes(content)


def _checked(table: Any) -> dict[str, dict[str, Any]]:
    """The entries that have prices, with aliases filled in."""
    rows = table.items() if isinstance(table, dict) else ()
    entries = {name: entry for name, entry in rows if isinstance(entry, dict)}
    models = {}
    for name, own in entries.items():
        entry = entries.get(str(own.get("alias_of")), {}) | own
        for key, price in entry.items():
            is_price = "cost_per_token" in key or "input_token_cost" in key
            if is_price and not (isinstance(price, int | float) and 0 <= price < 1e6):
                raise ValueError(f"{key} of {name} is {price!r}")
        if "input_cost_per_token" in entry or "tiered_pricing" in entry:
            models[name] = entry
    if not models:
        raise ValueError("it lists no model with a price")
    return models


def _is_dated(key: str) -> bool:
    return any(word in key for word in _DATED)
