"""`lmact wandb`: sends stored results to W&B."""

import argparse
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from lmact.cli.terminal import complain, say
from lmact.errors import LmactError
from lmact.launch.arguments import parse_override
from lmact.launch.building import build
from lmact.tracking.settings import WandbSettings
from lmact.tracking.stored import send_stored


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "lmact wandb",
        usage="%(prog)s [DIR] [wandb.project=NAME] [wandb.entity=NAME] [wandb.group=NAME]",
        description="Sends W&B whatever it lacks of the results in DIR (multirun_outputs).",
    )
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    root, overrides = _read(parser.parse_args(words).words)
    changed = current = unread = 0
    with closing(send_stored(root, overrides)) as receipts:
        for receipt in receipts:
            if receipt is None:
                unread += 1
            elif receipt.error:
                complain(
                    f"Stopped after {changed + current} runs. The same command sends the rest."
                )
                return 1
            else:
                changed += receipt.changed
                current += not receipt.changed
    if not changed + current + unread:
        raise LmactError(f"{root} holds no results. Name the folder that was the output_dir.")
    where = "offline" if overrides["mode"] == "offline" else "to W&B"
    say(f"Runs logged {where}: {changed}. Already up to date: {current}.")
    return int(unread > 0)


def _read(words: Sequence[str]) -> tuple[Path, dict[str, Any]]:
    folders = []
    overrides: dict[str, Any] = {}
    for word in words:
        if word.lstrip("+").startswith("wandb.") and "=" in word:
            key, values = parse_override(word)
            if not isinstance(values, list) or len(values) != 1:
                raise LmactError(f"{key} takes one value.")
            overrides[key.removeprefix("wandb.")] = values[0]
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
