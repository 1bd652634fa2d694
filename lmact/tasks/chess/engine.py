"""One long-lived Stockfish per process.

`chess.engine` sets no time-out on a search limited by nodes, and runs a thread that has to be
closed before the interpreter can exit, so the few UCI commands needed are sent from here.
"""

import atexit
import os
import re
import select
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from lmact.errors import LmactError

MATE = 100_000
# Seconds for an answer. A search gets more, as if the machine managed only this many nodes in one.
TIME_OUT = 30.0
_SLOWEST_NODES_PER_SECOND = 10_000
_USUAL_FOLDERS = (
    "/usr/games",
    "/usr/local/games",
    "/opt/homebrew/bin",
    "/usr/local/bin",
    "/home/linuxbrew/.linuxbrew/bin",
)
_INFO = re.compile(r" multipv (\d+) score (cp|mate) (-?\d+) .*? pv (\S+)")


@dataclass(frozen=True)
class ScoredMove:
    """A move in UCI notation, and its worth to the mover: centipawns, or `MATE` less the moves."""

    move: str
    score: int


def find_stockfish(given: str | None) -> str:
    if given is not None:
        found = shutil.which(Path(given).expanduser()) or shutil.which(given)
        if found is None:
            raise LmactError(
                f"task.stockfish={given} is not a program that can be run. Give the path of "
                "Stockfish's executable file, or leave the setting out to have it looked for."
            )
        return found
    found = shutil.which("stockfish", path=os.pathsep.join((*os.get_exec_path(), *_USUAL_FOLDERS)))
    if found is None:
        install = "brew" if sys.platform == "darwin" else "sudo apt-get"
        raise LmactError(
            f"Chess needs Stockfish, which was not found. Install it with `{install} install "
            "stockfish`, or give its path with task.stockfish=PATH."
        )
    return found


class _Process:
    def __init__(self, path: str) -> None:
        # In a session of its own it misses the terminal's Ctrl-C, on which a run still finishes its
        # steps. It quits when its input closes, so it cannot outlive a killed parent.
        self._child = subprocess.Popen(
            [path],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def ask(self, commands: str, last_word: str, seconds: float) -> str:
        """The output up to the line that starts with `last_word`. Raises `OSError` without one."""
        assert self._child.stdin and self._child.stdout
        self._child.stdin.write(commands.encode())
        deadline = time.monotonic() + seconds
        output = bytearray()
        while True:
            left = deadline - time.monotonic()
            if left <= 0 or not select.select([self._child.stdout], [], [], left)[0]:
                raise TimeoutError(f"no answer in {seconds:.0f} s")
            chunk = self._child.stdout.read(1 << 16)
            if not chunk:
                raise BrokenPipeError("it exited")
            output += chunk
            last_line = output[output.rfind(b"\n", 0, -1) + 1 :]
            if last_line.startswith(last_word.encode()) and last_line.endswith(b"\n"):
                return output.decode(errors="replace")

    def end(self) -> None:
        with self._child:
            self._child.kill()


class Engine:
    """Starts when it is first needed. No search depends on an earlier one."""

    def __init__(self, given_path: str | None) -> None:
        self._given_path = given_path
        self._process: _Process | None = None
        self._version: str | None = None
        self._lock = threading.RLock()

    def version(self) -> str:
        if self._version is None:
            self._ask("isready\n", "readyok", TIME_OUT)
        assert self._version is not None
        return self._version

    def search(
        self, position: str, nodes: int, *, lines: int = 1, depth: int = 0, only: str = ""
    ) -> list[ScoredMove]:
        """The best lines first; a search that runs out of nodes may give fewer than were asked."""
        limits = f"nodes {nodes}" + (f" depth {depth}" if depth else "")
        output = self._ask(
            f"setoption name MultiPV value {lines}\nucinewgame\nposition {position}\n"
            f"go {limits}{' searchmoves ' if only else ''}{only}\n",
            "bestmove",
            TIME_OUT + nodes / _SLOWEST_NODES_PER_SECOND,
        )
        found: list[ScoredMove] = []
        for rank, unit, amount, move in _INFO.findall(output):
            if rank == "1":
                found.clear()
            score = int(amount)
            if unit == "mate":
                score = (MATE if score > 0 else -MATE) - score
            found.append(ScoredMove(move, score))
        return found or [ScoredMove(output.rpartition("bestmove")[2].split()[0], 0)]

    def shut_down(self) -> None:
        with self._lock:
            process, self._process = self._process, None
            if process is not None:
                process.end()

    def _ask(self, commands: str, last_word: str, seconds: float) -> str:
        with self._lock:
            for _ in range(2):
                try:
                    return (self._process or self._start()).ask(commands, last_word, seconds)
                except BaseException as error:
                    # Half an answer would be taken for the next one.
                    self.shut_down()
                    if not isinstance(error, OSError):
                        raise
                    cause = error
        raise LmactError(
            f"Stockfish ({find_stockfish(self._given_path)}) failed twice in a row: {cause}. "
            "Check that it runs on this machine, or choose another with task.stockfish=PATH."
        )

    def _start(self) -> _Process:
        path = find_stockfish(self._given_path)
        self._process = _Process(path)
        greeting = self._process.ask("uci\n", "uciok", TIME_OUT)
        name = re.search(r"^id name (Stockfish.*)", greeting, re.MULTILINE)
        if name is None:
            raise LmactError(f"{path} is not Stockfish. Give its path with task.stockfish=PATH.")
        # The hash table is cleared before every search, so a small one is quicker.
        options = "setoption name Threads value 1\nsetoption name Hash value 2\n"
        self._process.ask(f"{options}isready\n", "readyok", TIME_OUT)
        self._version = name[1].strip()
        return self._process


# By process id too, since a forked child must not talk to its parent's engine.
_engines: dict[tuple[int, str | None], Engine] = {}


def shared_engine(given_path: str | None) -> Engine:
    return _engines.setdefault((os.getpid(), given_path), Engine(given_path))


@atexit.register
def _shut_down_all() -> None:
    for (owner, _), engine in list(_engines.items()):
        if owner == os.getpid():
            engine.shut_down()
