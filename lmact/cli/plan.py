"""`lmact plan`: what a sweep would send and cost, with no key and no call."""

import argparse
from collections.abc import Sequence

from lmact.cli import tables
from lmact.cli.progress import progress_bar
from lmact.cli.terminal import say
from lmact.launch.arguments import parse_arguments
from lmact.launch.checking import prepared
from lmact.launch.jobs import Job
from lmact.run.planning import Planner


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "lmact plan",
        usage="%(prog)s OVERRIDES [--show-prompt]",
        description="Sizes, fit and cost of the sweep with these overrides. Calls no model.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--show-prompt", action="store_true", help="print each setting's first prompt exactly"
    )
    options, overrides = parser.parse_known_args(words)
    arguments = parse_arguments([word for word in overrides if word not in ("-y", "--yes")])
    with progress_bar() as bar, prepared(arguments, bar, to_run=False) as sweep:
        bar.close()
        if options.show_prompt:
            for job in sweep.jobs:
                _show_first_prompts(job)
    tables.show_plan(sweep.jobs)
    say(tables.estimate_in_words(sweep.jobs))
    say("Sizes are of the largest prompt. Costs are for episodes that run to the step limit.")
    return 0


def _show_first_prompts(job: Job) -> None:
    if not job.skipped:
        for role, requests in Planner(job.spec).first_requests().items():
            say(f"----- {job.folder.path.name}: episode 0, step 0, {role} -----")
            say(requests[0].prompt.text())
