"""From a prompt to a model's tokens and back, through its chat template. Needs no weights."""

import bisect
import functools
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any
from weakref import WeakKeyDictionary

import jinja2
import PIL.Image
import transformers

from lmact.core import (
    AssistantText,
    Image,
    OwnTurn,
    Part,
    Passage,
    Prompt,
    Role,
    SystemText,
    as_turns,
    role_of,
)
from lmact.errors import LmactError
from lmact.models.client import Rejected
from lmact.models.local.checkpoint import Checkpoint
from lmact.models.local.lengths import context_length
from lmact.prompts import templates
from lmact.prompts.thinking import Answer, begins_closing, find_answer, opens_thought

# Text is tokenized in pieces cut at this mark, made of code points reserved for internal use.
_CUT = "\ufdd0\ufdd1\ufdd0"
_QUESTION, _ANSWER = "LmactQuestion", "LmactAnswer"
# Every day is this one, so that prompts repeat. Llama 3's templates fall back on it too.
_TEMPLATE_DATE = datetime(2024, 7, 26)
_DATE_CODES = "aAbBcdDeFfHIjmMpRSTuUwWxXyYzZ"


@dataclass(frozen=True)
class PlacedImage:
    """An image, and the span of the tokens that its pixels replace."""

    image: Image
    start: int
    end: int


@dataclass(frozen=True)
class Encoded:
    tokens: list[int]
    images: list[PlacedImage]

    @functools.cached_property
    def content(self) -> list[int | str]:
        """The tokens, each image's being its digest: all images have the same token ids."""
        content: list[int | str] = list(self.tokens)
        for placed in self.images:
            content[placed.start : placed.end] = [placed.image.digest] * (placed.end - placed.start)
        return content


class Chat:
    """A model's configuration, tokenizer, chat template and image processor."""

    is_transcript = False

    def __init__(
        self,
        checkpoint: Checkpoint,
        config: Any,
        processor: Any,
        template_kwargs: Mapping[str, Any],
    ) -> None:
        self.checkpoint = checkpoint
        self.config = config
        self.context = context_length(config)
        self._processor = processor
        template = "" if self.is_transcript else template_source(processor.chat_template)
        self.tells_date = "strftime_now" in template
        self._template_kwargs = dict(template_kwargs)
        if self.tells_date:
            self._template_kwargs["chat_template"] = _stopped_clock() + template
        self._tokenizer = getattr(processor, "tokenizer", processor)
        self.sees_images = hasattr(processor, "image_processor")
        self._image_sizes: dict[tuple[int, int], list[int]] = {}
        self._passage_sizes: WeakKeyDictionary[Passage, int] = WeakKeyDictionary()

        added = self._tokenizer.added_tokens_decoder
        special = {index: token.content for index, token in added.items() if token.special}
        controls = [*special.values(), *([self._image_mark] if self.sees_images else [])]
        self._control = re.compile(f"(?={_any_of(controls)}).", re.S)
        self._special = re.compile(_any_of(special.values()))

        # Without its files, transformers makes a tokenizer that drops every word.
        if self.decode(self._tokenize("up 1")).split() != ["up", "1"]:
            raise LmactError(
                f"The tokenizer of {checkpoint.id} loses text. Check that tokenizer.json is there."
            )
        opening, _, self._cue = self._render([_QUESTION]).partition(_QUESTION)
        self._overhead = len(self._tokenize(opening + self._cue))
        self.opens_thought = opens_thought(self._cue)
        exchange = self._render([_QUESTION, AssistantText(_ANSWER)]).partition(_QUESTION)[2]
        lead, _, closing = exchange.partition(_ANSWER)
        # What the template puts before an answer: often nothing, a space, or an empty thought.
        self.answer_lead = lead.removeprefix(self._cue) if lead.startswith(self._cue) else ""
        turn_end = [token for token in self._tokenize(closing) if token in special][:1]
        self.turn_ends: set[int] = {*turn_end, self._tokenizer.eos_token_id} - {None}
        self._turn_end = turn_end or list(self.turn_ends)
        # Kimi K3 and Inkling close a thought with the token that also closes an answer.
        self.thought_ends = {token for token in turn_end if begins_closing(special[token])}

    @functools.cached_property
    def role_tokens(self) -> dict[Role, int]:
        """The tokens that the template adds for a turn of each role that it can show."""
        samples: dict[Role, list[str]] = {
            "system": [SystemText(_ANSWER), _QUESTION],
            "assistant": [_QUESTION, AssistantText(_ANSWER), _QUESTION],
        }
        added = {}
        for role, parts in samples.items():
            # Some templates refuse a role, and some leave its turns out.
            with suppress(jinja2.TemplateError, TypeError):
                frame, count = re.subn(f"{_QUESTION}|{_ANSWER}", _CUT, self._render(parts))
                if count == len(parts) and not self.is_transcript:
                    added[role] = len(self._tokenize(frame)) - self._overhead
        return added

    def encode(self, prompt: Prompt) -> Encoded:
        for role in prompt.roles() - {"user"}:
            if role not in self.role_tokens:
                raise Rejected(f"{self.checkpoint.id} takes no {role} turn in a prompt.")
        parts = _merged(prompt.parts())
        images = [part for part in parts if isinstance(part, Image)]
        if images and not self.sees_images:
            raise Rejected(f"{self.checkpoint.id} cannot see images. Choose a text modality.")
        text = self._render(list(map(self._escaped, parts)))
        if not images:
            return Encoded(self._tokenize(text), [])

        first, *between = text.split(self._image_mark)
        if len(between) != len(images):
            raise Rejected(
                f"The chat template of {self.checkpoint.id} shows {len(between)} of the prompt's "
                f"{len(images)} images. Choose a model that takes several images."
            )
        expansions = [self._image_tokens(image) for image in images]
        spelled = self._tokenizer.decode(expansions, clean_up_tokenization_spaces=False)
        tokens = self._tokenize(first + "".join(map(str.__add__, spelled, between)))
        image_token = self.config.image_token_id
        slots = (index for index, token in enumerate(tokens) if token == image_token)
        placed = []
        for image, expansion in zip(images, expansions, strict=True):
            span = list(itertools.islice(slots, expansion.count(image_token)))
            placed.append(PlacedImage(image, span[0], span[-1] + 1))
        return Encoded(tokens, placed)

    def encode_answer(self, text: str) -> list[int]:
        """The tokens of `text` at the start of a reply, where they depend on what precedes them."""
        text = self._escape(text.removeprefix(self.answer_lead))
        return self._tokenize_after(self._cue, self.answer_lead + text)

    def encode_reply(self, prompt: Prompt, text: str) -> list[int]:
        """The tokens that follow `encode(prompt)` in the reply `text`, its ending included."""
        return self.encode_answer(text) + self._turn_end

    def encode_after_thought(self, before: str, gap: str, text: str, ending: str) -> list[int]:
        """The tokens of `text` between the model's own marks, in a reply that began `before`."""
        return self._tokenize_after(before[-64:], gap + self._escape(text) + ending)

    def answer(self, tokens: Sequence[int]) -> Answer | None:
        """A reply without its thinking and its control tokens, or None while it still thinks."""
        found = find_answer(self.spell(tokens), opened=self.opens_thought)
        if found is None:
            return None
        text = self._special.sub("", found.text) if found.start else self.decode(tokens)
        return found._replace(text=text)

    def spell(self, tokens: Sequence[int]) -> str:
        """Like `decode`, with the control tokens spelled out."""
        return str(self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    def decode(self, tokens: Sequence[int]) -> str:
        text: str = self._tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return text

    def lines_after(self, tokens: Sequence[int], cue: str) -> list[int]:
        """The positions of the tokens between each `cue` and the end of its line."""
        if not cue.strip():
            return []
        pieces = self._tokenizer.decode([[t] for t in tokens], clean_up_tokenization_spaces=False)
        starts = [0, *itertools.accumulate(map(len, pieces))]
        # Some tokenizers drop the space before a token that is decoded alone.
        pattern = " *".join(map(re.escape, cue.split())) + "(.+)\n"
        spans = (found.span(1) for found in re.finditer(pattern, "".join(pieces)))
        bounds = ([bisect.bisect_left(starts, at) for at in span] for span in spans)
        return [position for first, end in bounds for position in range(first, end)]

    def image_inputs(self, images: Sequence[Image]) -> dict[str, Any]:
        """What the processor gives the model for these images, with their tokens alone as text."""
        return dict(
            self._processor(
                text=self._image_mark * len(images),
                images=[PIL.Image.fromarray(image.pixels()) for image in images],
                add_special_tokens=False,
                return_tensors="pt",
            )
        )

    def estimate(self, prompt: Prompt) -> int:
        """The prompt's tokens, but for merges across the borders of its passages."""
        for passage in prompt.passages():
            if passage not in self._passage_sizes:
                self._passage_sizes[passage] = sum(map(self._count, _merged(passage.parts)))
        return self._overhead + sum(self._passage_sizes[passage] for passage in prompt.passages())

    def reply_limit(self, max_tokens: int) -> int:
        return max_tokens

    def why_too_large(self, prompt_tokens: int, reply_tokens: int) -> str | None:
        if self.context is None or prompt_tokens + reply_tokens <= self.context:
            return None
        return (
            f"{prompt_tokens:,} prompt tokens and {reply_tokens:,} for the reply exceed "
            f"the {self.context:,}-token context of {self.checkpoint.id}"
        )

    @property
    def _image_mark(self) -> str:
        """What the template writes for an image, and the processor expands."""
        return str(self._processor.image_token)

    def _count(self, part: Part) -> int:
        if isinstance(part, str):
            turn = 0 if (role := role_of(part)) == "user" else self.role_tokens.get(role, 0)
            written = part.written if isinstance(part, OwnTurn) else 0
            return turn + max(written, len(self._tokenize(self._escape(part))))
        return len(self._image_tokens(part)) if self.sees_images else 0

    def _image_tokens(self, image: Image) -> list[int]:
        size = image.width, image.height
        if size not in self._image_sizes:
            self._image_sizes[size] = self.image_inputs([image])["input_ids"][0].tolist()
        return self._image_sizes[size]

    def _escaped(self, part: Part) -> Part:
        if isinstance(part, OwnTurn):
            text, thought = self._escape(part.reply.text), self._escape(part.reply.thought)
            return OwnTurn.of(replace(part.reply, text=text, thought=thought))
        return type(part)(self._escape(part)) if isinstance(part, str) else part

    def _escape(self, text: str) -> str:
        """Cuts through any spelled-out control token, so that it is read as ordinary text."""
        return self._control.sub(rf"\g<0>{_CUT}", text)

    def _tokenize(self, text: str) -> list[int]:
        pieces = self._tokenizer(text.split(_CUT), add_special_tokens=False, verbose=False)
        return list(itertools.chain.from_iterable(pieces["input_ids"]))

    def _tokenize_after(self, before: str, text: str) -> list[int]:
        known, both = self._tokenize(before), self._tokenize(before + text)
        return both[len(known) :] if both[: len(known)] == known else self._tokenize(text)

    def _render(self, parts: Sequence[Part]) -> str:
        turns = [
            {"role": role, "content": self._content(turn), **_thought_fields(turn[0])}
            for role, turn in as_turns(parts)
        ]
        is_open = role_of(parts[-1]) == "user"
        text: str = self._processor.apply_chat_template(
            turns, add_generation_prompt=is_open, tokenize=False, **self._template_kwargs
        )
        return text

    def _content(self, parts: Sequence[Part]) -> Any:
        if not self.sees_images:
            return "".join(map(str, parts))
        return [
            {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
            for part in parts
        ]


def template_source(template: Any) -> str:
    return str(template["default"] if isinstance(template, dict) else template)


def _thought_fields(part: Part) -> dict[str, str]:
    """An earlier thought, under each name by which templates know it."""
    if not (isinstance(part, OwnTurn) and part.reply.thought):
        return {}
    return dict.fromkeys(("reasoning_content", "reasoning", "thinking"), part.reply.thought)


def _stopped_clock() -> str:
    """A macro that hides transformers' `strftime_now`, since a template takes no functions."""
    codes = {f"%{letter}": _TEMPLATE_DATE.strftime(f"%{letter}") for letter in _DATE_CODES}
    codes |= {f"%-{code[1]}": text.lstrip("0") or "0" for code, text in codes.items()}
    filters = "".join(f"|replace('{code}', '{text}')" for code, text in codes.items())
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}"


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, texts)) or "(?!)"


def _merged(parts: Iterable[Part]) -> Sequence[Part]:
    return templates.passage(parts).parts or [""]


def is_vision(config: Any) -> bool:
    return type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
