"""Reads several results folders as one."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from lmact.core import digest
from lmact.results.labels import with_labels
from lmact.results.loading import Results, read_results
from lmact.results.schema import Summary


def common_parent(roots: Sequence[Path]) -> Path:
    return Path(os.path.commonpath([os.path.normpath(root) for root in roots]))


def read_folders(roots: Sequence[Path]) -> Results:
    """A setting that an earlier folder holds too is marked with its own folder, as in `copy=b`."""
    runs: dict[Path, dict[str, Any]] = {}
    damaged: dict[Path, str] = {}
    earlier: set[str] = set()
    for root in roots:
        results = read_results(root)
        name = os.path.relpath(root, common_parent(roots))
        for summary in results.summaries:
            variant = dict(summary["variant"])
            if digest(summary["identity"]) in earlier:
                variant["copy"] = f"{name} {variant.get('copy', '')}".rstrip()
            # One folder may lie inside another.
            runs.setdefault(Path(summary["folder"]).resolve(), {**summary, "variant": variant})
        earlier |= {digest(summary["identity"]) for summary in results.summaries}
        damaged |= results.damaged
    return Results(cast(list[Summary], with_labels([*runs.values()])), damaged)
