"""Which edits of a user's code change its digest."""

import subprocess
import sys

import cloudpickle
import gymnasium
import numpy as np
import pytest

from lmact.code import code_digest, code_parts, fixed_code
from lmact.tasks.tic_tac_toe import TicTacToe

CELL = '''
import functools, re
import numpy as np
from dataclasses import dataclass

LIMIT, TABLE, WEIGHTS = 3, {"a": ["up"]}, np.ones(3)
PATTERN = re.compile("a+")
calls, cache, count = [], {}, 0

@functools.cache
def helper(x, step=1):
    """Adds."""
    return x + step  # a comment

def unrelated():
    return "unused"

class Memory:
    notes = 10

    def __init__(self, size):
        self.size, self.seen, self.last = size, [], None

    def note(self, item):
        self.seen.append(item)
        self.last = self.LIMIT = item
        self.notes += 1

    @property
    def half(self):
        return self.size / 2

def scaled(factor):
    return lambda x: factor * x

memory, double = Memory(8), scaled(2)

class Base:
    def parent(self):
        return "base"

@dataclass(frozen=True)
class Player(Base):
    explore: float = 0.5
    greeting, played = "hello", 0

    def choose(self, x):
        global count
        Player.played += 1
        count += 1
        calls.append(x)
        cache[x] = helper(x)
        memory.note(x)
        return [double(y) for y in (LIMIT, WEIGHTS[0])], TABLE["a"], PATTERN, x in {"p", "q"}
'''


def run_cell(source):
    exec(source, scope := {"__name__": "__main__"})
    return scope["Player"]


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("x + step", "x - step", "helper"),
        ("step=1", "step=2", "helper"),
        ("= 3,", "= 4,", "LIMIT"),
        ('"up"', '"down"', "TABLE"),
        ("np.ones", "np.zeros", "WEIGHTS"),
        ('"a+"', '"b+"', "PATTERN"),
        ("Memory(8)", "Memory(9)", "memory"),
        ("notes = 10", "notes = 20", "Memory.notes"),
        ("size / 2", "size / 3", "Memory.half"),
        ("scaled(2)", "scaled(3)", "factor"),
        ('"base"', '"other"', "Base.parent"),
        ('"hello"', '"bye"', "Player.greeting"),
        ("double(y) for", "-double(y) for", "Player.choose"),
    ],
)
def test_an_edit_of_anything_that_the_code_uses_is_named(old, new, name):
    before, after = (code_parts(run_cell(each)) for each in (CELL, CELL.replace(old, new)))
    assert [key for key in before if before[key] != after[key]] == [name]


@pytest.mark.parametrize(
    ("old", "new"),
    [("a comment", "another"), ("Adds.", "Sums."), ("unused", "idle"), ("\n\n", "\n\n\n")],
)
def test_comments_layout_and_unused_code_do_not_count(old, new):
    assert code_digest(run_cell(CELL)) == code_digest(run_cell(CELL.replace(old, new)))


def test_what_the_code_itself_changes_does_not_count():
    before = code_digest(player := run_cell(CELL))
    player().choose(1)
    assert code_digest(player) == before


def test_another_process_finds_the_same_digest():
    program = (
        "import sys, pickle, lmact.code as c; print(c.code_digest(pickle.load(sys.stdin.buffer)))"
    )
    player = run_cell(CELL.replace("@functools.cache", ""))
    packed = cloudpickle.dumps(player)
    done = subprocess.run([sys.executable, "-c", program], input=packed, capture_output=True)
    assert done.stdout.decode().strip() == code_digest(player)


def test_a_module_imported_inside_a_function_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    digests = set()
    for value in ("1", "22"):
        (tmp_path / "late_helper.py").write_text(f"def value():\n    return {value}\n")
        monkeypatch.delitem(sys.modules, "late_helper", raising=False)
        cell = "def Player():\n    import late_helper, json\n    return late_helper.value()"
        digests.add(code_digest(run_cell(cell)))
    assert len(digests) == 2


def test_a_launch_keeps_the_digest_that_it_began_with():
    weights = np.zeros(2)

    def play():
        return weights.sum()

    with fixed_code():
        before = code_digest(play)
        weights.fill(1)
        assert code_digest(play) == before
    assert code_digest(play) != before


def test_lmact_and_installed_libraries_are_nobodys_own_code():
    assert code_digest(TicTacToe) is code_digest(gymnasium.wrappers.TimeLimit) is None
