"""Games on Jericho's Z-machine, in a process of its own so that no command can harm a run."""

import atexit
import itertools
import json
import re
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lmact.errors import LmactError

_WORKER = Path(__file__).with_name("worker.py")
# The prompt that the command answered, and the status line.
_STATUS = re.compile(r"\A.*? {2,}Score: -?\d+ +Moves: -?\d+ *")
_LAST_QUESTION = re.compile(r"RESTART\b.*\bRESTORE\b.*\bQUIT\b.*\Z")
UNPLAYABLE = "The game cannot carry out that command."


@dataclass(frozen=True)
class Screen:
    text: str
    score: int
    ended: bool


class _WorkerProcess:
    """The one worker process, started when it is first needed and again after it has ended."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: subprocess.Popen[str] | None = None
        self._games: set[int] = set()

    def ask(self, game: int, story: Path, seed: int, commands: list[str]) -> Any:
        """The answer to the last command, or None if the process ended."""
        with self._lock:
            new = commands[-1:] if game in self._games else commands
            answer = ""
            try:
                with suppress(BrokenPipeError):
                    process = self._send([game, str(story), seed, new])
                    assert process.stdout
                    answer = process.stdout.readline()
            finally:
                # After a Ctrl-C too, or this answer would be taken for the next.
                if not answer:
                    self.stop()
            if not answer:
                return None
            self._games.add(game)
            return json.loads(answer)

    def forget(self, game: int) -> None:
        with self._lock, suppress(BrokenPipeError):
            if game in self._games:
                self._games.remove(game)
                self._send([game, None, None, None])

    def stop(self) -> None:
        with self._lock:
            process, self._process = self._process, None
            self._games.clear()
            if process:
                with suppress(BrokenPipeError), process:
                    process.kill()

    def _send(self, request: list[Any]) -> "subprocess.Popen[str]":
        # Its own session keeps it from a terminal's Ctrl-C. It ends when its input does.
        self._process = self._process or subprocess.Popen(
            [sys.executable, "-P", _WORKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            bufsize=1,
            start_new_session=True,
        )
        assert self._process.stdin
        self._process.stdin.write(json.dumps(request) + "\n")
        return self._process


_PROCESS = _WorkerProcess()
_NUMBERS = itertools.count()
stop_interpreter = _PROCESS.stop
atexit.register(stop_interpreter)


class ZorkGame:
    """One game in the worker process. It keeps its commands, to replay them after a crash."""

    def __init__(self, story: Path, seed: int) -> None:
        self._number = next(_NUMBERS)
        self._story = story
        self._seed = seed
        self._commands: list[str] = []
        self.screen = self._replay()

    def type(self, command: str) -> None:
        """A command that breaks the interpreter changes nothing in the game."""
        if screen := self._play([*self._commands, command]):
            self._commands.append(command)
            self.screen = screen
        else:
            self.screen = replace(self._replay(), text=UNPLAYABLE)

    def close(self) -> None:
        _PROCESS.forget(self._number)

    def _replay(self) -> Screen:
        """Tells a command that fails from an interpreter that does, which must not be scored."""
        if screen := self._play(self._commands):
            return screen
        raise LmactError(
            f"Jericho cannot run {self._story}. Check that the file is whole, and that "
            '`python -c "import jericho"` works.'
        )

    def _play(self, commands: list[str]) -> Screen | None:
        # The process may have been killed from outside, so only a second failure counts.
        for _ in range(2):
            if answer := _PROCESS.ask(self._number, self._story, self._seed, commands):
                text, score, has_quit = answer
                text = _STATUS.sub("", text).strip()
                return Screen(text, score, has_quit or bool(_LAST_QUESTION.search(text)))
        return None
