"""Takes back the steps that were played on prompts which a server turned out to have cut."""

import json
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lmact.results.folder import RunFolder
from lmact.results.journal import Charge, JournalWriter, read_journal
from lmact.system import write_atomically


def take_back(folder: RunFolder, doubted: Mapping[str, Collection[int]]) -> None:
    """Rewinds each journal to before its first reply with a `doubted` count of input tokens.

    The counts are by role. What the replies cost stays in the journal, and a copy of the whole
    journal is kept under cut/.
    """
    paths = [folder.shared_journal_path, *map(folder.journal_path, folder.episodes())]
    # A shared call's copies in the episodes have its request, but not its count.
    requests = {
        (call.role, call.request)
        for path in paths
        for call in read_journal(path).calls
        if call.usage.get("input", 0) in doubted.get(call.role, ())
    }
    copies = folder.path / "cut" / time.strftime("%Y%m%d-%H%M%S")
    for path in filter(Path.exists, paths):
        whole = path.read_bytes()[: read_journal(path).intact_bytes]
        records = [json.loads(line) for line in whole.splitlines() if line.strip()]
        cut = [each for each in records if (each.get("role"), each.get("request")) in requests]
        if not cut:
            continue
        if path != folder.shared_journal_path:
            cut = [each for each in records[records.index(cut[0]) :] if "step" in each]
        write_atomically(copies / path.name, whole)
        _write_without(path, records, cut)


def _write_without(path: Path, records: list[dict[str, Any]], cut: list[dict[str, Any]]) -> None:
    kept = "".join(f"{json.dumps(each)}\n" for each in records if each not in cut)
    write_atomically(draft := path.with_suffix(".rewound"), kept)
    if cost := sum(each.get("cost_usd") or 0.0 for each in cut):
        writer = JournalWriter(draft)
        writer.append(Charge(cost_usd=cost))
        writer.sync()
        writer.close()
    draft.replace(path)
