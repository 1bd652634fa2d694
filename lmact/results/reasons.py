"""Why a run is incomplete: in words for people, and as causes that code can act on."""

from collections.abc import Iterable
from typing import Literal, Self, TypeAlias

# `stopped` is from outside, as by Ctrl-C or a cluster, whatever the episodes were doing. With
# `failed_episodes` the others went on, and an `error` ended the whole run.
Cause: TypeAlias = Literal[
    "running_or_killed", "stopped", "budget_usd", "total_budget_usd", "failed_episodes", "error"
]


class Reason(str):
    """Words that carry their causes. Plain text stands for a stop from outside."""

    causes: tuple[Cause, ...]

    def __new__(cls, words: str, *causes: Cause) -> Self:
        reason = super().__new__(cls, words)
        reason.causes = causes
        return reason


def causes_of(reason: str | None) -> tuple[Cause, ...]:
    if isinstance(reason, Reason):
        return reason.causes
    return ("stopped",) if reason else ()


def joined(*reasons: str | None) -> Reason:
    causes = (cause for reason in reasons for cause in causes_of(reason))
    return Reason("; ".join(filter(None, reasons)), *dict.fromkeys(causes))


def is_budget(causes: Iterable[Cause]) -> bool:
    return not {"budget_usd", "total_budget_usd"}.isdisjoint(causes)
