"""Which method is best, and at what cost? The answer quotes the tables, and is no further test."""

from collections.abc import Iterator, Mapping, Sequence

from lmact.reporting.chart_parts import figure_name
from lmact.reporting.comparisons import Comparison, closest_rival
from lmact.reporting.finding import Claims, Finding, setting_name
from lmact.reporting.formats import dollars, number, seconds
from lmact.reporting.methods import method_contests
from lmact.reporting.pooling import Pooled, TaskVariant
from lmact.results.labels import as_overrides, method_in_words

HEADING = "Which method, at what cost?"
_MOST_LISTED = 5


def best_methods(
    task: TaskVariant, tables: Mapping[str, Sequence[Comparison]]
) -> Iterator[Finding]:
    for contest in method_contests(task):
        leader, *others = ranked = sorted(
            contest, key=lambda e: (-e.sample.mean, e.dollars or 0, e.tokens)
        )
        rivals = [each for each in others if each["method"] != leader["method"]]
        row, _ = closest_rival(leader, rivals, tables)
        own, rival = _method(leader), _method(row.against)
        plain = min(contest, key=lambda each: len(each.entrant))
        paid = all(each.dollars for each in contest)
        listed = (
            f"{_method(each)} {number(each.sample.mean)} for {_cost(each, paid=paid)}"
            for each in ranked[:_MOST_LISTED]
        )
        measure = "cost of 100 episodes" if paid else "tokens an episode"
        yield Finding(
            question="method",
            name=setting_name(plain).replace(f" method={plain['method']}", ""),
            claims=Claims(
                f"does best with {own}, ahead of {rival}",
                f"scores highest with {own}, but on the same episodes does better with {rival}",
                f"scores highest with {own}, but nobody can tell that from {rival}",
                f"scores highest with {own}, but nobody can tell that from {rival}",
            ),
            effect=row.difference,
            unit="between the two",
            remark=f"Score and {measure}: {'; '.join(listed)}",
            settings=[leader, row.against, *(e for e in others if e is not row.against)],
            figure=figure_name(
                task, leader["modality"], f"methods-{'dollars' if paid else 'tokens'}"
            ),
            shots=leader["shots"],
        )


def _method(setting: Pooled) -> str:
    own = {key: value for key, value in setting["variant"].items() if key.startswith("method.")}
    return f"{method_in_words(setting['method'])} {as_overrides(own)}".rstrip()


def _cost(setting: Pooled, *, paid: bool) -> str:
    cost = dollars(100 * (setting.dollars or 0)) if paid else f"{setting.tokens:,.0f}"
    trained = setting.training_seconds
    return f"{cost} and {seconds(trained)} of training" if trained else cost
