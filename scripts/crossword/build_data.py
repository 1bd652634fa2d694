"""Makes the shipped clues and word list from Debian's wordnet-base and scowl.

Run as `python -m scripts.crossword.build_data`.
"""

import logging
import lzma
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from lmact.tasks.crossword.words import CLUES, LONGEST_WORD, SHORTEST_WORD, WORDS
from scripts.crossword.wordnet import Synset, WordNet

LISTS = Path(__file__).parent
WORDNET = Path("/usr/share/wordnet")
SCOWL = Path("/usr/share/dict/scowl")
# SCOWL's sizes: the smaller, the more common the word.
_VERY_COMMON, _COMMON, _NAMES, _KNOWN = 20, 35, 50, 70
_LONGEST_CLUE = 90
_COARSE_USAGE = {"ethnic_slur", "obscenity", "disparagement"}
_SMALL_WORDS = {"the", "and", "for", "not", "are", "has", "was", "its", "any", "that", "with"}
_PREFIX = re.compile(r"^(?:un|in|im|ir|il|re|dis|mis|non|en|de|pre|over|under|out|a|be)(?=...)")
# Definitions that describe a word's use, or lean on another, make poor clues.
_NO_CLUE = re.compile(
    r"[`\":\d]|\b(?:genus|genera|term|terms|slang|informal|archaic|intensifiers?|e\.g|i\.e|etc)\b"
    r"|^(?:usually|especially|often|sometimes|also|used|as|in|not|or|and|but)\b.*,"
)


def scowl(largest: int, *lists: str) -> set[str]:
    return {
        word
        for name in lists
        for path in SCOWL.glob(f"{name}.*")
        if int(path.suffix[1:]) <= largest
        for word in path.read_text(encoding="utf-8", errors="replace").split()
        if word.isascii() and word.isalpha() and SHORTEST_WORD <= len(word) <= LONGEST_WORD
    }


def read_list(name: str) -> set[str]:
    return set(re.sub("#.*", "", (LISTS / name).read_text()).split())


def stems(word: str) -> set[str]:
    """The word, and what it might be a regular inflection of."""
    found = {word}
    for ending in ("s", "es", "ed", "ing", "er", "est"):
        stem = word.removesuffix(ending)
        if stem != word and len(stem) > 1:
            found |= {stem, f"{stem}e", re.sub("i$", "y", stem), re.sub(r"(.)\1$", r"\1", stem)}
    return found


def shares_stem(answer: str, other: str) -> bool:
    """Errs on the side of yes, since a clue lost costs little."""
    if other in _SMALL_WORDS or len(other) < 3:
        return False
    for a in {answer, _PREFIX.sub("", answer)}:
        for b in {other, _PREFIX.sub("", other)}:
            short, long = sorted((a, b), key=len)
            inside = short in long if len(short) > 3 else long.startswith(short)
            # EASILY has the stem of "ease", and ANTHILL that of "ants".
            root = re.sub("(?<=...)[esy]$", "", short)
            if inside or long.startswith(root[:4]):
                return True
    at_end = answer.endswith(other) or other.endswith(answer)
    return at_end or any(len(stem) > 2 for stem in stems(answer) & stems(other))


def _as_clue(text: str, sense: Synset) -> str:
    if sense.part == "v" and not text.startswith(("to ", "(", "of ")):
        text = f"to {text}"
    return text[0].upper() + text[1:]


class ClueMaker:
    def __init__(self) -> None:
        self._wordnet = WordNet(WORDNET)
        self._very_common = scowl(_VERY_COMMON, "english-words", "american-words")
        self._offensive = read_list("offensive.txt")
        self._sensitive = self._offensive | read_list("sensitive.txt")
        self._rejected = read_list("rejected.txt")
        lines = (LISTS / "excerpts.txt").read_text().splitlines()
        self._excerpts = dict(line.split(" ", 1) for line in lines if not line.startswith("#"))

    def is_offensive(self, word: str) -> bool:
        senses = self._wordnet.senses[word]
        if senses and all(map(self._is_coarse, senses)):
            return True
        return bool(({word} if senses else stems(word)) & self._offensive)

    def clue(self, word: str) -> str | None:
        if word in self._excerpts:
            return self._excerpt(word, self._excerpts[word])
        if len(word) < 3 or word in self._rejected or stems(word) & self._sensitive:
            return None
        sense = self._usual_sense(word)
        if sense is None or self._is_coarse(sense) or self._is_inflected(word, sense):
            return None
        text = re.sub(r"(?<=.)\s*\([^()]*\)", "", sense.gloss).partition(";")[0].strip(" ,.")
        tokens = re.findall("[a-z]+", text.lower())
        if len(tokens) < 2 or len(text) > _LONGEST_CLUE or _NO_CLUE.search(text):
            return None
        if text.count("(") != text.count(")") or self._leaks(word, sense, tokens):
            return None
        if any(stems(token) & self._sensitive for token in tokens):
            return None
        return _as_clue(text, sense)

    def _excerpt(self, word: str, text: str) -> str:
        for sense in self._wordnet.senses[word]:
            if text in sense.gloss and not self._leaks(word, sense, re.findall("[a-z]+", text)):
                return _as_clue(text, sense)
        raise ValueError(f"excerpts.txt: {text!r} is in no definition of {word}, or gives it away")

    def _is_coarse(self, sense: Synset) -> bool:
        return any(usage.lemmas[0] in _COARSE_USAGE for usage in self._wordnet.linked(sense, ";u"))

    def _usual_sense(self, word: str) -> Synset | None:
        """The word's clear first meaning, if the word is also a usual name for that meaning."""
        wordnet = self._wordnet
        senses = [sense for sense in wordnet.senses[word] if word in sense.lemmas]
        if not senses:
            return None
        counts = [wordnet.count(word, sense) for sense in senses]
        most = max(counts)
        # Short words are needed badly; long ones serve only large grids, so the best will do.
        if len(word) > 7 and (most < 5 or word not in self._very_common):
            return None
        sense = senses[counts.index(most)]
        first_of_its_part = next(each for each in senses if each.part == sense.part) is sense
        if most:
            clear = first_of_its_part and 3 * most >= sum(counts)
        else:
            clear = len(senses) <= (4 if len(word) < 5 or word in self._very_common else 2)
        rivals = [wordnet.count(lemma, sense) for lemma in sense.lemmas if len(lemma) == len(word)]
        usual_name = sense.lemmas[0] == word or most > 1 or len(word) < 5
        return sense if clear and usual_name and most == max(rivals) else None

    def _is_inflected(self, word: str, sense: Synset) -> bool:
        wordnet = self._wordnet
        bases = set(wordnet.irregular_bases[word])
        if word.endswith(("s", "ed", "ing", "est")) and not word.endswith(("ss", "eed")):
            bases |= {stem for stem in stems(word) - {word} if len(stem) > 2}
        stands_alone = sense.part == "n" and word[-1] != "s" and wordnet.count(word, sense) > 4
        return not stands_alone and any(wordnet.senses[base] for base in bases)

    def _leaks(self, word: str, sense: Synset, tokens: list[str]) -> bool:
        wordnet = self._wordnet
        forms = {form for token in tokens for form in (token, *wordnet.irregular_bases[token])}
        # Such as "die" for DEATH, which spelling alone would miss.
        relatives = {
            lemma
            for related in wordnet.linked(sense, "+", "\\", "=")
            for lemma in related.lemmas
            if lemma[0] == word[0]
        }
        return any(shares_stem(word, form) or stems(form) & relatives for form in forms)


def clues(maker: ClueMaker) -> Iterator[tuple[str, str]]:
    common = sorted(scowl(_COMMON, "english-words", "american-words"))
    found = {word: clue for word in common if (clue := maker.clue(word))}
    # One clue must not have two answers of the same length.
    uses = Counter((clue, len(word)) for word, clue in found.items())
    return ((word.upper(), clue) for word, clue in found.items() if uses[clue, len(word)] == 1)


def legal_words(maker: ClueMaker) -> list[str]:
    known = scowl(_KNOWN, "english-words", "american-words", "british-words", "variant_1-words")
    known |= scowl(_NAMES, "english-upper", "american-upper", "english-proper-names")
    return sorted({word.upper() for word in known if not maker.is_offensive(word.lower())})


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    clue_maker = ClueMaker()
    rows, words = list(clues(clue_maker)), legal_words(clue_maker)
    CLUES.write_text("".join(f"{word}\t{clue}\n" for word, clue in rows), encoding="utf-8")
    WORDS.write_bytes(lzma.compress("\n".join(words).encode()))
    logging.info("Wrote %d clues to %s and %d words to %s", len(rows), CLUES, len(words), WORDS)
