"""Finds a task's folder in the archive and reads its files, without unpacking anything."""

import lzma
import os
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath

from lmact.demos.caching import stamp
from lmact.errors import ImpossibleSetting, LmactError

# A hundred raw frames of the largest published images take 20 MB.
LARGEST_FILE_BYTES = 256 << 20
LARGEST_FOLDER_BYTES = 128 << 30
_DEMONSTRATION = re.compile(r"demonstration_\d{1,9}")
# Windows unpacks lm_act.zip into lm_act/lm_act/.
_NESTINGS = ("", "lm_act", "lm_act/lm_act")
_UNREADABLE = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def damaged(where: object, fault: str) -> LmactError:
    return LmactError(f"{where} {fault}. Download or unpack the archive again.")


@dataclass(frozen=True, kw_only=True)
class TaskFolder:
    """Equal to another only while the files are unchanged."""

    # The folder itself, or the zip file that holds it.
    path: Path
    stamp: str
    # In a zip file, each member's own name.
    members: Mapping[str, str] | None = field(default=None, compare=False)
    # By the name within the task's folder, such as demonstration_0000/actions_txt.bag.
    sizes: Mapping[str, int] = field(compare=False)
    demonstrations: tuple[str, ...] = field(compare=False)
    label: str

    def where(self, name: str) -> str:
        return f"{self.label}/{name}"

    def read(self, name: str) -> bytes:
        if name not in self.sizes:
            raise damaged(self.where(name), "is missing")
        if self.sizes[name] > LARGEST_FILE_BYTES:
            raise damaged(self.where(name), f"is larger than {LARGEST_FILE_BYTES >> 20} MB")
        try:
            if self.members is None:
                return (self.path / name).read_bytes()
            # Asking for a number of bytes bounds a member that understates its size.
            with _open_zip(self.path, self.stamp).open(self.members[name]) as file:
                return file.read(self.sizes[name] + 1)
        except (*_UNREADABLE, KeyError) as error:
            raise damaged(self.where(name), f"cannot be read ({error})") from None


def find_folder(path: Path, name: str) -> TaskFolder:
    """`path` is the zip file, lm_act/, a folder that holds either, or the task's own folder."""
    try:
        found = _in_directory(path, name) if path.is_dir() else _in_zip(path, stamp([path]), name)
    except OSError as error:
        raise LmactError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    if sum(found.sizes.values()) > LARGEST_FOLDER_BYTES:
        raise damaged(found.label, f"holds more than {LARGEST_FOLDER_BYTES >> 30} GB")
    return found


def _in_directory(path: Path, name: str) -> TaskFolder:
    path = path.resolve()
    if _demonstrations_in(path):
        # Such as tic_tac_toe_with_coordinates, which is used only when it is asked for.
        if path.name == name or path.name.startswith(f"{name}_with_"):
            return _unpacked(path)
        raise _lacking(path, name, [path.name])
    folders = {each.name: each for each in _task_folders(path)}
    if name in folders:
        return _unpacked(folders[name])
    zips = sorted(each for each in path.glob("lm_act*.zip") if each.is_file())
    if len(zips) > 1:
        raise LmactError(f"{path} holds {len(zips)} archives. Name one: demos.path={zips[-1]}")
    if zips:
        return _in_zip(zips[0], stamp(zips), name)
    raise _lacking(path, name, list(folders))


def _task_folders(path: Path) -> Iterator[Path]:
    for parent in (path / nesting for nesting in _NESTINGS):
        if parent.is_dir():
            yield from (each for each in parent.iterdir() if _demonstrations_in(each))


def _demonstrations_in(path: Path) -> list[str]:
    if not (path.is_dir() and os.access(path, os.R_OK)):
        return []
    return [each.name for each in path.iterdir() if _DEMONSTRATION.fullmatch(each.name)]


def _unpacked(path: Path) -> TaskFolder:
    demonstrations = _in_order(_demonstrations_in(path))
    names = [f"{each}/{file.name}" for each in demonstrations for file in _files(path / each)]
    names += [file.name for file in _files(path)]
    return TaskFolder(
        path=path,
        stamp=stamp(path / name for name in names),
        sizes={name: (path / name).stat().st_size for name in names},
        demonstrations=demonstrations,
        label=str(path),
    )


def _files(path: Path) -> list[Path]:
    return sorted(each for each in path.iterdir() if each.is_file() and each.name[0] != ".")


@lru_cache(maxsize=2)
def _open_zip(path: Path, stamped: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        if path.suffix.lower() == ".zip":
            raise damaged(path, "is not a whole zip file") from None
        raise _lacking(path, "", []) from None


@lru_cache(maxsize=16)
def _in_zip(path: Path, stamped: str, name: str) -> TaskFolder:
    # Some Windows programs write backslashes.
    members = {
        PurePosixPath(info.filename.replace("\\", "/")): info
        for info in _open_zip(path, stamped).infolist()
        if not (info.is_dir() or "__MACOSX" in info.filename)
    }
    folders: defaultdict[PurePosixPath, set[str]] = defaultdict(set)
    for member in members:
        if _DEMONSTRATION.fullmatch(member.parent.name):
            folders[member.parent.parent].add(member.parent.name)
    wanted = [folder for folder in folders if (folder.name or path.stem) == name]
    if len(wanted) > 1:
        raise LmactError(f"{path} holds both {wanted[0]} and {wanted[1]}. Unpack it and name one.")
    if not wanted:
        raise _lacking(path, name, [folder.name or path.stem for folder in folders])
    inside = {
        str(member.relative_to(wanted[0])): info
        for member, info in members.items()
        if member.is_relative_to(wanted[0])
    }
    return TaskFolder(
        path=path,
        stamp=stamped,
        members={member: info.filename for member, info in inside.items()},
        sizes={member: info.file_size for member, info in inside.items()},
        demonstrations=_in_order(list(folders[wanted[0]])),
        label=f"{path}/{wanted[0]}",
    )


def _in_order(demonstrations: list[str]) -> tuple[str, ...]:
    return tuple(sorted(demonstrations, key=lambda name: (int(name.rpartition("_")[2]), name)))


def _lacking(path: Path, name: str, present: list[str]) -> LmactError:
    if present:
        return ImpossibleSetting(f"{path} has no folder {name}, only {', '.join(sorted(present))}")
    return LmactError(
        f"demos.path={path} holds no demonstrations. Name lm_act.zip or its unpacked folder, a "
        "Minari dataset, or a .jsonl.xz file made by `lmact demos --out`."
    )
