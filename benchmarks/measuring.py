"""Runs lmact in a fresh process and reports what it used."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import lmact
from lmact.results.schema import Summary


@dataclass(frozen=True)
class Row:
    measure: str
    figure: str
    target: str = ""
    holds: bool | None = None


@dataclass(frozen=True)
class Used:
    summary: Summary
    # Without the imports. Processes that it started, such as W&B's, are included.
    cpu_seconds: float
    peak_megabytes: float
    disk_bytes: int


def run_lmact(overrides: str) -> Used:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_run, overrides.split()).result()


def _run(overrides: list[str]) -> Used:
    from lmact.config.making import make_env
    from lmact.models.api.litellm_internals import load_tokenizer

    load_tokenizer()
    task = next(word for word in overrides if word.startswith("task="))
    make_env(task.removeprefix("task=")).reset(seed=0)
    with tempfile.TemporaryDirectory() as folder:
        before = sum(os.times()[:4])
        summary = lmact.evaluate([f"output_dir={folder}", "wandb.mode=disabled", *overrides])
        seconds = sum(os.times()[:4]) - before
        if summary["status"] != "complete":
            raise SystemExit(f"{' '.join(overrides)}: {summary['reason']}")
        files = [path for path in Path(summary["folder"]).rglob("*") if path.is_file()]
        disk = sum(path.stat().st_size for path in files)
    return Used(summary, seconds, _peak_megabytes(), disk)


def _peak_megabytes() -> float:
    """Not `ru_maxrss`, which a new process inherits from its parent."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
