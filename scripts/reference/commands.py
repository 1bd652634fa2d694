"""The page of commands, from the parser of the command line."""

import argparse
from collections.abc import Iterator

from lmact.cli.main import _parser
from scripts.reference.markup import listed, prose, table

_INTRODUCTION = """\
`python -m lmact` is the same as `lmact`. `OVERRIDES` stands for any number of
[config keys](keys.md), each written as `key=value`. A command that takes them also takes
`--config-dir DIR`, which names a folder with presets of your own."""
# The parser's line for this command only makes sense below the example in `lmact --help`.
_RUN = "Play the runs that the keys describe, or continue them. The word `run` may be left out"


def _subcommands(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    groups = (each for each in parser._actions if isinstance(each, argparse._SubParsersAction))
    return {name: sub for group in groups for name, sub in group.choices.items()}


def _spelling(action: argparse.Action) -> str:
    value = str(action.metavar or action.dest.upper())
    if not action.option_strings:
        return value
    flags = ", ".join(action.option_strings)
    if action.nargs == 0:
        return flags
    return f"{flags} [{value}]" if action.nargs == "?" else f"{flags} {value}"


def _arguments(parser: argparse.ArgumentParser) -> Iterator[str]:
    actions = [
        each
        for each in parser._actions
        if not isinstance(each, argparse._HelpAction | argparse._SubParsersAction)
    ]
    rows = ((f"`{_spelling(a)}`", prose(a.help % vars(a))) for a in actions if a.help)
    yield table(("argument", "meaning"), rows)
    if others := [a.option_strings[0] for a in actions if a.option_strings and not a.help]:
        yield f"It also takes {listed(others)}, which `lmact --hydra-help` explains."
    yield prose(parser.epilog or "")


def page() -> Iterator[str]:
    yield from ("# Commands", _INTRODUCTION)
    for name, parser in _subcommands(_parser()[0]).items():
        description = _RUN if name == "run" else parser.description or ""
        yield f"## `lmact {name}`"
        yield prose(f"{description[:1].upper()}{description[1:]}.")
        for each in _subcommands(parser).values() or [parser]:
            usage = " ".join(((each.usage or "") % {"prog": each.prog}).split())
            yield f"```text\n{usage}\n```"
            yield from _arguments(each)
