"""How likely each of several whole replies is, after one shared context."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from lmact.models.local.context import Context
from lmact.models.local.network import FastPaths, Level

# Bounds the memory of one pass, which has a row of logits for each token.
_REPLIES_PER_TREE = 64
# Bounds the size of a tree's attention mask.
_LONGEST_TRUNK = 1024


def log_likelihoods(
    context: Context, replies: Sequence[list[int]], ends: Sequence[list[int]]
) -> list[float]:
    """Each reply counts with one of its `ends` after it, so `up` gains nothing from `upfire`.

    The tokens that all the replies begin with are taken as given, which changes no ratio.
    """
    if not context.continues(max(map(len, replies))):
        return [_score_plainly(context, *each) for each in zip(replies, ends, strict=True)]
    shared, rests = _split_shared(replies)
    if shared:
        context = context.branch()
        context.read(shared)
    # A single reply is a tree that needs no special mask.
    size = _REPLIES_PER_TREE if _reads_tree(context, 0, rests) else 1
    trees = (slice(start, start + size) for start in range(0, len(rests), size))
    return [
        score
        for tree in trees
        for score in _score_tree(context.branch(), [], rests[tree], ends[tree])
    ]


def read_and_score(
    context: Context, tokens: list[int], replies: Sequence[list[int]], ends: Sequence[list[int]]
) -> list[float]:
    """Has `context` read a prompt's last `tokens`, and returns the replies' `log_likelihoods`.

    It does both in one pass where it can, since a short pass costs nearly as much as a longer one.
    """
    small = len(tokens) <= _LONGEST_TRUNK and len(replies) <= _REPLIES_PER_TREE
    if not (small and _reads_tree(context, len(tokens), replies)):
        context.read(tokens)
        return log_likelihoods(context, replies, ends)
    shared, rests = _split_shared(replies)
    length = context.length + len(tokens)
    scores = _score_tree(context, tokens + shared, rests, ends)
    context.rewind(length)
    return scores


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _split_shared(replies: Sequence[list[int]]) -> tuple[list[int], list[list[int]]]:
    shared = min(common_length(replies[0], reply) for reply in replies)
    return replies[0][:shared], [reply[shared:] for reply in replies]


def _reads_tree(context: Context, trunk: int, replies: Sequence[list[int]]) -> bool:
    most = trunk + sum(sorted(map(len, replies))[-_REPLIES_PER_TREE:])
    # Some models size their own causal mask by the context.
    fits = context.length + most <= (context.network.context or math.inf)
    return context.paths.level == Level.TREES and fits and context.continues(most)


def _score_plainly(context: Context, reply: list[int], ends: list[int]) -> float:
    plain = Context(context.network, FastPaths(Level.PLAIN), context.abandoned, context.images)
    return _score(plain.read(context.tokens + reply, len(reply) + 1), reply, ends)


def _score_tree(
    context: Context, trunk: list[int], replies: Sequence[list[int]], ends: Sequence[list[int]]
) -> list[float]:
    logits = read_tree(context, trunk, replies)
    return [_score(*each) for each in zip(logits, replies, ends, strict=True)]


def _score(logits: Any, reply: list[int], ends: list[int]) -> float:
    chances = logits.log_softmax(-1)
    return float(chances[range(len(reply)), reply].sum() + chances[-1, ends].logsumexp(-1))


def read_tree(context: Context, trunk: list[int], replies: Sequence[list[int]]) -> list[Any]:
    """The logits before each token of each reply, and after its last.

    One pass reads the `trunk`, and then each distinct prefix of the replies once.
    """
    rows: dict[tuple[int, ...], int] = {(): 0}
    paths = [
        [rows.setdefault(tuple(reply[:length]), len(rows)) for length in range(len(reply) + 1)]
        for reply in replies
    ]
    prefixes = list(rows)[1:]
    logits = [] if trunk else [context.logits[None]]
    if tokens := [*trunk, *(prefix[-1] for prefix in prefixes)]:
        layout = _tree_layout(context, len(trunk), prefixes, paths) if len(replies) > 1 else {}
        logits.append(context.read(tokens, logits_to_keep=len(rows) - len(logits), **layout))
    together = torch.cat(logits)
    return [together[path] for path in paths]


def _tree_layout(
    context: Context, trunk: int, prefixes: Sequence[tuple[int, ...]], paths: Sequence[list[int]]
) -> dict[str, Any]:
    """Lets each token see the context and its own ancestors, as if no other reply were there."""
    hidden = torch.finfo(context.network.module.dtype).min
    size, root = trunk + len(prefixes), context.length + trunk
    mask = torch.full((size, context.length + size), hidden).triu_(context.length + 1)
    tree = mask[trunk:, root:].fill_(hidden)
    for path in paths:
        nodes = [row - 1 for row in path[1:]]
        for depth, node in enumerate(nodes):
            tree[node, nodes[: depth + 1]] = 0
    positions = [*range(context.length, root), *(root + len(prefix) - 1 for prefix in prefixes)]
    return {"attention_mask": mask[None, None], "position_ids": torch.tensor([positions])}
