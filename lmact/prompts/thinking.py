"""Tells a model's thinking from its answer.

The forms come from the families' chat templates and from public parsers of their output.

An opening mark counts only at the start of a reply. A closing mark also counts without one, because
many chat templates open the thought in the prompt. A closing mark in quotes is only a mention, and
so is one in the middle of a sentence, unless a thought is known to be open.
"""

import functools
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from lmact.core import Reply

# Qwen, DeepSeek, GLM and most others use the first. The rest are those of EXAONE Deep, Seed-OSS,
# MiniMax M3, Hy3, LongCat and K2 Horizon.
_TAGS = (
    *("think", "thought", "seed:think", "mm:think", "think:opensource", "longcat_think"),
    *("ifm|think", "ifm|think_fast", "ifm|think_faster"),
)
# Each mark that opens a thought, and the marks that close it.
_MARKS: dict[str, tuple[str, ...]] = {
    **{f"<{tag}>": (f"</{tag}>",) for tag in _TAGS},
    # Magistral and Ministral
    "[THINK]": ("[/THINK]",),
    # Kimi-VL
    "◁think▷": ("◁/think▷",),
    # Apertus
    "<|inner_prefix|>": ("<|inner_suffix|>",),
    # Gemma 4
    "<|channel>thought": ("<channel|>",),
    # gpt-oss
    "<|channel|>analysis": ("<|channel|>final<|message|>",),
    "<|channel|>commentary": ("<|channel|>final<|message|>",),
    # Muse
    "to=self<|message|>": ("to=user<|message|>",),
    # Cohere
    "<|START_THINKING|>": ("<|END_THINKING|>", "<|START_RESPONSE|>", "<|START_TEXT|>"),
    # Kimi K3
    "<|open|>think<|sep|>": ("<|close|>think<|sep|>", "<|open|>response<|sep|>"),
    # Inkling
    "<|content_thinking|>": (
        "<|end_message|><|message_model|><|content_text|>",
        "<|content_text|>",
    ),
}
# An ordinary reply may begin with these words too, so they count only once they are closed.
# The first two are what a server leaves of marks when it drops their special tokens.
_PHRASES: dict[str, tuple[str, ...]] = {
    "analysis": ("assistantfinal",),
    "to=self": ("assistant to=user",),
    # Granite 3.2
    "Here is my thought process:": ("Here is my response:", "Here's my response:"),
    "Here's my thought process:": ("Here is my response:", "Here's my response:"),
}
# Apriel's template opens the thought with these words, so its replies have only the closing mark.
_APRIEL_OPENING, _APRIEL_CLOSING = "Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"
_CLOSINGS = (*(mark for marks in _MARKS.values() for mark in marks), _APRIEL_CLOSING)
# What may stand around the answer after a thought.
_WRAPPERS = {
    "<answer>": "</answer>",
    "<response>": "</response>",
    "<|begin_of_box|>": "<|end_of_box|>",
    "<|START_RESPONSE|>": "<|END_RESPONSE|>",
    "<|START_TEXT|>": "<|END_TEXT|>",
    "<|open|>response<|sep|>": "<|close|>response<|sep|>",
    "<|channel|>final<|message|>": "<|return|>",
    "to=user<|message|>": "<|eot|>",
    "<|content_text|>": "<|end_message|>",
    _APRIEL_CLOSING: "[END FINAL RESPONSE]",
}
_SPACE = re.compile(r"\s*")
_TURN_END = re.compile(r"(?:\s|<\|close\|>message|<\|\w+\|>)*+")


class Answer(NamedTuple):
    text: str
    # Its place in the reply, which is 0 if there was no thinking.
    start: int = 0
    # What the model is due to write after it, to close a wrapper.
    ending: str = ""


def read_answer(text: str, *, opened: bool = False) -> str | None:
    """The reply without its thinking, or None if a thought never closed.

    `opened` says that the chat template is known to have opened the thought.
    """
    answer = find_answer(text, opened=opened)
    return None if answer is None else answer.text


def read_thought(text: str, *, opened: bool = False) -> str:
    """What `read_answer` takes off, without its marks. It is empty if a thought never closed."""
    answer = find_answer(text, opened=opened)
    marks = sorted({*_MARKS, *_CLOSINGS, *_WRAPPERS}, key=lambda mark: (-len(mark), mark))
    return _any_of(tuple(marks)).sub("", text[: answer.start]).strip() if answer else ""


def without_thinking(reply: Reply, *, keep_thought: bool) -> Reply:
    """The `reply` with only its answer as its text. A thought that never closed was cut off."""
    if keep_thought and not reply.thought:
        reply = replace(reply, thought=read_thought(reply.text))
    if (answer := read_answer(reply.text)) is None and reply.finish == "stop":
        reply = replace(reply, finish="length")
    return replace(reply, text=answer or "")


def find_answer(text: str, *, opened: bool = False) -> Answer | None:
    start = 0
    if not _mark_at(text, 0, _MARKS):
        start = _closed_at(text, 0, _CLOSINGS, surely_open=opened)
        if opened and not start:
            return None
        if not start and (phrase := _mark_at(text, 0, _PHRASES)):
            start = _closed_at(text, 0, _PHRASES[phrase], surely_open=True)
        if not start:
            return Answer(text)
    while mark := _mark_at(text, start, (*_MARKS, *_CLOSINGS, *_WRAPPERS)):
        start = _after_space(text, start) + len(mark)
        if mark in _MARKS and not (start := _closed_at(text, start, _MARKS[mark], True)):
            return None
    return _unwrapped(text, _after_space(text, start))


def opens_thought(cue: str) -> bool:
    """Whether a prompt that ends like this leaves the model inside a thought."""
    return cue.rstrip().removesuffix("<|message|>").endswith((*_MARKS, "to=self", _APRIEL_OPENING))


def closing_mark(cue: str) -> str | None:
    """The usual end of the thought that a prompt opens, if it ends like this."""
    opening = next(filter(cue.rstrip().endswith, _MARKS), None)
    return _MARKS[opening][0] if opening else None


def may_open_thought(text: str) -> bool:
    """Whether a reply that begins like this may yet turn out to begin with an opening mark."""
    return any(mark.startswith(text.lstrip()) for mark in _MARKS)


def may_precede_answer(text: str) -> bool:
    """Whether these first characters after a thought may yet turn out to be a mark or a wrapper."""
    return any(mark.startswith(text) for mark in (*_MARKS, *_CLOSINGS, *_WRAPPERS))


def begins_closing(token: str) -> bool:
    return any(mark.startswith(token) for mark in _CLOSINGS)


def _after_space(text: str, start: int) -> int:
    space = _SPACE.match(text, start)
    return space.end() if space else start


def _mark_at(text: str, start: int, marks: Iterable[str]) -> str | None:
    start = _after_space(text, start)
    return next((mark for mark in marks if text.startswith(mark, start)), None)


@functools.cache
def _any_of(marks: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, marks)))


def _closed_at(text: str, start: int, closings: tuple[str, ...], surely_open: bool) -> int:
    """Where the first closing mark ends that the text uses and does not just mention, or 0."""
    for found in _any_of(closings).finditer(text, start):
        before = text[max(0, found.start() - 40) : found.start()]
        after = text[found.end() : found.end() + 2]
        if before.endswith(("`", '"', "'")) and after.startswith(before[-1]):
            continue
        in_sentence = re.search(r"\w \Z", before) and re.match(r" \w|[.,;:]", after)
        in_empty_pair = before.rstrip(" .…").endswith(tuple(_MARKS))
        if surely_open or not (in_sentence or in_empty_pair):
            return found.end()
    return 0


def _unwrapped(text: str, start: int) -> Answer:
    answer, head = text[start:].rstrip(), text[:start]
    endings = []
    # At most two: GLM puts a box inside <answer>.
    for _depth in range(2):
        if wrapper := next(filter(head.rstrip().endswith, _WRAPPERS), None):
            head, _, space = head.rpartition(wrapper)
            endings.append(space + _WRAPPERS[wrapper])
    for ending in reversed(endings):
        inside, found, rest = answer.rpartition(ending.lstrip())
        if found and _TURN_END.fullmatch(rest):
            answer = inside.rstrip()
    return Answer(answer, start, "".join(endings))
