"""Replaces the report's folder whole, and loses no file that a user put there."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from lmact.errors import LmactError

# Marks the folder as ours, and lists the files that the next build may replace.
_MANIFEST = ".lmact-report"


@contextmanager
def publishing(site: Path) -> Iterator[Path]:
    """Gives an empty folder, which becomes `site` if all goes well."""
    site = site.resolve()
    if site.exists() and not (site / _MANIFEST).is_file() and (site.is_file() or _files(site)):
        raise LmactError(f"{site} was not written by lmact and is left as it is. Move it away.")
    if not os.access(site.parent, os.W_OK):
        raise LmactError(
            f"The report cannot be written, because {site.parent} is read-only for you. Copy the "
            "results to a folder of your own. `lmact status` and lmact.load_results need no copy."
        )
    draft, old = (site.with_name(f".{site.name}.lmact-{end}") for end in ("draft", "old"))
    with FileLock(site.with_name(f".{site.name}.lock")):
        if old.exists() and not site.exists():
            # A build was killed between the two renames below.
            old.rename(site)
        _remove(draft, old)
        draft.mkdir()
        try:
            yield draft
            (draft / _MANIFEST).write_text("\n".join(sorted(_files(draft))), encoding="utf-8")
            if site.exists():
                _keep_users_files(site, draft)
                site.rename(old)
            draft.rename(site)
            _remove(old)
        finally:
            _remove(draft)


def last_build(draft: Path) -> Path:
    """The folder that `draft` is going to replace, if there is one."""
    return draft.with_name(draft.name.removeprefix(".").removesuffix(".lmact-draft"))


def _keep_users_files(site: Path, draft: Path) -> None:
    manifest = site / _MANIFEST
    ours = manifest.read_text("utf-8", "replace").splitlines() if manifest.exists() else []
    for name in sorted(_files(site) - {*ours, _MANIFEST}):
        if (draft / name).exists():
            raise LmactError(f"{site / name} was not written by lmact and is in the way. Move it.")
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(site / name, draft / name, follow_symlinks=False)


def _files(root: Path) -> set[str]:
    """A link to a folder counts as a file."""
    found: set[str] = set()
    for path, folders, files in os.walk(root):
        links = [name for name in folders if Path(path, name).is_symlink()]
        prefix = "".join(f"{part}/" for part in Path(path).relative_to(root).parts)
        found.update(prefix + name for name in (*files, *links))
    return found


def _remove(*folders: Path) -> None:
    for folder in folders:
        if folder.exists():
            shutil.rmtree(folder)
