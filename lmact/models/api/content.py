"""A prompt as the content of one litellm message, with the cache marks that suit the provider."""

from dataclasses import dataclass
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from lmact.core import Passage, Prompt
from lmact.models.api.route import Caching

Block: TypeAlias = dict[str, Any]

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

    def marked(self, caching: Caching) -> list[Block]:
        blocks = list(self.blocks)
        if caching in _MARKS:
            mark, count = _MARKS[caching]
            for end in {self.frozen_end, *self.history_ends[-count:]} - {0}:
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
            if own and "text" in own[0]:
                texts.append(own[0]["text"])
                first = 1
            if first < last:
                last -= "text" in own[-1]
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
                if isinstance(part, str):
                    text += part
                    continue
                if text:
                    blocks.append(_text(text))
                url = f"data:image/png;base64,{part.base64}"
                blocks.append({"type": "image_url", "image_url": {"url": url, **self._detail}})
                text = ""
            encoded = ([*blocks, _text(text)], "") if text.strip() else (blocks, text)
            self._encoded[passage] = encoded
        return encoded


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def _joined(first: list[Block], second: list[Block]) -> list[Block]:
    if first and "text" in first[-1] and "text" in second[0]:
        return [*first[:-1], _text(first[-1]["text"] + second[0]["text"]), *second[1:]]
    return first + second
