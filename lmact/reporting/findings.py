"""Asks a task's runs every question, and corrects the findings for their number."""

from collections.abc import Sequence

from lmact.reporting.finding import Finding, Question
from lmact.reporting.formats import visible
from lmact.reporting.grouping import group_runs
from lmact.reporting.pooling import TaskVariant
from lmact.reporting.questions import experience, interference, learning, swept, training
from lmact.results.schema import Summary

# In the order of the pages. A question that is listed here gets its share of the 5%, its sentences
# on the pages and in the terminal, its figures, and its rows in findings.csv and the LaTeX table.
QUESTIONS = (
    *training.QUESTIONS,
    interference.QUESTION,
    swept.QUESTION,
    learning.QUESTION,
    experience.QUESTION,
)


def answers(task: TaskVariant) -> dict[Question, list[Finding]]:
    """Language models come first, and yardsticks last.

    The findings share half of their page's 5%, and less where the first page quotes many tasks.
    """
    found = {question: sorted(question.find(task), key=_place) for question in QUESTIONS}
    # Where entrants are compared, the first page also quotes the tables that have the other half.
    parts = 2 * task.quoted if task.has_rivals else max(task.quoted, 2)
    tests = parts * sum(map(len, found.values()))
    corrected = {question: [each.among(tests) for each in own] for question, own in found.items()}
    return {
        question: [part for each in own for part in (each, *each.follow_ups())]
        for question, own in corrected.items()
        if own
    }


def findings(task: TaskVariant) -> list[Finding]:
    return [each for own in answers(task).values() for each in own]


def finding_sentences(summaries: Sequence[Summary]) -> list[str]:
    """Lines of plain text for a terminal. There are none if the runs make no curve."""
    lines = [
        f"{each.game or task.title}: {each.name} {each.claim}: {each.evidence}; {each.basis}."
        for task in group_runs(summaries)
        for each in findings(task)
    ]
    note = "In brackets are 95% intervals, corrected for the number of findings."
    return [visible(line).replace("\N{MINUS SIGN}", "-") for line in [*lines, note] if lines]


def _place(finding: Finding) -> tuple[bool, bool, str, bool]:
    setting = finding.settings[0]
    return not setting.calls, bool(setting.role), setting.entrant, not setting.first.plain
