import json
import random
import re
from collections import Counter
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmact.demos
from lmact.demos.scripts import ScriptedPool
from lmact.errors import LmactError
from lmact.tasks.crossword import Crossword
from lmact.tasks.crossword.puzzle import parse_puzzle
from lmact.tasks.crossword.words import shipped_clues
from scripts.crossword.build_data import read_list, shares_stem
from tests.support.running import evaluate

TRACE = json.loads((Path(__file__).parents[1] / "data" / "traces" / "crossword.jsonl").read_text())
POOL = Path(lmact.demos.__file__).parent / "pools" / "crossword.jsonl.xz"


def begin(start=TRACE["start"], task=None):
    env = (task or Crossword()).make_env("ascii", 25)
    env.reset(seed=0, options={"start": start})
    return env


def assert_sound(start, size):
    """Reads the filled grid as a solver would, and holds it against the clues and the solution."""
    puzzle = parse_puzzle(start)
    lines = puzzle.show(puzzle.entries).partition("\n\n")[0].split("\n")[1::2]
    rows = [line[3:-2:5] for line in lines]
    assert [len(row) for row in rows] == [size] * size
    runs = {}
    for kind, texts in (("A", rows), ("D", map("".join, zip(*rows, strict=True)))):
        for line, text in enumerate(texts):
            for run in re.finditer("[^#]{2,}", text):
                runs[kind, (line, run.start()) if kind == "A" else (run.start(), line)] = run[0]
    numbers = {cell: n for n, cell in enumerate(sorted({cell for _, cell in runs}), 1)}
    assert all(int(puzzle.grid[row][column]) == n for (row, column), n in numbers.items())
    found = sorted((kind, numbers[cell], word) for (kind, cell), word in runs.items())
    assert list(puzzle.entries) == [f"{kind}{n}: {word}" for kind, n, word in found]
    assert len(set(runs.values())) == len(runs)
    clues = [line for line in puzzle.clues.split("\n") if line not in ("Across:", "Down:")]
    assert clues == [f"{n:2d}: {shipped_clues().clues[word][0]}" for _, n, word in found]
    left = {(r, c) for r, row in enumerate(rows) for c, cell in enumerate(row) if cell != "#"}
    reached = {left.pop()}
    while reached:
        reached = left & {(r + y, c + x) for r, c in reached for y, x in SIDEWAYS}
        left -= reached
    assert not left


SIDEWAYS = ((0, 1), (1, 0), (0, -1), (-1, 0))


def test_reproduces_the_authors_trace():
    env = begin()
    for step, action in enumerate(TRACE["actions"]):
        assert env.observe() == TRACE["observations"][step]
        assert action in env.legal_actions()
        assert env.advance(action) == (TRACE["rewards"][step], step == 5, False, False)


@pytest.mark.parametrize(
    ("action", "reward", "legal", "well_formed"),
    [
        ("A4: ACORN", 1, True, True),
        ("A4: HOUSE", 0, True, True),
        ("A4: TREES", 0, True, True),
        (" a4: acorn\n", 1, False, False),
        ("A4: QQQQQ", 0, False, True),
        ("A5: OATH", 0, False, True),
        ("A4: OAK", -1, False, True),
        ("A9: ACORN", -1, False, True),
        ("A: PLANETS", -1, False, False),
        ("A4:ACORN", -1, False, False),
        ("", -1, False, False),
    ],
)
def test_the_game_accepts_more_than_is_legal(action, reward, legal, well_formed):
    env = begin()
    env.advance("A5: OATH")
    assert (action in env.legal_actions()) == legal
    assert Crossword().well_formed(action) == well_formed
    assert env.advance(action) == (reward, reward == -1, False, reward == -1)


def test_a1_is_not_a10():
    start = TRACE["start"].replace("A1: PLANETS", "A10: PLANETS")
    assert "A1: PLANETS" not in begin(start).legal_actions()
    assert begin(start).advance("A1: PLANETS") == (-1, True, False, True)
    assert begin(start).advance("A10: PLANETS") == (1, False, False, False)


def test_another_word_list_is_sampled_uniformly_with_the_answers():
    task = Crossword().with_word_list(["lamp\r", "LAMP", "", "TREE", "ACORN", "OX"])
    legal, rng = begin(task=task).legal_actions(), random.Random(0)
    counts = Counter(legal.sample(rng) for _ in range(6000))
    # One word of seven letters, three of four, and four of five for each of four slots.
    assert len(counts) == 1 + 3 + 16
    assert all(action in legal and 240 < count < 360 for action, count in counts.items())
    assert "A4: HOUSE" not in legal
    assert task.identity() != Crossword().with_word_list(["LAMP"]).identity()


def test_the_judge_marks_a_word_that_ignores_the_grid():
    env = begin()
    env.advance("D1: PIANO")
    assert env.judge("A4: ACORN") == {"optimal": 1, "blunder": 0}
    assert env.judge("A4: APPLE") == {"optimal": 0, "blunder": 0}
    assert env.judge("A4: HOUSE") == {"optimal": 0, "blunder": 1}


@pytest.mark.parametrize(
    ("old", "new"),
    [("ACORN", "OCORN"), ("OATH (", "OATHS ("), ("(0, 6)", "(9, 6)"), ("(0, 6)", ""), ("Sol", "")],
)
def test_a_start_that_contradicts_itself_is_refused(old, new):
    with pytest.raises(LmactError, match="no crossword start"):
        begin(TRACE["start"].replace(old, new))


def test_a_start_may_have_windows_line_ends_and_further_sections():
    start = f"{TRACE['start']}\n\nA9: NOTES\n".replace("\n", "\r\n")
    assert parse_puzzle(start) == parse_puzzle(TRACE["start"])


@given(st.integers(0, len(TRACE["start"])), st.integers(0, 40), st.text(max_size=3))
def test_a_damaged_start_is_refused_or_can_be_solved(at, cut, text):
    try:
        env = begin(TRACE["start"][:at] + text + TRACE["start"][at + cut :])
    except LmactError:
        return
    over = False
    while not over:
        _, reward, over, _, _ = env.step(env.expert_action(env.rng))
        assert reward == 1


def test_the_shipped_pool_is_sound_and_is_what_the_generator_makes():
    pool = ScriptedPool(POOL, Crossword(), "ascii")
    scripts = pool.scripts
    assert len({script.start for script in scripts}) == 1000
    assert fmean(script.score for script in scripts) >= 10
    for script in scripts:
        assert_sound(script.start, 7)
    assert pool.header.random_mean <= 0.05
    for index in range(0, 1000, 111):
        assert Crossword().pool_starts()[index] == scripts[index].start
        assert len(pool.demonstration(index).steps) == scripts[index].score


def words_and_clues(starts):
    puzzles = list(map(parse_puzzle, starts))
    words = {entry.word for puzzle in puzzles for entry in puzzle.entries.values()}
    return words | {clue for each in puzzles for clue in re.findall(r"\d: (.*)", each.clues)}


def test_no_word_or_clue_of_the_evaluation_is_anywhere_in_the_pool():
    shown = words_and_clues(each.start for each in ScriptedPool(POOL, Crossword(), "ascii").scripts)
    asked = words_and_clues(Crossword().evaluation_starts()[:20])
    assert len(shown) > 3000 and len(asked) > 300 and not shown & asked


def test_a_pool_of_the_first_version_is_still_played_with_a_warning(tmp_path):
    old = Path(__file__).parents[1] / "data" / "crossword_v1.jsonl.xz"
    summary = evaluate(tmp_path, f"task=crossword demos.path={old} model=blind shots=3 episodes=1")
    assert summary["status"] == "complete" and "older version" in str(summary["warnings"])


@pytest.mark.parametrize("size", [5, 7, 9, 15])
def test_puzzles_of_every_size_are_sound_and_fit_the_step_limit(size):
    for start in Crossword(size=size).evaluation_starts()[:5]:
        assert_sound(start, size)
        assert size <= len(parse_puzzle(start).entries) <= 20


@pytest.mark.parametrize(
    ("answer", "word", "shared"),
    [
        ("easily", "ease", True),
        ("anthill", "ants", True),
        ("unkind", "kindness", True),
        ("run", "running", True),
        ("sunset", "sun", True),
        ("cat", "domesticated", False),
        ("theme", "the", False),
    ],
)
def test_shared_stems(answer, word, shared):
    assert shares_stem(answer, word) == shared


def test_shipped_clues_leak_nothing_and_offend_nobody():
    offensive = read_list("offensive.txt")
    unwanted = offensive | read_list("sensitive.txt")
    legal = Crossword().word_list().words
    assert not legal & {word.upper() for word in offensive}
    for answer, [clue] in shipped_clues().clues.items():
        words = re.findall("[a-z]+", clue.lower())
        assert not any(shares_stem(answer.lower(), word) for word in words), answer
        assert not unwanted & {answer.lower(), *words}, answer


def test_a_puzzle_is_nearer_to_itself_later_than_to_another():
    task = Crossword()
    other = begin(task.evaluation_starts()[0]).observe()
    first, *rest = (task.features(each, "ascii") for each in (*TRACE["observations"], other))
    distances = [np.linalg.norm(first - each) for each in rest]
    assert 0 < min(distances) <= max(distances[:-1]) < distances[-1]
