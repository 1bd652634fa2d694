"""Reads a clue file in the encodings in which spreadsheets save a table."""

import math
import re

from lmact.errors import LmactError
from lmact.text import DOCUMENTS

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_MOST_STRAY_ZEROS = 10
# UTF-8's accents, punctuation and byte order mark, which Windows-1252 would garble.
_UTF_8_SIGNS = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80|\xef\xbb\xbf")


def decode_table(content: bytes, name: str) -> list[str]:
    from charset_normalizer import from_bytes

    # Any threshold would reject some tables. Windows-1252 comes last, since most bytes fit it.
    matches = from_bytes(
        content, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    match = min(matches, key=lambda each: each.encoding == "cp1252", default=None)
    if not match or str(match).count("\0") > _MOST_STRAY_ZEROS or content.startswith(DOCUMENTS):
        raise LmactError(f"{name} is not a text file in a known encoding. Save it as UTF-8 text.")
    if match.encoding == "cp1252" and _UTF_8_SIGNS.search(content):
        raise LmactError(f"{name} mixes UTF-8 with another encoding. Save all of it as UTF-8.")
    return re.split(r"\r\n|\r|\n", str(match).replace("\ufeff", ""))
