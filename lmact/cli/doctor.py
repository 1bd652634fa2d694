"""`lmact doctor`: what is missing, and how to get it."""

import argparse
import platform
import shutil

from lmact import __version__
from lmact.cli.terminal import say
from lmact.launch.readiness import Readiness, check_presets


def main(options: argparse.Namespace) -> int:
    say(f"lmact {__version__} on Python {platform.python_version()}")
    slurm = None if shutil.which("sbatch") else "sbatch is not on PATH; use a cluster's login node."
    for each in (*check_presets(), Readiness("hydra/launcher=slurm", slurm)):
        say(f"{'missing' if each.problem else 'ok':8}{each.name:22}{each.problem or ''}".rstrip())
    say("Whatever is marked ok works without the rest.")
    return 0
