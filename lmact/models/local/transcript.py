"""The tokens of a plain transcript, which a base model continues to the end of the line."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from lmact.core import Part, Passage, Prompt
from lmact.models.client import Rejected
from lmact.models.local.chat import Chat, Encoded
from lmact.prompts.thinking import Answer


class Transcript(Chat):
    """Takes the place of a chat template."""

    is_transcript = True

    def encode(self, prompt: Prompt) -> Encoded:
        return super().encode(replace(prompt, tail=_without_gap(prompt.tail)[0]))

    def encode_reply(self, prompt: Prompt, text: str) -> list[int]:
        tail, gap = _without_gap(prompt.tail)
        before = self._escape("".join(map(str, tail.parts))[-64:])
        return self._tokenize_after(before, f"{gap}{self._escape(text)}\n")

    def line_ends(self, last: int) -> list[int]:
        """The tokens that begin like `last`, which holds a line break and perhaps more."""
        if (ending := self._line_breaks.get(last)) is None:
            raise Rejected(
                f"The tokenizer of {self.checkpoint.id} has no line break, so it cannot read a "
                "transcript. Choose another model."
            )
        return [token for token, text in self._line_breaks.items() if text.startswith(ending)]

    def answer(self, tokens: Sequence[int]) -> Answer:
        return Answer(self.decode(tokens))

    def reply_limit(self, max_tokens: int) -> int:
        # The usual limit is more than the whole context of a model such as GPT-2.
        return min(max_tokens, self.context // 8) if self.context else max_tokens

    @functools.cached_property
    def _line_breaks(self) -> dict[int, str]:
        tokens = [[token] for token in range(len(self._tokenizer))]
        texts = self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
        return {token: text for token, text in enumerate(texts) if "\n" in text}

    @functools.cached_property
    def _opening(self) -> str:
        """The token that a model such as Llama was trained to find at the start of every text."""
        first = self._tokenizer("up")["input_ids"][:1]
        return self.spell(first) if first == [self._tokenizer.bos_token_id] else ""

    def _render(self, parts: Sequence[Part]) -> str:
        texts = (part if isinstance(part, str) else self._image_mark for part in parts)
        return self._opening + "".join(texts)


def _without_gap(tail: Passage) -> tuple[Passage, str]:
    """Tokenizers join a space to the word after it, so the last space belongs to the reply."""
    if not tail.parts or not isinstance(last := tail.parts[-1], str):
        return tail, ""
    kept = last.removesuffix(" ")
    return Passage((*tail.parts[:-1], kept)), last[len(kept) :]
