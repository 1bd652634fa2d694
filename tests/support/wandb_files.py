"""Reads W&B's offline runs back: a LevelDB-style log of protobuf records."""

import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

_BLOCK, _HEADER = 32768, 7
_WHOLE, _LAST = 1, 4


@dataclass
class OfflineRun:
    path: Path
    id: str = ""
    name: str = ""
    project: str = ""
    group: str = ""
    job_type: str = ""
    config: dict = field(default_factory=dict)
    # Every logged row. A job's run has one for each episode, then one of tables and videos.
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    exit_code: int | None = None
    # The kinds of record in the file.
    kinds: set = field(default_factory=set)

    @property
    def points(self):
        """The rows of episodes."""
        return [row for row in self.history if "reward" in row]

    def media(self, key):
        """The file of a logged video or table."""
        return self.path / "files" / self.history[-1][key]["path"]

    def table(self, key):
        table = json.loads(self.media(key).read_text())
        return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def read_offline_runs(output_dir):
    return [_read(path) for path in sorted(Path(output_dir).rglob("offline-run-*/*.wandb"))]


def _read(path):
    from wandb.proto.wandb_internal_pb2 import Record

    run = OfflineRun(path.parent)
    for record in map(Record.FromString, _records(path.read_bytes())):
        run.kinds.add(kind := record.WhichOneof("record_type"))
        if kind == "run":
            head = record.run
            run.id, run.name, run.project = head.run_id, head.display_name, head.project
            run.group, run.job_type = head.run_group, head.job_type
            _update(run.config, head.config.update)
        elif kind == "config":
            _update(run.config, record.config.update)
        elif kind == "history":
            run.history.append(_update({}, record.history.item))
        elif kind == "summary":
            _update(run.summary, record.summary.update)
        elif kind == "exit":
            run.exit_code = record.exit.exit_code
    return run


def _update(tree, items):
    for item in items:
        *parents, last = item.nested_key or [item.key]
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[last] = json.loads(item.value_json)
    return tree


def _records(data):
    position, parts = _HEADER, []
    while position + _HEADER <= len(data):
        if (left := -position % _BLOCK) < _HEADER and left:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        position += _HEADER + length
        parts.append(data[position - length : position])
        if kind in (_WHOLE, _LAST):
            yield b"".join(parts)
            parts = []
