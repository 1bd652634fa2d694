"""The story file: Zork I from its publisher's repository, or a user's own."""

import hashlib
import http.client
import os
import urllib.request
from pathlib import Path

from filelock import FileLock

from lmact.errors import LmactError, redact
from lmact.system import cache_dir, write_atomically

# Release 119, under the MIT licence.
ZORK_URL = (
    "https://raw.githubusercontent.com/historicalsource/zork1/"
    "97b7b3d68c075dd9af7da499c3e9690ada3471fd/COMPILED/zork1.z3"
)
ZORK_SHA256 = "37084966477dff679282de42974b2077156b1bd68fad92a65d4ea94d8eb64d79"
# Twice what a version 3 story can address.
_LARGEST_BYTES = 256 * 1024
_HEADER_BYTES = 64
_SHOWS_TIME = 0b10
_TIMEOUT_SECONDS = 30


def is_zork(content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == ZORK_SHA256


def read_story(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_BYTES + 1)
    except OSError as error:
        raise LmactError(f"Cannot read {path}: {error.strerror}. Check task.story.") from None
    length = 2 * int.from_bytes(content[0x1A:0x1C])
    whole = max(length, _HEADER_BYTES) <= len(content) <= _LARGEST_BYTES
    # Only such a story keeps its score where every interpreter can find it.
    if not whole or content[0] != 3 or content[1] & _SHOWS_TIME:
        raise LmactError(
            f"task.story={path} is not a whole version 3 Z-machine story with a score. "
            "Give a file such as zork1.z3, or leave task.story out to download that."
        )
    return content


def downloaded_zork() -> Path:
    path = cache_dir() / "zork" / "zork1.z3"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not (path.exists() and is_zork(path.read_bytes())):
            write_atomically(path, _download(os.environ.get("LMACT_ZORK_URL") or ZORK_URL))
    return path


def _download(url: str) -> bytes:
    remedy = f"Get {ZORK_URL} another way and give it as task.story=FILE."
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            content: bytes = response.read(_LARGEST_BYTES)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise LmactError(redact(f"Cannot download Zork I ({error}). {remedy}")) from None
    if not is_zork(content):
        raise LmactError(redact(f"What {url} sent does not have Zork I's hash. {remedy}"))
    return content
