"""Warns, while stopping still saves money, of what spoils a run or makes it dearer than planned."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from lmact.core import Reply, Request
from lmact.models.base import Model
from lmact.results.journal import Call, Move
from lmact.results.problems import ReplyCounts

_log = logging.getLogger(__name__)
_POOR_HIT_RATE = 0.5
# Tokenizers differ from the plan's by up to a third.
_WELL_ABOVE_THE_PLAN = 1.5
_CALLS_BEFORE_AN_EARLY_WARNING = 20
_DOLLARS_FOR_AN_EARLIER_WARNING, _DOLLARS_WORTH_A_WARNING = 5.0, 0.01
_AT_THE_WORST = (
    "an upper bound and not the bill: each of them counts at its worst case, also against a budget."
)
_AT_THE_ESTIMATE = (
    "estimated from their text, without hidden reasoning. To count the bill, also against a "
    "budget, return lmact.Reply(text=..., usage=lmact.Usage(input=..., output=...))."
)


@dataclass
class _Bill:
    """What this launch's calls cost, beside what was planned for them."""

    calls: int = 0
    billed: float = 0.0
    planned: float = 0.0
    # The input tokens of requests that a cache should have held, and those that it did.
    cacheable: int = 0
    cached: int = 0
    advice: str = ""


class RunMonitor:
    def __init__(
        self,
        warnings: Iterable[str],
        versions: Iterable[tuple[str, str]],
        on_warning: Callable[[], None] = lambda: None,
    ) -> None:
        """Takes over the warnings and the model versions of the run so far."""
        self.warnings = list(warnings)
        self._on_warning: Callable[[], None] = lambda: None
        self._versions: defaultdict[str, set[str]] = defaultdict(set)
        self._replies = ReplyCounts()
        self._bill = _Bill()
        self._said: set[str] = set()
        for role, version in sorted(versions):
            self._note_version(role, version)
        self._on_warning = on_warning

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            _log.warning("%s", message)
            self._on_warning()

    def note_reply(
        self, role: str, model: Model, request: Request, reply: Reply, *, first: bool
    ) -> None:
        """`first` is an episode's first request with its prefix, which no cache could have held."""
        usage, bill = reply.usage, self._bill
        if reply.model_version:
            self._note_version(role, reply.model_version)
        if model.passes_max_tokens(usage) and self._is_new("max_tokens"):
            self.warn(
                f"{model.id} wrote {usage.output:,} tokens although model.max_tokens is "
                f"{model.max_tokens:,}, so the run may cost more than planned. Under a budget, "
                "more is now reserved for each request."
            )
        if reply.estimated and reply.cost_usd:
            meaning = _AT_THE_WORST if model.billing.assumes_the_worst else _AT_THE_ESTIMATE
            self.warn(f"{model.id} reported no usage for some replies, so cost_usd is {meaning}")
        if reply.estimated or "bill" in self._said:
            return
        bill.calls += 1
        if reply.cost_usd and (
            planned := model.billing.planned_cost(request, usage.output, first=first)
        ):
            bill.billed += reply.cost_usd
            bill.planned += planned
        hit = usage.cached >= _POOR_HIT_RATE * usage.input
        if not first and (hit or model.billing.expects_cache_hits(request)):
            bill.cacheable += usage.input
            bill.cached += usage.cached
            bill.advice = bill.advice if hit else model.billing.advice_on_cache_misses
        dear = bill.billed - bill.planned > _DOLLARS_FOR_AN_EARLIER_WARNING
        if dear or bill.calls >= _CALLS_BEFORE_AN_EARLY_WARNING:
            self.judge_bill()

    def note_lost_reply(self, model: Model) -> None:
        self.warn(
            f"Some requests to {model.id} got no reply and may have been billed. cost_usd leaves "
            "them out, and a budget counts them at their worst case."
        )

    def note_step(self, calls: Sequence[Call], move: Move, *, replay: bool) -> None:
        self._replies.add_step(calls, move, replay=replay)
        for role, problem in self._replies.problems(clear_only=True).items():
            if self._is_new(f"replies of {role}"):
                # Not kept: the summary judges all the replies anew.
                _log.warning("%s Ctrl-C stops the run.", problem)
                self._on_warning()

    def judge_bill(self) -> None:
        bill = self._bill
        missed = bill.cached < _POOR_HIT_RATE * bill.cacheable
        dear = bill.billed > _WELL_ABOVE_THE_PLAN * bill.planned + _DOLLARS_WORTH_A_WARNING
        if not ((missed or dear) and self._is_new("bill")):
            return
        cost = f"{bill.calls:,} calls cost ${bill.billed:.2f} for a planned ${bill.planned:.2f}"
        if missed:
            self.warn(
                f"Poor cache hit rate: {bill.cached / bill.cacheable:.0%} of the repeated input "
                f"was read from the provider's cache, so {cost}. {bill.advice}"
            )
        else:
            self.warn(
                f"The bill is running above the plan: {cost}. The provider counts more tokens, or "
                "caches fewer, than the plan expects. budget_usd caps the real cost."
            )

    def _is_new(self, topic: str) -> bool:
        new = topic not in self._said
        self._said.add(topic)
        return new

    def _note_version(self, role: str, version: str) -> None:
        seen = self._versions[role]
        if version not in seen:
            seen.add(version)
            if len(seen) > 1:
                self.warn(
                    f"The provider's model version changed within this run ({role}: "
                    f"{', '.join(sorted(seen))}), so its scores mix them. Pin model.id to a dated "
                    "version, or start afresh with a new tag."
                )
