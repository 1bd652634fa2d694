"""Every step that was played, as one Parquet table."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lmact.errors import LmactError
from lmact.results.folder import DamagedFile, Diagnosis, RunFolder
from lmact.results.journal import Call, Journal
from lmact.results.metrics import total_cost
from lmact.results.schema import Summary
from lmact.system import replacing

_log = logging.getLogger(__name__)
_TOKENS = ("input", "cached", "cache_write", "output")
_OF_THE_RUN = ("label", "task", "model", "method", "modality", "shots", "prompt", "status")
_TEXT, _WHOLE, _REAL, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_COLUMNS = {
    **dict.fromkeys(("folder", *_OF_THE_RUN), _TEXT),
    **dict.fromkeys(("shots", "seed", "episode"), _WHOLE),
    "episode_finished": _FLAG,
    # Trials are counted from 1. `step` goes on through them, and `trial_step` begins anew at 0.
    **dict.fromkeys(("trial", "step", "trial_step"), _WHOLE),
    **dict.fromkeys(("observation", "image", "reply", "proposed", "action", "illegal"), _TEXT),
    "reward": _REAL,
    **dict.fromkeys(("trial_done", "done"), _FLAG),
    "calls": pa.list_(pa.struct(dict.fromkeys(("role", "request", "reply", "finish"), _TEXT))),
    # The tokens, the cost and the seconds are sums over the step's calls.
    **{f"{kind}_tokens": _WHOLE for kind in _TOKENS},
    **dict.fromkeys(("cost_usd", "seconds"), _REAL),
    "notes": _TEXT,
}


def write_steps(
    summaries: Sequence[Summary], path: Path, progress: Callable[[int, int], None]
) -> tuple[int, int]:
    """Returns how many steps it wrote, and how many episodes it left out with a warning."""
    measures = {
        name for run in summaries for steps in _diagnosis(run).values() for s in steps for name in s
    }
    schema = pa.schema(_COLUMNS | {f"diagnosis.{name}": _REAL for name in sorted(measures)})
    written = left_out = 0
    with replacing(path) as draft, pq.ParquetWriter(draft, schema, compression="zstd") as file:
        for done, run in enumerate(summaries, 1):
            folder, diagnosis, tables = _folder(run), _diagnosis(run), []
            for number in folder.episodes():
                try:
                    rows = _rows(run, folder.journal(number), diagnosis.get(number, []))
                    tables.append(_table(list(rows), schema))
                except (LmactError, TypeError, KeyError, ValueError, AttributeError) as error:
                    _log.warning("Left out episode %d of %s: %s", number, folder.path, error)
                    left_out += 1
            left_out += len({*run["episode_numbers"]} - {*folder.episodes()})
            if tables:
                file.write_table(pa.concat_tables(tables))
            written += sum(map(len, tables))
            progress(done, len(summaries))
    return written, left_out


def _folder(run: Summary) -> RunFolder:
    return RunFolder(Path(run["folder"]))


def _diagnosis(run: Summary) -> Diagnosis:
    with suppress(DamagedFile):
        return _folder(run).read_diagnosis()
    return {}


def _rows(
    run: Mapping[str, Any], journal: Journal, measures: Sequence[Mapping[str, float]]
) -> Iterator[dict[str, Any]]:
    if journal.header is None:
        return
    shared = {key: run[key] for key in ("folder", *_OF_THE_RUN)} | {
        "seed": run["identity"].get("seed", 0),
        "episode": journal.header.episode,
        "episode_finished": journal.finished,
    }
    folder, observations = RunFolder(Path(run["folder"])), journal.observations()
    calls = defaultdict(list)
    for call in journal.calls:
        calls[call.step].append(call)
    for trial, moves in enumerate(journal.trials(), 1):
        for trial_step, move in enumerate(moves):
            seen = observations[move.step]
            judged = measures[move.step] if move.step < len(measures) else {}
            yield {
                **shared,
                **vars(move),
                "trial": trial,
                "trial_step": trial_step,
                "trial_done": move.done or move.next_start is not None,
                "observation": seen if isinstance(seen, str) else None,
                "image": None if isinstance(seen, str) else str(folder.image_path(seen["image"])),
                "notes": json.dumps(move.notes) if move.notes else None,
                **_asked(calls[move.step]),
                **{f"diagnosis.{name}": value for name, value in judged.items()},
            }


def _asked(calls: Sequence[Call]) -> dict[str, Any]:
    return {
        "reply": calls[-1].reply if calls else None,
        "calls": [vars(call) for call in calls],
        **{f"{kind}_tokens": sum(call.usage.get(kind, 0) for call in calls) for kind in _TOKENS},
        "cost_usd": total_cost(call.cost_usd for call in calls),
        "seconds": sum(call.seconds for call in calls),
    }


def _table(rows: list[dict[str, Any]], schema: pa.Schema) -> pa.Table:
    try:
        return pa.Table.from_pylist(rows, schema)
    except UnicodeEncodeError:
        return pa.Table.from_pylist(_as_utf8(rows), schema)


def _as_utf8(value: Any) -> Any:
    """Spells out half a character, with which a reply that was cut off may end."""
    if isinstance(value, dict):
        return {key: _as_utf8(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_utf8(item) for item in value]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
