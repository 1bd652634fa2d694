"""Holds a server's reply to the legal actions, by a grammar in llama.cpp's notation (GBNF)."""

from collections.abc import Sequence
from typing import Any

from lmact.core import Request


def grammar_fields(
    request: Request, *, transcript: bool, thought_end: str | None = None
) -> dict[str, Any]:
    """The fields that llama.cpp and vLLM read. Each of them passes over the other's.

    With `thought_end`, the reply begins inside a thought, which is free up to that mark.
    """
    if not request.choices:
        return {}
    rule = _any_of(request.choices)
    if transcript:
        # The prompt is sent without its last space. The line's end lets `left` beat `leftfire`.
        space = '" " ' * str(request.prompt.tail.parts[-1]).endswith(" ")
        rule = f'{space}{rule} "\\n"'
    elif marker := request.answer_marker:
        rule = f"{_text_before(marker)} {_quoted(marker + ' ')} {rule}"
    if thought_end:
        rule = f'{_text_before(thought_end)} {_quoted(thought_end)} ("\\n\\n" | "\\n" | "") {rule}'
    grammar = f"root ::= {rule}\n"
    return {"grammar": grammar, "structured_outputs": {"grammar": grammar}}


def keeps_to_grammar(request: Request, text: str) -> bool:
    """Whether a finished reply is one that `grammar_fields` allows."""
    if not request.choices:
        return True
    text, marker = text.strip(), request.answer_marker
    if marker:
        return any(text.endswith(f"{marker} {choice.strip()}") for choice in request.choices)
    return text in map(str.strip, request.choices)


def _any_of(texts: Sequence[str]) -> str:
    return f"({' | '.join(map(_quoted, texts))})"


def _text_before(marker: str) -> str:
    """Free text, in which no beginning of the marker is completed."""
    ways = (
        f"{_quoted(marker[:length]) + ' ' if length else ''}[^{_code(marker[length])}]"
        for length in range(len(marker))
    )
    return f"({' | '.join(ways)})*"


def _quoted(text: str) -> str:
    plain = (each if " " <= each <= "~" and each not in '"\\' else _code(each) for each in text)
    return f'"{"".join(plain)}"'


def _code(character: str) -> str:
    code = ord(character)
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"
