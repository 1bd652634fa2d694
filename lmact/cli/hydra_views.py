"""Hydra's options that show something and run nothing: --cfg, --info and tab completion."""

import io
import os
from argparse import Namespace
from contextlib import redirect_stdout, suppress

import yaml
from hydra.core.utils import env_override

from lmact.config.arguments import Arguments, first_value, parse_arguments
from lmact.config.presets import Presets, explaining
from lmact.errors import LmactError, redact_tree
from lmact.hydra_app import app
from lmact.hydra_app.settings import checked_sources
from lmact.terminal.output import say


def is_asked_for(options: Namespace) -> bool:
    if (options.package or options.resolve) and not options.cfg:
        raise LmactError("--package and --resolve go with --cfg, as in: --cfg job -p model")
    return bool(options.cfg or options.info or options.hydra_help or options.shell_completion)


def show(options: Namespace) -> None:
    if options.shell_completion:
        _complete(options.shell_completion)
    elif options.cfg == "job":
        _show_jobs(parse_arguments(options.overrides), options.package)
    else:
        flags = {"--cfg": options.cfg, "--package": options.package, "--info": options.info}
        words = [f"{flag}={value}" for flag, value in flags.items() if value]
        words += ["--resolve"] * options.resolve + ["--hydra-help"] * options.hydra_help
        presets = Presets(parse_arguments(options.overrides))
        _ask_hydra(presets, [*_first_job(presets), *words])


def _show_jobs(arguments: Arguments, package: str | None) -> None:
    """Hydra's own view cannot show a sweep."""
    documents = [redact_tree(source.config) for source in checked_sources(arguments)]
    for step in package.split(".") if package and package != "_global_" else ():
        documents = [each[step] for each in documents if isinstance(each, dict) and step in each]
    if not documents:
        raise LmactError(f"The config has no {package}. `--cfg job` shows all of it.")
    text = yaml.safe_dump_all(documents, sort_keys=False, allow_unicode=True)
    say(text.removesuffix("...\n").rstrip())


def _first_job(presets: Presets) -> list[str]:
    typed = presets.arguments.overrides
    return presets.words({k: first_value(k, text, presets.options(k)) for k, text in typed.items()})


def _complete(request: str) -> None:
    """Hydra gets the word to complete, and in its own syntax the words before it."""
    *before, last = os.environ.get("COMP_LINE", "").split(" ")
    presets, line = Presets(Arguments()), f"lmact {last}"
    # A half-typed line need not make sense yet.
    with suppress(LmactError):
        flags = ("--config-dir", "-cd", "--config-name", "-cn")
        pairs = zip(before[1:], before, strict=False)
        presets = Presets(
            parse_arguments([w for w, left in pairs if "=" in w or w in flags or left in flags])
        )
        line = " ".join(["lmact", *_first_job(presets), last])
    with env_override({"COMP_LINE": line}):
        _ask_hydra(presets, ["--shell-completion", request])


def _ask_hydra(presets: Presets, words: list[str]) -> None:
    """Its output is caught, so that no secret is shown."""
    output = io.StringIO()
    try:
        with redirect_stdout(output), explaining("the config", ValueError):
            app.main(presets, words)
    except SystemExit as stopped:
        if stopped.code:
            raise LmactError("Hydra could not show that, for the reason above.") from None
    say(output.getvalue().rstrip())
