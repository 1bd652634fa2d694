"""The commands that take a sweep: run it, plan it, or run LookALike's plan-error experiment."""

import sys
from argparse import Namespace
from collections.abc import Callable, Sequence

from lmact.api import play
from lmact.cli import design, hydra_views, tables
from lmact.cli.main import INTERRUPTED
from lmact.config.arguments import parse_arguments
from lmact.config.specs import read_spec
from lmact.errors import LmactError
from lmact.hydra_app.settings import checked_sources
from lmact.jobs import Job
from lmact.launch.preparing import prepared
from lmact.results.schema import Summary
from lmact.run.dry_run import DryRun
from lmact.terminal.output import complain, dollars, remark, say
from lmact.terminal.progress import progress_bar

ASK_ABOVE_USD = 25.0
_ERROR_COLUMNS = {
    "planned_commands": "commands\nplanned",
    "movement_errors": "movement\nerrors",
    "expert_movement_commands": "expert's\nmovements",
    "other_errors": "other\nerrors",
    "expert_other_commands": "expert's\nothers",
}


def run(options: Namespace, show: Callable[[Sequence[Summary]], None] = tables.show_results) -> int:
    """Checks the sweep, says what it may cost, launches it and shows the results."""
    if hydra_views.is_asked_for(options):
        hydra_views.show(options)
        return 0
    approved: list[Job] = []

    def approve(jobs: Sequence[Job]) -> None:
        # A search comes in batches, and is asked about once they add up to enough.
        approved.extend(jobs)
        if any(job.plan and job.plan.requests for job in jobs):
            remark(tables.estimate_in_words(jobs))
            remark(design.expected_in_words(jobs))
            options.yes = options.yes or _confirm(approved)

    words = [*options.overrides, "hydra.mode=RUN"] if options.run else options.overrides
    launch = play(parse_arguments(words), approve, with_hydra=True)
    summaries = list(launch.summaries.values())
    show(summaries)
    where = summaries[0]["folder"] if len(summaries) == 1 else approved[0].spec.output_dir
    say(f"Results: {where}")
    if problem := _problem(summaries):
        complain(problem)
    if problem or launch.cut_short:
        return INTERRUPTED if launch.stop.reason else 1
    return 0


def plan(options: Namespace) -> int:
    """What a sweep would send and cost, with no key and no call."""
    if options.detect is not None and not 0.001 <= options.detect <= 2:
        raise LmactError("--detect takes a normalised difference from 0.001 to 2, such as 0.1.")
    specs = [read_spec(each) for each in checked_sources(parse_arguments(options.overrides))]
    with progress_bar() as bar, prepared(specs, bar, to_run=False) as sweep:
        bar.close()
        if options.show_prompt:
            for job in sweep.jobs:
                _show_first_prompts(job)
    tables.show_plan(sweep.jobs)
    say(tables.estimate_in_words(sweep.jobs))
    say("Sizes are of the largest prompt. These costs are for episodes that run to the step limit.")
    design.show_design(sweep.jobs, options.detect)
    return 0


def plan_errors(options: Namespace) -> int:
    """Each model plans Zork from some of its rules, and its errors are counted."""
    if not any(word.startswith("model=") for word in options.overrides):
        raise LmactError("Name the models that are to plan: lmact plan-errors model=MODEL,MODEL")
    options.overrides.insert(0, "experiment=plan_errors")
    return run(options, _show_errors)


def _confirm(jobs: Sequence[Job]) -> bool:
    """Whether the user was asked, and agreed."""
    cost = tables.priced_total(jobs)
    most = min([cost.input_cached + cost.output_at_most, *jobs[0].caps.values()])
    if most > ASK_ABOVE_USD and sys.stdin and sys.stdin.isatty():
        remark(f"This may cost about {dollars(most)}. Go on? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise LmactError("Not confirmed, so nothing was sent. budget_usd=N sets a cap.")
        return True
    return False


def _problem(summaries: Sequence[Summary]) -> str | None:
    if incomplete := [each for each in summaries if each["status"] == "incomplete"]:
        reasons = "; ".join(dict.fromkeys(str(each["reason"]).rstrip(".") for each in incomplete))
        count = (
            "The run is"
            if len(summaries) == 1
            else f"{len(incomplete)} of {len(summaries)} runs are"
        )
        is_capped = any("total_budget_usd" in each["causes"] for each in incomplete)
        command = "With a higher cap, the same" if is_capped else "The same"
        return f"{count} incomplete: {reasons}. {command} command continues where it stopped."
    if all(each["status"] == "skipped" for each in summaries):
        return f"Nothing was run: {summaries[0]['reason']}."
    return None


def _show_first_prompts(job: Job) -> None:
    if not job.skipped:
        for role, requests in DryRun(job.spec).first_requests().items():
            say(f"----- {job.folder.path.name}: episode 0, step 0, {role} -----")
            say(requests[0].prompt.text())


def _show_errors(summaries: Sequence[Summary]) -> None:
    rows = []
    for summary in summaries:
        means = summary["diagnosis"]
        rows.append(
            [
                *(f"{round(means[key], 1):g}" if key in means else "" for key in _ERROR_COLUMNS),
                dollars(summary["cost_usd"]) if summary["calls"] else "",
                tables.status(summary),
            ]
        )
    tables.show_runs(summaries, (*_ERROR_COLUMNS.values(), "cost", "status"), rows)
