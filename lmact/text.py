"""Reads and tidies a user's text file."""

import io
import re
import unicodedata
from pathlib import Path

from lmact.errors import LmactError

# How zip files (Word and Excel among them), PDF and RTF begin.
DOCUMENTS = (b"PK\3\4", b"%PDF", b"{\\rtf")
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


def decode(content: bytes, name: str) -> str:
    """UTF-8 text, without a byte order mark and with plain line ends."""
    try:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        text = None
    # UTF-16 without a byte order mark is valid UTF-8, full of zeros.
    if text is None or "\0" in text or content.startswith(DOCUMENTS):
        raise LmactError(f"{name} is not UTF-8 text. Save it as UTF-8.")
    return text
