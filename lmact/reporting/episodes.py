"""Writes a run's episodes as scripts, which a page opened from disk can load on demand."""

import codecs
import json
import math
import shlex
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np

from lmact.errors import LmactError
from lmact.reporting.pictures import pack_pictures
from lmact.results.folder import Diagnosis, RunFolder
from lmact.results.journal import Call, Journal, StoredObservation

# The journal's reader checks a record's keys but not the kinds of its values.
_UNREADABLE = (LmactError, OSError, TypeError, KeyError, ValueError, AttributeError)
# The 2**15 characters from this one on need no escaping in a script.
_FIRST_CHARACTER = 0x4000


def write_script(site: Path, name: str, data: Any) -> None:
    (site / f"{name}.js").write_bytes(f'lmactLoaded("{name}",{_json(data)});\n'.encode())


def _write_packed(site: Path, name: str, data: Any, tiles: bytes) -> None:
    """A script can hold only text, and Base64 would add a third. In UTF-16 it is a fifteenth."""
    # Long numbers repeat only by chance, and this strategy passes over such short matches. A
    # higher level takes half as long again, and saves a fiftieth.
    text = zlib.compressobj(4, strategy=zlib.Z_FILTERED)
    parts = (text.compress(_json(data).encode()) + text.flush(), zlib.compress(tiles))
    packed = ",".join(f'[{len(part)},"{_as_characters(part)}"]' for part in parts)
    script = f'lmactLoaded("{name}",[{packed}]);\n'
    (site / f"{name}.js").write_bytes(codecs.BOM_UTF16_LE + script.encode("utf-16-le"))


def _as_characters(data: bytes) -> str:
    """Fifteen bits to a character."""
    bits = np.unpackbits(np.frombuffer(data + bytes(-len(data) % 15), np.uint8)).reshape(-1, 15)
    words = np.zeros((len(bits), 16), np.uint8)
    words[:, 1:] = bits
    characters = np.packbits(words).view(">u2") + _FIRST_CHARACTER
    return str(characters.astype("<u2").tobytes(), "utf-16-le")


def _json(data: Any) -> str:
    try:
        return json.dumps(data, separators=(",", ":"), check_circular=False, allow_nan=False)
    except ValueError:
        # A policy's notes may hold NaN, which a browser's reader of JSON refuses.
        return _json(json.loads(json.dumps(data), parse_constant=str))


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
                name = f"episodes/{key}/{number}"
                _write_packed(site, name, *_episode(folder, journal, measures))
                index.append(entry)
        except _UNREADABLE as error:
            problems.append(f"Episode {number} cannot be played: {error}")
    # Below the output_dir, which is not the reader's business.
    where = shlex.quote("/".join(folder.path.parts[-3:]))
    write_script(site, f"episodes/{key}/index", {"folder": where, "episodes": index})
    return problems


def _index_entry(
    number: int, journal: Journal, measures: Sequence[Mapping[str, float]]
) -> dict[str, Any]:
    judged = [step["blunder"] for step in measures if "blunder" in step]
    return {
        "number": number,
        "finished": journal.finished,
        "score": math.fsum(move.reward for move in journal.trials()[-1]),
        "illegal": sum(move.illegal is not None for move in journal.moves),
        # None where no step was judged.
        "blunders": sum(map(bool, judged)) if judged else None,
    }


def _episode(
    folder: RunFolder, journal: Journal, measures: Sequence[Mapping[str, float]]
) -> tuple[dict[str, Any], bytes]:
    assert journal.header is not None
    pictures: dict[str, int] = {}

    def shown(seen: StoredObservation | None) -> str | int | None:
        """A text, or a picture's number."""
        return pictures.setdefault(seen["image"], len(pictures)) if isinstance(seen, dict) else seen

    calls = defaultdict(list)
    for call in journal.calls:
        calls[call.step].append(_call(call))
    # Rows, because keys would add much to the report's size. unpack.js names the columns.
    moves = [
        (m.proposed, m.action, m.illegal, m.legal, _short(m.reward), m.notes, calls[m.step])
        for m in journal.moves
    ]
    document = {
        "actionNames": journal.header.action_names,
        "hiddenRule": journal.header.hidden_rule,
        "demonstrations": journal.header.demonstrations,
        "observations": list(map(shown, journal.observations())),
        "moves": moves,
        # The replies of a step that was not played any more.
        "lastCalls": calls[len(moves)],
        "trials": [
            (
                len(own),
                math.fsum(m.reward for m in own),
                shown(own[-1].final_observation) if own else None,
            )
            for own in journal.trials()
        ],
        "measures": [{name: _short(value) for name, value in each.items()} for each in measures],
    }
    described, tiles = pack_pictures(_pngs(folder, pictures))
    return document | {"pictures": described}, tiles


def _short(value: float) -> float:
    """The player shows two decimals, and the further digits would not compress."""
    return round(value, 4) if abs(value) >= 0.1 else float(f"{value:.3g}")


def _call(call: Call) -> tuple[Any, ...]:
    tokens = call.usage.get("input", 0), call.usage.get("output", 0)
    return call.role, call.reply, call.finish, *tokens, call.seconds


def _pngs(folder: RunFolder, digests: Iterable[str]) -> Iterator[bytes | None]:
    """None where a picture is missing, which the player then says."""
    # A sweep has frames by the hundred thousand, and a `Path` for each costs more than reading it.
    images = str(folder.path / "images")
    for digest in digests:
        try:
            path = f"{images}/{digest}.png" if digest.isalnum() else folder.image_path(digest)
            with FileIO(path) as file:
                yield file.readall()
        except FileNotFoundError:
            yield None
