"""The commands that read stored results: `lmact report` and `lmact wandb`."""

from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lmact.errors import LmactError
from lmact.terminal.output import complain, say
from lmact.terminal.progress import progress_bar
from lmact.tracking.sync import WandbSettings


def report(options: Namespace) -> int:
    from lmact.reporting.build import build_report

    # As it was typed for the sweep.
    words = options.folders or ["multirun_outputs"]
    roots = [Path(word.removeprefix("output_dir=")) for word in words]
    with progress_bar() as bar:
        progress = partial(bar, "Writing the report")
        page = build_report(roots, progress, only=options.only, paper=options.paper, x=options.x)
    say(str(page))
    return 0


def wandb(options: Namespace) -> int:
    from lmact.tracking.stored import send_stored

    root, overrides = _read_wandb_words(options.overrides)
    if not (results := list(send_stored(root, overrides, again=options.again))):
        raise LmactError(f"{root} holds no results. Name the folder that was the output_dir.")
    done = [result.changed for result in results if not result.error]
    where = "offline" if overrides["mode"] == "offline" else "to W&B"
    say(f"Runs logged {where}: {sum(done)}. Already up to date: {done.count(False)}.")
    if len(done) < len(results):
        complain("Not everything was sent. Mend the cause above and run this again.")
        return 1
    return 0


def _read_wandb_words(words: Sequence[str]) -> tuple[Path, dict[str, Any]]:
    from lmact.config.arguments import is_sweep, parse_override, read_value
    from lmact.config.building import build
    from lmact.config.placeholders import as_written

    folders = []
    overrides: dict[str, Any] = {}
    for word in words:
        if word.lstrip("+").startswith("wandb.") and "=" in word:
            key, text = parse_override(word)
            if text is None or is_sweep(text):
                raise LmactError(f"{key} takes one value.")
            value = read_value(text)
            overrides[key.removeprefix("wandb.")] = value and as_written(value)
        elif (folder := Path(word.removeprefix("output_dir=")).expanduser()).is_dir():
            folders.append(folder)
        else:
            raise LmactError(f"'{word}' is neither a folder nor a wandb.* setting.")
    if len(folders) > 1:
        raise LmactError("Name one folder of results.")
    checked = build(WandbSettings, overrides, "wandb")
    if checked.mode == "disabled":
        raise LmactError("wandb.mode=disabled would send nothing. Leave it out.")
    settings = {key: getattr(checked, key) for key in overrides}
    mode = "offline" if checked.mode == "offline" else "online"
    return next(iter(folders), Path("multirun_outputs")).absolute(), {**settings, "mode": mode}
