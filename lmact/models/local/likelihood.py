"""How likely each of several whole replies is, after one shared context."""

from collections.abc import Sequence
from typing import Any

import torch

from lmact.models.local.context import Context
from lmact.models.local.prefixes import common_length

# Bounds the memory of one pass, which has a row of logits for each token.
_REPLIES_PER_TREE = 64


def log_likelihoods(
    context: Context, replies: Sequence[list[int]], ends: Sequence[list[int]]
) -> list[float]:
    """Each reply counts with one of its `ends` after it, so `up` gains nothing from `upfire`.

    The tokens that all the replies begin with are taken as given, which changes no ratio.
    """
    context = context.branch()
    shared = min(common_length(replies[0], reply) for reply in replies)
    if shared:
        context.read(replies[0][:shared])
    rests = [reply[shared:] for reply in replies]
    # A single reply is a tree that needs no special mask.
    size = _REPLIES_PER_TREE if context.network.reads_trees else 1
    trees = (slice(start, start + size) for start in range(0, len(rests), size))
    return [
        score for tree in trees for score in _score_tree(context.branch(), rests[tree], ends[tree])
    ]


def _score_tree(
    context: Context, replies: Sequence[list[int]], ends: Sequence[list[int]]
) -> list[float]:
    """Reads each distinct prefix of the replies once, all in one pass."""
    rows: dict[tuple[int, ...], int] = {(): 0}
    paths = [
        [rows.setdefault(tuple(reply[:length]), len(rows)) for length in range(len(reply) + 1)]
        for reply in replies
    ]
    prefixes = list(rows)[1:]
    logits = context.logits[None]
    if prefixes:
        layout = _tree_layout(context, prefixes, paths) if len(replies) > 1 else {}
        tokens = [prefix[-1] for prefix in prefixes]
        logits = torch.cat([logits, context.read(tokens, logits_to_keep=len(tokens), **layout)])
    chances = logits.log_softmax(-1)
    return [
        float(chances[path[:-1], reply].sum() + chances[path[-1], end].logsumexp(-1))
        for path, reply, end in zip(paths, replies, ends, strict=True)
    ]


def _tree_layout(
    context: Context, prefixes: Sequence[tuple[int, ...]], paths: Sequence[list[int]]
) -> dict[str, Any]:
    """Lets each token see the context and its own ancestors, as if no other reply were there."""
    hidden = torch.finfo(context.network.module.dtype).min
    mask = torch.zeros(len(prefixes), context.length + len(prefixes))
    tree = mask[:, context.length :].fill_(hidden)
    for path in paths:
        nodes = [row - 1 for row in path[1:]]
        for depth, node in enumerate(nodes):
            tree[node, nodes[: depth + 1]] = 0
    positions = [context.length + len(prefix) - 1 for prefix in prefixes]
    return {"attention_mask": mask[None, None], "position_ids": torch.tensor([positions])}
