"""What a run's journals show to be wrong with its replies."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import sqrt

from lmact.errors import excerpt, redact
from lmact.prompts.thinking import read_answer
from lmact.results.journal import Call, Journal, Move

_LONGEST_QUOTE = 120
_FEWEST_FOR_AN_EARLY_WARNING = 10
_REMEDIES = {
    "refused": "Try another prompt or wording, or ask the provider about its filter.",
    "cut off": "Raise model.max_tokens, or lower model.reasoning_effort or turn thinking off.",
    "empty": "Check the server's chat template and its reasoning parser.",
    "malformed": "The action must stand alone or after 'Action:'. Try more shots or prompt=legal, "
    "or for a local model model.decoding=legal.",
}
# The faults of releases that wrote version 1, by the trace that each leaves.
_OLD_FAULTS = {
    "thinking": "took the model's thinking for its answer",
    "failure": "scored an empty reply that may have been a failure of the provider",
    "truncation": "went on although the count of input tokens stopped growing, as it does when a "
    "server cuts prompts short",
}
_STEPS_OF_SURE_GROWTH = 4
# Warnings that begin like this are worked out anew from the journals, and not carried over.
_BAD_REPLIES, _OLD_RELEASE = "Most replies cannot be played", "An earlier lmact"
_BAD_NOTES = "Most notes on the demonstrations are not whole"


@dataclass
class ReplyCounts:
    """How many replies each role gave, and how many failed in each way."""

    totals: Counter[str] = field(default_factory=Counter)
    failed: Counter[tuple[str, str]] = field(default_factory=Counter)
    examples: dict[tuple[str, str], str] = field(default_factory=dict)
    # The roles whose replies are shared by episodes, and so are notes and not moves.
    writers: set[str] = field(default_factory=set)
    # The illegal steps that the lenient reading would have read.
    readable: int = 0
    # Episodes that show each fault of an earlier release.
    old_faults: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, journal: Journal) -> "ReplyCounts":
        counts = cls()
        if journal.header:
            for step, calls in groupby(journal.calls, lambda call: call.step):
                if step < len(journal.moves):
                    replay = journal.header.start is None
                    counts.add_step(list(calls), journal.moves[step], replay=replay)
            if journal.header.format_version == 1:
                counts.old_faults.update(_old_faults(journal))
        return counts

    def add_step(self, calls: Sequence[Call], move: Move, *, replay: bool) -> None:
        self.readable += bool(move.readable)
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
                whose = f" of {role}" * (len(self.totals) > 1)
                start = f"{_BAD_REPLIES}, so the score says little about the model"
                remedy = self._remedy(usual)
                if role in self.writers:
                    start = f"{_BAD_NOTES}, so the score may be too low"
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
    episodes: Iterable[ReplyCounts], *, growing_prompts: bool, readable: int = 0
) -> list[str]:
    """A run's warnings. `growing_prompts` says that each prompt holds all earlier steps."""
    run = ReplyCounts()
    for each in episodes:
        run.totals += each.totals
        run.failed += each.failed
        run.writers |= each.writers
        run.readable += each.readable
        run.old_faults += each.old_faults
        run.examples = each.examples | run.examples
    run.readable = max(run.readable, readable)
    return [*run.problems().values()] + [
        f"{_OLD_RELEASE} {_OLD_FAULTS[fault]}, in {count:,} of these episodes, so the score may be "
        "too low. To play the run again, add a new tag to its command, such as tag=again."
        for fault, count in sorted(run.old_faults.items())
        if growing_prompts or fault != "truncation"
    ]


def carried_over(warnings: Iterable[str]) -> list[str]:
    """The warnings that the journals cannot show."""
    return [
        each for each in warnings if not each.startswith((_BAD_REPLIES, _BAD_NOTES, _OLD_RELEASE))
    ]


def from_earlier_release(warning: str) -> bool:
    return warning.startswith(_OLD_RELEASE)


def _failure(call: Call, move: Move, replay: bool) -> str | None:
    chosen = not call.is_copy and bool(move.proposed) and move.proposed in call.reply
    # A replay tests no reply for legality, and rewards those that match.
    played = chosen and (move.reward > 0 if replay else move.illegal is None)
    if call.finish != "stop" and not played:
        return "refused" if call.finish == "refusal" else "cut off"
    if not call.reply.strip():
        return "empty"
    return "malformed" if chosen and move.illegal == "malformed" else None


def _old_faults(journal: Journal) -> set[str]:
    faults = set()
    replay = journal.header is not None and journal.header.start is None
    misplayed = {m.step for m in journal.moves if m.illegal or (replay and not m.reward)}
    for call in journal.calls:
        if call.step in misplayed and read_answer(call.reply) != call.reply:
            faults.add("thinking")
        if call.finish == "stop" and not call.reply and not call.usage.get("output"):
            faults.add("failure")
    read = [call.usage["input"] for call in journal.calls if call.usage.get("input")]
    if any(late <= early for early, late in zip(read, read[_STEPS_OF_SURE_GROWTH:], strict=False)):
        faults.add("truncation")
    return faults
