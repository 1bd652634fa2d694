"""The shipped clues and word list, and the legal actions that a word list gives."""

import lzma
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

DATA = Path(__file__).parent / "data"
CLUES = DATA / "clues.tsv"
WORDS = DATA / "words.txt.xz"
SHORTEST_WORD = 2
LONGEST_WORD = 15


@dataclass(frozen=True, eq=False)
class ClueList:
    # How messages name it.
    source: str
    # Each word's clues. Words are in capitals.
    clues: Mapping[str, Sequence[str]]


@cache
def shipped_clues() -> ClueList:
    rows = (line.split("\t") for line in CLUES.read_text(encoding="utf-8").splitlines())
    return ClueList("The shipped list of clues", {word: (clue,) for word, clue in rows})


class WordList:
    def __init__(self, words: Iterable[str]) -> None:
        self.words = frozenset(words)
        self.by_length: defaultdict[int, list[str]] = defaultdict(list)
        for word in sorted(self.words):
            self.by_length[len(word)].append(word)


@lru_cache(maxsize=4)
def legal_words(clue_list: ClueList) -> WordList:
    return WordList([*lzma.decompress(WORDS.read_bytes()).decode().split(), *clue_list.clues])


_OTHER_NOTATION = re.compile(
    r"[*`]*(?:(?P<label>[AD]\d+)|(?P<number>\d+)[ -]?(?P<direction>ACROSS|DOWN|A|D))"
    r"[ :=*`\"-]+(?P<word>[^\W_]+)[*`\"]*"
)


class SlotActions:
    """For each unsolved slot, the words of its length in the list or among the puzzle's answers."""

    def __init__(self, unsolved: Iterable[str], answers: Iterable[str], listed: WordList) -> None:
        parts = (action.partition(": ") for action in unsolved)
        self._slots = dict.fromkeys((label, len(word)) for label, _, word in parts)
        self._listed = listed
        self._unlisted = sorted({word for word in answers if word not in listed.words})

    def __contains__(self, action: object) -> bool:
        if not isinstance(action, str):
            return False
        label, _, word = action.partition(": ")
        known = word in self._listed.words or word in self._unlisted
        return known and (label, len(word)) in self._slots

    def meanings(self, text: str) -> list[str]:
        """Also in lower case, as `4 Across: acorn`, or with other marks before the word."""
        if not (found := _OTHER_NOTATION.fullmatch(text.upper())):
            return []
        label = found["label"] or f"{found['direction'][0]}{found['number']}"
        action = f"{label}: {found['word']}"
        return [action] if action in self else []

    def sample(self, rng: random.Random) -> str:
        groups = [
            (label, words)
            for label, length in self._slots
            for words in (
                self._listed.by_length[length],
                [word for word in self._unlisted if len(word) == length],
            )
        ]
        [(label, words)] = rng.choices(groups, [len(words) for _, words in groups])
        return f"{label}: {rng.choice(words)}"

    def listed(self) -> None:
        return None

    def describe(self) -> str:
        return "an unsolved slot and a word of its length in capitals, such as A4: ACORN"
