"""`lmact report`: a static site from a results folder."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from lmact.cli.progress import progress_bar
from lmact.cli.terminal import say


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "lmact report",
        description="Writes DIR/report/index.html, which opens from disk, and prints its path.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "directory",
        metavar="DIR",
        nargs="?",
        default="multirun_outputs",
        help="the output_dir of a sweep, or any folder above or in it (default: %(default)s)",
    )
    # As it was typed for the sweep.
    root = Path(parser.parse_args(words).directory.removeprefix("output_dir="))
    from lmact.report.build import build_report

    with progress_bar() as bar:
        page = build_report(root, partial(bar, "Writing the report"))
    say(str(page))
    return 0
