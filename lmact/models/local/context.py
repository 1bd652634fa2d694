"""What a network has read so far, with a cache that can be branched."""

import copy
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import transformers
from transformers.cache_utils import DynamicLayer

from lmact.models.local.network import FastPaths, Level, Network

# Given all the tokens and the first that a pass reads, returns that pass's images.
ImageInputs = Callable[[list[int], int], dict[str, Any]]
# A pass for one token is taken to cost as much as this many tokens of a long pass.
_TOKENS_PER_STEP = 8


@dataclass
class Context:
    network: Network
    paths: FastPaths
    # Set when nobody waits for the reply any more.
    abandoned: threading.Event
    images: ImageInputs | None = None
    cache: Any = None
    # Replaced and never changed, so branches share it.
    tokens: list[int] = field(default_factory=list)
    # For the next token.
    logits: Any = None

    @property
    def length(self) -> int:
        return len(self.tokens)

    def continues(self, count: int) -> bool:
        """Whether the cache still holds once `count` more tokens follow."""
        stale = self.network.rescaling.differs(self.length, self.length + count)
        return self.paths.level >= Level.STEPS and not stale

    def read(self, tokens: Sequence[int], logits_to_keep: int = 1, **layout: Any) -> Any:
        """Appends the tokens, and returns the logits after the last `logits_to_keep` of them."""
        if self.abandoned.is_set():
            raise CancelledError
        start = self.length if self.continues(len(tokens)) else 0
        stride = self.paths.stride
        if start and len(tokens) > stride and self.paths.level == Level.STEPS:
            if len(tokens) * max(_TOKENS_PER_STEP // stride, 1) <= start:
                pieces = [tokens[at : at + stride] for at in range(0, len(tokens), stride)]
                rows = [self.read(piece, min(logits_to_keep, len(piece))) for piece in pieces]
                return torch.cat(rows)[-logits_to_keep:]
            start = 0
        whole = [*self.tokens, *tokens]
        inputs = self.images(whole, start) if self.images else {}
        if self.paths.level == Level.PLAIN:
            logits = self.network.plain_logits(whole, logits_to_keep, **inputs)
        else:
            logits = self._read_cached(whole, start, logits_to_keep, inputs | layout)
        self.tokens, self.logits = whole, logits[-1]
        return logits

    def _read_cached(self, whole: list[int], start: int, kept: int, inputs: dict[str, Any]) -> Any:
        if not start:
            self.network.reset(len(whole))
            # Made without a config, it keeps the tokens that a sliding window has passed.
            self.cache = transformers.DynamicCache() if self.paths.level >= Level.REWINDS else None
        elif self.paths.gives_positions:
            inputs.setdefault("position_ids", torch.arange(start, len(whole))[None])
        if records := start and self.paths.stride > 1:
            self.cache.activate_past_recording(recurrent_states_to_keep=len(whole) - start)
        logits, self.cache = self.network.cached_logits(whole[start:], kept, self.cache, **inputs)
        if records:
            # This frees the recorded states and removes no token.
            self.cache.crop(0)
        return logits

    def branch(self) -> "Context":
        """A copy that can read on without changing this one."""
        layers = getattr(self.cache, "layers", ())
        # These layers replace their keys and values and never edit them, so copies can share them.
        growing = [layer for layer in layers if isinstance(layer, DynamicLayer)]
        if self.cache is None or self.paths.level < Level.REWINDS:
            shared = {id(each): each for layer in growing for each in (layer.keys, layer.values)}
            return replace(self, cache=copy.deepcopy(self.cache, shared))
        cache = copy.copy(self.cache)
        cache.layers = list(map(copy.copy, layers))
        return replace(self, cache=cache)

    def rewind(self, length: int) -> None:
        """Forgets all but the first `length` tokens, and the logits."""
        if length < self.length:
            self.cache.crop(length - self.length)
        self.tokens, self.logits = self.tokens[:length], None
