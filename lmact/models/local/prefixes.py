"""Reads prompts, starting from the longest prefix that a recent prompt shares."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from lmact.core import Image, Passage, Prompt
from lmact.models.local.chat import Chat, Encoded
from lmact.models.local.context import Context, ImageInputs
from lmact.models.local.likelihood import common_length
from lmact.models.local.network import FastPaths, Level, Network
from lmact.models.local.proof import proven_image_paths, proven_paths

MOST_PROMPTS_KEPT = 8
# Bounds the memory of one pass.
_CHUNK_TOKENS = 2048
_TEXT_INPUTS = {"input_ids", "attention_mask"}
# A model given any other input may place or mask an image by the whole prompt.
_PLAIN_IMAGE_INPUTS = {"pixel_values", "pixel_attention_mask", "image_sizes"}
# No real tail begins like it, so it shows where the tokens of a tail begin.
_OTHER_TAIL = Passage(("~",))


@dataclass(frozen=True)
class _Kept:
    content: list[int | str]
    # The digests of the passages before the tail. A prompt that begins with them is a successor.
    passages: list[str]
    context: Context
    # The state after the demonstrations, which later episodes may share.
    outlives_episode: bool = False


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
        reply_tokens: int = 0,
    ) -> tuple[Context, int]:
        """The context after the prompt, and how many of its tokens were not computed again.

        The last tokens of a prompt without images are read by `read_last`.
        """
        total = len(encoded.tokens)
        paths = self._paths(encoded, total + reply_tokens)
        self._network.reset(total)
        context = Context(self._network, paths, abandoned, self._image_inputs(encoded))
        if read_last is None or encoded.images:
            read_last = Context.read
        if not self._reads_in_parts(encoded, paths):
            read_last(context, encoded.tokens)
            return context, 0

        context = self._longest_prefix(encoded, context)
        reused = context.length
        passages = [passage.digest for passage in (*prompt.frozen, *prompt.history)]
        self._make_room(passages, total)
        if paths.level < Level.REWINDS:
            self._keep_states(prompt, encoded, context, passages)
        self._read_to(total, encoded, context, read_last)
        if paths.level < Level.REWINDS:
            return context, reused
        self._kept.append(_Kept(encoded.content, passages, context))
        return context.branch(), reused

    def forget(self) -> None:
        self._kept.clear()

    def _paths(self, encoded: Encoded, length: int) -> FastPaths:
        paths = proven_paths(self._network, length)
        if not encoded.images or paths.level == Level.PLAIN:
            return paths
        known = self._network.image_paths
        if paths not in known:
            image = encoded.images[0].image
            probe = self._chat.encode(Prompt(tail=Passage(("Look at ", image, " now."))))
            first = probe.images[0].start if self._is_plain(image) else len(probe.tokens)
            images = functools.partial(self._pass_inputs, probe)
            known[paths] = proven_image_paths(self._network, paths, probe.tokens, images, first)
        return known[paths]

    def _reads_in_parts(self, encoded: Encoded, paths: FastPaths) -> bool:
        total = len(encoded.tokens)
        if encoded.images and not (
            paths.level >= Level.CHUNKS and self._is_plain(encoded.images[0].image)
        ):
            return False
        return paths.level > Level.PLAIN and not self._network.rescaling.differs(total - 1, total)

    def _longest_prefix(self, encoded: Encoded, empty: Context) -> Context:
        def usable(kept: _Kept) -> int:
            # The last token is always read, for its logits.
            length = common_length(kept.content, encoded.content[:-1])
            lengths = sorted((kept.context.length, len(encoded.tokens)))
            differs = self._network.rescaling.differs
            if (
                kept.context.paths != empty.paths
                or differs(*lengths)
                or differs(length, lengths[1])
            ):
                return 0
            rewinds = empty.paths.level >= Level.REWINDS
            return length if rewinds or length == kept.context.length else 0

        shared = list(map(usable, self._kept))
        if not (length := max(shared, default=0)):
            return empty
        found = self._kept[shared.index(length)].context.branch()
        found.rewind(length)
        return replace(found, abandoned=empty.abandoned, images=empty.images)

    def _keep_states(
        self, prompt: Prompt, encoded: Encoded, context: Context, passages: list[str]
    ) -> None:
        """Copies a state that cannot be rewound, after the demonstrations and after the history."""
        frozen = passages[: len(prompt.frozen)]
        is_known = any(kept.outlives_episode and kept.passages == frozen for kept in self._kept)
        histories = [] if is_known else [()]
        for history in [*histories, prompt.history] if prompt.history else histories:
            other = self._chat.encode(replace(prompt, history=history, tail=_OTHER_TAIL))
            end = common_length(other.content, encoded.content[:-1])
            if end and end >= context.length:
                self._read_to(end, encoded, context, Context.read)
                before = passages if history else frozen
                self._kept.append(
                    _Kept(encoded.content[:end], before, context.branch(), not history)
                )

    def _make_room(self, passages: list[str], tokens: int) -> None:
        """Drops this prompt's predecessors, then the oldest, until all would fit one context."""
        before = [kept for kept in self._kept if passages[: len(kept.passages)] == kept.passages]
        others = [kept for kept in self._kept if passages[: len(kept.passages)] != kept.passages]
        others += [kept for kept in before if kept.outlives_episode]
        while others and (
            len(others) >= MOST_PROMPTS_KEPT
            or self._chat.why_too_large(sum(kept.context.length for kept in others), tokens)
        ):
            del others[0]
        self._kept = others

    def _read_to(
        self,
        end: int,
        encoded: Encoded,
        context: Context,
        read_last: Callable[[Context, list[int]], object],
    ) -> None:
        # In parts, the earlier ones would be read again for a later one.
        at_once = context.paths.level < Level.CHUNKS or not context.continues(end - context.length)
        while context.length < end:
            stop = end if at_once else min(_chunk_end(encoded, context.length), end)
            read = read_last if stop == end else Context.read
            read(context, encoded.tokens[context.length : stop])

    def _is_plain(self, image: Image) -> bool:
        if self._plain_images is None:
            names = self._chat.image_inputs([image]).keys()
            self._plain_images = names <= _TEXT_INPUTS | _PLAIN_IMAGE_INPUTS
        return self._plain_images

    def _image_inputs(self, encoded: Encoded) -> ImageInputs | None:
        return functools.partial(self._pass_inputs, encoded) if encoded.images else None

    def _pass_inputs(self, encoded: Encoded, tokens: list[int], start: int) -> dict[str, Any]:
        images = [placed.image for placed in encoded.images if start <= placed.start < len(tokens)]
        inputs = self._chat.image_inputs(images) if images else {}
        for name in inputs.keys() & {"token_type_ids", "mm_token_type_ids"}:
            is_image = torch.tensor([tokens[start:]]) == self._chat.config.image_token_id
            inputs[name] = is_image.long()
        return {name: inputs[name] for name in inputs.keys() - _TEXT_INPUTS}


def _chunk_end(encoded: Encoded, start: int) -> int:
    end = start + _CHUNK_TOKENS
    return next((placed.end for placed in encoded.images if placed.start < end < placed.end), end)
