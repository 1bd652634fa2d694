"""The pool's puzzles and the evaluation's, from one list of clues."""

from collections.abc import Iterable, Sequence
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

# On each side; a list of fewer words gives a puzzle for each word.
_PUZZLES = 1000
# Below this a list may run out of different puzzles, so they are all made before they are counted.
_FEW_WORDS = 60
_FEWEST_PUZZLES = 4
_TRIES = 20


def _belongs(side: Side, words: Iterable[str]) -> bool:
    """Each set of words belongs to one side, so the two share no puzzle, however it is laid out."""
    return _SIDES[derive_seed(sorted(words)) % 2] == side


class Puzzles:
    def __init__(self, clue_list: ClueList, size: int) -> None:
        self._source = clue_list.source
        self._clues = {word: each for word, each in clue_list.clues.items() if len(word) <= size}
        self._size = size
        self._starts: dict[Side, Sequence[str]] = {}

    def starts(self, side: Side) -> Sequence[str]:
        if side not in self._starts:
            self._starts[side] = self._make_starts(side)
        return self._starts[side]

    @cached_property
    def _generator(self) -> Generator:
        return Generator(self._clues, self._size)

    def _make_starts(self, side: Side) -> Sequence[str]:
        words = len(self._clues)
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
            entries = self._generator.lay_out(rng, partial(_belongs, side))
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
            f"of {FEWEST_WORDS} or more words. Add words, above all short ones, or raise task.size."
        )


@lru_cache(maxsize=8)
def puzzles(clue_list: ClueList, size: int) -> Puzzles:
    return Puzzles(clue_list, size)
