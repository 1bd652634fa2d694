import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from lmact.errors import LmactError
from lmact.tasks.chess import Chess, engine


def program(tmp_path, body):
    """A stand-in for Stockfish that notes its process id each time it starts."""
    path = tmp_path / "engine"
    path.write_text(f'#!/bin/sh\necho $$ >> "{tmp_path}/pids"\n{body}\n')
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def watched(tmp_path):
    task = Chess(stockfish=program(tmp_path, f'exec "{engine.find_stockfish(None)}"'))
    yield task
    task.shut_down()


def started(tmp_path):
    return [int(pid) for pid in (tmp_path / "pids").read_text().split()]


def running(pid):
    # An orphan that nobody has reaped yet is dead all the same.
    stat = Path(f"/proc/{pid}/stat")
    try:
        os.kill(pid, 0)
        return not stat.exists() or ") Z " not in stat.read_text()
    except ProcessLookupError:
        return False


def test_one_engine_serves_all_is_restarted_and_shuts_down(watched, tmp_path):
    first = watched.engine.search("startpos", 500)
    assert Chess(level=3, stockfish=watched.stockfish).engine_version().startswith("Stockfish")
    [pid] = started(tmp_path)
    os.kill(pid, signal.SIGKILL)
    assert watched.engine.search("startpos", 500) == first
    assert [running(pid) for pid in started(tmp_path)] == [False, True]
    watched.shut_down()
    assert not any(map(running, started(tmp_path)))


def test_the_engines_path_is_no_part_of_a_runs_identity(watched):
    assert watched.identity() == Chess().identity()


def test_a_missing_engine_names_the_install_command(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(engine, "_USUAL_FOLDERS", ())
    monkeypatch.setattr(engine, "_engines", {})
    with pytest.raises(LmactError, match="install stockfish"):
        Chess().check()
    with pytest.raises(LmactError, match="/nowhere is not a program"):
        Chess(stockfish="/nowhere").check()


@pytest.mark.parametrize(
    ("body", "seconds", "message"),
    [
        ("exit 1", 30, "failed twice"),
        ("exec sleep 60", 0.5, "no answer"),
        ("read line; echo id name Other; echo uciok", 30, "is not Stockfish"),
    ],
)
def test_a_broken_engine_is_reported_and_ended(tmp_path, monkeypatch, body, seconds, message):
    monkeypatch.setattr(engine, "TIME_OUT", seconds)
    with pytest.raises(LmactError, match=message):
        Chess(stockfish=program(tmp_path, body)).check()
    assert not any(map(running, started(tmp_path)))


PARENT = """
import os, signal, sys
from lmact.tasks.chess import Chess
signal.signal(signal.SIGINT, lambda *_: None)
task = Chess(stockfish=sys.argv[1])
task.check()
os.killpg(0, signal.SIGINT)
task.engine.search("startpos", 500)
if sys.argv[2] == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize(("ending", "status"), [("exits", 0), ("killed", -signal.SIGKILL)])
def test_the_engine_survives_ctrl_c_but_not_its_parent(watched, tmp_path, ending, status):
    command = [sys.executable, "-c", PARENT, watched.stockfish, ending]
    assert subprocess.run(command, start_new_session=True, timeout=120).returncode == status
    [pid] = started(tmp_path)
    deadline = time.monotonic() + 30
    while running(pid) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not running(pid)
