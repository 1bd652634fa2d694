"""Which software plays a run: the versions, the user's git commit and the user's folders."""

import importlib.metadata
import os
import platform
import site
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from lmact.results.provenance import GitState, Software
from lmact.run.spec import RunSpec
from lmact.system import VERSION

# The libraries that the classes of each package play with.
_LIBRARIES = {
    "lmact": ("gymnasium", "numpy", "pillow"),
    "lmact.demos.minari": ("minari",),
    "lmact.models.api": ("litellm",),
    "lmact.models.local": ("peft", "torch", "transformers"),
    "lmact.tasks.atari": ("ale-py",),
    "lmact.tasks.babyai": ("minigrid",),
    "lmact.tasks.cheetah": ("dm-control", "mujoco"),
    "lmact.tasks.chess": ("chess",),
    "lmact.tasks.procgen": ("envpool",),
    "lmact.tasks.zork": ("jericho",),
}
_SECONDS_FOR_GIT = 10


def software_of(spec: RunSpec) -> Software:
    components = (spec.task, spec.pool, spec.policy, *spec.policy.models().values())
    modules = {f"{kind.__module__}." for each in components for kind in type(each).__mro__}
    versions = {"lmact": VERSION, "python": platform.python_version()}
    for package, libraries in _LIBRARIES.items():
        if any(module.startswith(f"{package}.") for module in modules):
            versions |= {name: version for name in libraries if (version := _installed(name))}
    return Software(versions=versions, git=git_state(Path.cwd()))


def import_paths() -> list[str]:
    """The folders on Python's path that are no part of its installation."""
    libraries = (*site.getsitepackages(), site.getusersitepackages(), Path(os.__file__).parent)
    installed = tuple(f"{each}/" for each in libraries)
    paths = dict.fromkeys(Path(each).absolute() for each in sys.path)
    return [str(path) for path in paths if not f"{path}/".startswith(installed) and path.is_dir()]


@cache
def _installed(library: str) -> str | None:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return None


class _Answer(NamedTuple):
    state: GitState | None
    # The files on which it depends, and when each was last changed.
    files: list[bytes]
    times: list[int | None]


_answers: dict[Path, _Answer] = {}


def git_state(folder: Path) -> GitState | None:
    """None outside a repository, before its first commit, or without git.

    Git takes longer than a short run, so it is asked again only once a file has changed.
    """
    root = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    if root is None:
        return None
    known = _answers.get(root)
    if known is None or known.times != _times(known.files):
        try:
            known = _answers[root] = _ask_git(root)
        except (OSError, subprocess.SubprocessError):
            return None
    return known.state


def _ask_git(root: Path) -> _Answer:
    def git(*words: str) -> bytes:
        command = ["git", "--no-optional-locks", *words]
        done = subprocess.run(
            command, cwd=root, capture_output=True, check=True, timeout=_SECONDS_FOR_GIT
        )
        return done.stdout

    records = [word for name in ("HEAD", "index", "logs/HEAD") for word in ("--git-path", name)]
    *names, commit = git("rev-parse", *records, "HEAD").splitlines()
    names += git("ls-files", "-z").split(b"\0")[:-1]
    files = [os.path.join(bytes(root), name) for name in names]  # noqa: PTH118
    # Taken first, so that an edit during the question makes the answer stale.
    times = _times(files)
    is_dirty = bool(git("status", "--porcelain", "--untracked-files=no"))
    return _Answer({"commit": commit.decode(), "dirty": is_dirty}, files, times)


def _times(files: list[bytes]) -> list[int | None]:
    times: list[int | None] = []
    for file in files:
        try:
            times.append(os.lstat(file).st_ctime_ns)
        except OSError:
            times.append(None)
    return times
