"""The pool's puzzles and the evaluation's, from one list of clues."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Literal, TypeAlias

from lmact.core import derive_seed, random_stream
from lmact.errors import LmactError
from lmact.tasks.base import LazyStarts
from lmact.tasks.crossword.generator import FEWEST_WORDS, Generator
from lmact.tasks.crossword.puzzle import format_puzzle
from lmact.tasks.crossword.words import ClueList

Side: TypeAlias = Literal["pool", "evaluation"]
_SIDES: tuple[Side, Side] = ("pool", "evaluation")

# On each side; a side with fewer words gets a puzzle for each word.
_PUZZLES = 1000
# Below this a side may run out of different puzzles, so they are all made before they are counted.
_FEW_WORDS = 60
_FEWEST_PUZZLES = 4
_TRIES = 20


def split_words(clues: Mapping[str, Sequence[str]]) -> dict[Side, list[str]]:
    """Two halves, alike in the lengths of their words, that share no word and no clue."""
    groups = sorted(_sharing_clues(clues), key=lambda g: (-len(g), len(g[0]), derive_seed(g)))
    halves: dict[Side, list[str]] = {side: [] for side in _SIDES}
    for group in groups:
        min(halves.values(), key=len).extend(group)
    return halves


def _sharing_clues(clues: Mapping[str, Sequence[str]]) -> Iterator[list[str]]:
    """The words in groups, so that those with a clue in common are in one."""
    # Letter case, spacing and punctuation make no other clue.
    keys = {
        word: [re.sub(r"[\W_]", "", clue.casefold()) or clue for clue in each]
        for word, each in clues.items()
    }
    answers = defaultdict(list)
    for word, each in keys.items():
        for key in each:
            answers[key].append(word)
    for first in clues:
        group, waiting = [], [first]
        while waiting:
            if (word := waiting.pop()) in keys:
                group.append(word)
                waiting += [other for key in keys.pop(word) for other in answers.pop(key, ())]
        if group:
            yield sorted(group)


class Puzzles:
    def __init__(self, clue_list: ClueList, size: int) -> None:
        self._source = clue_list.source
        self._clues = {word: each for word, each in clue_list.clues.items() if len(word) <= size}
        self._words = split_words(self._clues)
        self._size = size
        self._starts: dict[Side, Sequence[str]] = {}

    def starts(self, side: Side) -> Sequence[str]:
        if side not in self._starts:
            self._starts[side] = self._make_starts(side)
        return self._starts[side]

    @cached_property
    def _generators(self) -> dict[Side, Generator]:
        return {side: Generator(words, self._size) for side, words in self._words.items()}

    def _make_starts(self, side: Side) -> Sequence[str]:
        words = len(self._words[side])
        if words >= _PUZZLES:
            return LazyStarts(_PUZZLES, partial(self._any, side))
        # With fewer words two seeds may give one puzzle, so each is compared with those before.
        made: list[str] = []
        seen: set[frozenset[str]] = set()

        def extend(count: int) -> list[str]:
            while len(made) < count and (start := self._unseen(side, len(made), seen)):
                made.append(start)
            return made

        def in_turn(index: int) -> str:
            if len(extend(index + 1)) <= index:
                raise self._too_few()
            return made[index]

        if words >= _FEW_WORDS:
            return LazyStarts(words, in_turn)
        if len(extend(words)) < _FEWEST_PUZZLES:
            raise self._too_few()
        return made

    def _any(self, side: Side, index: int) -> str:
        start = self._unseen(side, index, set())
        if start is None:
            raise self._too_few()
        return start

    def _unseen(self, side: Side, index: int, seen: set[frozenset[str]]) -> str | None:
        """A puzzle whose set of words is not in `seen`, to which it is added."""
        for attempt in range(_TRIES):
            rng = random_stream("crossword", side, index, attempt)
            entries = self._generators[side].lay_out(rng)
            words = frozenset(entry.word for entry in entries)
            if words and words not in seen:
                seen.add(words)
                clued = {entry: rng.choice(self._clues[entry.word]) for entry in entries}
                return format_puzzle(self._size, clued)
        return None

    def _too_few(self) -> LmactError:
        return LmactError(
            f"{self._source} has too few words that fit task.size={self._size} and cross one "
            f"another ({len(self._clues)} usable) to make enough different puzzles "
            f"of {FEWEST_WORDS} or more words. Demonstrations and evaluation share no word or "
            f"clue, which leaves them {' and '.join(str(len(w)) for w in self._words.values())}. "
            "Add words with clues of their own, above all short ones, or raise task.size."
        )


@lru_cache(maxsize=8)
def puzzles(clue_list: ClueList, size: int) -> Puzzles:
    return Puzzles(clue_list, size)
