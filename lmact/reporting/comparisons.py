"""Which settings of a task are set against which."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations

from lmact.reporting.findings import findings
from lmact.reporting.leaderboards import contenders, leaderboard
from lmact.reporting.methods import method_pairs
from lmact.reporting.pooling import Pooled, TaskVariant
from lmact.reporting.questions.training import against_base
from lmact.reporting.runs import PROMPT_TOGGLES, Run, grouped
from lmact.results.labels import READING
from lmact.results.paired import Effect, difference, shared_episodes, shared_means, unpaired
from lmact.results.samples import Sample

PROMPTS = ("plain", "legal", "cot", "cot_legal")
# The parts of a run's identity that a control cannot help changing, besides the templates in use.
_SIDE_EFFECTS = {"demos.noise": "pool", "split": "pool", "prompt.answer": READING}
# Beyond these, entrants are set against the leader only.
_MOST_IN_ALL_PAIRS = 12


@dataclass(frozen=True)
class Comparison:
    own: Pooled
    against: Pooled
    difference: Effect
    # The mean scores of the two, on the episodes that they share.
    means: tuple[float, float]
    # The episodes in which the first scored higher, the same and lower.
    wins: int
    ties: int
    losses: int

    def among(self, tests: int) -> "Comparison":
        return replace(self, difference=self.difference.among(tests))

    def reversed(self) -> "Comparison":
        counts = (self.losses, self.ties, self.wins)
        return Comparison(self.against, self.own, -self.difference, self.means[::-1], *counts)

    @property
    def pair(self) -> frozenset[Pooled]:
        return frozenset((self.own, self.against))

    @property
    def complete(self) -> bool:
        return self.own.complete and self.against.complete

    @property
    def verdict(self) -> str:
        return self.difference.verdict


def compare(task: TaskVariant) -> dict[str, list[Comparison]]:
    """The tables of a task's page, which evenly share what its findings leave of the 5%.

    A pair of settings is tested once on a page, so that it cannot get two verdicts.
    """
    found = findings(task)
    # A finding's own test keeps its correction. The gain from memory has no row.
    settled = {frozenset(each.settings): each.effect.tests for each in found if each.is_pair}
    tested = {frozenset(each.settings) for each in found if each.question == "memory"}
    controls = chain(_against_plain(task), _strict_against_lenient(task), against_base(task))
    tables = {}
    for kind, (rows, tests) in {
        "demonstrations": (_paired(_against_zero_shots(task)), 0),
        "controls": (_paired(controls), 0),
        "prompts": (_paired(_against_the_simplest_prompt(task)), 0),
        "methods": (_paired(method_pairs(task)), 0),
        "same_settings": _against_the_leader(task),
        "best_settings": _best_against_best(task),
    }.items():
        new = [row for row in rows if row.pair not in tested]
        tested |= {row.pair for row in new}
        own = [row for row in new if row.pair not in settled]
        # The first page may quote a table that sets entrants against each other.
        quoted = any(row.own.first.player != row.against.first.player for row in own)
        tables[kind] = new, (tests or len(own)) * (task.quoted if quoted else 1) if own else 0
    shares = sum(bool(tests) for _, tests in tables.values()) * (2 if found else 1)
    return {
        kind: [row.among(settled.get(row.pair, shares * tests)) for row in rows]
        for kind, (rows, tests) in tables.items()
    }


def closest_rival(
    leader: Pooled, rivals: Sequence[Pooled], tables: Mapping[str, Sequence[Comparison]]
) -> tuple[Comparison, int]:
    """The leader's weakest row in the tables, and how many of the rivals it does not beat."""
    known = {row.pair: row for rows in tables.values() for row in rows}
    rows = []
    for rival in rivals:
        if row := known.get(frozenset((leader, rival))):
            rows.append(row if row.own is leader else row.reversed())
        else:
            effect, means = (
                unpaired(leader.sample, rival.sample),
                (leader.sample.mean, rival.sample.mean),
            )
            rows.append(Comparison(leader, rival, effect, means, 0, 0, 0))
    weakest = min(rows, key=lambda row: (row.verdict == "better", row.difference.mean))
    return weakest, sum(row.verdict != "better" for row in rows)


def ablations(task: TaskVariant) -> list[dict[str, Pooled]]:
    """Settings that differ only in chain of thought and legal actions, by the prompt's name."""
    rows: list[dict[str, Pooled]] = []
    alike = grouped(
        (each for each in task.pooled if each.first.plain),
        lambda each: (
            (each.first.player, each.first.chose_prompt),
            each.first.settings_without(*PROMPT_TOGGLES, "wording", "seed"),
        ),
    )
    for settings in alike.values():
        wordings: list[dict[str, Pooled]] = []
        for each in sorted(settings, key=lambda each: PROMPTS.index(each["prompt"])):
            fitting = (row for row in wordings if _belongs(each, row))
            if (row := next(fitting, None)) is None:
                wordings.append(row := {})
            row[each["prompt"]] = each
        rows += [row for row in wordings if len(row) > 1]
    return rows


def _compared(own: Pooled, against: Pooled, first: Sample, second: Sample) -> list[Comparison]:
    """Empty unless the two played some of the same episodes."""
    if not own.starts_like(against) or not (effect := difference(first, second)):
        return []
    shared = shared_episodes(first, second)
    gaps = [round(first.scores[each] - second.scores[each], 12) for each in shared]
    wins, losses = sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps)
    means = shared_means(first, second)
    return [Comparison(own, against, effect, means, wins, len(gaps) - wins - losses, losses)]


def _paired(pairs: Iterable[tuple[Pooled, Pooled]]) -> list[Comparison]:
    return [row for a, b in pairs for row in _compared(a, b, a.sample, b.sample)]


def _belongs(setting: Pooled, row: Mapping[str, Pooled]) -> bool:
    alike = all(setting.first.worded_like(other.first) for other in row.values())
    return alike and setting["prompt"] not in row


def _against_zero_shots(task: TaskVariant) -> Iterator[tuple[Pooled, Pooled]]:
    for first, *rest in task.curves:
        if not first["shots"]:
            yield from ((each, first) for each in rest)


def _strict_against_lenient(task: TaskVariant) -> Iterator[tuple[Pooled, Pooled]]:
    alike = grouped(task.settings, lambda e: (e.entrant, e.first.settings_without(READING, "seed")))
    for settings in alike.values():
        by_reading = {each.first.reading: each for each in settings}
        if by_reading.keys() >= {"strict", "lenient"}:
            yield by_reading["strict"], by_reading["lenient"]


def _against_the_simplest_prompt(task: TaskVariant) -> Iterator[tuple[Pooled, Pooled]]:
    for simplest, *others in (row.values() for row in ablations(task)):
        yield from ((each, simplest) for each in others)


def _best_against_best(task: TaskVariant) -> tuple[list[Comparison], int]:
    """Also gives the number of pairs, of which the scores may pick some to show."""
    bests = leaderboard(task)
    few = len(bests) <= _MOST_IN_ALL_PAIRS
    pairs = (
        combinations(bests, 2)
        if few
        else ((a, b) for a in contenders(bests)[:1] for b in bests if b is not a)
    )
    rows = [row for a, b in pairs for row in _compared(a.chosen, b.chosen, a.sample, b.sample)]
    return rows, math.comb(len(bests), 2)


def _against_the_leader(task: TaskVariant) -> tuple[list[Comparison], int]:
    """The scores pick the leader, so the correction is for all pairs and not only those shown."""
    in_order = sorted(
        filter(task.competes, task.settings), key=lambda each: (each["modality"], each["shots"])
    )
    ignored = ("model.", "method", "tag", "seed", READING)
    alike = grouped(in_order, lambda each: each.first.settings_without(*ignored)).values()
    groups = [group for settings in alike for group in _by_reading(settings)]
    # A language model leads if there is one, or all would be set against the expert.
    ranked = [sorted(own, key=lambda each: (not each.calls, -each.sample.mean)) for own in groups]
    rows = _paired((leader, other) for leader, *others in ranked for other in others)
    return rows, sum(math.comb(len(own), 2) for own in ranked)


def _by_reading(settings: Sequence[Pooled]) -> Iterator[list[Pooled]]:
    """Baselines, which no reading changes, join each group."""
    for reading in sorted({each.first.reading or "" for each in settings} - {""}) or [""]:
        yield [each for each in settings if each.first.reading in (reading, None)]


def _against_plain(task: TaskVariant) -> Iterator[tuple[Pooled, Pooled]]:
    """Each control against the setting that lacks one of its controls, or else all of them."""
    candidates = grouped(task.settings, lambda each: (each.first.player, each["shots"]))
    for each in task.settings:
        controls, others = each.first.controls, candidates[each.first.player, each["shots"]]
        for removed in ([[key] for key in controls], [[*controls]] * (len(controls) > 1)):
            bases = [o for keys in removed for o in others if _lacks(o.first, each.first, keys)]
            if bases:
                yield from ((each, base) for base in bases)
                break


def _lacks(base: Run, run: Run, controls: Sequence[str]) -> bool:
    """Whether `base` is `run` without these controls."""
    also = [_SIDE_EFFECTS[key] for key in controls if key in _SIDE_EFFECTS]
    ignored = (*controls, *also, "wording", "seed")
    return (
        base.controls.keys().isdisjoint(controls)
        and run.settings_without(*ignored) == base.settings_without(*ignored)
        and (run.settings["wording"] == base.settings["wording"] or run.worded_like(base))
    )
