"""Reads prompts, starting from the longest prefix that a recent prompt shares."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from lmact.core import Prompt
from lmact.models.local.chat import Chat, Encoded, PlacedImage
from lmact.models.local.context import Context
from lmact.models.local.network import Network

MOST_PROMPTS_KEPT = 8
# Bounds the memory of one pass.
_CHUNK_TOKENS = 2048
_TEXT_INPUTS = {"input_ids", "attention_mask"}
# A model given any other input may place or mask an image by the whole prompt.
_PLAIN_IMAGE_INPUTS = {"pixel_values", "pixel_attention_mask", "image_sizes"}


@dataclass(frozen=True)
class _Kept:
    content: list[int | str]
    # The digests of the passages before the tail. A prompt that begins with them is a successor.
    passages: list[str]
    context: Context


class PromptReader:
    def __init__(self, chat: Chat, network: Network) -> None:
        self._chat = chat
        self._network = network
        self._kept: list[_Kept] = []
        self._plain_images: bool | None = None

    def read(
        self,
        prompt: Prompt,
        encoded: Encoded,
        abandoned: threading.Event,
        read_last: Callable[[Context, list[int]], object] | None = None,
    ) -> tuple[Context, int]:
        """The context after the prompt, and how many of its tokens were not computed again.

        The last tokens of a prompt without images are read by `read_last`, if it is given.
        """
        read_last = read_last or Context.read
        # Qwen's vision models keep the position offset of the last prompt that had images.
        if hasattr(self._network.module.base_model, "rope_deltas"):
            self._network.module.base_model.rope_deltas = None
        if not self._network.can_rewind or not self._are_plain(encoded.images):
            context = Context(self._network, abandoned)
            self._read_span(context, encoded, len(encoded.tokens), read_last)
            return context, 0

        context = self._longest_prefix(encoded, abandoned)
        reused = context.length
        passages = [passage.digest for passage in (*prompt.frozen, *prompt.history)]
        self._make_room(passages, len(encoded.tokens))
        while context.length < len(encoded.tokens):
            self._read_span(context, encoded, _chunk_end(encoded, context.length), read_last)
        self._kept.append(_Kept(encoded.content, passages, context))
        return context.branch(), reused

    def forget(self) -> None:
        self._kept.clear()

    def _longest_prefix(self, encoded: Encoded, abandoned: threading.Event) -> Context:
        # The last token is always read, for its logits.
        wanted = encoded.content[:-1]
        shared = [common_length(kept.content, wanted) for kept in self._kept]
        length = max(shared, default=0)
        if length == 0:
            return Context(self._network, abandoned)
        return self._kept[shared.index(length)].context.rewound(length, abandoned)

    def _make_room(self, passages: list[str], tokens: int) -> None:
        """Drops this prompt's predecessors, then the oldest, until all would fit one context."""
        others = [kept for kept in self._kept if passages[: len(kept.passages)] != kept.passages]
        while others and (
            len(others) >= MOST_PROMPTS_KEPT
            or self._chat.why_too_large(sum(kept.context.length for kept in others), tokens)
        ):
            del others[0]
        self._kept = others

    def _are_plain(self, images: Sequence[PlacedImage]) -> bool:
        if images and self._plain_images is None:
            names = self._chat.image_inputs([images[0].image]).keys()
            self._plain_images = names <= _TEXT_INPUTS | _PLAIN_IMAGE_INPUTS
        return not images or bool(self._plain_images)

    def _read_span(
        self,
        context: Context,
        encoded: Encoded,
        end: int,
        read_last: Callable[[Context, list[int]], object],
    ) -> None:
        tokens = encoded.tokens[context.length : end]
        if end == len(encoded.tokens) and not encoded.images:
            read_last(context, tokens)
            return
        images = [placed.image for placed in encoded.images if context.length <= placed.start < end]
        inputs = self._chat.image_inputs(images) if images else {}
        for name in inputs.keys() & {"token_type_ids", "mm_token_type_ids"}:
            inputs[name] = (torch.tensor([tokens]) == self._chat.config.image_token_id).long()
        context.read(tokens, **{name: inputs[name] for name in inputs.keys() - _TEXT_INPUTS})


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _chunk_end(encoded: Encoded, start: int) -> int:
    end = min(start + _CHUNK_TOKENS, len(encoded.tokens))
    return next((placed.end for placed in encoded.images if placed.start < end < placed.end), end)
