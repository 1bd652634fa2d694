"""What the stored runs count against `total_budget_usd`: their bills, and what may be billed."""

import logging
import math
from pathlib import Path

from lmact.errors import LmactError
from lmact.results.folder import RunFolder, find_runs
from lmact.results.journal import read_journal


def stored_costs(root: Path) -> dict[str, float]:
    """By the name of each run's folder. Calls without a price get a warning."""
    try:
        runs = [(folder.path.name, _costs(folder)) for folder in find_runs(root)]
    except LmactError as error:
        raise LmactError(f"total_budget_usd cannot tell what was spent. {error}") from None
    if any(None in costs for _, costs in runs):
        logging.getLogger(__name__).warning(
            "Some stored calls in %s have no price, and total_budget_usd leaves them out.", root
        )
    # Of a run and its copy, the dearer one comes last and counts.
    totals = ((name, math.fsum(filter(None, costs))) for name, costs in runs)
    return dict(sorted(totals, key=lambda pair: pair[1]))


def stored_cost(folder: RunFolder) -> float:
    return math.fsum(filter(None, _costs(folder)))


def _costs(folder: RunFolder) -> list[float | None]:
    episodes = folder.episodes()
    if not episodes and (summary := folder.read_summary()) and summary["scores"]:
        return [summary["cost_usd"]]
    journals = map(read_journal, [folder.shared_journal_path, *map(folder.journal_path, episodes)])
    costs: list[float | None] = []
    for journal in journals:
        costs += [call.cost_usd for call in journal.calls]
        costs += [charge.cost_usd + (charge.uncertain_usd or 0.0) for charge in journal.charges]
    return costs
