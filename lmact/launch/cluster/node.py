"""What a job's own process does. It imports little until it is ready for signals."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from lmact.errors import redact
from lmact.files import write_atomically
from lmact.launch.cluster.ticket import ABANDON, Ticket
from lmact.run.stopping import Stop

_log = logging.getLogger("lmact")
_POLL_SECONDS = 0.25


class _JobLog(logging.Handler):
    """Writes the job's log, and keeps its warnings for the launching terminal."""

    def __init__(self) -> None:
        super().__init__()
        self.warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        text = redact(self.format(record))
        if record.levelno >= logging.WARNING:
            self.warnings.append(text)
        with suppress(OSError):
            sys.stderr.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n")


def _run(ticket: Ticket, stop: Stop) -> None:
    log = _JobLog()
    _log.addHandler(log)
    _log.propagate = False
    _log.setLevel(logging.DEBUG if os.environ.get("LMACT_DEBUG") else logging.INFO)
    ticket.result_path.unlink(missing_ok=True)
    _obey(ticket, stop)
    threading.Thread(target=_keep_obeying, args=(ticket, stop), daemon=True).start()
    # A user's own classes lie where the launching process found them.
    sys.path += [
        each for each in json.loads(ticket.search_path.read_bytes()) if each not in sys.path
    ]

    from lmact.launch.cluster.packing import unpack
    from lmact.launch.jobs import run_job
    from lmact.run.runner import describe_failure
    from lmact.tracking.courier import dismiss_couriers

    result: dict[str, Any]
    try:
        summary = run_job(unpack(ticket.job_path.read_bytes()), stop)
        result = {"summary": summary, "reason": summary["reason"]}
    except Exception as error:
        result = {"summary": None, "reason": describe_failure(error, ticket.launch)}
    _log.info("%s", f"Incomplete: {result['reason']}" if result["reason"] else "Complete.")
    write_atomically(ticket.result_path, json.dumps({**result, "warnings": log.warnings}))
    dismiss_couriers()


def _obey(ticket: Ticket, stop: Stop) -> None:
    if order := ticket.order():
        stop.request(order)
    if order == ABANDON:
        stop.abandon()


def _keep_obeying(ticket: Ticket, stop: Stop) -> None:
    said = None
    while True:
        time.sleep(_POLL_SECONDS)
        _obey(ticket, stop)
        if stop.reason and not said:
            _log.info("Stopping once the replies in flight are stored: %s.", said := stop.reason)


class _Requeuer:
    """Puts the job back in the queue when SLURM takes its node away, and only then."""

    def __init__(self, ticket: Ticket, stop: Stop, warning_seconds: int, most: int) -> None:
        self._ticket, self._stop = ticket, stop
        self._allowed = int(os.environ.get("SLURM_RESTART_COUNT", "0")) < most
        self._warned = self._terminated = False
        self._once = threading.Lock()
        # Slow replies must not keep the job until its time is up, when it is too late.
        self._deadline = threading.Timer(0.75 * warning_seconds, self.requeue_if_due)
        self._deadline.daemon = True
        signal.signal(signal.SIGUSR2, self._on_warning)
        signal.signal(signal.SIGTERM, self._on_termination)

    def _on_warning(self, *_: object) -> None:
        beyond = "" if self._allowed else " more than hydra.launcher.max_num_timeout times"
        self._stop.request(f"its SLURM job ran out of time or was pre-empted{beyond}")
        if not self._warned:
            self._warned = True
            self._deadline.start()

    def _on_termination(self, *_: object) -> None:
        self._stop.request("its SLURM job was cancelled or pre-empted")
        self._terminated = True

    def requeue_if_due(self) -> None:
        if not (self._allowed and (self._warned or self._terminated)) or self._ticket.order():
            return
        if (result := self._ticket.result()) and not result["reason"]:
            return
        with self._once:
            if not self._allowed:
                return
            self._allowed = False
            try:
                self._requeue()
            except (OSError, subprocess.SubprocessError) as error:
                _log.warning("Cannot requeue the job: %s", getattr(error, "stderr", error))

    def _requeue(self) -> None:
        import submitit

        def scontrol(*words: str) -> str:
            command = ["scontrol", *words, submitit.JobEnvironment().job_id]
            done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
            return done.stdout

        facts = scontrol("show", "job").split()
        pre_empted = any(f.startswith("PreemptTime=") and not f.endswith("None") for f in facts)
        # A job that no longer runs was cancelled, or SLURM is requeuing it itself.
        if "JobState=RUNNING" in facts and (self._warned or pre_empted):
            _log.info("Going back into the queue, to continue at the same step.")
            scontrol("requeue")


def run_on_slurm(ticket: Ticket, warning_seconds: int, most_requeues: int) -> None:
    """Its handlers replace submitit's, which would exit with paid requests still in flight."""
    requeuer = _Requeuer(ticket, stop := Stop(), warning_seconds, most_requeues)
    try:
        _run(ticket, stop)
    finally:
        requeuer.requeue_if_due()


def _run_locally(ticket: Ticket) -> None:
    stop = Stop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.request("terminated"))

    def stop_with_the_launcher() -> None:
        os.read(0, 1)
        stop.request("its launcher was killed")

    threading.Thread(target=stop_with_the_launcher, daemon=True).start()
    _run(ticket, stop)


if __name__ == "__main__":
    _run_locally(Ticket(Path(sys.argv[1]), int(sys.argv[2])))
