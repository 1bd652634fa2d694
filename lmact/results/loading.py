"""Reads every run under a results folder, for the report and for notebooks."""

import logging
import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from lmact.core import digest
from lmact.errors import LmactError
from lmact.results.folder import DamagedFile, Diagnosis, RunFolder, find_runs
from lmact.results.labels import reads_leniently, with_labels
from lmact.results.memo import remembered
from lmact.results.migration import OLD_RELEASE, with_exact_baselines
from lmact.results.reasons import Reason
from lmact.results.schema import Summary
from lmact.results.summary import ForeignJournal, Tally, score_statistics, summarize

_log = logging.getLogger(__name__)
NO_JOURNALS = (
    "This run has no journals, so its summary.json is kept as it is and nothing is played. "
    "Restore episodes/ to check or continue it, or give a new tag to play it again."
)


@dataclass(frozen=True)
class Results:
    summaries: list[Summary]
    # Why each run that could not be read was left out.
    damaged: dict[Path, str]


def load_results(directory: str | Path = "multirun_outputs") -> list[Summary]:
    """The labelled summary of each run at or below `directory`, as plain data."""
    return read_results(Path(directory)).summaries


def read_results(root: Path) -> Results:
    root = root.expanduser()
    if not root.is_dir():
        raise LmactError(f"There is no folder {root}. Give the output_dir of a sweep.")
    summaries, damaged = [], {}
    for folder in find_runs(root.absolute()):
        try:
            summaries.append(current_summary(folder))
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


def current_summary(folder: RunFolder) -> Summary:
    """The run as its journals show it. The stored summary only says what was run."""
    summary, warnings = remembered(folder, _from_journals)
    for warning in warnings:
        _log.warning("%s: %s", folder.path, warning)
    return summary


def _from_journals(folder: RunFolder) -> tuple[Summary, list[str]]:
    """Also returns the warnings to log."""
    stored = folder.read_summary()
    if stored is None:
        raise DamagedFile(
            "it has no summary.json. The run's command rebuilds it from the journals."
        )
    if not all(map(math.isfinite, (stored["baselines"] or {}).values())):
        stored = {**stored, "baselines": None}
    stored = with_exact_baselines(stored)
    if stored["status"] == "skipped" and not folder.episodes():
        return stored, []
    if lacks_journals(folder, stored):
        return _without_journals(stored, NO_JOURNALS)
    try:
        tally = Tally.read(folder, stored)
    except LmactError as error:
        if isinstance(error, ForeignJournal) or stored["status"] != "complete":
            raise
        return _without_journals(stored, f"These figures are those of summary.json alone. {error}")
    for episode, score in zip(stored["episode_numbers"], stored["scores"], strict=True):
        if episode in tally.unnamed and tally.finished[episode].score != score:
            sign = "its score is not the summary's; the run's command checks which is right"
            raise ForeignJournal(folder, episode, sign)
    diagnosis: Diagnosis = {}
    with suppress(DamagedFile):
        diagnosis = folder.read_diagnosis()
    episodes = max(stored["episodes"], tally.finished_in_a_row())
    if stored["status"] == "complete" and tally.missing(stored) and stored.get("precision"):
        # It ended by the rule of an earlier release.
        episodes = stored["episodes_completed"]
    lost = lost_episodes(stored, tally)
    summary = summarize(
        {**stored, "episodes": episodes},
        tally,
        reason=Reason(lost or stored["reason"] or "", *stored["causes"] or ["stopped"]),
        warnings=stored["warnings"],
        diagnosis=diagnosis if tally.first(episodes).finished.keys() <= diagnosis.keys() else None,
    )
    if summary["scores"] == stored["scores"] and not diagnosis:
        summary["diagnosis"] = stored["diagnosis"]
    old = [warning for warning in summary["warnings"] if warning.startswith(OLD_RELEASE)]
    return summary, [lost, *old] if lost else old


def lacks_journals(folder: RunFolder, stored: Summary | None) -> bool:
    """Whether a result has only its summary, as it often has when copied off a cluster."""
    return bool(stored and stored["scores"]) and not folder.episodes()


def lost_episodes(stored: Summary | None, tally: Tally) -> str | None:
    """What to tell the user if the summary lists episodes that the journals no longer hold."""
    held = tally.finished.keys() | tally.unscorable.keys()
    lost = sorted({*stored["episode_numbers"]} - held) if stored else []
    if not lost:
        return None
    numbers = ", ".join(map(str, lost[:5])) + ", ..." * (len(lost) > 5)
    return (
        f"The journals of {len(lost):,} finished episodes ({numbers}) are missing or cut short. "
        "Restore them, or the run's command plays and pays for them again."
    )


def _without_journals(stored: Summary, warning: str) -> tuple[Summary, list[str]]:
    if not all(map(math.isfinite, stored["scores"])):
        raise DamagedFile(f"a score is no finite number. {warning}")
    strict = None if reads_leniently(stored["identity"]) else stored["illegal_action_rate"]
    summary = {"illegal_action_rate_strict": strict, **stored, **score_statistics(stored)}
    return cast(Summary, summary | {"warnings": [*stored["warnings"], warning]}), [warning]


def _labelled(summaries: list[Summary]) -> list[Summary]:
    """Where two folders hold the very same setting, the second is marked `copy=2`."""
    seen: Counter[str] = Counter()
    for summary in summaries:
        seen[identity := digest(summary["identity"])] += 1
        if seen[identity] > 1:
            summary["variant"] = {**summary["variant"], "copy": seen[identity]}
    return cast(list[Summary], with_labels(summaries))
