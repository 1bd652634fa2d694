"""Lays words into a grid, from a seed alone.

Words are added until none fits; then a few are taken out and the gap is grown again, and the better
grid is kept. Words touch only where they cross, so no others arise. Sets of
slots and of words are the bits of integers.
"""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from lmact.tasks.crossword.puzzle import Cell, Entry

# Leaves room for wrong guesses within the 25 steps of an episode.
MOST_WORDS = 20
FEWEST_WORDS = 3
_FEWEST_ROUNDS, _MOST_ROUNDS = 200, 500
# A short list never fills the grid, and has soon been tried in every way.
_ROUNDS_PER_WORD = 4

# The word in each filled slot, by the slot's index.
_Fill: TypeAlias = dict[int, str]


@dataclass(frozen=True)
class _Slot:
    down: bool
    cells: tuple[Cell, ...]
    # The cells just before and after it, and those along its sides.
    ends: tuple[Cell, Cell]
    sides: tuple[Cell, ...]


def _slots(size: int, lengths: Iterable[int]) -> Iterator[_Slot]:
    for length in sorted(lengths):
        for down in (False, True):
            for line in range(size):
                for first in range(size - length + 1):
                    left, middle, right = (
                        [
                            (at, by) if down else (by, at)
                            for at in range(first - 1, first + length + 1)
                        ]
                        for by in (line - 1, line, line + 1)
                    )
                    sides = (*left[1:-1], *right[1:-1])
                    yield _Slot(down, tuple(middle[1:-1]), (middle[0], middle[-1]), sides)


def _members(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def _random_member(bits: int, rng: random.Random) -> int:
    """Uniformly, by halving the range in which the chosen bit lies."""
    rank, index = rng.randrange(bits.bit_count()), 0
    while bits != 1:
        half = bits.bit_length() // 2
        low = bits & ((1 << half) - 1)
        if rank < low.bit_count():
            bits = low
        else:
            rank, index, bits = rank - low.bit_count(), index + half, bits >> half
    return index


def _union(sets: Iterable[int]) -> int:
    bits = 0
    for each in sets:
        bits |= each
    return bits


def _merit(fill: _Fill) -> tuple[int, int]:
    # Short words fit most easily, but there are few of them, so they would recur all the time.
    return len(fill), -sum(len(word) <= 3 for word in fill.values())


class _Words:
    """The words of one length, indexed by their letters."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        self.index = {word: index for index, word in enumerate(words)}
        self.with_letter: list[dict[str, int]] = []
        for column in np.array([list(word) for word in words]).T:
            found = {str(letter): column == letter for letter in np.unique(column)}
            self.with_letter.append(
                {
                    letter: int.from_bytes(np.packbits(flags, bitorder="little"), "little")
                    for letter, flags in found.items()
                }
            )


class Generator:
    def __init__(self, words: Iterable[str], size: int) -> None:
        by_length = defaultdict(list)
        for word in sorted(words):
            by_length[len(word)].append(word)
        self._size = size
        self._words = {length: _Words(each) for length, each in by_length.items()}
        self._most_rounds = min(_MOST_ROUNDS, _ROUNDS_PER_WORD * sum(map(len, by_length.values())))
        self._slots = list(_slots(size, by_length))
        covering: defaultdict[tuple[bool, Cell], int] = defaultdict(int)
        ending: defaultdict[Cell, int] = defaultdict(int)
        for index, slot in enumerate(self._slots):
            for cell in slot.cells:
                covering[slot.down, cell] |= 1 << index
            for cell in slot.ends:
                ending[cell] |= 1 << index
        self._crossing = [
            _union(covering[not slot.down, cell] for cell in slot.cells) for slot in self._slots
        ]
        self._clashing = [
            _union(covering[slot.down, cell] for cell in (*slot.cells, *slot.sides))
            | _union(covering[not slot.down, cell] for cell in slot.ends)
            | _union(ending[cell] for cell in slot.cells)
            for slot in self._slots
        ]

    def lay_out(self, rng: random.Random) -> list[Entry]:
        """The fullest connected grid found; empty if there is none."""
        target = min(self._size**2 // 5 + rng.choice((1, 1, 2)), MOST_WORDS)
        best: _Fill = {}
        fill: _Fill = {}
        for done in range(self._most_rounds):
            if len(best) == target and done >= _FEWEST_ROUNDS:
                break
            trial = self._grow(self._thin(fill, rng), target, rng)
            if _merit(trial) >= _merit(fill):
                fill = trial
            if len(trial) >= FEWEST_WORDS and _merit(trial) > _merit(best):
                best = trial
        slots = self._slots
        return sorted(Entry(slots[at].down, *slots[at].cells[0], word) for at, word in best.items())

    def _thin(self, fill: _Fill, rng: random.Random) -> _Fill:
        """Takes out a few words, and whatever that cuts off from the largest part left."""
        kept = rng.sample(list(fill), max(len(fill) - rng.choice((1, 2, 3)), 0))
        left, largest = _union(1 << slot for slot in kept), 0
        while left:
            part, reached = 0, left & -left
            while reached:
                part |= reached
                left &= ~reached
                reached = left & _union(self._crossing[slot] for slot in _members(reached))
            largest = max(largest, part, key=int.bit_count)
        return {slot: fill[slot] for slot in _members(largest)}

    def _grow(self, fill: _Fill, target: int, rng: random.Random) -> _Fill:
        letters = {
            cell: letter
            for slot, word in fill.items()
            for cell, letter in zip(self._slots[slot].cells, word, strict=True)
        }
        crossing = _union(self._crossing[slot] for slot in fill)
        closed = _union(self._clashing[slot] for slot in fill)
        every = (1 << len(self._slots)) - 1
        while len(fill) < target and (free := (crossing if fill else every) & ~closed):
            # Slots are in order of length, so the later of two draws favours longer words.
            slot = max(_random_member(free, rng), _random_member(free, rng))
            cells = self._slots[slot].cells
            word = self._fitting_word([letters.get(cell) for cell in cells], fill.values(), rng)
            closed |= 1 << slot
            if word is not None:
                fill[slot] = word
                letters.update(zip(cells, word, strict=True))
                crossing |= self._crossing[slot]
                closed |= self._clashing[slot]
        return fill

    def _fitting_word(
        self, pattern: Sequence[str | None], used: Iterable[str], rng: random.Random
    ) -> str | None:
        words = self._words[len(pattern)]
        fitting = (1 << len(words.words)) - 1
        for letter, with_letter in zip(pattern, words.with_letter, strict=True):
            if letter is not None:
                fitting &= with_letter.get(letter, 0)
        if fitting:
            fitting &= ~_union(1 << words.index[word] for word in used if word in words.index)
        return words.words[_random_member(fitting, rng)] if fitting else None
