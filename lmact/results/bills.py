"""What all the runs under a folder have cost, for `total_budget_usd`."""

import logging
import math
from pathlib import Path

from lmact.errors import LmactError
from lmact.results.folder import RunFolder, find_runs
from lmact.results.journal import read_journal


def stored_cost(root: Path) -> float:
    """Calls without a price cannot be counted, and get a warning."""
    try:
        costs = [cost for folder in find_runs(root) for cost in _costs(folder)]
    except LmactError as error:
        raise LmactError(f"total_budget_usd cannot tell what was spent. {error}") from None
    if None in costs:
        logging.getLogger(__name__).warning(
            "Some stored calls in %s have no price, and total_budget_usd leaves them out.", root
        )
    return math.fsum(filter(None, costs))


def _costs(folder: RunFolder) -> list[float | None]:
    episodes = folder.episodes()
    if not episodes and (summary := folder.read_summary()) and summary["scores"]:
        return [summary["cost_usd"]]
    journals = map(read_journal, [folder.shared_journal_path, *map(folder.journal_path, episodes)])
    costs: list[float | None] = []
    for journal in journals:
        costs += [call.cost_usd for call in journal.calls]
        costs += [charge.cost_usd for charge in journal.charges]
    return costs
