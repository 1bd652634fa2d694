"""The scores that the LMAct paper reports. NOTICE says where they come from."""

import csv
from collections.abc import Mapping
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
    # Each model's highest.
    models: Mapping[str, float]


@cache
def paper_scores(task_name: str) -> PaperScores | None:
    """For the task at its default settings; None for a task that the paper lacks."""
    if not (rows := _rows("best_scores.csv", task_name)):
        return None
    baselines = {row["role"]: float(row["score"]) for row in rows if row["role"] != "model"}
    models = {row["agent"]: float(row["score"]) for row in rows if row["role"] == "model"}
    best = max(models.values())
    return PaperScores(
        random=baselines["random"],
        expert=baselines["expert"],
        best=best,
        best_model=", ".join(name for name, score in models.items() if score == best),
        models=models,
    )


def paper_curves(task_name: str, modality: str) -> dict[str, dict[int, float]]:
    """Each model's raw score at each number of shots, with its best prompt."""
    curves: dict[str, dict[int, float]] = {}
    for row in _rows("curves.csv", task_name):
        if row["modality"] == modality:
            curves.setdefault(row["agent"], {})[int(row["shots"])] = float(row["score"])
    return curves


def _rows(name: str, task_name: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(name).open(encoding="utf-8", newline="") as file:
        return [row for row in csv.DictReader(file) if row["task"] == task_name]
