"""Runs lmact as a user would, and reads what it stored."""

import ast
import json
import os
import re
import subprocess
import sys
import time
import zlib
from pathlib import Path

import lmact

ROOT = Path(__file__).resolve().parents[2]


def quiet(output_dir):
    return [f"output_dir={output_dir}", "wandb.mode=disabled"]


def evaluate(output_dir, *overrides):
    return lmact.evaluate([*quiet(output_dir), *" ".join(overrides).split()])


def sweep(output_dir, *overrides):
    return lmact.sweep([*quiet(output_dir), *" ".join(overrides).split()])


def start(*words, cwd, env=None, **options):
    """`python -m lmact` in a process group of its own, as a terminal's job is."""
    return subprocess.Popen(
        [sys.executable, "-m", "lmact", *map(str, words)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
        **{"stdin": subprocess.DEVNULL, **options},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process):
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def command(*words, cwd, env=None):
    return finish(start(*words, cwd=cwd, env=env))


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the awaited event never came"
        time.sleep(0.01)


def only_summary(output_dir):
    (path,) = Path(output_dir).glob("*/*/*/summary.json")
    return {**json.loads(path.read_text()), "folder": str(path.parent)}


def journals(summary):
    """Each episode's records, timings aside."""
    return [
        [
            {key: value for key, value in json.loads(line).items() if key != "seconds"}
            for line in path.read_text().splitlines()
        ]
        for path in sorted(Path(summary["folder"], "episodes").iterdir())
    ]


def records(summary, kind):
    return [record for journal in journals(summary) for record in journal if record["type"] == kind]


def gpt(provider):
    return f"model=gpt-4o model.api_base={provider.url} model.retry_wait=0.01"


def walk_to_target(seen):
    """A grid world player that reads the last coordinates and nothing else."""
    state = ast.literal_eval(re.findall(r"\{'player'.*?\}", seen.text)[-1])
    (row, column), (target_row, target_column) = state["player"], state["target"]
    if row != target_row:
        return "down" if row < target_row else "up"
    return "right" if column < target_column else "left"


def stumble_to_target(seen):
    """Like `walk_to_target`, with mistakes that depend on the whole prompt."""
    return {0: "Left.", 1: "up"}.get(zlib.crc32(seen.text.encode()) % 6) or walk_to_target(seen)
