"""Which runs of a task are set against which."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

from lmact.report.leaderboards import leaderboard
from lmact.report.runs import PROMPT_TOGGLES, Run, TaskVariant, grouped
from lmact.results.paired import Difference, paired_difference

# The parts of a run's identity that a control cannot help changing.
_SIDE_EFFECTS = {"prompt.rules": "wording", "prompt.rewards": "wording", "demos.noise": "pool"}
# Beyond these, entrants are set against the leader only.
_MOST_IN_ALL_PAIRS = 12


@dataclass(frozen=True)
class Comparison:
    run: Run
    against: Run
    difference: Difference

    @property
    def means(self) -> tuple[float, float]:
        """The mean scores of the two runs, on the episodes that they share."""
        own = _scores(self.run)
        mean = fmean(own[episode] for episode in own.keys() & self.against["episode_numbers"])
        return mean, mean - self.difference.mean

    @property
    def verdict(self) -> str:
        complete = self.run.complete and self.against.complete
        return verdict_of(self.difference) if complete else "incomplete"


def verdict_of(difference: Difference) -> str:
    if not difference.clear:
        return "unclear"
    return "better" if difference.mean > 0 else "worse"


def compare(task: TaskVariant) -> dict[str, list[Comparison]]:
    kinds = {
        "demonstrations": _against_zero_shots(task),
        "best_settings": _best_against_best(task),
        "same_settings": _against_the_leader(task),
        "controls": _against_plain(task),
    }
    return {kind: paired(task, pairs) for kind, pairs in kinds.items()}


def paired(task: TaskVariant, pairs: Iterable[tuple[Run, Run]]) -> list[Comparison]:
    """Those of the pairs that played the same episodes."""
    span = _widest_gap(task)
    return [
        Comparison(run, against, difference)
        for run, against in pairs
        if run.meets_same_episodes(against)
        and (difference := paired_difference(_scores(run), _scores(against), span))
    ]


def ablations(task: TaskVariant) -> list[dict[str, Run]]:
    """Runs that differ only in chain of thought and legal actions, by the prompt's name."""
    rows: list[dict[str, Run]] = []
    alike = grouped(
        task.plain_runs,
        lambda run: (run.entrant, run.settings_without(*PROMPT_TOGGLES, "wording")),
    )
    for runs in alike.values():
        wordings: list[dict[str, Run]] = []
        for run in runs:
            fitting = (row for row in wordings if _belongs(run, row))
            if (row := next(fitting, None)) is None:
                wordings.append(row := {})
            row[run["prompt"]] = run
        rows += [row for row in wordings if len(row) > 1]
    return rows


def on_same_episodes(task: TaskVariant) -> list[list[Run]]:
    """The plain runs, grouped by the episodes that they were set; the largest group first."""
    groups = grouped(task.plain_runs, lambda r: (r.seed, r["episodes"], r.imported_pool)).values()
    return [
        sorted(runs, key=lambda run: (run["modality"], run["shots"], -run["score_mean"]))
        for runs in sorted(groups, key=len, reverse=True)
    ]


def _belongs(run: Run, row: Mapping[str, Run]) -> bool:
    return run["prompt"] not in row and all(run.worded_like(other) for other in row.values())


def _against_zero_shots(task: TaskVariant) -> Iterable[tuple[Run, Run]]:
    zero_shot = {run.series: run for run in task.runs if not run["shots"]}
    for run in task.runs:
        if run["shots"] and run.series in zero_shot:
            yield run, zero_shot[run.series]


def _best_against_best(task: TaskVariant) -> Iterable[tuple[Run, Run]]:
    for runs in grouped((best.run for best in leaderboard(task)), lambda run: run.seed).values():
        yield from combinations(runs, 2) if len(runs) <= _MOST_IN_ALL_PAIRS else _leader(runs)


def _against_the_leader(task: TaskVariant) -> Iterable[tuple[Run, Run]]:
    """A language model leads if there is one, or all would be set against the expert."""
    in_order = sorted(task.plain_runs, key=lambda run: (run["modality"], run["shots"]))
    alike = grouped(in_order, lambda run: run.settings_without("model.", "method", "tag"))
    for runs in alike.values():
        runs.sort(key=lambda run: (not run.complete, not run["calls"], -run["score_mean"]))
        yield from _leader(runs)


def _leader(ranked: Sequence[Run]) -> Iterable[tuple[Run, Run]]:
    return ((ranked[0], other) for other in ranked[1:])


def _against_plain(task: TaskVariant) -> Iterable[tuple[Run, Run]]:
    candidates = grouped(task.plain_runs, lambda run: (run.entrant, run["shots"]))
    for run in task.runs:
        if run.controls and not run["replay"]:
            also = [_SIDE_EFFECTS[key] for key in run.controls if key in _SIDE_EFFECTS]
            ignored = (*run.controls, *also)
            for plain in candidates.get((run.entrant, run["shots"]), ()):
                same = run.settings_without(*ignored) == plain.settings_without(*ignored)
                if same and ("wording" not in also or run.worded_like(plain)):
                    yield run, plain


def _scores(run: Run) -> dict[int, float]:
    return dict(zip(run["episode_numbers"], run["scores"], strict=True))


def _widest_gap(task: TaskVariant) -> float:
    played = [run for run in task.runs if not run["replay"]]
    marks = [mark for run in played for mark in (*run["scores"], *(run["score_range"] or ()))]
    marks += (task.baselines or {}).values()
    return max(marks, default=0.0) - min(marks, default=0.0) or 1.0
