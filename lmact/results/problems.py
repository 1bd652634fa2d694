"""What a run's journals show to be wrong with its replies."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import sqrt
from typing import Any

from lmact.errors import excerpt, redact
from lmact.results.journal import Call, Journal, Move
from lmact.results.migration import (
    OLD_RELEASE,
    old_faults_that_apply,
    traces_of_old_faults,
    warnings_of_old_faults,
)

_LONGEST_QUOTE = 120
_FEWEST_FOR_AN_EARLY_WARNING = 10
_REMEDIES = {
    "refused": "Try another prompt or wording, or ask the provider about its filter.",
    "cut off": "Raise model.max_tokens, or lower model.reasoning_effort or turn thinking off.",
    "empty": "Check the server's chat template and its reasoning parser.",
    "malformed": "The action must stand alone or after 'Action:'. Try more shots or prompt=legal, "
    "or for a local model model.decoding=legal.",
    "without one proper tool call": "Check that the model and its server's chat template take "
    "tools, or set prompt.answer=text.",
}
_CUT_UNNOTICED = "The server cut a prompt short"
_APOLOGY = re.compile(
    r"\bI (can.?t|cannot|won.t|will not|must decline)\b|\bI(.m| am) (sorry|unable|not able)\b"
)
# Warnings that begin like this are worked out anew from the journals, and not carried over.
_BAD_REPLIES = "Most replies cannot be played"
_BAD_WRITING = "Most notes or programs are not whole"
# Stored summaries may have it in these words.
_BAD_NOTES = "Most notes on the demonstrations are not whole"


@dataclass
class ReplyCounts:
    """How many replies each role gave, and how many failed in each way."""

    totals: Counter[str] = field(default_factory=Counter)
    failed: Counter[tuple[str, str]] = field(default_factory=Counter)
    examples: dict[tuple[str, str], str] = field(default_factory=dict)
    # The roles whose replies are shared by episodes, and so are notes or code and not moves.
    writers: set[str] = field(default_factory=set)
    # The illegal steps that the lenient reading would have read.
    readable: int = 0
    # Episodes that show each fault of an earlier release.
    old_faults: Counter[str] = field(default_factory=Counter)
    # The steps whose last reply was a refusal, by the provider's word or in the model's own.
    refused_steps: int = 0

    @classmethod
    def of(cls, journal: Journal) -> "ReplyCounts":
        counts = cls()
        if journal.header:
            for step, calls in groupby(journal.calls, lambda call: call.step):
                if step < len(journal.moves):
                    replay = journal.header.start is None
                    counts.add_step(list(calls), journal.moves[step], replay=replay)
            counts.old_faults.update(traces_of_old_faults(journal, journal.header))
        return counts

    def add_step(self, calls: Sequence[Call], move: Move, *, replay: bool) -> None:
        self.readable += bool(move.readable)
        if calls and (not move.reward if replay else move.illegal and not move.readable):
            last = calls[-1]
            apology = last.finish == "stop" and _APOLOGY.search(last.reply[:_LONGEST_QUOTE])
            self.refused_steps += bool(last.finish == "refusal" or apology)
        for call in calls:
            self.totals[call.role] += 1
            if call.is_copy:
                self.writers.add(call.role)
            if kind := _failure(call, move, replay):
                self.failed[call.role, kind] += 1
                if (call.role, kind) not in self.examples:
                    example = f'"{excerpt(redact(call.reply), _LONGEST_QUOTE)}"'
                    if call.refusal_category:
                        example += f" ({excerpt(call.refusal_category, _LONGEST_QUOTE)})"
                    self.examples[call.role, kind] = example

    def problems(self, *, clear_only: bool = False) -> dict[str, str]:
        """A warning for each role whose replies mostly fail. `clear_only` rules out bad luck."""
        by_role: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for (role, kind), count in self.failed.items():
            by_role[role][kind] = count
        problems = {}
        for role, kinds in sorted(by_role.items()):
            total, (usual, _) = self.totals[role], max(kinds.items(), key=lambda k: (k[1], k[0]))
            clear = total >= _FEWEST_FOR_AN_EARLY_WARNING and kinds.total() > total / 2 + sqrt(
                total
            )
            if clear if clear_only else kinds.total() > total / 2:
                which = ", ".join(f"{count:,} {kind}" for kind, count in sorted(kinds.items()))
                whose = f" from the {role}" * (len(self.totals) > 1)
                start = f"{_BAD_REPLIES}, so the score says little about the model"
                remedy = self._remedy(usual)
                if role in self.writers:
                    start = f"{_BAD_WRITING}, so the score may be too low"
                    remedy = remedy.replace(" model.", " its model's ")
                example = self.examples[role, usual]
                problems[role] = (
                    f"{start}: of {total:,}{whose}, {which}, such as {example}. {remedy}"
                )
        return problems

    def _remedy(self, kind: str) -> str:
        if kind != "malformed" or not self.readable:
            return _REMEDIES[kind]
        return f"prompt.reading=lenient would read {self.readable:,} of them. {_REMEDIES[kind]}"


def journal_warnings(
    episodes: Iterable[ReplyCounts], identity: Mapping[str, Any], readable: int = 0
) -> list[str]:
    run = ReplyCounts()
    for each in episodes:
        run.totals += each.totals
        run.failed += each.failed
        run.writers |= each.writers
        run.readable += each.readable
        run.old_faults.update(old_faults_that_apply(each.old_faults, identity))
        run.examples = each.examples | run.examples
    run.readable = max(run.readable, readable)
    return [*run.problems().values(), *warnings_of_old_faults(run.old_faults)]


def flaw_in(warnings: Iterable[str]) -> str | None:
    """Why a run with these warnings gets no rank and no verdict."""
    if any(each.startswith((OLD_RELEASE, _CUT_UNNOTICED)) for each in warnings):
        return "some moves were not the model's answer to the whole prompt"
    return None


def carried_over(warnings: Iterable[str]) -> list[str]:
    """The warnings that the journals cannot show."""
    derived = (_BAD_REPLIES, _BAD_WRITING, _BAD_NOTES, OLD_RELEASE)
    return [each for each in warnings if not each.startswith(derived)]


def _failure(call: Call, move: Move, replay: bool) -> str | None:
    chosen = not call.is_copy and bool(move.proposed) and move.proposed in call.reply
    # A replay tests no reply for legality, and rewards those that match.
    played = chosen and (move.reward > 0 if replay else move.illegal is None)
    if call.finish != "stop" and not played:
        return "refused" if call.finish == "refusal" else "cut off"
    if not call.reply.strip():
        return "empty"
    if move.illegal == "malformed" and not (move.proposed or call.is_copy):
        return "without one proper tool call"
    return "malformed" if chosen and move.illegal == "malformed" else None
