"""Disk space set aside, so that replies in flight can still be stored when the disk fills up."""

import errno
import os
from pathlib import Path

from lmact.results.journal import JournalWriter, Record
from lmact.run.stopping import Stop

_BYTES_PER_REPLY = 128 * 1024


def describe_disk_error(error: OSError, folder: Path) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"the disk that holds {folder} is full; free some space"
    return f"cannot use {error.filename or folder}: {error.strerror or error}"


class SpareSpace:
    def __init__(self, folder: Path, replies: int, stop: Stop) -> None:
        self._path = folder / ".spare"
        self._stop = stop
        try:
            # Random bytes, since a file system may store zeros in no space.
            self._path.write_bytes(os.urandom(replies * _BYTES_PER_REPLY))
        except OSError:
            self.free()
            raise

    def append(self, writer: JournalWriter, record: Record) -> None:
        try:
            writer.append(record)
        except OSError as error:
            self._stop.request(describe_disk_error(error, self._path.parent))
            self.free()
            writer.append(record)

    def free(self) -> None:
        self._path.unlink(missing_ok=True)
