"""The scores that the LMAct paper reports. NOTICE says where they come from."""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

CREDIT = "Ruoss et al., LMAct, ICML 2025, arXiv 2412.01441"


@dataclass(frozen=True, kw_only=True)
class PaperScores:
    random: float
    expert: float
    # The highest over models, shots, modalities and prompts.
    best: float
    # Models that tie are all named.
    best_model: str

    @property
    def best_normalized(self) -> float:
        return (self.best - self.random) / (self.expert - self.random)


@cache
def paper_scores(task_name: str) -> PaperScores | None:
    """For the task at its default settings; None for a task that the paper lacks."""
    with Path(__file__).with_name("best_scores.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["task"] == task_name]
    if not rows:
        return None
    baselines = {row["role"]: float(row["score"]) for row in rows if row["role"] != "model"}
    models = {row["agent"]: float(row["score"]) for row in rows if row["role"] == "model"}
    best = max(models.values())
    return PaperScores(
        random=baselines["random"],
        expert=baselines["expert"],
        best=best,
        best_model=", ".join(name for name, score in models.items() if score == best),
    )
