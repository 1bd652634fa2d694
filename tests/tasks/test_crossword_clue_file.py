import csv
import io
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmact.demos import making
from lmact.demos.scripts import ScriptedPool
from lmact.errors import LmactError
from lmact.tasks.crossword import Crossword, clue_file, starts
from lmact.tasks.crossword.encodings import decode_table
from lmact.tasks.crossword.puzzle import parse_puzzle
from lmact.tasks.crossword.starts import Puzzles, split_words
from lmact.tasks.crossword.words import ClueList, shipped_clues

ROWS = [
    ("ACORN", "Seed of an oak"),
    ("PLANETS", "Mars, Venus; and others"),
    ("CAFÉ", 'A \u201cplace\u201d for "coffee"'),
    ("DOZEN", "12"),
    ("NULL", "None"),
    ("ANSWER", "Question\u2019s reply"),
]
EXPECTED = {word: [clue] for word, clue in ROWS}


def saved(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


def write(folder, content):
    path = folder / "clues.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(folder, content):
    return Crossword(clues=write(folder, content)).clue_list.clues


FORMS = {
    "plain": saved(ROWS),
    "semicolons": "sep=;\n" + saved([("Word", "Clue"), *ROWS], ";", quoting=csv.QUOTE_ALL),
    "unquoted tabs": "".join(f"{word}\t{clue}\n" for word, clue in ROWS),
    "unquoted commas": "".join(f"{word}, {clue}\r" for word, clue in ROWS),
    "title": "Week 3\n\n" + saved(ROWS),
    "title and header": "Animals, week 3\n,\n" + saved([("ANSWER", "Clue text"), *ROWS]),
    "clue first": saved([(clue, word.lower()) for word, clue in ROWS]),
    "more columns": saved(
        [(n, "easy", word.title(), clue, "") for n, (word, clue) in enumerate(ROWS)]
    ),
    "named columns": saved([("Notes", "Hint", "Word"), *((w * 9, c, w) for w, c in ROWS)]),
    "control characters": saved([(word, f"\x1b[32m{clue}\x1b[0m\0") for word, clue in ROWS]),
    "pasted twice": 2 * saved([("word", "clue"), *ROWS]),
    "wrapped cells": saved([(f" {word}\xa0", clue.replace(" ", "\n")) for word, clue in ROWS]),
    **{
        encoding: saved(ROWS, "\t").encode(encoding)
        for encoding in ("utf-8-sig", "cp1252", "utf-16", "utf-32")
    },
    "utf-16-be": ("\ufeff" + saved(ROWS, "\t")).encode("utf-16-be"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, form):
    assert read(tmp_path, FORMS[form]) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    ["É", "„Fuß“ «\xa0été\xa0»", "+--+ € ½ **", "coding: cp1252 é", "\x1b[32mA\0\n猫,动物\nÉ"],
)
def test_short_and_untidy_text_is_never_misread(text, encoding):
    content = text.encode(encoding, errors="replace")
    assert decode_table(content, "it") == content.decode(encoding).split("\n")


def test_a_stray_quote_swallows_no_rows(tmp_path):
    clues = read(tmp_path, 'BARD,"Hamlet" author\nINCH,"A length\nOAK,A tree\nELM,"Tall, shady"')
    assert clues == {
        "BARD": ['"Hamlet" author'],
        "INCH": ['"A length'],
        "OAK": ["A tree"],
        "ELM": ["Tall, shady"],
    }


def test_an_entry_that_resembles_a_header_is_kept(tmp_path):
    clues = read(tmp_path, "word,clue\nOAK,A tree\nTERM,Description")
    assert clues == {"OAK": ["A tree"], "TERM": ["Description"]}


def test_phrases_are_joined_and_a_word_may_have_several_clues(tmp_path):
    assert read(tmp_path, "ice age,Cold time\nIce-Age,Mammoth era") == {
        "ICEAGE": ["Cold time", "Mammoth era"]
    }


def test_rows_left_out_are_listed_with_their_lines_and_reasons(tmp_path, caplog):
    bad = [("ELEPHANT", "Trunk owner"), ("R2D2", "Droid"), ("OAK", "Oak tree"), ("ELM", "")]
    assert read(tmp_path, saved([*ROWS, *bad])) == EXPECTED
    listing = Path(re.search("listed in (.*)", caplog.text)[1]).read_text().splitlines()
    assert [line.split(": ")[:2] for line in listing] == [
        ["line 7", "the word is longer than task.size=7"],
        ["line 8", "the word is not all letters"],
        ["line 9", "the clue holds its answer"],
        ["line 10", "no clue"],
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no words with clues"),
        ("ACORN\nPIANO\n", "no words with clues"),
        (b"PK\3\4\0\0", "not a text file"),
        (saved(ROWS).encode("utf-16-le"), "not a text file in a known encoding"),
        (saved(ROWS).encode("utf-16")[:-1], "not a text file in a known encoding"),
        ("MÜHLE,für Mehl".encode("cp850"), "in a known encoding"),
        (saved(ROWS).encode() + saved(ROWS).encode("cp1252"), "Save (all of )?it as UTF-8"),
        ("CAFÉ,Bar\n".encode() + "LÖWE,Lion".encode("cp1252"), "mixes UTF-8 with another"),
        ("OAK,A tree\nELM,Another", "too few words"),
        ("ELEPHANT,Trunk owner", r"task.size=7 .*\(0 usable\)"),
        (b"x" * 1_000_001, "over 1 MB"),
    ],
    ids=range(11),
)
def test_a_useless_file_is_refused(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(clue_file, "LARGEST_FILE_MB", 1)
    with pytest.raises(LmactError, match=message):
        Crossword(clues=write(tmp_path, content)).check()


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(LmactError, match=r"Cannot read task\.clues=.*gone"):
        Crossword(clues=tmp_path / "gone").check()


@given(st.binary(max_size=60) | st.text('ab ,;\t"\n\r\x1b|', max_size=40))
def test_any_file_is_refused_or_gives_printable_clues(tmp_path_factory, content):
    try:
        clues = read(tmp_path_factory.getbasetemp(), content)
    except LmactError:
        return
    assert all(word.isalpha() and "".join(clues[word]).isprintable() for word in clues)


def answers(starts):
    return [frozenset(e.word for e in parse_puzzle(start).entries.values()) for start in starts]


def test_a_short_list_gives_a_smaller_pool_apart_from_the_evaluation(tmp_path, monkeypatch):
    words = "HUND KATZE MAUS PFERD ENTE GANS HASE IGEL ESEL LÖWE REH HAHN ADLER RATTE AAL RIND"
    rows = [(word, f"Tier {number}") for number, word in enumerate(words.split())]
    task = Crossword(clues=write(tmp_path, saved(rows)))
    shown, asked = answers(task.pool_starts()), answers(task.evaluation_starts())
    assert 8 <= len({*shown, *asked}) == len(shown + asked) <= 16
    assert frozenset().union(*shown).isdisjoint(frozenset().union(*asked))
    assert {"LÖWE", "HOUSE"} <= task.word_list().words
    monkeypatch.setattr(making, "RANDOM_EPISODES", 5)
    making.make_pool(task, tmp_path / "pool", workers=1)
    pool = ScriptedPool(tmp_path / "pool", task, "ascii")
    assert len(pool) == len(task.pool_starts())
    assert "Tier" in pool.demonstration(0).steps[0].observation


@given(
    st.dictionaries(
        st.text("AB", min_size=2, max_size=4),
        st.lists(st.text("xyzXY .", min_size=1, max_size=4), min_size=1, max_size=2),
    )
)
def test_the_halves_hold_every_word_once_and_share_no_clue_however_it_is_typed(clues):
    halves = split_words(clues)
    assert sorted(halves["pool"] + halves["evaluation"]) == sorted(clues)
    assert split_words(dict(reversed(clues.items()))) == halves
    shown, asked = (
        {re.sub("[ .]", "", clue.lower()) or clue for word in half for clue in clues[word]}
        for half in halves.values()
    )
    assert not shown & asked


def test_a_list_with_one_clue_for_all_its_words_cannot_be_halved():
    clues = ClueList("a test", dict.fromkeys(list(shipped_clues().clues)[:50], ("An animal",)))
    with pytest.raises(LmactError, match="leaves them 50 and 0"):
        Puzzles(clues, 15).starts("evaluation")


def test_a_middling_list_repeats_no_puzzle_in_whatever_order_they_are_asked_for(monkeypatch):
    monkeypatch.setattr(starts, "_FEW_WORDS", 20)
    words = [word for word in shipped_clues().clues if len(word) <= 5][::40]
    clues = ClueList("a test", {word: (word[::-1],) for word in words})
    backwards = Puzzles(clues, 5).starts("pool")[::-1]
    assert len(set(answers(backwards))) == (len(words) + 1) // 2 >= 20
    assert backwards[::-1][:5] == Puzzles(clues, 5).starts("pool")[:5]
