"""The default command: check a sweep, say what it may cost, launch it and show the results."""

import sys
from collections.abc import Callable, Sequence

import yaml

from lmact.cli import tables
from lmact.cli.main import INTERRUPTED
from lmact.cli.progress import RunProgress, progress_bar
from lmact.cli.terminal import complain, dollars, remark, say
from lmact.errors import LmactError
from lmact.launch.arguments import parse_arguments
from lmact.launch.checking import prepared
from lmact.launch.grid import expand
from lmact.launch.jobs import Job
from lmact.results.folder import Summary
from lmact.run.stopping import Stop

ASK_ABOVE_USD = 25.0
_YES = ("-y", "--yes")
_SHOW_CONFIG = ("--cfg", "-c", "--cfg=job", "--cfg=all")


def main(
    words: Sequence[str], show: Callable[[Sequence[Summary]], None] = tables.show_results
) -> int:
    if set(words) & set(_SHOW_CONFIG):
        overrides = [w for w in words if w not in (*_SHOW_CONFIG, "job", "all", "--resolve")]
        configs = expand(parse_arguments(overrides))
        say(yaml.safe_dump_all([config.values for config in configs], sort_keys=False).rstrip())
        return 0
    arguments = parse_arguments([word for word in words if word not in _YES])
    stop = Stop()
    with progress_bar() as bar, prepared(arguments, bar) as sweep:
        bar.close()
        if any(job.estimate and job.estimate.requests for job in sweep.jobs):
            remark(tables.estimate_in_words(sweep.jobs))
            if not set(words) & set(_YES):
                _confirm(sweep.jobs)
        summaries = sweep.launch([RunProgress(bar)], stop)
    show(summaries)
    where = summaries[0]["folder"] if len(summaries) == 1 else sweep.jobs[0].options.output_dir
    say(f"Results: {where}")
    if problem := _problem(summaries):
        complain(problem)
        return INTERRUPTED if stop.reason else 1
    return 0


def _confirm(jobs: Sequence[Job]) -> None:
    cost, cap = tables.priced_total(jobs), jobs[0].options.budget_usd
    most = cost.input_cached + cost.output_at_most
    most = most if cap is None else min(most, cap)
    if most > ASK_ABOVE_USD and sys.stdin and sys.stdin.isatty():
        remark(f"This may cost about {dollars(most)}. Go on? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise LmactError("Not confirmed, so nothing was sent. budget_usd=N sets a cap.")


def _problem(summaries: Sequence[Summary]) -> str | None:
    if incomplete := [each for each in summaries if each["status"] == "incomplete"]:
        reasons = "; ".join(dict.fromkeys(each["reason"].rstrip(".") for each in incomplete))
        count = (
            "The run is"
            if len(summaries) == 1
            else f"{len(incomplete)} of {len(summaries)} runs are"
        )
        return f"{count} incomplete: {reasons}. The same command continues where it stopped."
    if all(each["status"] == "skipped" for each in summaries):
        return f"Nothing was run: {summaries[0]['reason']}."
    return None
