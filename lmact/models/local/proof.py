"""Finds the fast paths on which a network gives the logits of a plain forward pass."""

import logging
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from lmact.errors import excerpt
from lmact.models.client import Rejected
from lmact.models.local.chat import is_vision
from lmact.models.local.checkpoint import quietly
from lmact.models.local.context import Context, ImageInputs
from lmact.models.local.likelihood import read_tree
from lmact.models.local.network import FastPaths, Level, Network

_log = logging.getLogger(__name__)
_SHORT_PROBE = 32
# These find a change with length that the configuration does not state, as in sparse attention.
_LONG_PROBES = (256, 1024)
_SAME_AT_ANY_LENGTH = ("llama", "mistral", "phi3", "qwen2", "qwen3")
# The logits after this many of a probe's last tokens are compared.
_COMPARED = 12
# The distance between two rows of logits, as a share of their spread, that rounding explains.
_TOLERANCE, _TOLERANCE_IN_16_BITS = 2e-4, 0.1
# Bounds the memory of the states that one pass records.
_STRIDE = 32
_16_BITS = (torch.bfloat16, torch.float16)


def proven_paths(network: Network, length: int) -> FastPaths:
    """The fast paths for a text of up to `length` tokens.

    Longer probes follow when a text first needs them, as by passing an attention window.
    """
    sizes = [_SHORT_PROBE]
    if network.module.config.get_text_config().model_type not in _SAME_AT_ANY_LENGTH:
        sizes += [size for size in _LONG_PROBES if size // 2 < length][-1:]
    sizes += [window + _COMPARED // 2 for window in network.windows if window < length][-1:]
    for size in sizes:
        if size > network.probed and not (network.probed and network.paths.level == Level.PLAIN):
            probe = _Probe(network, _probe_tokens(network, size))
            network.paths, network.probed = probe.best(_candidates(network)), size
            if network.paths.level == Level.PLAIN:
                _log.warning(
                    "With its cache this %s model does not give the logits of a plain pass, so "
                    "every token takes a pass over the whole prompt. That is right, but slow.",
                    network.module.config.model_type,
                )
    return network.paths


def proven_image_paths(
    network: Network, paths: FastPaths, tokens: list[int], images: ImageInputs, first: int
) -> FastPaths:
    """What is left of `paths` after `tokens` with an image, whose `first` take the first pass."""
    probe = _Probe(network, tokens + _random_tokens(network, 2 * _COMPARED), images, first)
    return probe.best(_at_most(paths))


def _at_most(paths: FastPaths) -> list[FastPaths]:
    levels = (level for level in reversed(Level) if Level.PLAIN < level <= paths.level)
    return [paths._replace(level=level) for level in levels]


def _candidates(network: Network) -> list[FastPaths]:
    """The fastest first. None is faster than an earlier proof allowed."""
    if network.probed:
        return _at_most(network.paths)
    config, most = network.module.config, Level.CHUNKS
    with suppress(Exception):
        layers = {type(layer) for layer in transformers.DynamicCache(config=config).layers}
        # A recurrent state, unlike keys and values, cannot be taken back to an earlier token.
        if layers <= {DynamicLayer, DynamicSlidingWindowLayer}:
            # A tree's mask knows of no window.
            most = Level.REWINDS if network.windows else Level.TREES
    # A vision model may place the text after an image by rules of its own.
    order = (False, True) if is_vision(config) else (True, False)
    return [
        FastPaths(level, gives_positions, stride)
        for level in reversed(Level)
        for stride in ((_STRIDE, 1) if level == Level.STEPS else (1,))
        for gives_positions in (order if "position_ids" in network.arguments else (False,))
        if Level.PLAIN < level <= most
    ]


def _probe_tokens(network: Network, size: int) -> list[int]:
    """About `size` tokens, of which the compared ones all have the same position encodings."""
    rescaling = network.rescaling
    if rescaling.differs(size - _COMPARED, size):
        size += _COMPARED
    size = min(size, rescaling.dynamic_after or network.context or size)
    # A real prompt may hold the padding token, which some models leave out of their count.
    text = network.module.config.get_text_config()
    padding = getattr(text, "pad_token_id", None)
    tokens = _random_tokens(network, size)
    if padding is not None and 0 <= padding < text.vocab_size:
        tokens[1] = tokens[-3] = padding
    return tokens


def _random_tokens(network: Network, count: int) -> list[int]:
    # Control tokens are at either end of a vocabulary.
    size = network.module.config.get_text_config().vocab_size
    return random.Random(0).choices(range(size // 4, size // 2), k=count)


@dataclass
class _Probe:
    """A text that is read once plainly, and then on each fast path."""

    network: Network
    tokens: list[int]
    images: ImageInputs | None = None
    # How many tokens the first pass reads.
    first: int = 3

    def best(self, candidates: Sequence[FastPaths]) -> FastPaths:
        """The first of the `candidates` that agrees, or else the plain path."""
        with torch.inference_mode(), quietly():
            precision, tolerance, expected = self._reference()

            def agrees(rows: Iterator[tuple[int, Any]]) -> bool:
                with precision():
                    return all(
                        _distance(row, expected[length - len(self.tokens) - back]) <= tolerance
                        for length, logits in rows
                        for back, row in enumerate(logits.flip(0), 1)
                    )

            for paths in candidates:
                try:
                    if agrees(self._trial(paths)):
                        return paths
                except torch.OutOfMemoryError:
                    raise
                except Exception as error:
                    _log.debug("%s fails: %r", paths, error)
            shorter = self.tokens[: 1 - _COMPARED]
            with precision():
                alone = self._plain(shorter, 1)
            if not agrees(iter([(len(shorter), alone)])):
                raise self._refusal("its logits for a token depend on the tokens after it")
        return FastPaths(Level.PLAIN)

    def _reference(self) -> tuple[Callable[[], AbstractContextManager[Any]], float, Any]:
        """How to compute, the tolerance for that, and the plain pass's last rows of logits."""
        is_narrow = self.network.module.dtype in _16_BITS
        if is_narrow:
            # Some kernels take only 16 bits, and a large matrix may not fit in 32.
            with suppress(Exception), _InFloat32():
                if (expected := self._plain(self.tokens, _COMPARED)).isfinite().all():
                    return _InFloat32, _TOLERANCE, expected
        try:
            expected = self._plain(self.tokens, _COMPARED)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise self._refusal(f"a plain pass fails with {excerpt(repr(error), 200)}") from error
        if not expected.amax(-1).isfinite().all():
            raise Rejected("The model's numbers overflowed. Set model.dtype=bfloat16 or float32.")
        return nullcontext, _TOLERANCE_IN_16_BITS if is_narrow else _TOLERANCE, expected

    def _plain(self, tokens: list[int], kept: int) -> Any:
        inputs = self.images(tokens, 0) if self.images else {}
        return self.network.plain_logits(tokens, kept, **inputs)

    def _trial(self, paths: FastPaths) -> Iterator[tuple[int, Any]]:
        """Does all that play does on these paths. Yields logits, with the length that they end."""
        tokens, level = self.tokens, paths.level
        context = Context(self.network, paths, threading.Event(), self.images)
        decoy, start = tokens[:-4:-1], len(tokens) - _COMPARED + 1

        def read(count: int) -> tuple[int, Any]:
            logits = context.read(tokens[context.length : context.length + count], count)
            return context.length, logits

        if level >= Level.CHUNKS and self.first < start:
            context.read(tokens[: self.first])
        yield start, context.read(tokens[context.length : start])
        # A state that is kept outside the cache, or shared with a copy, shows after a detour.
        context.branch().read(decoy[:1])
        yield read(1)
        if level >= Level.REWINDS:
            context.read(decoy)
            context.rewind(context.length - len(decoy))
        context = context.branch()
        if level == Level.TREES:
            trunk, rest = tokens[context.length : -6], tokens[-6:]
            replies = [decoy, rest[:2] + decoy, rest]
            yield len(tokens), read_tree(context.branch(), trunk, replies)[-1]
        takes_several = level >= Level.CHUNKS or paths.stride > 1
        for count in [2, 1, 6, 1] if takes_several else [1] * 10:
            yield read(count)

    def _refusal(self, reason: str) -> Rejected:
        return Rejected(
            f"This {self.network.module.config.model_type} model cannot play in process: {reason}. "
            "Set model.id to a causal language model, or serve it and use model=api."
        )


def _distance(actual: Any, expected: Any) -> float:
    # Some models rule tokens out with the lowest number there is.
    allowed = expected > -1e4
    return float((actual - expected)[allowed].std() / expected[allowed].std().clamp(min=1e-3))


class _InFloat32(TorchFunctionMode):  # type: ignore[misc]
    """Widens 16-bit weights one at a time, since their rounding would hide a small fault."""

    # These need not widen a whole matrix to give their result.
    _LOOK_UPS = frozenset(("__get__", "__getitem__", "embedding", "is_floating_point", "size"))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ not in self._LOOK_UPS:
            args, kwargs = tree_map(_widened, (args, kwargs))
        return _widened(func(*args, **kwargs or {}))


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.float() if value.dtype in _16_BITS else value
    return torch.float32 if isinstance(value, torch.dtype) and value in _16_BITS else value
