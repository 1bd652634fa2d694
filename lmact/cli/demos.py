"""`lmact demos`: makes a task's pool of demonstrations."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from lmact.cli.progress import progress_bar
from lmact.cli.terminal import say
from lmact.demos.making import make_pool
from lmact.demos.scripts import SUFFIX, PoolHeader, read_header
from lmact.demos.sources import cached_pool_path, shipped_pool_path
from lmact.errors import LmactError
from lmact.launch.arguments import parse_arguments
from lmact.launch.grid import expand
from lmact.launch.settings import read_settings


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "lmact demos",
        usage="%(prog)s task=TASK [task.KEY=VALUE ...] [demos.noise=SHARE] [options]",
        description="Makes a pool of demonstrations. Stop it at any time: it continues from there.",
        allow_abbrev=False,
    )
    parser.add_argument("--out", type=Path, help=f"a {SUFFIX} file (default: in your cache)")
    parser.add_argument("--workers", type=int, help="processes to use (default: one per core)")
    options, overrides = parser.parse_known_args(words)
    arguments = parse_arguments(overrides)
    if "task" not in arguments.overrides:
        raise LmactError("Name the task, as in: lmact demos task=grid_world task.size=16")
    jobs = [read_settings(config.values) for config in expand(arguments)]
    if options.workers is not None and options.workers < 1:
        raise LmactError(f"--workers {options.workers} is not valid: it should be at least 1.")
    if options.out and (len(jobs) > 1 or not options.out.name.endswith(SUFFIX)):
        raise LmactError(f"--out takes the pool of one task, in a file that ends in {SUFFIX}.")
    for job in jobs:
        task, noise = job.task, job.options.demos.noise
        try:
            task.check()
            path = options.out or cached_pool_path(task, noise)
            with progress_bar() as bar:
                header = make_pool(task, path, noise=noise, workers=options.workers, progress=bar)
        finally:
            task.shut_down()
        say(f"{task.name}: {_describe(header)}\nWritten to {path}")
        if not noise and (shipped := shipped_pool_path(task)):
            same = read_header(shipped).digest == header.digest
            other = f"differs from the shipped pool, which runs use unless given demos.path={path}"
            say(f"It {'is identical to the shipped pool' if same else other}.")
    return 0


def _describe(header: PoolHeader) -> str:
    return (
        f"{header.size} demonstrations with a mean of {header.pool_mean:.4g}, from "
        f"{header.expert_episodes} expert episodes with a mean of {header.expert_mean:.4g}. "
        f"Random play scores {header.random_mean:.4g}."
    )
