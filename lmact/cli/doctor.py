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
    rows = [*check_presets(), Readiness("hydra/launcher=slurm", slurm)]
    width = max(len(each.name) for each in rows) + 2
    for each in rows:
        state = "missing" if each.problem else "ok"
        say(f"{state:9}{each.name:{width}}{each.problem or ''}".rstrip())
    say(
        "For images on vLLM, start it with --interleave-mm-strings, or some chat templates move "
        "them all to the front. For Ollama, raise OLLAMA_CONTEXT_LENGTH."
    )
    say("Whatever is marked ok works without the rest.")
    return 0
