"""An episode's journal: JSON Lines, only ever appended to. docs/results.md gives the format."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, TypeAlias

from lmact.core import Finish, Reply, ToolCall, Usage
from lmact.errors import LmactError

# Version 2 added `Header.run`, `Call.refusal_category`, `Call.number`, hidden rules and trials.
# Version 3 added `Move.repaired`, `Charge.uncertain_usd`, and a call's `estimated`, `tool_calls`,
# `thought` and `raw`.
FORMAT_VERSION = 3

# Text, or {"image": digest} for a picture in the run's images/ folder.
StoredObservation: TypeAlias = str | dict[str, str]
IllegalKind: TypeAlias = Literal["empty", "cut_off", "malformed", "illegal"]


@dataclass(frozen=True, kw_only=True)
class Header:
    format_version: int = FORMAT_VERSION
    # The hash of the run's identity.
    run: str | None = None
    episode: int
    seed: int
    # None in the replay control, which needs no engine.
    start: str | None
    hidden_rule: str | None = None
    demonstrations: Sequence[str]
    # What each action was called, where the names were permuted.
    action_names: Mapping[str, str] = field(default_factory=dict)
    observation: StoredObservation


@dataclass(frozen=True, kw_only=True)
class Call:
    step: int
    role: str
    request: str
    # Its text, then each of its tool calls on a line of its own.
    reply: str
    finish: Finish
    usage: Mapping[str, int]
    cost_usd: float | None
    model_version: str | None
    seconds: float
    refusal_category: str | None = None
    # How often its role had been asked before in this step.
    number: int = 0
    # True where the provider reported no usage: `usage` is a guess and `cost_usd` the worst case.
    estimated: bool | None = None
    tool_calls: Sequence[Mapping[str, str]] | None = None
    # In a conversation, as in `Reply`.
    thought: str | None = None
    raw: Mapping[str, Any] | None = None

    @property
    def is_copy(self) -> bool:
        """Whether it only repeats a call of the run's shared journal, where that is counted."""
        return not self.usage

    @classmethod
    def of(
        cls, reply: Reply, *, step: int, role: str, request: str, seconds: float, number: int = 0
    ) -> "Call":
        return cls(
            step=step,
            role=role,
            request=request,
            reply=reply.text_with_calls,
            finish=reply.finish,
            usage=asdict(reply.usage),
            cost_usd=reply.cost_usd,
            model_version=reply.model_version,
            seconds=round(seconds, 3),
            refusal_category=reply.refusal_category,
            number=number,
            estimated=reply.estimated or None,
            tool_calls=[*map(asdict, reply.tool_calls)] or None,
            thought=reply.thought or None,
            raw=reply.raw,
        )

    def as_reply(self) -> Reply:
        calls, text = tuple(ToolCall(**each) for each in self.tool_calls or ()), self.reply
        for call in reversed(calls):
            text = text.removesuffix(str(call)).removesuffix("\n")
        return Reply(
            text=text,
            tool_calls=calls,
            thought=self.thought or "",
            raw=self.raw,
            finish=self.finish,
            usage=Usage(**self.usage),
            cost_usd=self.cost_usd,
            estimated=bool(self.estimated),
            model_version=self.model_version,
            refusal_category=self.refusal_category,
        )


@dataclass(frozen=True, kw_only=True)
class Move:
    """A `step` record. It answers the observation that the record before it ended with."""

    # Counted through all the episode's trials.
    step: int
    # What the policy said, and what was executed under its true name.
    proposed: str
    action: str
    illegal: IllegalKind | None
    # On an illegal step, whether `prompt.reading=lenient` finds a legal action in `proposed`.
    readable: bool | None = None
    # True where only the lenient reading found the action, so the paper's would call it illegal.
    repaired: bool | None = None
    # On an illegal step, the legal actions as a prompt would describe them.
    legal: str | None = None
    reward: float
    # Whether the episode is over, with all its trials.
    done: bool
    # On a trial's last step, from a game that does not leave it to the score.
    success: bool | None = None
    next_observation: StoredObservation | None
    # Where another trial follows: its start, and the state in which this one ended.
    # `next_observation` is then the new trial's first.
    next_start: str | None = None
    final_observation: StoredObservation | None = None
    notes: Mapping[str, Any] = field(default_factory=dict)
    counts: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Charge:
    """Money that belongs to no stored reply: a failed request, or the storage of a cache."""

    # Negative for the refund of a cache that was deleted early.
    cost_usd: float
    # The most that may have been billed on top, for a request whose reply was lost.
    uncertain_usd: float | None = None


Record: TypeAlias = Header | Call | Move | Charge
_TYPES: dict[str, type[Record]] = {"episode": Header, "call": Call, "step": Move, "charge": Charge}
_LEFT_OUT_IF_NONE = (
    "hidden_rule",
    "refusal_category",
    "estimated",
    "tool_calls",
    "thought",
    "raw",
    "uncertain_usd",
    "readable",
    "repaired",
    "legal",
    "next_start",
    "final_observation",
)
_NAMES = {kind: name for name, kind in _TYPES.items()}


@dataclass
class Journal:
    """What a journal holds so far."""

    header: Header | None = None
    calls: list[Call] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)
    charges: list[Charge] = field(default_factory=list)
    # The length of the file without a torn last line.
    intact_bytes: int = 0

    @property
    def finished(self) -> bool:
        return bool(self.moves) and self.moves[-1].done

    def observations(self) -> list[StoredObservation]:
        """Entry k is what step k saw. The state after the last step follows, if there is one."""
        first = [self.header.observation] if self.header else []
        return first + [m.next_observation for m in self.moves if m.next_observation is not None]

    def trials(self) -> list[list[Move]]:
        """The moves of each trial that was begun."""
        trials: list[list[Move]] = [[]]
        for move in self.moves:
            trials[-1].append(move)
            if move.next_start is not None:
                trials.append([])
        return trials

    def add(self, record: Record) -> None:
        if isinstance(record, Header):
            self.header = record
        elif isinstance(record, Call):
            self.calls.append(record)
        elif isinstance(record, Charge):
            self.charges.append(record)
        elif self.header and record.step == len(self.moves) and not self.finished:
            self.moves.append(record)
        else:
            raise ValueError(f"step {record.step} is out of order")


def read_journal(path: Path) -> Journal:
    """A missing file is an empty journal, and a torn last line is left out."""
    journal = Journal()
    for number, line in enumerate(_lines(path), 1):
        try:
            data = json.loads(line) if line.strip() else None
        except ValueError as error:
            if not line.endswith(b"\n"):
                break
            raise _damaged(path, number, error) from None
        try:
            if data is not None:
                check_format(path, data, FORMAT_VERSION)
                journal.add(_TYPES[data.pop("type")](**data))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise _damaged(path, number, error) from None
        journal.intact_bytes += len(line)
    return journal


def check_format(path: Path, data: Mapping[str, Any], newest: int) -> None:
    if data.get("format_version", newest) > newest:
        raise LmactError(f"{path} was written by a newer lmact. Upgrade lmact to read it.")


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from file
    except FileNotFoundError:
        return


def _damaged(path: Path, number: int, error: Exception) -> LmactError:
    return LmactError(
        f"Line {number} of {path} is damaged ({error}). The file was left as it is: restore it, "
        "or move it away to play that episode again."
    )


class JournalWriter:
    """Continues a journal. A record is whole in the file when `append` returns, or not in it."""

    def __init__(self, path: Path) -> None:
        self.journal = read_journal(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("a+b", buffering=0)
        self._file.truncate(self.journal.intact_bytes)
        self._file.seek(max(self.journal.intact_bytes - 1, 0))
        self._line_open = self._file.read(1) not in (b"", b"\n")

    def append(self, record: Record) -> None:
        data = {each.name: getattr(record, each.name) for each in fields(record)}
        for optional in _LEFT_OUT_IF_NONE:
            if data.get(optional, "") is None:
                del data[optional]
        if data.get("number") == 0:
            del data["number"]
        text = json.dumps({"type": _NAMES[type(record)], **data})
        line = b"\n" * self._line_open + text.encode() + b"\n"
        try:
            written = 0
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError:
            self._file.truncate(self.journal.intact_bytes)
            raise
        self._line_open = False
        self.journal.intact_bytes += len(line)
        self.journal.add(record)

    def sync(self) -> None:
        """Waits until what was appended would survive a crash of the machine."""
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
