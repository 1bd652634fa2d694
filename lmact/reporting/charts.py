"""A figure as plain data. figures.py decides what it shows, and drawing.py turns it into files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    interval: tuple[float, float] | None = None
    complete: bool = True
    note: str = ""


@dataclass(frozen=True)
class Curve:
    label: str
    # An entrant keeps its number through the report, and its lines in a figure are numbered too.
    entrant: int
    nth: int
    points: Sequence[Point]
    # `ideal`, `blind`, `paper`, `random` and `expert` are drawn without an entrant's colour.
    role: str | None = None


@dataclass(frozen=True)
class Reference:
    """A score that is drawn as a line across the figure."""

    role: Literal["random", "expert", "blind", "paper"]
    label: str
    score: float


@dataclass(frozen=True, kw_only=True)
class Chart:
    # Of its files, without the suffix.
    name: str
    kind: Literal["shots", "trials", "key", "cost", "steps", "bars", "rows"]
    title: str
    # What it rests on. It is drawn under the title, so that the figure can be read alone.
    basis: str = ""
    caption: str
    x_label: str
    y_label: str = ""
    lines: Sequence[Curve]
    references: Sequence[Reference] = ()
    categories: Sequence[str] = ()
    shares: bool = False
