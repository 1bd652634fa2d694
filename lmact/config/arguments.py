"""Turns a forgiving command line into overrides in Hydra's own syntax."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import (
    Glob,
    IntervalSweep,
    Override,
    Quote,
    QuotedString,
    RangeSweep,
)
from hydra.errors import HydraException

from lmact.config.placeholders import as_written, keep_spelling, literal, map_leaves, withhold
from lmact.errors import LmactError
from lmact.system import CONF

MOST_JOBS = 10_000
TOO_MANY_JOBS = f"This sweep has more than {MOST_JOBS:,} jobs. Split it up."
PARAMS = "hydra.sweeper.params"
# Keys whose value is any text, commas and brackets included.
_FREE_TEXT = ("tag", "output_dir", "demos.path", "wandb.project", "wandb.entity", "wandb.group")
_TOKEN = r"""'(?:\\.|[^'])*'|"(?:\\.|[^"])*"|\$\{[^}]*\}|[^,\[\]{}()%s]+"""


@dataclass(frozen=True)
class Value:
    """A setting that was given in Python, and the code that gives it."""

    data: Any
    code: str


# For each key a value or a sweep, in Hydra's syntax. None is `~key`, which restores the default.
Overrides: TypeAlias = dict[str, str | None]
# One run's overrides, those given in Python among them.
RunOverrides: TypeAlias = dict[str, str | Value | None]


@dataclass(kw_only=True)
class Arguments:
    overrides: Overrides = field(default_factory=dict)
    # For each keyword argument, the overrides that each of its values stands for.
    axes: list[list[RunOverrides]] = field(default_factory=list)
    config_dirs: list[Path] = field(default_factory=list)
    config_name: str = "config"
    multirun: bool = False
    # The keys typed with a +, which a config group needs if no defaults list names it.
    added: set[str] = field(default_factory=set)
    # Whether any came as keyword arguments.
    is_call: bool = False

    @property
    def may_configure_hydra(self) -> bool:
        """Whether they, or a user's file that they name, can ask for a launcher or the like."""
        own_file = self.config_name != "config" or "experiment" in self.overrides or self.added
        return any(map(is_hydras, self.overrides)) or bool(self.config_dirs and own_file)


def is_hydras(key: str) -> bool:
    return key.startswith(("hydra.", "hydra/"))


def parse_arguments(words: Sequence[str] | str) -> Arguments:
    """`-m` may stand anywhere or be left out: a list of values is enough to make a sweep."""
    words = words.split() if isinstance(words, str) else words
    arguments = Arguments(multirun="-m" in words or "--multirun" in words)
    params: Overrides = {}
    for word in (remaining := iter(words)):
        flag, _, value = word.partition("=")
        if flag in ("--config-dir", "-cd", "--config-path", "-cp"):
            folder = Path(value := value or next(remaining, "")).expanduser()
            if not value or not folder.is_dir():
                raise LmactError(f"{flag} needs a folder, and '{value}' is not one.")
            arguments.config_dirs.append(folder.resolve())
        elif flag in ("--config-name", "-cn"):
            arguments.config_name = (value or next(remaining, "")).removesuffix(".yaml")
        elif word not in ("-m", "--multirun"):
            key, text = parse_override(word, sweep_tags=arguments.multirun)
            if key.startswith(PARAMS) and text is not None and (grid := read_value(text)):
                if key == PARAMS and not isinstance(grid, dict):
                    raise LmactError(f"{PARAMS} is a group of keys, as in {PARAMS}.shots=0,1.")
                one = {key.removeprefix(f"{PARAMS}."): grid if isinstance(grid, str) else text}
                params |= parse_params(grid if key == PARAMS else one)
            else:
                arguments.overrides[key] = text
                arguments.added |= {key} if word.startswith("+") else set()
    arguments.overrides = params | arguments.overrides
    # Hydra would silently prefer the built-in file to the one that these options ask for.
    asked = any(re.match(r"-c[pn]\b|--config-(path|name)", word) for word in words)
    for folder in arguments.config_dirs if asked and arguments.config_name == "config" else ():
        if folder != CONF and (folder / "config.yaml").exists():
            raise LmactError(f"{folder}/config.yaml has the built-in file's name. Rename it.")
    return arguments


def parse_params(params: dict[str, Any]) -> Overrides:
    """The entries of `hydra.sweeper.params`, whose values are as on a command line."""
    return dict(
        parse_override(f"{key}={as_written(value) if isinstance(value, str) else to_text(value)}")
        for key, value in params.items()
    )


def parse_override(word: str, *, sweep_tags: bool = True) -> tuple[str, str | None]:
    key, equals, text = word.partition("=")
    if key.startswith("~"):
        return key[1:], None
    # `model@model.player=x` and `model.player=x` both choose a preset.
    key = key.lstrip("+").rpartition("@")[2]
    if not equals or not re.fullmatch(r"[A-Za-z_][\w./-]*", key, re.ASCII):
        raise LmactError(
            f"Cannot read {key!r}. Settings are written key=value, with no space after a comma, "
            "as in: task=chess shots=0,1,4. `lmact --help` lists the commands."
        )
    if key.endswith("api_key"):
        raise LmactError(
            f"{key} is not a setting, because command lines end up in logs. Export the key in "
            "its usual variable, or name another one with model.api_key_env=NAME."
        )
    parts = [text]
    if key in _FREE_TEXT and text != "null" and not text.startswith(("'", '"')):
        parts = text.split(",") if key == "tag" and sweep_tags and " " not in text else parts
    elif _is_valid(key, text) and (override := _parse(text := _keep_spellings(text))):
        if isinstance(override.value(), Glob | RangeSweep | IntervalSweep):
            return key, text
        return key, ",".join(to_text(map_leaves(withhold, each)) for each in _values(override))
    # What Hydra cannot read is text, such as an address with a query or a path with an accent.
    texts = (
        each if re.search(r"\$\{(oc\.env|now|hydra):", each) else literal(each) for each in parts
    )
    return key, ",".join(to_text(withhold(each)) for each in texts)


def sweep_values(key: str, text: str | None, presets: Sequence[str] = ()) -> list[str | None]:
    """Each value of a sweep, or the only one. A `glob(...)` chooses among `presets`."""
    if text is None:
        return [None]
    sweep = (override := _parse(text)).value()
    if override.is_interval_sweep():
        raise LmactError(f"{key}={text} is no list of values. Write {key}=a,b,c or range(a,b).")
    if isinstance(sweep, RangeSweep):
        _check_length(sweep)
    values = sweep.filter(list(presets)) if isinstance(sweep, Glob) else _values(override)
    if not values:
        raise LmactError(f"The sweep over {key} has no values.")
    return [*map(to_text, values)]


def first_value(key: str, text: str | None, presets: Sequence[str] = ()) -> str | None:
    if text and isinstance(sweep := read_value(text), RangeSweep | IntervalSweep):
        return to_text(sweep.start)
    return sweep_values(key, text, presets)[0]


def from_hydra(words: Sequence[str]) -> Overrides:
    """Overrides that are already in Hydra's syntax, as it passes them to a plug-in."""
    pairs = (word.partition("=")[::2] for word in words)
    return {key.lstrip("+~"): None if key.startswith("~") else text for key, text in pairs}


def is_sweep(text: str | None) -> bool:
    return text is not None and _parse(text).is_sweep_override()


def read_value(text: str) -> Any:
    return _parse(text).value()


def to_text(value: Any) -> str:
    """The reverse of `read_value`."""
    if isinstance(value, list):
        return f"[{','.join(map(to_text, value))}]"
    if isinstance(value, dict):
        keys = map(Override._get_value_element_as_str, value)
        return (
            f"{{{','.join(map(':'.join, zip(keys, map(to_text, value.values()), strict=True)))}}}"
        )
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    bare = re.fullmatch(r"[\w./-]+|\$\{(typed|withheld):[^}]+\}", value, re.ASCII)
    is_plain = bare and read_value(value) == value
    return value if is_plain else quoted(value)


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


@lru_cache(maxsize=1024)
def _parse(text: str) -> Override:
    return OverridesParser.create().parse_overrides([f"key={text}"])[0]


def _values(override: Override) -> list[Any]:
    swept = override.sweep_iterator() if override.is_sweep_override() else [override.value()]
    return [override._convert_value(each) for each in swept]  # type: ignore[arg-type]


def _is_valid(key: str, text: str) -> bool:
    try:
        sweep = read_value(text)
    except (HydraException, RecursionError):
        return False
    if isinstance(sweep, RangeSweep) and not sweep.step:
        raise LmactError(f"{key}={text} never ends, because its step is 0.")
    # Whichever sweeper gets a shuffled range lists all of it.
    if isinstance(sweep, RangeSweep) and sweep.shuffle:
        _check_length(sweep)
    return True


def _check_length(sweep: Any) -> None:
    if not (sweep.stop - sweep.start) / sweep.step <= MOST_JOBS:
        raise LmactError(TOO_MANY_JOBS)


def _keep_spellings(text: str) -> str:
    """Marks each number such as 1.10 or 007, unless a function such as `range` computes with it."""

    def mark(match: re.Match[str]) -> str:
        token = match[0].strip()
        is_key = text.startswith(":", match.end())
        if is_key or not re.fullmatch(r"[\w.+-]+", token, re.ASCII):
            return match[0]
        return keep_spelling(token, read_value(token)) or match[0]

    computes = re.search(r"\b(?!choice|shuffle)[a-z]+\(", text)
    return text if computes else re.sub(_TOKEN % (":" if text.startswith("{") else ""), mark, text)
