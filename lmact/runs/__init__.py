"""Runs as scripts and notebooks get them. Reading one imports neither Hydra nor an engine."""

from lmact.runs.episodes import Episode, PlayedStep
from lmact.runs.opening import load_results, open_run, report
from lmact.runs.run import Run, Runs

__all__ = ["Episode", "PlayedStep", "Run", "Runs", "load_results", "open_run", "report"]
