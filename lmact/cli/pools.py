"""The commands that make and measure pools of demonstrations: `lmact demos` and `baselines`."""

from argparse import Namespace
from statistics import fmean

from lmact.config.arguments import parse_arguments
from lmact.config.grid import expand
from lmact.config.presets import Presets
from lmact.demos.making import make_pool, measure_random_play
from lmact.demos.means import exact_random_mean
from lmact.demos.scripts import SUFFIX, PoolHeader, ScriptedPool, read_header
from lmact.demos.sources import cached_pool_path, open_pool, shipped_pool_path
from lmact.errors import LmactError
from lmact.launch.preparing import explaining_the_cache
from lmact.reporting.paper import paper_scores
from lmact.results.intervals import standard_error
from lmact.run.spec import RunSpec
from lmact.terminal.output import say, show_table
from lmact.terminal.progress import Bar, progress_bar

_PAPER_TASKS = "task=tic_tac_toe,grid_world,chess,crossword,cheetah,phoenix"
_HEADER = (
    *(
        "task",
        "random",
        "exact\nrandom",
        "paper's\nrandom",
        "pool\nsize",
        "pool\nmean",
        "pool\nworst",
    ),
    *("expert,\nunselected", "paper's\nexpert"),
)


@explaining_the_cache()
def demos(options: Namespace) -> int:
    """Makes each task's pool. Stopped at any time, it continues from there."""
    arguments = parse_arguments(options.overrides)
    if "task" not in arguments.overrides:
        raise LmactError("Name the task, as in: lmact demos task=grid_world task.size=16")
    specs = expand(Presets(arguments))
    if options.workers is not None and options.workers < 1:
        raise LmactError(f"--workers {options.workers} is not valid: it should be at least 1.")
    if options.out and (len(specs) > 1 or not options.out.name.endswith(SUFFIX)):
        raise LmactError(f"--out takes the pool of one task, in a file that ends in {SUFFIX}.")
    if hidden := next((spec.task for spec in specs if spec.task.has_hidden_rule), None):
        raise LmactError(
            f"task={hidden.name} needs no pool: each episode has its own rule, under which its "
            "demonstrations are played when they are needed."
        )
    for spec in specs:
        task, noise = spec.task, spec.demos.noise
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


@explaining_the_cache()
def baselines(options: Namespace) -> int:
    """Plays random episodes of each task and replays its pool, to set beside the paper's scores."""
    specs = expand(Presets(parse_arguments([_PAPER_TASKS, *options.overrides])))
    for spec in specs:
        spec.task.check()
    with progress_bar() as bar:
        rows = [_measure(spec, bar) for spec in specs]
    show_table(_HEADER, rows, text_columns=1)
    say(
        "± is one standard error. Scores are normalised by the exact random mean where there is "
        "one. The unselected expert's mean is over all the episodes that the pool was chosen from, "
        "as recorded when it was made."
    )
    return 0


def _measure(spec: RunSpec, bar: Bar) -> list[str]:
    task = spec.task
    try:
        pool = open_pool(task, task.resolve_modality(None), spec.demos, bar)
        if task.has_hidden_rule and (means := pool.baselines):
            return [task.name, f"{means.random:.3f}", *[""] * 5, f"{means.expert:.3f}", ""]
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
    exact = exact_random_mean(task.identity(), pool.digest)
    return [
        task.name,
        f"{fmean(chance):.3f} ± {standard_error(chance):.3f}",
        "" if exact is None else f"{exact:.3f}",
        f"{paper.random:.2f}" if paper else "",
        f"{len(pool):,}",
        f"{fmean(returns):.3f}",
        f"{min(returns):.4g}",
        f"{pool.header.expert_mean:.3f}",
        f"{paper.expert:.2f}" if paper else "",
    ]
