"""What a network has read so far, as a key-value cache that can be branched."""

import copy
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from typing import Any

import torch
import transformers

from lmact.models.local.network import Network


@dataclass
class Context:
    network: Network
    # Set when nobody waits for the reply any more.
    abandoned: threading.Event
    cache: Any = None
    length: int = 0
    # For the next token.
    logits: Any = None

    def read(self, tokens: Sequence[int], **inputs: Any) -> Any:
        """Appends the tokens, and returns the logits after the last `logits_to_keep` of them."""
        if self.abandoned.is_set():
            raise CancelledError
        kept = inputs.setdefault("logits_to_keep", 1)
        if self.length and len(tokens) > 1 and not self.network.can_rewind:
            # Some recurrent layers start afresh when they are given several tokens at once.
            return torch.cat([self.read([token]) for token in tokens])[-kept:]
        module = self.network.module
        if self.cache is None and self.network.can_rewind:
            # Made without a config, it keeps the tokens that a sliding window has passed.
            self.cache = transformers.DynamicCache()
        inputs["input_ids"] = torch.tensor([tokens])
        placed = {name: _placed(value, module) for name, value in inputs.items()}
        output = module(**placed, cache=self.cache, use_cache=True)
        logits = output.logits[0, -kept:].float()
        self.cache, self.logits = output.cache, logits[-1]
        self.length += len(tokens)
        return logits

    def branch(self) -> "Context":
        """A copy that can read on without changing this one."""
        if not self.network.can_rewind:
            return replace(self, cache=copy.deepcopy(self.cache))
        # These layers replace their tensors and never write into them, so copies can share them.
        cache = copy.copy(self.cache)
        cache.layers = [copy.copy(layer) for layer in cache.layers]
        return replace(self, cache=cache)

    def rewind(self, length: int) -> None:
        """Forgets all but the first `length` tokens, and the logits."""
        if length < self.length:
            self.cache.crop(length - self.length)
        self.length, self.logits = length, None

    def rewound(self, length: int, abandoned: threading.Event) -> "Context":
        """A copy, for another request, that has read only the first `length` tokens."""
        context = replace(self.branch(), abandoned=abandoned)
        context.rewind(length)
        return context


def _placed(value: Any, module: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return value.to(module.device, module.dtype if value.is_floating_point() else None)
