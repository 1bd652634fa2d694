"""Reads WordNet 3.0's database files, for `build_data`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_PARTS = {"n": "noun", "v": "verb", "a": "adj", "r": "adv"}
_SENSE_KEY_TYPES = {"n": 1, "v": 2, "a": 3, "r": 4, "s": 5}


@dataclass(frozen=True, eq=False)
class Synset:
    part: str
    offset: str
    lemmas: tuple[str, ...]
    keys: tuple[str, ...]
    # The kind of link, and the part of speech and offset that it leads to.
    pointers: tuple[tuple[str, str, str], ...]
    gloss: str


class WordNet:
    def __init__(self, folder: Path) -> None:
        self._synsets = {
            (part, synset.offset): synset
            for part, name in _PARTS.items()
            for synset in _read_synsets(folder / f"data.{name}", part)
        }
        # Within a part of speech, in WordNet's order: the most frequent first.
        self.senses: defaultdict[str, list[Synset]] = defaultdict(list)
        self.irregular_bases: defaultdict[str, set[str]] = defaultdict(set)
        for part, name in _PARTS.items():
            for fields in _rows(folder / f"index.{name}"):
                offsets = fields[-int(fields[2]) :]
                self.senses[fields[0]] += [self._synsets[part, offset] for offset in offsets]
            for form, *bases in _rows(folder / f"{name}.exc"):
                self.irregular_bases[form].update(set(bases) - {form})
        self._counts = Counter[str]()
        for key, _, count in _rows(folder / "cntlist.rev"):
            self._counts[re.sub(r"\(\w+\)", "", key).removesuffix("::")] += int(count)

    def count(self, word: str, synset: Synset) -> int:
        """How often the word has this sense in the corpus that WordNet's authors tagged."""
        key = synset.keys[[lemma.lower() for lemma in synset.lemmas].index(word.lower())]
        if "%5" in key:
            head = next(self.linked(synset, "&"))
            key += f":{head.lemmas[0].lower()}:{head.keys[0][-2:]}"
        return self._counts[key]

    def linked(self, synset: Synset, *kinds: str) -> Iterator[Synset]:
        for kind, part, offset in synset.pointers:
            if kind in kinds:
                yield self._synsets[part, offset]


def _rows(path: Path) -> Iterator[list[str]]:
    # The licence at the top of a file is indented.
    return (line.split() for line in path.read_text().splitlines() if not line.startswith(" "))


def _read_synsets(path: Path, part: str) -> Iterator[Synset]:
    for fields in _rows(path):
        offset, topic, kind = fields[:3]
        end = 4 + 2 * int(fields[3], 16)
        lemmas = tuple(lemma.partition("(")[0] for lemma in fields[4:end:2])
        keys = tuple(
            f"{lemma.lower()}%{_SENSE_KEY_TYPES[kind]}:{topic}:{int(number, 16):02d}"
            for lemma, number in zip(lemmas, fields[5:end:2], strict=True)
        )
        pointers = tuple(
            (fields[at], fields[at + 2], fields[at + 1])
            for at in range(end + 1, end + 1 + 4 * int(fields[end]), 4)
        )
        yield Synset(
            part, offset, lemmas, keys, pointers, " ".join(fields[fields.index("|") + 1 :])
        )
