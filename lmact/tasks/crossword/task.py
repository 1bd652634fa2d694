"""The crossword task's settings."""

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Ge, Le
from numpy.typing import NDArray

from lmact.core import LegalActions, Observation, Step, digest
from lmact.identity import OPERATIONAL
from lmact.tasks.base import ArchiveLayout, Layout, Task
from lmact.tasks.crossword.clue_file import read_clue_file
from lmact.tasks.crossword.env import CrosswordEnv
from lmact.tasks.crossword.puzzle import parse_puzzle
from lmact.tasks.crossword.starts import puzzles
from lmact.tasks.crossword.words import LONGEST_WORD, ClueList, WordList, legal_words, shipped_clues

_ACTION = re.compile(r"[AD]\d+: \w+")
_FEATURE_BUCKETS = 509


@dataclass(frozen=True, kw_only=True)
class Crossword(Task):
    name: str = "crossword"
    # Cells along a side of the grid.
    size: Annotated[int, Ge(5), Le(LONGEST_WORD)] = 7
    # A CSV or TSV file of your own words and clues, in place of the shipped ones.
    clues: Path | None = None

    # In version 1 the pool and the evaluation drew on the same words.
    version = 2
    modalities: ClassVar[Mapping[str, Layout]] = {"ascii": "block"}
    max_steps = 25
    shows_legal_actions = False
    lists_actions = False
    rules = (
        "This is a crossword, in which ## is a blocked cell. An action answers one clue: A for "
        "across or D for down, the clue's number, a colon, a space and the word in capitals, "
        "such as A4: ACORN. A correct word is written into the grid and earns a point. Solve "
        "every clue, each once."
    )
    archive = ArchiveLayout(
        folder="crossword",
        actions="actions_txt",
        observations={"ascii": ("observations_txt",)},
        starts="observations_puzzle",
        word_list="words.txt",
    )

    @cached_property
    def clue_list(self) -> ClueList:
        return shipped_clues() if self.clues is None else read_clue_file(self.clues, self.size)

    def word_list(self) -> WordList:
        return legal_words(self.clue_list)

    def with_word_list(self, words: Sequence[str]) -> "Crossword":
        listed = WordList(word.strip().upper() for word in words if word.strip())
        return _WithWordList(name=self.name, size=self.size, clues=self.clues, listed=listed)

    def make_env(self, modality: str, max_steps: int) -> CrosswordEnv:
        return CrosswordEnv(self, modality, max_steps)

    def evaluation_starts(self) -> Sequence[str]:
        return puzzles(self.clue_list, self.size).starts("evaluation")

    def pool_starts(self) -> Sequence[str]:
        return puzzles(self.clue_list, self.size).starts("pool")

    def given_away_by(self, start: str) -> list[str]:
        return [entry.word for entry in parse_puzzle(start).entries.values()]

    def check(self) -> None:
        if self.clues is not None:
            # Making a puzzle is the test of whether the list can make any.
            self.pool_starts()[0]
            self.evaluation_starts()[0]

    def well_formed(self, action: str) -> bool:
        return _ACTION.fullmatch(action) is not None

    def features(self, observation: Observation, modality: str) -> NDArray[np.float32]:
        """Hashed counts of the numbered clues, and with less weight of the grid's lines."""
        features = np.zeros(_FEATURE_BUCKETS, np.float32)
        for number, line in enumerate(str(observation).split("\n")):
            key, weight = (f"{number}{line}", 1) if line.startswith("|") else (line, 4)
            features[zlib.crc32(key.encode(errors="replace")) % _FEATURE_BUCKETS] += weight
        return features

    def longest_episode(self, modality: str, steps: int) -> Iterator[tuple[Step, LegalActions]]:
        """The wordiest of the first puzzles, left unsolved."""
        with self.make_env(modality, steps) as env:
            env.reset(seed=0, options={"start": max(self.evaluation_starts()[:10], key=len)})
            legal = env.legal_actions()
            for _ in range(steps):
                yield Step(env.observe(), legal.sample(env.rng), 0.0), legal


@dataclass(frozen=True, kw_only=True)
class _WithWordList(Crossword):
    """A class of its own keeps the list out of the config keys. It counts by its digest."""

    listed: WordList = field(repr=False, metadata=OPERATIONAL)

    def word_list(self) -> WordList:
        return self.listed

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "word_list": digest(sorted(self.listed.words))}
