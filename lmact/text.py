"""Reads a user's text file, whichever program saved it."""

import codecs
import re
import unicodedata

_BYTE_ORDER_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
_MOST_STRAY_ZEROS = 10
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")


def tidy(text: str) -> str:
    """One line with single spaces, and without control or invisible characters."""
    text = " ".join(text.split())
    if not text.isprintable():
        text = _COLOUR_CODE.sub("", text)
        text = " ".join("".join(filter(str.isprintable, text)).split())
    return unicodedata.normalize("NFC", text)


def decode_lines(content: bytes) -> list[str]:
    """Raises `ValueError` for what is not text."""
    text = _decode(content)
    if text.count("\0") > _MOST_STRAY_ZEROS or content.startswith((b"PK\3\4", b"%PDF", b"{\\rtf")):
        raise ValueError("not text")
    return re.split(r"\r\n|\r|\n", text.replace("\ufeff", ""))


def _decode(content: bytes) -> str:
    for marks, encoding in _BYTE_ORDER_MARKS:
        if content.startswith(marks):
            return content.decode(encoding)
    # Unmarked UTF-16 has zeros in every other place.
    even, odd = content[:400:2], content[1:400:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if 2 * high.count(0) > len(high) and 0 not in low:
            return content.decode(encoding)
    # Line by line, since files get pasted together.
    return "".join(map(_decode_line, content.splitlines(keepends=True)))


def _decode_line(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", errors="replace")
