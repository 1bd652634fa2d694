"""The main tables as LaTeX, for `\\input` in a paper that loads booktabs."""

import re
from collections.abc import Iterator, Sequence
from itertools import starmap
from pathlib import Path

from lmact.reporting.comparisons import Comparison
from lmact.reporting.findings import UNITS
from lmact.reporting.formats import counted_between, number, p_value, signed, visible
from lmact.reporting.leaderboards import Best, Overall, ranks
from lmact.reporting.pages import TaskPage
from lmact.results.paired import Effect
from lmact.results.samples import Estimate

_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # At the start of a row, these would be read as an option of the line break before it.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\N{MINUS SIGN}": "$-$",
    "\N{EN DASH}": "--",
}
_SPECIAL = re.compile(f"[{re.escape(''.join(_ESCAPES))}]")
_EFFECT = ["95% interval", "p", "Verdict"]

# The columns' alignment, and the rows with the headings first.
_Table = tuple[str, list[list[str]]]
_Places = tuple[int | None, int | None]


def write_tables(site: Path, pages: Sequence[TaskPage], overall: Sequence[Overall]) -> None:
    tables = {f"{page.task.slug}-{name}": own for page in pages for name, own in _of_task(page)}
    if overall:
        tables["overall"] = _overall(overall[0])
    (site / "tables").mkdir()
    for name, (columns, rows) in tables.items():
        head, *body = (" & ".join(map(escaped, row)) + r" \\" for row in rows)
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule", *body]
        lines += [r"\bottomrule", r"\end{tabular}", ""]
        (site / "tables" / f"{name}.tex").write_text("\n".join(lines), encoding="utf-8")


def escaped(text: str) -> str:
    return _SPECIAL.sub(lambda match: _ESCAPES[match[0]], visible(text))


def _of_task(page: TaskPage) -> Iterator[tuple[str, _Table]]:
    if page.findings:
        rows = [[f.name, UNITS[f.question], f.basis, *_effect(f.effect)] for f in page.findings]
        yield "findings", ("lllrrrl", [["Model", "Unit", "Basis", "Change", *_EFFECT], *rows])
    if page.bests:
        head = ["Model", "Setting", "Episodes", "Score (95% interval)", "Settings", "Best of all"]
        yield "leaderboard", ("llrrrr", [head, *starmap(_standing, ranks(page.bests).items())])
    if page.task.curves:
        yield "scores", _scores(page)
    for kind, comparisons in page.comparisons.items():
        if comparisons:
            head = ["Setting", "Against", "Episodes", "Difference", *_EFFECT]
            yield kind, ("llrrrrl", [head, *map(_comparison, comparisons)])


def _scores(page: TaskPage) -> _Table:
    shots = sorted({each["shots"] for each in page.task.settings})
    rows = [["Model", "Modality", "Episodes", *(f"Shots: {count}" for count in shots)]]
    for curve in page.task.curves:
        cells = {each["shots"]: _estimate(each.score) for each in curve}
        episodes = counted_between([len(each.sample) for each in curve], "").rstrip(" s")
        rows.append([curve[0].name, curve[0]["modality"], episodes])
        rows[-1] += [cells.get(count, number(None)) for count in shots]
    return "llr" + "r" * len(shots), rows


def _overall(table: Overall) -> _Table:
    rows = [["Model", "Normalised (95% interval)", *(task.title for task in table.tasks)]]
    for each, places in ranks(table.standings).items():
        by_task = (number(best.normalized.mean) for best in each.bests if best.normalized)
        rows.append([_name(each.entrant, places), _estimate(each.score), *by_task])
    return "l" + "r" * (len(table.tasks) + 1), rows


def _name(entrant: str, places: _Places) -> str:
    return entrant if places[0] else f"{entrant} (no rank)"


def _standing(best: Best, places: _Places) -> list[str]:
    own = [
        _name(best.entrant, places),
        best.chosen.setting,
        str(len(best.sample)),
        _estimate(best.score),
    ]
    return [*own, str(best.best_of), number(best.score_best)]


def _comparison(row: Comparison) -> list[str]:
    names = (f"{each.entrant} ({each.setting})" for each in (row.own, row.against))
    return [*names, str(row.difference.episodes), *_effect(row.difference)]


def _estimate(score: Estimate) -> str:
    return f"{number(score.mean)} ({number(score.low)} to {number(score.high)})"


def _effect(effect: Effect) -> list[str]:
    mean, low, high = signed(effect)
    return [mean, effect.untested or f"{low} to {high}", p_value(effect.p), effect.verdict]
