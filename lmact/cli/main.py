"""The command line: its subcommands, and errors as one plain message and an exit status.

It imports nothing heavy, so that `--help` answers at once.
"""

import argparse
import io
import os
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

from lmact.errors import LmactError
from lmact.system import CONF, VERSION

BAD_INPUT = 2
INTERRUPTED = 130
_HELP = """\
lmact: how does a language model learn to act, from expert episodes or from its own rewards?

  lmact task=phoenix model=gemini-pro shots=0,1,4,16 -m    evaluate; run it again to resume
{commands}

Presets
{presets}

Settings, with their defaults; a comma-separated list makes a sweep
  modality=                the task's first, such as ascii, coords, fen, pgn or image
  shots=0                  demonstrations in the prompt, or max
  trials=1                 attempts in each episode, with the earlier ones in the prompt
  precision=               end a run once its normalised score is known this closely, as in 0.05
  episodes=100  max_steps=  seed=0  tag=  label=  replay=false
  model.id=  model.api_base=  model.temperature=  model.max_tokens=  model.reasoning_effort=
  concurrency=16  budget_usd=  total_budget_usd=  output_dir=multirun_outputs
  wandb.mode=auto          or online, offline, disabled
  hydra/launcher=          slurm, local for parallel jobs on this machine, or any Hydra launcher

Options
  -y, --yes                do not ask before a sweep that may cost over $25
  --cfg job                print each job's config and stop
  --config-dir DIR         also look in DIR for your own tasks, models and prompts
  --hydra-help             Hydra's own options, such as --info and tab completion

docs/reference/keys.md lists every setting.
"""


def _folder(word: str) -> Path:
    """It may be written as it was for the sweep."""
    return Path(word.removeprefix("output_dir=")).expanduser()


def _add_directory(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory",
        metavar="DIR",
        nargs="?",
        type=_folder,
        default="multirun_outputs",
        help="a sweep's output_dir, or any folder above or in it (default: %(default)s)",
    )


def _parser() -> tuple[argparse.ArgumentParser, dict[str, str]]:
    """Also returns each subcommand's line in the help."""
    parser = argparse.ArgumentParser("lmact", add_help=False)
    subparsers = parser.add_subparsers()
    lines = {}

    def command(name: str, function: str, usage: str, text: str) -> argparse.ArgumentParser:
        """`function` gets the options and returns the exit status.

        If `usage` shows any overrides, the words that are no options are in `options.overrides`.
        """
        lines[name] = f"  {f'lmact {name} {usage}':40}{text}"
        sub = subparsers.add_parser(name, description=text, allow_abbrev=False)
        takes_overrides = "=" in usage or "OVERRIDES" in usage
        sub.usage = f"%(prog)s {usage} [options]"
        sub.set_defaults(function=f"lmact.cli.{function}", parser=sub, overrides=takes_overrides)
        return sub

    run = command("run", "run:run", "OVERRIDES", "the same; the word `run` may be left out")
    run.add_argument("--cfg", "-c", nargs="?", const="job", choices=["job", "hydra", "all"])
    run.add_argument("--package", "-p")
    run.add_argument("--info", "-i", nargs="?", const="all")
    run.add_argument("--shell-completion", "-sc")
    for flags in (["--resolve"], ["--hydra-help"], ["--run", "-r"]):
        run.add_argument(*flags, action="store_true")
    plan = command("plan", "run:plan", "OVERRIDES", "sizes, fit and cost; calls no model")
    plan.add_argument("--show-prompt", action="store_true", help="print each first prompt exactly")
    plan.add_argument(
        "--detect",
        type=float,
        metavar="D",
        help="the episodes and dollars needed to detect a normalised difference of D",
    )
    report = command("report", "stored:report", "[DIR ...]", "write DIR/report/index.html")
    report.add_argument(
        "folders",
        metavar="DIR",
        nargs="*",
        help="each a sweep's output_dir, or a folder above or in it; the report is written in the "
        "first (default: multirun_outputs)",
    )
    report.add_argument(
        "--x",
        metavar="KEY",
        help="the numeric key to take as the axis where the runs vary several, as in method.k",
    )
    report.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="keep only the runs that match, as in task=chess or shots=0,4; may be repeated",
    )
    report.add_argument("--paper", action="store_true", help="draw the paper's curves too")
    _add_directory(
        command("status", "status:status", "[DIR]", "each run's state, episodes and cost")
    )
    show = command("show", "show:show", "RUN_FOLDER", "a step's exact prompt, reply and action")
    show.add_argument("folder", metavar="RUN_FOLDER", type=_folder)
    show.add_argument("--episode", type=int, default=0, metavar="N", help="counted from 0")
    show.add_argument("--step", type=int, default=0, metavar="N", help="from 0, through all trials")
    show.add_argument("--json", action="store_true", help="byte for byte, with the images")
    show.set_defaults(overrides=True)
    show.epilog = "It also takes --config-dir DIR, and KEY=VALUE for a file that has moved."
    export = command(
        "export", "export:demos", "demos OVERRIDES --out F", "training examples as chat JSON Lines"
    )
    lines["export"] += f"\n  {'lmact export steps [DIR] --out F':40}every step played, as Parquet"
    export.usage = "%(prog)s demos OVERRIDES --out F\n       %(prog)s steps [DIR] --out F"
    export.description = "training examples as chat JSON Lines, or every step played as Parquet"
    kinds = export.add_subparsers(required=True, metavar="{demos,steps}", prog="lmact export")
    examples = kinds.add_parser("demos", usage="%(prog)s OVERRIDES --out F", allow_abbrev=False)
    examples.add_argument("--out", type=Path, required=True, metavar="F", help="a .jsonl file")
    steps = kinds.add_parser("steps", usage="%(prog)s [DIR] --out F", allow_abbrev=False)
    steps.add_argument("--out", type=Path, required=True, metavar="F", help="a .parquet file")
    steps.set_defaults(function="lmact.cli.export:steps")
    _add_directory(steps)
    train = command(
        "train", "train:train", "OVERRIDES --out DIR", "train an adapter to learn in context"
    )
    train.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the adapter's folder"
    )
    serve = command(
        "serve", "serve:serve", "OVERRIDES", "offer a task to RL trainers through OpenEnv"
    )
    serve.add_argument(
        "--host", default="127.0.0.1", help="default: %(default)s, this machine alone"
    )
    serve.add_argument("--port", type=int, default=8000, help="default: %(default)s")
    command("doctor", "doctor:doctor", "", "what is missing, and how to get it")
    prices = command("prices", "doctor:prices", "[--update]", "how old the prices are")
    prices.add_argument(
        "--update",
        nargs="?",
        const="",
        metavar="SOURCE",
        help="take litellm's current table, or the one at this address or in this file",
    )
    demos = command("demos", "pools:demos", "task=TASK", "make a pool of demonstrations")
    demos.add_argument("--out", type=Path, help="a .jsonl.xz file (default: in your cache)")
    demos.add_argument("--workers", type=int, help="processes to use (default: one per core)")
    command(
        "baselines",
        "pools:baselines",
        "[task=TASK]",
        "measure random play and the pools, beside the paper",
    )
    wandb = command(
        "wandb", "stored:wandb", "[DIR] [wandb.KEY=VALUE]", "send stored results to W&B"
    )
    wandb.add_argument(
        "--again", action="store_true", help="make new W&B runs, as after deleting the old ones"
    )
    errors = command(
        "plan-errors", "run:plan_errors", "model=MODEL", "LookALike's plan-error experiment"
    )
    errors.set_defaults(**vars(run.parse_args([])) | {"function": "lmact.cli.run:plan_errors"})
    for sub in (run, plan, errors):
        sub.add_argument("-y", "--yes", action="store_true", help="do not ask before spending")
    return parser, lines


def _help(commands: Sequence[str]) -> str:
    presets = (
        textwrap.fill(
            ", ".join(sorted(path.stem for path in (CONF / group).glob("*.yaml"))),
            96,
            initial_indent=f"  {group + '=':14}",
            subsequent_indent=" " * 16,
            break_on_hyphens=False,
        )
        for group in ("task", "model", "method", "prompt", "experiment")
    )
    return _HELP.format(commands="\n".join(commands), presets="\n".join(presets))


def _unambiguous(word: str, following: str) -> str:
    """argparse would read `-cd` as `-c d`, and an override after a bare `--cfg` as its value."""
    long = {"-cd": "--config-dir", "-cn": "--config-name", "-cp": "--config-path"}
    bare = {"--cfg": "--cfg=job", "-c": "--cfg=job", "--info": "--info=all", "-i": "--info=all"}
    flag, equals, value = word.partition("=")
    return (
        bare[word] if word in bare and "=" in following else long.get(flag, flag) + equals + value
    )


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that lacks a character of a tag or a reply must still show the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    parser, commands = _parser()
    if words == ["--version"]:
        sys.stdout.write(f"lmact {VERSION}\n")
        return 0
    words = words if words and words[0] in commands else ["run", *words]
    if words == ["run"] or (words[0] == "run" and {"-h", "--help", "help"} & set(words)):
        sys.stdout.write(_help([*commands.values()]))
        return 0
    words = [_unambiguous(*pair) for pair in zip(words, [*words[1:], ""], strict=True)]
    options, overrides = parser.parse_known_args(words)
    if overrides and not options.overrides:
        options.parser.error(f"unrecognized arguments: {' '.join(overrides)}")
    options.overrides = overrides
    from lmact.terminal import output as terminal

    with terminal.logging_to_terminal():
        try:
            return int(resolve_name(options.function)(options))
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
