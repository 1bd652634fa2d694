"""`lmact baselines`: measures random play and each pool, and sets them beside the paper's."""

import argparse
from collections.abc import Sequence
from statistics import fmean

from lmact.cli.progress import Bar, progress_bar
from lmact.cli.terminal import say, show_table
from lmact.demos.making import RANDOM_EPISODES, measure_random_play
from lmact.demos.scripts import ScriptedPool
from lmact.demos.sources import open_pool
from lmact.errors import LmactError
from lmact.launch.arguments import parse_arguments
from lmact.launch.grid import expand
from lmact.launch.settings import Settings, read_settings
from lmact.report.paper import paper_scores
from lmact.results.intervals import standard_error

_PAPER_TASKS = "task=tic_tac_toe,grid_world,chess,crossword,cheetah,phoenix"
_HEADER = (
    *("task", "random", "paper's\nrandom", "pool\nsize", "pool\nmean", "pool\nworst"),
    *("expert,\nunselected", "paper's\nexpert"),
)


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "lmact baselines",
        usage="%(prog)s [task=TASK,...] [task.KEY=VALUE ...]",
        description=f"Plays {RANDOM_EPISODES:,} random episodes of each task and replays its whole "
        "pool. All six tasks take a few minutes.",
        allow_abbrev=False,
    )
    _, overrides = parser.parse_known_args(words)
    configs = expand(parse_arguments([_PAPER_TASKS, *overrides]))
    jobs = [read_settings(config.values) for config in configs]
    for job in jobs:
        job.task.check()
    with progress_bar() as bar:
        rows = [_measure(job, bar) for job in jobs]
    show_table(_HEADER, rows, text_columns=1)
    say(
        "± is one standard error. The unselected expert's mean is over all the episodes that the "
        "pool was chosen from, as recorded when it was made."
    )
    return 0


def _measure(job: Settings, bar: Bar) -> list[str]:
    task = job.task
    try:
        pool = open_pool(task, task.resolve_modality(None), job.options.demos, bar)
        if not isinstance(pool, ScriptedPool):
            raise LmactError(f"task={task.name} has no pool by its own expert to measure.")
        returns = []
        for index in range(len(pool)):
            returns.append(sum(step.reward or 0.0 for step in pool.demonstration(index).steps))
            bar(f"{task.name}: replaying the pool", index + 1, len(pool))
        chance = measure_random_play(task, bar)
    finally:
        task.shut_down()
    # The paper's figures are for the task as it comes.
    paper = paper_scores(task.name) if task.identity().keys() == {"name", "version"} else None
    return [
        task.name,
        f"{fmean(chance):.3f} ± {standard_error(chance):.3f}",
        f"{paper.random:.2f}" if paper else "",
        f"{len(pool):,}",
        f"{fmean(returns):.3f}",
        f"{min(returns):.4g}",
        f"{pool.header.expert_mean:.3f}",
        f"{paper.expert:.2f}" if paper else "",
    ]
