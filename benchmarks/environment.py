"""The speed and memory of the prompt environment, in this process's CPU time."""

import gc
import time
from collections.abc import Iterator
from pathlib import Path

import lmact
from benchmarks.measuring import Row
from lmact.prompt_env import PromptEnv


def environment(episodes: int = 100_000) -> Iterator[Row]:
    for task in ("cue", "grid_world"):
        env = lmact.make_prompt_env(task, shots=4)
        _play(env, range(500))
        start = time.process_time()
        steps = _play(env, range(500, 1000))
        each = 1000 * (time.process_time() - start) / steps
        yield Row(f"a step of {task} at 4 shots, with resets", f"{each:.2f} ms", "< 1 ms", each < 1)
    env = lmact.make_prompt_env("cue", shots=4)
    _play(env, range(1000))
    before = _megabytes()
    _play(env, range(1000, 1000 + episodes))
    grown = _megabytes() - before
    yield Row(f"memory gained in {episodes:,} episodes", f"{grown:.1f} MB", "< 5 MB", grown < 5)


def _play(env: PromptEnv, episodes: range) -> int:
    steps = 0
    for episode in episodes:
        env.reset(options={"episode": episode})
        done = False
        while not done:
            done, steps = env.step("left")[2], steps + 1
    return steps


def _megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) / 1024
