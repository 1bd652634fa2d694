"""Hands work to the process that talks to W&B, and outlives whatever happens to that process.

Only that process imports wandb. So a hang can be ended, Ctrl-C does not reach it, its chatter
goes nowhere, and a W&B run of the caller's own is left alone.
"""

import json
import logging
import os
import queue
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from lmact.errors import redact
from lmact.system import cache_dir

_log = logging.getLogger(__name__)
# These say how to reach W&B. Others, such as WANDB_RUN_ID, describe a run of the caller's own.
_PASSED_ON = re.compile(
    "WANDB_(API_KEY|APP_URL|BASE_URL|CONFIG_DIR|CREDENTIALS_FILE|ENTITY|HTTP_TIMEOUT|HTTPS?_PROXY"
    "|IDENTITY_TOKEN_FILE|INSECURE_DISABLE_SSL|ORGANIZATION|_.*)"
)
_PATIENCE_SECONDS = {"WANDB_INIT_TIMEOUT": 15.0, "WANDB_FINISH_TIMEOUT": 45.0}
_SECONDS_FOR_LOCAL_WORK = 45.0
_SECONDS_PER_EPISODE = 0.05
_SECONDS_BEFORE_TRYING_AGAIN = 600.0


@dataclass(frozen=True, kw_only=True)
class WandbSettings:
    # `auto` is online if you are logged in and otherwise offline, unless WANDB_MODE says `offline`
    # or `disabled`.
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    # The W&B project that receives the runs.
    project: str = "lmact"
    # The W&B user or team that owns the project, by default that of your login.
    entity: str | None = None
    # The W&B group of the runs, by default named after the sweep.
    group: str | None = None


@dataclass(frozen=True, kw_only=True)
class SyncResult:
    # False where W&B already had it all.
    changed: bool = False
    error: str | None = None


def is_enabled(settings: WandbSettings) -> bool:
    return _mode(settings) != "disabled"


def _mode(settings: WandbSettings) -> str:
    asked = os.environ.get("WANDB_MODE", "").lower().replace("dryrun", "offline")
    return asked if settings.mode == "auto" and asked in ("offline", "disabled") else settings.mode


def _patience() -> dict[str, float]:
    seconds = dict(_PATIENCE_SECONDS)
    for name in seconds:
        with suppress(KeyError, ValueError):
            seconds[name] = float(os.environ[name])
    return seconds


def _is_recent(moment: float | None) -> bool:
    return moment is not None and time.monotonic() - moment < _SECONDS_BEFORE_TRYING_AGAIN


class _Worker:
    def __init__(self) -> None:
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("WANDB_") or _PASSED_ON.fullmatch(name)
        }
        environment |= {name: str(seconds) for name, seconds in _patience().items()}
        environment |= {
            "PYTHONPATH": os.pathsep.join(sys.path),
            "OMP_NUM_THREADS": "1",
            "WANDB_CACHE_DIR": str(cache_dir() / "wandb"),
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_SILENT": "true",
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "lmact.tracking.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if os.environ.get("LMACT_DEBUG") else subprocess.DEVNULL,
            env=environment,
            start_new_session=True,
        )
        self._results: queue.Queue[SyncResult] = queue.Queue()
        self.ended_at: float | None = None
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, message: dict[str, Any]) -> None:
        assert self._process.stdin
        # A worker that has died has left a result that says so.
        with suppress(OSError):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def result(self, episodes: int) -> SyncResult:
        seconds = sum(_patience().values()) + _SECONDS_FOR_LOCAL_WORK
        seconds += episodes * _SECONDS_PER_EPISODE
        try:
            return self._results.get(timeout=seconds)
        except queue.Empty:
            return SyncResult(error=f"no answer in {seconds:.0f} s")

    def end(self, seconds: float) -> None:
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        self._process.kill()
        self._process.wait()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                # A user's sitecustomize may print before the worker takes over its output.
                if not line.startswith(b'{"'):
                    continue
                message = json.loads(line)
                if "log" in message:
                    _log.log(message["level"], "%s", redact(message["log"]))
                else:
                    self._results.put(SyncResult(**message))
        self.ended_at = time.monotonic()
        self._results.put(SyncResult(error="its process ended"))


class _WorkerPool:
    """What the runs of one launch share, so that each does not pay for a start or a time-out."""

    def __init__(self) -> None:
        self.idle: list[_Worker] = []
        # When each mode last failed.
        self.failures: dict[str, float] = {}

    def take(self) -> _Worker:
        return self.idle.pop() if self.idle else _Worker()

    def working_mode(self, wanted: str) -> str | None:
        modes = (wanted, "offline")
        return next((mode for mode in modes if not _is_recent(self.failures.get(mode))), None)


_pool = _WorkerPool()


def stop_workers() -> None:
    """Ends a launch's use of W&B. The next launch sees the environment and the login afresh."""
    _pool.failures.clear()
    while _pool.idle:
        _pool.idle.pop().end(5.0)


class WandbSync:
    """Brings one W&B run up to date with a folder. It never raises: a failure is a warning.

    An online run gets the folder's episodes as they are stored, from now until `finish`.
    """

    def __init__(self, kind: str, folder: Path, settings: WandbSettings) -> None:
        self._request = {"kind": kind, "folder": str(folder)}
        self._settings = asdict(settings)
        self._mode = _pool.working_mode(_mode(settings))
        self._worker: _Worker | None = None
        if self._mode:
            with suppress(OSError):
                self._worker = self._begin(self._mode)

    def finish(self, content: Any) -> SyncResult:
        if not (mode := self._mode):
            return SyncResult(error="it failed a moment ago")
        result = self._attempt(mode, content, self._worker)
        # A failure at the start of a long run says little about now.
        if self._worker and self._worker.ended_at and not _is_recent(self._worker.ended_at):
            result = self._attempt(mode, content)
        if not (error := result.error):
            return result
        _pool.failures[mode] = time.monotonic()
        kept = mode != "offline" and not self._attempt("offline", content).error
        if not kept:
            _pool.failures["offline"] = time.monotonic()
        _log.warning(
            "W&B failed (%s)%s. The results are safe, and `lmact wandb DIR` sends them later.",
            redact(error).rstrip("."),
            ", so it logs offline" * kept,
        )
        return result

    def _begin(self, mode: str) -> _Worker:
        worker = _pool.take()
        worker.send({**self._request, "settings": {**self._settings, "mode": mode}})
        return worker

    def _attempt(self, mode: str, content: Any, worker: _Worker | None = None) -> SyncResult:
        result = SyncResult(error="interrupted")
        try:
            worker = worker or self._begin(mode)
            worker.send({"content": content})
            result = worker.result(len(content["scores"]) if "scores" in content else 0)
        except OSError as error:
            result = SyncResult(error=str(error))
        finally:
            if worker and result.error:
                worker.end(0.0)
            elif worker:
                _pool.idle.append(worker)
        return result
