"""What `method=code` costs beside `in_context`, and the time that its sandbox adds to a step."""

import asyncio
import os
import time
from collections.abc import Iterator
from pathlib import Path

import lmact
from benchmarks.costs import _input_usd, _play
from benchmarks.measuring import Row
from lmact.policies.code.sandbox import Program

_SETTING = "task=cheetah shots=4 episodes=1"
_STEPS = 2000
# It never agrees with the expert, so every revision is paid for.
_CODE = """import json, math

def act(observation, legal_actions, memory):
    state = json.loads(observation.replace("'", '"'))
    values = state["position"] + state["velocity"]
    memory.setdefault("seen", []).append(values[0])
    sums = [sum(math.sin(row + n) * x for n, x in enumerate(values)) for row in range(6)]
    return str([round(math.tanh(each), 3) for each in sums])
"""


def code() -> Iterator[Row]:
    for model in ("gpt", "claude-sonnet", "gemini-pro"):
        written = _bill(f"{_SETTING} model={model} method=code", _CODE)
        plain = _bill(f"{_SETTING} model={model}", "[0.0, 0.0, 0.0, 0.0, 0.0, 0.0]")
        figure = f"{written / plain:.3f}x (${written:.2f}; ${plain:.2f})"
        name = f"cheetah, 4 shots, {model}: method=code against in_context"
        yield Row(name, figure, "0.2x", written < plain / 5)
    milliseconds = asyncio.run(_step_milliseconds())
    yield Row(
        "CPU time of a step in the sandbox", f"{milliseconds:.2f} ms", "5 ms", milliseconds < 5
    )


def _bill(setting: str, reply: str) -> float:
    provider, _ = _play(setting, reply)
    return _input_usd(provider) + provider.accounts.output_usd


async def _step_milliseconds() -> float:
    observation, _ = lmact.make_env("cheetah").reset(seed=0)
    program, before = Program(_CODE, operations=100_000, seed=0), _cpu_seconds()
    for _ in range(_STEPS):
        if error := (await program.act(observation, None, {})).error:
            raise SystemExit(error)
    return (_cpu_seconds() - before) / _STEPS * 1000


def _cpu_seconds() -> float:
    """Of this process and its children, with the sandbox's workers that are still alive."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if int(fields[1]) == os.getpid():
            ticks += int(fields[11]) + int(fields[12])
    return time.process_time() + sum(os.times()[2:4]) + ticks / os.sysconf("SC_CLK_TCK")
