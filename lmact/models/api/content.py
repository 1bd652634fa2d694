"""A prompt as litellm's messages, with the cache marks that suit the provider."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from lmact.core import OwnTurn, Part, Passage, Prompt, role_of
from lmact.models.api.route import Caching

# A block that is not the user's names its `role`, until `as_messages` takes that out. That of
# an `OwnTurn` also holds its `reply`, until dialogues.py puts that in the provider's form.
Block: TypeAlias = dict[str, Any]
Message: TypeAlias = dict[str, Any]

# Each provider's mark, and how many of the history's last passages get one. Anthropic looks back
# from a mark for the previous step's entry; OpenAI looks only at the marks themselves.
_MARKS: dict[Caching, tuple[Block, int]] = {
    "cache_control": ({"cache_control": {"type": "ephemeral"}}, 1),
    "breakpoints": ({"prompt_cache_breakpoint": {"mode": "explicit"}}, 3),
}


@dataclass(frozen=True)
class Layout:
    """A prompt's blocks, and how many precede the end of the frozen part and of each passage of
    history. The blocks are shared between requests, and must not be changed."""

    blocks: list[Block]
    frozen_end: int
    history_ends: list[int]

    @property
    def has_blank_text(self) -> bool:
        return any(block["text"].isspace() for block in self.blocks if "text" in block)

    @property
    def history_end(self) -> int:
        return self.history_ends[-1] if self.history_ends else self.frozen_end

    def users_turn_before(self, end: int) -> int:
        """Where the user last speaks up to `end`. Gemini stores no cache that ends otherwise."""
        while end and "role" in self.blocks[end - 1]:
            end -= 1
        return end

    def marked(self, caching: Caching) -> list[Block]:
        blocks = list(self.blocks)
        if caching in _MARKS:
            mark, count = _MARKS[caching]
            for end in {self.frozen_end, *self.history_ends[-count:]} - {0}:
                # OpenAI's Responses API has none on an assistant's turn, so we do not count on one.
                if caching == "breakpoints" and blocks[end - 1].get("role") == "assistant":
                    end = max(end - 1, 1)
                blocks[end - 1] = blocks[end - 1] | mark
        return blocks


class ContentBuilder:
    def __init__(self, image_detail: str | None) -> None:
        self._detail = {"detail": image_detail} if image_detail else {}
        self._encoded: WeakKeyDictionary[Passage, tuple[list[Block], str]] = WeakKeyDictionary()

    def layout(self, prompt: Prompt) -> Layout:
        """Blocks that end where passages end, so that a later request starts with the same ones.

        Blank text moves to the next block: litellm would put a sentence of its own in its place.
        """
        blocks: list[Block] = []
        ends = [0]
        blank = ""
        for passage in prompt.passages():
            own, trailing = self._encode(passage)
            if own and blank:
                own = _joined([_text(blank)], own)
                blank = ""
            blocks += own
            blank += trailing
            ends.append(len(blocks))
        if blank:
            blocks = _joined(blocks, [_text(blank)])
        frozen = len(prompt.frozen)
        return Layout(blocks, ends[frozen], ends[frozen + 1 : -1])

    def plain(self, prompt: Prompt) -> str | list[Block]:
        """The fewest blocks, and a string if there is no image.

        Some servers put a line break between blocks of text, and some take only a string.
        """
        blocks: list[Block] = []
        texts: list[str] = []
        for passage in prompt.passages():
            own, trailing = self._encode(passage)
            # Within a passage no two texts are neighbours, so only its ends need joining.
            first, last = 0, len(own)
            if own and _is_user_text(own[0]):
                texts.append(own[0]["text"])
                first = 1
            if first < last:
                last -= _is_user_text(own[-1])
                blocks += [_text("".join(texts))] if texts else []
                blocks += own[first:last]
                texts = [block["text"] for block in own[last:]]
            if trailing:
                texts.append(trailing)
        if not blocks:
            return "".join(texts)
        return [*blocks, _text("".join(texts))] if texts else blocks

    def _encode(self, passage: Passage) -> tuple[list[Block], str]:
        """The passage's blocks, and the blank text after them."""
        if (encoded := self._encoded.get(passage)) is None:
            blocks: list[Block] = []
            text = ""
            for part in passage.parts:
                if isinstance(part, str) and role_of(part) == "user":
                    text += part
                    continue
                if text:
                    blocks.append(_text(text))
                blocks.append(self._block(part))
                text = ""
            encoded = ([*blocks, _text(text)], "") if text.strip() else (blocks, text)
            self._encoded[passage] = encoded
        return encoded

    def _block(self, part: Part) -> Block:
        if isinstance(part, OwnTurn):
            return _text(str(part)) | {"role": "assistant", "reply": part.reply}
        if isinstance(part, str):
            return _text(str(part)) | {"role": role_of(part)}
        url = f"data:image/png;base64,{part.base64}"
        return {"type": "image_url", "image_url": {"url": url, **self._detail}}


def as_messages(content: str | list[Block], *, plain: bool = False) -> list[Message]:
    """With `plain`, a turn that is one text goes as a string."""
    if isinstance(content, str):
        return [{"role": "user", "content": content}]
    messages = []
    for role, turn in groupby(content, lambda block: block.get("role", "user")):
        blocks = list(turn)
        if role != "user":
            blocks = [{key: block[key] for key in block if key != "role"} for block in blocks]
        is_string = plain and len(blocks) == 1 and blocks[0].keys() == {"type", "text"}
        messages.append({"role": role, "content": blocks[0]["text"] if is_string else blocks})
    return messages


def _is_user_text(block: Block) -> bool:
    return "text" in block and "role" not in block


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def _joined(first: list[Block], second: list[Block]) -> list[Block]:
    if first and _is_user_text(first[-1]) and _is_user_text(second[0]):
        return [*first[:-1], _text(first[-1]["text"] + second[0]["text"]), *second[1:]]
    return first + second
