"""`lmact wandb`: sends stored results to W&B."""

import argparse
from collections.abc import Sequence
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
        usage="%(prog)s [DIR] [--again] [wandb.project=NAME] [wandb.entity=NAME] ...",
        description="Sends W&B whatever it lacks of the results in DIR (multirun_outputs).",
    )
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument(
        "--again", action="store_true", help="make new W&B runs, as after deleting the old ones"
    )
    options = parser.parse_intermixed_args(words)
    root, overrides = _read(options.words)
    if not (receipts := list(send_stored(root, overrides, again=options.again))):
        raise LmactError(f"{root} holds no results. Name the folder that was the output_dir.")
    done = [receipt.changed for receipt in receipts if not receipt.error]
    where = "offline" if overrides["mode"] == "offline" else "to W&B"
    say(f"Runs logged {where}: {sum(done)}. Already up to date: {done.count(False)}.")
    if len(done) < len(receipts):
        complain("Not everything was sent. Mend the cause above and run this again.")
        return 1
    return 0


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
