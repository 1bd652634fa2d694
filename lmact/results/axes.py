"""The numeric keys that runs vary, and the trend of the score along each."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import yaml

from lmact.core import digest
from lmact.errors import LmactError
from lmact.results.folder import RunFolder
from lmact.results.labels import flatten
from lmact.results.paired import Effect, trend
from lmact.results.samples import Sample

_Summary: TypeAlias = Mapping[str, Any]

# These have figures and tests of their own.
OWN_AXES = ("shots", "trials")
_VERSIONS = ("task.version", "model.version", "method.version")
_NO_AXES = (*OWN_AXES, *_VERSIONS, "seed", "demos.pad_to_shots")
# Values of which the largest is this many times the smallest are spaced by their logarithm.
_WIDE = 8


@dataclass(frozen=True, eq=False)
class Line:
    """Runs that differ only in one numeric key and in their seed."""

    key: str
    # In the order of the key's values.
    runs: Mapping[float, Sequence[_Summary]]

    @cached_property
    def effect(self) -> Effect | None:
        """How much the fitted line rises from the lowest value to the highest."""
        place = places([*self.runs])
        return trend({place[value]: Sample.of(own) for value, own in self.runs.items()})


def places(values: Sequence[float]) -> dict[float, float]:
    """Where each value lies on an axis from 0 to 1.

    On a logarithmic one, zero lies a mean step below the smallest other value.
    """
    at = {value: float(value) for value in values}
    positive = sorted(value for value in values if value > 0)
    if min(values) >= 0 and len(positive) > 1 and positive[-1] >= _WIDE * positive[0]:
        step = math.log(positive[-1] / positive[0]) / (len(positive) - 1)
        at = {value: math.log(value / positive[0]) if value else -step for value in values}
    low, high = min(at.values()), max(at.values())
    return {value: (own - low) / (high - low) for value, own in at.items()}


def swept_lines(summaries: Sequence[_Summary]) -> list[Line]:
    """A line for each key and each setting in which it has several values."""
    runs = [(each, flatten(each["identity"])) for each in summaries]
    keys = {key for _, settings in runs for key, value in settings.items() if _is_number(value)}
    return [line for key in sorted(keys - {*_NO_AXES}) for line in _lines(key, runs)]


def _lines(key: str, runs: Sequence[tuple[_Summary, dict[str, Any]]]) -> Iterator[Line]:
    alike: defaultdict[str, list[tuple[_Summary, dict[str, Any]]]] = defaultdict(list)
    for summary, settings in runs:
        alike[_all_but(key, summary, settings)].append((summary, settings))
    for own in alike.values():
        given = [(summary, settings) for summary, settings in own if key in settings]
        if not given:
            continue
        # An identity leaves out the defaults, and with them such companions as `filler_kind`.
        bare = _all_but(key, given[0][0], _without_companions(key, given[0][1]))
        points = defaultdict(list)
        for summary, settings in own if len(given) < len(own) else [*own, *alike.get(bare, ())]:
            if key not in settings:
                points[_default(key, summary)].append(summary)
        for summary, settings in given:
            points[settings[key]].append(summary)
        if len(values := sorted(filter(_is_number, points))) > 1:
            yield Line(key, {value: points[value] for value in values})


def _all_but(key: str, summary: _Summary, settings: Mapping[str, Any]) -> str:
    ignored = {key, "seed"}
    if key.startswith(("task.", "demos.", "max_steps")):
        ignored |= {"pool"}
    if key.startswith(("demos.", "prompt.")):
        # They may add a template.
        ignored |= {"wording"}
    marks = ("copy", "demos.path", "prompt")
    apart = {k: v for k, v in summary["variant"].items() if k in marks}
    return digest([{k: v for k, v in settings.items() if k not in ignored}, apart])


def _without_companions(key: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {other: value for other, value in settings.items() if not other.startswith(f"{key}_")}


def _default(key: str, summary: _Summary) -> Any:
    value = None
    with suppress(LmactError, OSError, yaml.YAMLError, AttributeError, KeyError):
        value = flatten(RunFolder(Path(summary["folder"])).read_config()).get(key)
    return value if _is_number(value) else None


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)
