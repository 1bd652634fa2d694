"""Reads Hydra's command line, forgiving what Hydra itself would not."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob
from hydra.errors import HydraException

from lmact.errors import LmactError

MOST_JOBS = 10_000
# Keys whose value is taken as typed, so that `tag=1.10` is not a number.
_TEXT_KEYS = ("tag", "output_dir", "demos.path", "wandb.project", "wandb.entity", "wandb.group")


class Deleted:
    """The value of `~key`, which restores the key's default."""


@dataclass(frozen=True, kw_only=True)
class Arguments:
    # The values to sweep over for each key, in the order typed.
    overrides: dict[str, list[Any] | Glob]
    config_dirs: tuple[Path, ...]


def parse_arguments(words: Sequence[str] | str) -> Arguments:
    """`-m` may stand anywhere or be left out: a list of values is enough to make a sweep."""
    remaining = iter(words.split() if isinstance(words, str) else words)
    multirun = "-m" in words or "--multirun" in words
    overrides: dict[str, list[Any] | Glob] = {}
    config_dirs = []
    for word in remaining:
        flag, _, value = word.partition("=")
        if flag in ("--config-dir", "-cd"):
            config_dirs.append(_config_dir(value or next(remaining, "")))
        elif word not in ("-m", "--multirun"):
            key, values = parse_override(word, sweep_tags=multirun)
            overrides[key] = values
    return Arguments(overrides=overrides, config_dirs=tuple(config_dirs))


def parse_override(word: str, *, sweep_tags: bool = True) -> tuple[str, list[Any] | Glob]:
    key, equals, text = word.partition("=")
    if key.startswith("~"):
        return key[1:], [Deleted]
    if key.startswith("-") or not equals:
        raise LmactError(
            f"Cannot read '{key}'. Settings are written key=value, with no space after a comma, "
            "as in: task=chess shots=0,1,4. `lmact --help` lists the commands."
        )
    # `model@model.player=x` and `model.player=x` both choose a preset.
    key = key.lstrip("+").rpartition("@")[2]
    if key.endswith("api_key"):
        raise LmactError(
            f"{key} is not a setting, because command lines end up in logs. Export the key in "
            "its usual variable, or name another one with model.api_key_env=NAME."
        )
    if key in _TEXT_KEYS and text != "null" and not text.startswith(("'", '"')):
        is_list = key == "tag" and sweep_tags and " " not in text
        return key, [_as_text(each) for each in (text.split(",") if is_list else [text])]
    try:
        override = OverridesParser.create().parse_overrides([f"key={text}"])[0]
    except HydraException:
        # Such as an address with a query, or a path with an accent or a bracket.
        return key, [_as_text(text)]
    if isinstance(glob := override.value(), Glob):
        return key, glob
    if override.is_interval_sweep():
        raise LmactError(f"{key}={text} is no list of values. Write {key}=a,b,c or range(a,b).")
    if not override.is_sweep_override():
        return key, [override.value()]
    values = [v for v, _ in zip(override.sweep_iterator(), range(MOST_JOBS + 1), strict=False)]
    return key, [override._convert_value(value) for value in values]


def _as_text(text: str) -> str:
    return text if "${oc.env:" in text else text.replace("${", "\\${")


def _config_dir(text: str) -> Path:
    if not text or not (path := Path(text).expanduser()).is_dir():
        raise LmactError(f"--config-dir needs a folder, and '{text}' is not one.")
    return path.resolve()
