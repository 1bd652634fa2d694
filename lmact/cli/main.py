"""Picks the command, and turns errors into one plain message and an exit status."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from lmact import __version__
from lmact.errors import LmactError

# Each has a module of its name here, with a `main(arguments) -> exit status`.
_COMMANDS = ("plan", "prices", "report", "doctor", "demos", "baselines", "wandb", "plan-errors")
BAD_INPUT = 2
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    command = words.pop(0) if words and words[0] in _COMMANDS else "run"
    if command == "run" and (not words or {"-h", "--help", "help"} & set(words)):
        from lmact.cli.help import HELP

        sys.stdout.write(HELP)
        return 0
    if words == ["--version"]:
        sys.stdout.write(f"lmact {__version__}\n")
        return 0
    from lmact.cli import terminal

    with terminal.logging_to_terminal():
        try:
            status: int = import_module(f"lmact.cli.{command.replace('-', '_')}").main(words)
            return status
        except KeyboardInterrupt:
            terminal.complain("Interrupted. The same command continues where it stopped.")
            return INTERRUPTED
        except BrokenPipeError:
            return 1
        except (LmactError, OSError) as error:
            if os.environ.get("LMACT_DEBUG"):
                raise
            terminal.complain(f"Error: {error}")
            return BAD_INPUT
