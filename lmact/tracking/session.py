"""Opens and closes the W&B run that belongs to a folder. Only the worker process imports this."""

import logging
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import wandb
from filelock import FileLock

from lmact.core import digest
from lmact.errors import LmactError
from lmact.tracking.record import OFFLINE, Record
from lmact.tracking.sync import WandbSettings

_log = logging.getLogger(__name__)
# Nothing about the machine, the command line, the code or the terminal is recorded.
_DISCREET = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "docker": "",
    "host": "",
    "sagemaker_disable": True,
    "save_code": False,
    "symlink": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
    # By default wandb may ask a cloud's metadata server. Nothing can listen on port 0.
    "x_stats_coreweave_metadata_base_url": "http://127.0.0.1:0",
}


class Session:
    def __init__(self, folder: Path, settings: WandbSettings) -> None:
        self.folder = folder
        self.run: Any = None
        self._settings = settings
        self._files = folder / "wandb"
        # The worker of a killed launch may still be closing this run.
        self._lock = FileLock(folder / ".wandb.lock")

    def __enter__(self) -> Self:
        self._lock.acquire()
        mode = self._settings.mode
        self.online = mode != "offline" and bool(wandb.login(prompt=False, verify=False))
        if mode == "online" and not self.online:
            raise LmactError("not logged in: run `wandb login`, or set WANDB_API_KEY")
        self._destination = str(wandb.setup().settings.base_url) if self.online else OFFLINE
        self.record = Record.read(self.folder)
        self._group = self._settings.group or self.record.group
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def holds(self, content: object) -> bool:
        """Whether all this was logged before. What a server has needs no offline copy."""
        if self.record.logged != self._digest(content):
            return False
        if self.record.logged_to == OFFLINE:
            return not self.online and self._files.exists()
        return not self.online or self.record.logged_to == self._destination

    def open(self, *, name: str, job_type: str, group: str, config: dict[str, Any]) -> None:
        """`group` is for a run that has none. An offline run is always written whole, anew."""
        self._group = self.record.group = self._group or group
        self.record.logged = None
        self.record.write(self.folder)
        shutil.rmtree(self._files, ignore_errors=True)
        self._files.mkdir()
        # Tables wait here until they are uploaded.
        os.environ["WANDB_DATA_DIR"] = str(self._files)
        self.run = wandb.init(
            id=self.record.id,
            resume="allow" if self.online else None,
            mode="online" if self.online else "offline",
            project=self._settings.project,
            entity=self._settings.entity,
            group=self._group,
            job_type=job_type,
            name=name,
            config=config,
            dir=self.folder,
            reinit="create_new",
            settings=wandb.Settings(**_DISCREET, finish_timeout_raises=True),
        )
        if self.online:
            _log.info("W&B: %s", self.run.url)

    def rows_held(self) -> int:
        """How many history rows the run had before it was opened."""
        # Until something is logged, a resumed run's step reads 0.
        self.run.log({}, commit=False)
        return int(self.run.step)

    def close(self, content: object, *, failed: bool) -> None:
        log = Path(self.run.settings.log_internal)
        self.run.finish(exit_code=int(failed))
        # When a server refuses the data, wandb gives up and says so only in its log.
        if log.exists() and b"fatal error" in log.read_bytes():
            raise LmactError("the server refused the run's data")
        self.record.logged, self.record.logged_to = self._digest(content), self._destination
        self.record.write(self.folder)
        if self.online:
            shutil.rmtree(self._files, ignore_errors=True)

    def abandon(self) -> None:
        if self.run:
            with suppress(Exception):
                self.run.finish(exit_code=1)

    def _digest(self, content: object) -> str:
        return digest([self._settings.project, self._settings.entity, self._group, content])
