"""Reads a user's text file, whichever program saved it."""

import math
import re
import unicodedata
from pathlib import Path

from lmact.errors import LmactError

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_MOST_STRAY_ZEROS = 10
_DOCUMENTS = (b"PK\3\4", b"%PDF", b"{\\rtf")
# UTF-8's accents, punctuation and byte order mark, which Windows-1252 would garble.
_UTF_8_SIGNS = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80|\xef\xbb\xbf")
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")


def tidy(text: str) -> str:
    """One line with single spaces, and without control or invisible characters."""
    text = " ".join(text.split())
    if not text.isprintable():
        text = _COLOUR_CODE.sub("", text)
        text = " ".join("".join(filter(str.isprintable, text)).split())
    return unicodedata.normalize("NFC", text)


def read_file(path: Path, name: str, most_mb: int) -> bytes:
    """`name` is what messages call the file, such as "task.clues=words.csv"."""
    try:
        with path.open("rb") as file:
            content = file.read(most_mb * 10**6 + 1)
    except OSError as error:
        raise LmactError(f"Cannot read {name}: {error.strerror}. Check the path.") from None
    if len(content) > most_mb * 10**6:
        raise LmactError(f"{name} is over {most_mb} MB. Use a part of it.")
    return content


def decode_lines(content: bytes, name: str) -> list[str]:
    from charset_normalizer import from_bytes

    # Any threshold would reject some tables. Windows-1252 comes last, since most bytes fit it.
    matches = from_bytes(
        content, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    match = min(matches, key=lambda each: each.encoding == "cp1252", default=None)
    if not match or str(match).count("\0") > _MOST_STRAY_ZEROS or content.startswith(_DOCUMENTS):
        raise LmactError(f"{name} is not a text file in a known encoding. Save it as UTF-8 text.")
    if match.encoding == "cp1252" and _UTF_8_SIGNS.search(content):
        raise LmactError(f"{name} mixes UTF-8 with another encoding. Save all of it as UTF-8.")
    return re.split(r"\r\n|\r|\n", str(match).replace("\ufeff", ""))
