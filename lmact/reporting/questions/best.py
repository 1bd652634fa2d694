"""Who is best? For one task the answer quotes its tables, and so is no further test."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from lmact.reporting.comparisons import Comparison, closest_rival
from lmact.reporting.finding import Claims, Finding
from lmact.reporting.formats import counted, number
from lmact.reporting.leaderboards import Best, Overall, Standing, contenders
from lmact.reporting.pooling import Pooled, TaskVariant
from lmact.results.paired import Effect, difference, mean_of_effects, unpaired

HEADING = "Who is best?"


def best_on_task(
    task: TaskVariant, bests: Sequence[Best], tables: Mapping[str, Sequence[Comparison]]
) -> Iterator[Finding]:
    if len(entrants := contenders(bests)) > 1:
        leader, *rivals = entrants
        row, close = closest_rival(leader.chosen, [each.chosen for each in rivals], tables)
        yield Finding(
            question="best",
            name=_name(leader.chosen),
            claims=_claims(row.against.entrant, close),
            effect=row.difference,
            unit=f"against {_name(row.against)}",
            remark="with scores of {} and {}".format(*map(number, row.means)),
            settings=[leader.chosen, row.against],
            figure=f"{task.slug}-best-scores",
            shots=leader.chosen["shots"],
        )


def best_overall(tables: Sequence[Overall]) -> Iterator[Finding]:
    """From the first table, if it has several tasks and entrants."""
    for table in (each for each in tables[:1] if len(each.tasks) > 1):
        if len(entrants := contenders(table.standings)) < 2:
            return
        leader, *rivals = entrants
        # The scores pick the pair, and this answer has one task's share of the first page.
        tests = math.comb(len(table.standings), 2) * table.tasks[0].quoted
        leads = {each: _lead(leader, each).among(tests) for each in rivals}
        rival = min(rivals, key=lambda each: (leads[each].verdict == "better", leads[each].mean))
        close = sum(each.verdict != "better" for each in leads.values())
        yield Finding(
            question="best_overall",
            name=leader.entrant,
            claims=_claims(rival.entrant, close),
            effect=leads[rival],
            unit=f"in normalised score against {rival.entrant}",
            remark=f"with means of {number(leader.score.mean)} and {number(rival.score.mean)}",
            settings=[best.chosen for each in (leader, rival) for best in each.bests],
            figure="overall",
            game=f"Over {counted(len(table.tasks), 'task')}",
        )


def _name(setting: Pooled) -> str:
    """Models are compared here, so the method counts as a part of the setting."""
    model, *method = re.split(r" (?=method[=.])", setting.entrant, maxsplit=1)
    return f"{model} ({', '.join([*method, setting.setting])})"


def _lead(leader: Standing, rival: Standing) -> Effect:
    effects, weights = [], []
    for own, other in zip(leader.bests, rival.bests, strict=True):
        effects.append(difference(own.sample, other.sample) or unpaired(own.sample, other.sample))
        weights.append(1 / (own.chosen["baselines"]["expert"] - own.chosen["baselines"]["random"]))
    return mean_of_effects(effects, weights)


def _claims(rival: str, close: int) -> Claims:
    others = f"{rival} or {counted(close - 1, 'other')}" if close > 1 else rival
    return Claims(
        "is best",
        f"leads the leaderboard, but over all episodes is behind {rival}",
        f"leads, but nobody can tell yet whether it is better than {others}",
        f"has the highest score, but nobody can tell whether it is better than {others}",
    )
