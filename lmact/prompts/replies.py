"""From a reply to an action: the paper's strict reading, and a lenient one."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Protocol, runtime_checkable

from lmact.core import LegalActions

# Longer text is prose, and not worth searching for an action in its wrapping.
_LONGEST_ANSWER = 2000
_BOXED = re.compile(r"\\boxed\s*\{((?:[^{}]|\{[^{}]*\})*)\}")
_JSON_KEY = re.compile(r'"(?:action|move|answer)"\s*:\s*', re.IGNORECASE)
_FENCED = re.compile(r"```\w*\n(.*?)```", re.DOTALL)
# What may stand around an action, which is the last group. The strict reading cuts at the marker,
# so it may leave only one half of a pair of Markdown's marks.
_WRAPPINGS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"(.*)\.",
        r"([*_`$\"'])(.*)\1",
        r"\\(?:text\w*|math\w+)\{(.*)\}",
        r"\\[(\[](.*)\\[)\]]",
        r"(?:#+|>) (.*)",
        r"(.*)[*_`]",
        r"[*_`](.*)",
        r"(.*)!",
        r"[\u201c\u2018](.*)[\u201d\u2019]",
        r"\[([^\"]*)\]",
        r"\((.*)\)",
        r"(?i)<(action|move|answer)>(.*)</\1>",
        r"<(.*)>",
        r"(?i)(?:my |final |next |best )*(?:move|answer)[*_`]*:(.*)",
    )
]
# A line that begins to explain the answer above it.
_EXPLANATION = re.compile(r"\n[ *_#]*(?:reason(?:ing)?|explanation|rationale)[*_]*:", re.I)
# What comes before an answer on a line of its own: a whole sentence, or one that announces it.
_SENTENCE_END = re.compile(r"[.!:][*_]{0,3}\s*\n(?=[^\n]+\Z)")


@runtime_checkable
class OtherNotations(Protocol):
    """What an environment's legal actions may also have, for the lenient reading."""

    def meanings(self, text: str) -> Collection[str]:
        """Each legal action that `text` may stand for. It decides about letter case too."""


@runtime_checkable
class FreeText(Protocol):
    """Legal actions that are almost any text, so that a wrapped action is legal as it stands."""

    def plain(self, text: str) -> str:
        """The `text` without Markdown's marks and quotes around it."""


def read_action(reply: str, marker: str = "Action:") -> str:
    """The trimmed text after the last marker, or else the whole reply. Nothing is repaired."""
    return reply.rpartition(marker)[2].strip()


def read_leniently(text: str, legal: LegalActions, marker: str = "Action:") -> str | None:
    """The one legal action that a strictly read `text` names, or None if there is any doubt.

    It needs nothing of the reply but the strict reading, which every journal holds.
    """
    if text in legal and not isinstance(legal, FreeText):
        return text
    if marker.endswith(":"):
        label = rf"(?<!\w)_*{re.escape(marker[:-1])}[*_`]*\s*:"
        text = re.split(label, text, flags=re.IGNORECASE)[-1]
    answers = [*_BOXED.findall(text), *_json_values(text)] or _FENCED.findall(text)
    if not answers:
        return _unwrapped(text, legal) or _beside_prose(text, legal)
    named = {_unwrapped(answer, legal) for answer in answers}
    if legal.listed() is not None:
        # An action on a line of its own is an answer too, and must agree.
        named.update(filter(None, (_unwrapped(line, legal) for line in text.splitlines())))
    return named.pop() if len(named) == 1 else None


def _beside_prose(text: str, legal: LegalActions) -> str | None:
    """An action above its labelled explanation or below prose, if no other line is an action."""
    text = text.strip()
    answer = None
    if explained := _EXPLANATION.search(text):
        answer = _unwrapped(text[: explained.start()], legal)
    if not answer and not isinstance(legal, FreeText) and (end := _SENTENCE_END.search(text)):
        answer = _unwrapped(text[end.end() :], legal)
    if answer is None or isinstance(legal, FreeText):
        return answer
    lines = {_unwrapped(line, legal) for line in text.splitlines()}
    return answer if lines <= {answer, None} else None


def _json_values(text: str) -> Iterator[str]:
    for key in _JSON_KEY.finditer(text):
        try:
            value, _ = json.JSONDecoder().raw_decode(text, key.end())
        except (ValueError, RecursionError):
            value = ""
        yield value if isinstance(value, str) else json.dumps(value)


def _unwrapped(text: str, legal: LegalActions) -> str | None:
    """Takes off one wrapping at a time, since an action's own name may hold such marks."""
    if isinstance(legal, FreeText):
        text = legal.plain(text)
    while 0 < len(text := text.strip()) <= _LONGEST_ANSWER:
        if meanings := _meanings(text, legal):
            return meanings.pop() if len(meanings) == 1 else None
        if not (found := next(filter(None, (each.fullmatch(text) for each in _WRAPPINGS)), None)):
            break
        text = found.groups()[-1]
    return None


def _meanings(text: str, legal: LegalActions) -> set[str]:
    if text in legal:
        return {text}
    if isinstance(legal, OtherNotations):
        return set(legal.meanings(text))
    if (listed := legal.listed()) is not None:
        return {action for action in listed if action.casefold() == text.casefold()}
    return {spelling for spelling in (text.upper(), text.lower()) if spelling in legal}
