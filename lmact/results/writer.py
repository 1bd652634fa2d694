"""Which process is writing a run, as far as another process or machine can know."""

import fcntl
import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lmact.system import write_atomically

FORMAT_VERSION = 1
LOCK = ".lock"
_RECORD = ".writer.json"
_HEARTBEAT_SECONDS = 30.0
# A network file system may show a file's time a minute late.
_SILENCE_SECONDS = 180.0


@dataclass(frozen=True)
class Writer:
    alive: bool
    # Such as "process 4711 on node07". None if it did not say, as earlier releases do not.
    name: str | None = None
    # When it last gave a sign of life.
    seen: float | None = None


@contextmanager
def announced(folder: Path) -> Iterator[None]:
    """Keeps a record of this process in the run's folder. Only a kill leaves it behind."""
    record, over = folder / _RECORD, threading.Event()
    document = {"format_version": FORMAT_VERSION, "host": socket.gethostname(), "pid": os.getpid()}
    # The run matters more than this record does.
    with suppress(OSError):
        write_atomically(record, json.dumps(document))

    def beat() -> None:
        while not over.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(record)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        over.set()
        with suppress(OSError):
            record.unlink()


def find_writer(folder: Path) -> Writer | None:
    """None if the last one left in good order. It writes nothing, so others' folders do too."""
    held = _is_held(folder / LOCK)
    try:
        seen = (folder / _RECORD).stat().st_mtime
        record = json.loads((folder / _RECORD).read_bytes())
        host, name = record["host"], f"process {record['pid']} on {record['host']}"
    except (OSError, ValueError, KeyError, TypeError):
        return Writer(alive=True) if held else None
    # Some file systems keep each machine's locks to that machine. Then the heartbeat must tell.
    lock_decides = held is not None and host == socket.gethostname()
    beating = not lock_decides and time.time() - seen < _SILENCE_SECONDS
    return Writer(alive=held or beating, name=name, seen=seen)


def _is_held(lock: Path) -> bool | None:
    """None if that cannot be told."""
    try:
        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False
    except OSError:
        return None
    return False
