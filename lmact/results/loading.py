"""Reads every run under a results folder, for the report and for notebooks."""

import logging
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError, model_validator

from lmact.core import digest
from lmact.errors import LmactError
from lmact.results.folder import DamagedFile, Diagnosis, RunFolder, Summary, find_runs
from lmact.results.labels import variants
from lmact.results.summary import Tally, summarize

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Results:
    summaries: list[Summary]
    # Why each run that could not be read was left out.
    damaged: dict[Path, str]


def load_results(directory: str | Path = "multirun_outputs") -> list[Summary]:
    """The summary of each run at or below `directory`, as `pandas.DataFrame` takes them.

    Each also has a `label` that tells it from the others, and a `series_label`, which is the same
    at every number of shots. A damaged run is left out with a warning.
    """
    return read_results(Path(directory)).summaries


def read_results(root: Path) -> Results:
    root = root.expanduser()
    if not root.is_dir():
        raise LmactError(f"There is no folder {root}. Give the output_dir of a sweep.")
    summaries, damaged = [], {}
    for folder in find_runs(root.absolute()):
        try:
            summaries.append(_current_summary(folder))
        except (LmactError, OSError) as error:
            damaged[folder.path] = str(error)
            _log.warning("Left out %s: %s", folder.path, error)
    if not summaries:
        raise LmactError(
            f"{root} holds no {'readable ' * bool(damaged)}results. Give the output_dir of a "
            "sweep, or run one: python -m lmact task=tic_tac_toe model=random"
        )
    summaries.sort(key=lambda s: (s["task"], s["model"], s["modality"], s["series"], s["shots"]))
    return Results(_labelled(summaries), damaged)


def _current_summary(folder: RunFolder) -> Summary:
    """A run that is going on, or was killed, has journals that are ahead of its summary."""
    summary = folder.read_summary() or {}
    try:
        _Stored.model_validate(summary)
    except ValidationError as error:
        first = error.errors()[0]
        raise DamagedFile(
            f"its summary.json is damaged ({'.'.join(map(str, first['loc']))}: {first['msg']}). "
            "The run's command rebuilds it from the journals."
        ) from None
    # Summaries are often copied off a cluster without their journals.
    if summary["status"] != "incomplete" or {*summary["episode_numbers"]} - {*folder.episodes()}:
        return summary
    diagnosis: Diagnosis = {}
    with suppress(DamagedFile):
        diagnosis = folder.read_diagnosis()
    try:
        tally = Tally.read(folder, summary["episodes"])
        return summarize(
            summary,
            tally,
            reason=summary["reason"],
            warnings=summary["warnings"],
            diagnosis=diagnosis if tally.finished.keys() <= diagnosis.keys() else None,
        )
    except (TypeError, ValueError, AttributeError) as error:
        raise DamagedFile(
            f"one of its journals holds a value of the wrong kind ({error})"
        ) from None


def _labelled(summaries: list[Summary]) -> list[Summary]:
    """Where two folders hold the very same setting, the second is marked `copy=2`."""
    seen: Counter[str] = Counter()
    for summary in summaries:
        seen[identity := digest(summary["identity"])] += 1
        if seen[identity] > 1:
            summary["variant"] = {**summary["variant"], "copy": seen[identity]}
    labelled = []
    for summary, variant in zip(summaries, variants(summaries), strict=True):
        series = f"{summary['task']} {summary['model']} {summary['modality']} {variant}".rstrip()
        label = f"{series} shots={summary['shots']}"
        labelled.append({"label": label, "series_label": series, **summary})
    return labelled


class _Finite(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False, protected_namespaces=())


class _Baselines(_Finite):
    random: float
    expert: float


class _Identity(_Finite):
    task: dict[str, Any]
    model: dict[str, Any]
    pool: str
    wording: str
    prompt: dict[str, Any] = {}
    demos: dict[str, Any] = {}
    seed: int = 0


class _Stored(_Finite):
    """What readers rely on in a summary, so that a bad one fails here and under its own name."""

    task: str
    model: str
    modality: str
    shots: NonNegativeInt
    prompt: str
    replay: bool
    variant: dict[str, Any]
    series: str
    identity: _Identity
    episodes: int
    baselines: _Baselines | None
    score_range: list[float] | None
    success_score: float | None
    status: Literal["complete", "incomplete", "skipped"]
    reason: str | None
    warnings: list[str]
    episodes_completed: int
    episode_numbers: list[int]
    scores: list[float]
    score_mean: float | None
    score_sem: float | None
    score_ci95: list[float] | None
    score_normalized: float | None
    success_rate: float | None
    steps: int
    illegal_action_rate: float | None
    illegal_action_rates: dict[str, float | None]
    repeat_action_fraction: float | None
    run_length_histogram: dict[str, float]
    counts: dict[str, int]
    replay_accuracy: float | None
    replay_accuracy_by_step: list[float] | None
    diagnosis: dict[str, float]
    calls: int
    tokens: dict[str, int]
    cost_usd: float | None

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if not len(self.scores) == len(self.episode_numbers) == self.episodes_completed:
            raise ValueError("its scores and episodes differ in number")
        scored = self.score_mean is not None and len(self.score_ci95 or ()) == 2
        if (self.scores or self.status == "complete") and not (self.scores and scored):
            raise ValueError("it lacks its scores, their mean or their interval")
        if not all(length.isdecimal() for length in self.run_length_histogram):
            raise ValueError("a run length is not a number")
        return self
