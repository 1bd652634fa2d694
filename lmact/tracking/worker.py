"""The process that talks to W&B. Requests and results are JSON lines on its standard streams."""

import json
import logging
import os
import queue
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lmact.tracking.sync import SyncResult, WandbSettings

_SECONDS_BETWEEN_LOOKS = 1.0


class _Channel(logging.Handler):
    """The pipe to the launching process, which also shows what is logged here."""

    def __init__(self) -> None:
        super().__init__()
        # Whatever a library prints must not mix with the results.
        self._out = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
        self.inbox: queue.Queue[dict[str, Any] | None] = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def reply(self, message: dict[str, Any]) -> None:
        with suppress(OSError):
            self._out.write(json.dumps(message) + "\n")
            self._out.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self.reply({"log": record.getMessage(), "level": record.levelno})

    def _listen(self) -> None:
        # Not sys.stdin, whose lock the interpreter wants at exit.
        with suppress(ValueError), os.fdopen(os.dup(0), "rb") as lines:
            for line in lines:
                self.inbox.put(json.loads(line))
        self.inbox.put(None)

    def content(self, meanwhile: Iterator[None]) -> Any:
        """Waits for a request's second half. None if the launching process has gone."""
        while self.inbox.empty():
            next(meanwhile, None)
            with suppress(queue.Empty):
                return (self.inbox.get(timeout=_SECONDS_BETWEEN_LOOKS) or {}).get("content")
        return (self.inbox.get() or {}).get("content")


def _serve(channel: _Channel, request: dict[str, Any]) -> SyncResult | None:
    from lmact.tracking.session import Session
    from lmact.tracking.uploads import UPLOADS

    folder, settings = Path(request["folder"]), WandbSettings(**request["settings"])
    with Session(folder, settings) as session:
        upload = UPLOADS[request["kind"]](session)
        if (content := channel.content(upload.follow())) is None:
            session.abandon()
            return None
        return SyncResult(changed=upload.finish(content))


def main() -> None:
    # A cluster signals every process of a job. This one ends when its requests do.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    channel, logger = _Channel(), logging.getLogger("lmact")
    logger.addHandler(channel)
    logger.setLevel(logging.INFO)
    try:
        while (request := channel.inbox.get()) and (result := _serve(channel, request)):
            channel.reply(asdict(result))
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        channel.reply(asdict(SyncResult(error=" ".join(str(error).split())[:300] or repr(error))))
        # wandb's exit hooks would wait for the very upload that failed.
        os._exit(1)


if __name__ == "__main__":
    main()
