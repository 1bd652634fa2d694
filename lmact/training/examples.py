"""Training examples as tokens, and the batches that they are learned in."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lmact.core import random_stream
from lmact.models.local.likelihood import common_length

_BATCH_SIZE = 16
_NEIGHBOURS = 64


class Example(NamedTuple):
    """Tokens. The loss is on those of the answer, and on those that are `shown`."""

    prompt: list[int]
    answer: list[int]
    # For each token of the answer, the chance of every token that might have stood there.
    chances: Sequence[Mapping[int, float]] = ()
    # Positions in the prompt.
    shown: Sequence[int] = ()

    @property
    def length(self) -> int:
        """How many tokens are read."""
        return len(self.prompt) + len(self.answer) - 1

    def targets(self) -> list[tuple[int, Mapping[int, float]]]:
        """The position of each token with a loss, and what is to be predicted there."""
        chances = self.chances or [{token: 1.0} for token in self.answer]
        shown = ((position, {self.prompt[position]: 1.0}) for position in self.shown)
        return [*shown, *enumerate(chances, len(self.prompt))]


def token_chances(
    answer: list[int], answers: Sequence[tuple[list[int], float]]
) -> list[dict[int, float]]:
    """From the chances of whole `answers`, those of each next token along the one given."""
    chances = []
    for position in range(len(answer) if len(answers) > 1 else 0):
        weights: dict[int, float] = defaultdict(float)
        for tokens, chance in answers:
            if len(tokens) > position and tokens[:position] == answer[:position]:
                weights[tokens[position]] += chance
        total = sum(weights.values())
        chances.append({token: weight / total for token, weight in weights.items()})
    return chances


def split_into_sequences(episode: Sequence[Example]) -> list[list[Example]]:
    """Steps stay together while each prompt begins with most of the one before."""
    sequences = [[episode[0]]]
    for before, example in itertools.pairwise(episode):
        if 2 * common_length(before.prompt, example.prompt) > len(before.prompt):
            sequences[-1].append(example)
        else:
            sequences.append([example])
    return sequences


def distinct_tokens(sequence: Sequence[Example]) -> int:
    """What each example shares with the one before is counted once."""
    read = [[], *(each.prompt + each.answer[:-1] for each in sequence)]
    return sum(len(own) - common_length(before, own) for before, own in itertools.pairwise(read))


def batches_by_tokens(
    sequences: Sequence[Sequence[Example]], tokens: int, epochs: int, seed: int
) -> list[list[Example]]:
    """Whole sequences, until a batch has this many `tokens`.

    They are shuffled among their neighbours, which parts an episode's steps and keeps tasks mixed.
    """
    batches: list[list[Example]] = []
    held = tokens
    for epoch, start in itertools.product(range(epochs), range(0, len(sequences), _NEIGHBOURS)):
        near = sequences[start : start + _NEIGHBOURS]
        for sequence in random_stream(seed, epoch, start, "batches").sample(near, len(near)):
            if held >= tokens:
                batches.append([])
                held = 0
            batches[-1] += sequence
            held += distinct_tokens(sequence)
    return batches


def batches_by_count(
    groups: Sequence[Sequence[Example]], epochs: int, seed: int
) -> list[list[Example]]:
    """Batches of 16, in which the examples of a group stay next to each other."""
    batches = []
    for epoch in range(epochs):
        shuffled = random_stream(seed, epoch, "batches").sample(groups, len(groups))
        order = [example for group in shuffled for example in group]
        batches += [order[at : at + _BATCH_SIZE] for at in range(0, len(order), _BATCH_SIZE)]
    return batches
