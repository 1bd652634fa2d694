"""The process that hosts the Z-machines. It is run by its path, and imports nothing of lmact.

Each line of input is `[game, story, seed, commands]` and continues that game, or begins it. The
answer is `[text, score, ended]` for the last command. A command that hangs, faults, or tries to
save, restore or restart ends the process.
"""

import ctypes
import json
import os
import resource
import signal
import warnings
from pathlib import Path

# CPU time, so that a busy machine changes nothing. A command takes under a millisecond.
_SECONDS_FOR_A_COMMAND = 1.0
_SAVE, _RESTORE, _RESTART, _QUIT = 5, 6, 7, 10
_Instruction = ctypes.CFUNCTYPE(None)


class ZMachine:
    def __init__(self, story: str, seed: int) -> None:
        import jericho

        self._score_at = int.from_bytes(Path(story).read_bytes()[0x0C:0x0E]) + 2
        signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS_FOR_A_COMMAND)
        self._frotz = jericho.FrotzEnv(story, seed)
        self.text: str = self._frotz.reset()[0]
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        self.ended = False
        # Jericho would run on past a `quit` instruction, and carry out the other three.
        self._hooks = _Instruction(self._quit), _Instruction(lambda: os._exit(1))
        table = (_Instruction * 16).in_dll(self._frotz.frotz_lib, "op0_opcodes")
        table[_QUIT] = self._hooks[0]
        table[_SAVE] = table[_RESTORE] = table[_RESTART] = self._hooks[1]

    def type(self, command: str) -> None:
        # With no descriptor to be had, no file can be opened, whatever the story tries.
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS_FOR_A_COMMAND)
        answer = self._frotz.frotz_lib.step(command.encode() + b"\n")
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        if self._halted.value and not self.ended:
            os._exit(1)
        self.text = answer.decode("cp1252", errors="replace")

    @property
    def score(self) -> int:
        """Jericho knows no score for this release, and the status line lags a turn."""
        memory = self._frotz.get_state()[0]
        return int.from_bytes(memory[self._score_at : self._score_at + 2].tobytes(), signed=True)

    def close(self) -> None:
        # The hooks refer to this object, which would keep its copy of the library loaded.
        del self._hooks

    @property
    def _halted(self) -> ctypes.c_int:
        return ctypes.c_int.in_dll(self._frotz.frotz_lib, "emulator_halted")

    def _quit(self) -> None:
        self._frotz.frotz_lib.flush_buffer()
        self.ended, self._halted.value = True, 1


def serve() -> None:
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The interpreter itself reads and writes the standard streams.
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    machines: dict[int, ZMachine] = {}
    for line in requests:
        game, story, seed, commands = json.loads(line)
        if story is None:
            machines.pop(game).close()
            continue
        machine = machines[game] = machines.get(game) or ZMachine(story, seed)
        for command in commands:
            machine.type(command)
        answers.write(json.dumps([machine.text, machine.score, machine.ended]) + "\n")


if __name__ == "__main__":
    serve()
