"""Writes a run's episodes as scripts, which a page opened from disk can load on demand."""

import base64
import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lmact.errors import LmactError
from lmact.results.folder import Diagnosis, RunFolder
from lmact.results.journal import Call, Journal

# The journal's reader checks a record's keys but not the kinds of its values.
_UNREADABLE = (LmactError, OSError, TypeError, KeyError, ValueError, AttributeError)


def write_script(site: Path, name: str, data: Any) -> None:
    text = json.dumps(data, separators=(",", ":"), check_circular=False)
    (site / f"{name}.js").write_bytes(f'lmactLoaded("{name}",{text});\n'.encode())


def export_episodes(folder: RunFolder, episodes: int, site: Path, key: str) -> list[str]:
    """Returns what could not be read. The rest is exported all the same."""
    (site / "episodes" / key).mkdir(parents=True)
    problems, index = [], []
    diagnosis: Diagnosis = {}
    try:
        diagnosis = folder.read_diagnosis()
    except _UNREADABLE as error:
        problems.append(f"Its diagnosis cannot be shown: {error}")
    for number in (number for number in folder.episodes() if number < episodes):
        try:
            journal, measures = folder.journal(number), diagnosis.get(number, [])
            if journal.header:
                entry = _index_entry(number, journal, measures)
                write_script(site, f"episodes/{key}/{number}", _episode(folder, journal, measures))
                index.append(entry)
        except _UNREADABLE as error:
            problems.append(f"Episode {number} cannot be played: {error}")
    write_script(site, f"episodes/{key}/index", index)
    return problems


def _index_entry(
    number: int, journal: Journal, measures: Sequence[Mapping[str, float]]
) -> dict[str, Any]:
    judged = [step["blunder"] for step in measures if "blunder" in step]
    return {
        "number": number,
        "finished": journal.finished,
        "score": math.fsum(move.reward for move in journal.moves),
        "steps": len(journal.moves),
        "illegal": sum(move.illegal is not None for move in journal.moves),
        # None where no step was judged.
        "blunders": sum(map(bool, judged)) if judged else None,
    }


def _episode(
    folder: RunFolder, journal: Journal, measures: Sequence[Mapping[str, float]]
) -> dict[str, Any]:
    assert journal.header is not None
    observations = journal.observations()
    calls = defaultdict(list)
    for call in journal.calls:
        calls[call.step].append(_call(call))
    return {
        "actionNames": journal.header.action_names,
        "demonstrations": journal.header.demonstrations,
        "observations": observations,
        "images": _images(
            folder, {each["image"] for each in observations if isinstance(each, dict)}
        ),
        # Rows, because keys would be a third of the report's size. player.js names the columns.
        "moves": [(m.proposed, m.action, m.illegal, m.reward, m.notes) for m in journal.moves],
        "calls": calls,
        "measures": measures,
    }


def _call(call: Call) -> tuple[Any, ...]:
    tokens = call.usage.get("input", 0), call.usage.get("output", 0)
    return call.role, call.reply, call.finish, *tokens, call.seconds


def _images(folder: RunFolder, digests: set[str]) -> dict[str, str]:
    """The player says so where a picture is missing."""
    images = {}
    for digest in sorted(digests):
        try:
            # Unbuffered, since a sweep has frames by the hundred thousand.
            with folder.image_path(digest).open("rb", buffering=0) as file:
                images[digest] = base64.b64encode(file.read()).decode()
        except FileNotFoundError:
            continue
    return images
