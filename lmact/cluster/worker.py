"""What a job does in a process of its own. It imports little until it is ready for signals."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lmact.errors import redact, redacting_logs
from lmact.results.observer import Observer
from lmact.run.stopping import Stop
from lmact.system import write_atomically

_log = logging.getLogger("lmact")
_POLL_SECONDS = 0.25
ABANDON = "interrupted twice"
# Signals stop the whole process, which under joblib goes on to further jobs.
_process_stop = Stop()
_signals_are_handled = threading.Event()


@dataclass(frozen=True)
class JobFiles:
    """The files in a launch's folder through which the launcher and one of its jobs talk."""

    launch: Path
    number: int

    @property
    def job(self) -> Path:
        return self.launch / "jobs" / f"{self.number}.pkl"

    @property
    def config(self) -> Path:
        return self.job.with_suffix(".yaml")

    @property
    def result(self) -> Path:
        return self.job.with_suffix(".json")

    def stop_reason(self) -> str:
        """Empty until the jobs are to stop. NFS shows new content sooner than a new file."""
        with suppress(OSError, ValueError):
            return (self.launch / "stop").read_text().strip()
        return ""

    def read_result(self) -> dict[str, Any] | None:
        """The job's `summary` (None if it could not start), `reason` and `warnings`."""
        with suppress(OSError, ValueError):
            return dict(json.loads(self.result.read_bytes()))
        return None


class _JobLog(logging.Handler):
    """Keeps a job's warnings for the launching terminal."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.warnings.append(redact(self.format(record)))


class _TrainingLog(Observer):
    """A job has no progress bar, so its log gets a line at each twentieth of the training."""

    def training(self, done: int, total: int, loss: float) -> None:
        if done * 20 // total > (done - 1) * 20 // total:
            _log.info("Training: step %d of %d, loss %.3f.", done, total, loss)


def run_from_files(files: JobFiles) -> dict[str, Any]:
    """Runs the job that the launcher wrote down, and leaves its result for the launcher."""
    requeuer = None
    if not _signals_are_handled.is_set():
        hang_up = [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) is signal.SIG_DFL)
        _stop_on_signals(signal.SIGINT, signal.SIGTERM, signal.SIGUSR2, *hang_up)
        if os.environ.get("SUBMITIT_EXECUTOR") == "slurm":
            requeuer = _stock_requeuer(files)
    _extend_path(files)
    from lmact.cluster.packing import unpack
    from lmact.jobs import run_job
    from lmact.run.runner import describe_failure
    from lmact.tracking.sync import stop_workers

    files.result.unlink(missing_ok=True)
    _log.addHandler(log := _JobLog())
    result: dict[str, Any]
    with redacting_logs(), following_the_launcher(files) as stop:
        try:
            job = None if stop.reason else unpack(files.job.read_bytes())
            summary = run_job(job, stop, [_TrainingLog()]) if job else None
            result = {"summary": summary, "reason": summary["reason"] if summary else stop.reason}
        except Exception as error:
            result = {"summary": None, "reason": describe_failure(error, files.launch)}
        _log.info("%s", f"Incomplete: {result['reason']}" if result["reason"] else "Complete.")
    _log.removeHandler(log)
    write_atomically(files.result, json.dumps({**result, "warnings": log.warnings}))
    stop_workers()
    if requeuer:
        requeuer.requeue_if_due()
    return result["summary"] or {"status": "incomplete", "reason": result["reason"]}


@contextmanager
def following_the_launcher(files: JobFiles) -> Iterator[Stop]:
    """A stop that is requested once the launcher asks for it, or a signal does."""
    stop, over = Stop(parent=_process_stop), threading.Event()

    def obey() -> None:
        if reason := files.stop_reason():
            stop.request(reason)
        if reason == ABANDON:
            stop.abandon()

    def keep_obeying() -> None:
        said = None
        while not over.wait(_POLL_SECONDS):
            obey()
            if stop.reason and not said:
                said = stop.reason
                _log.info("Stopping once the replies in flight are stored: %s.", said)

    obey()
    threading.Thread(target=keep_obeying, daemon=True).start()
    try:
        yield stop
    finally:
        over.set()


def _stop_on_signals(*numbers: int) -> None:
    reasons: dict[int, str] = {signal.SIGINT: "interrupted", signal.SIGUSR2: "it ran out of time"}
    _signals_are_handled.set()
    if threading.current_thread() is threading.main_thread():
        for number in numbers:
            signal.signal(number, lambda n, _: _process_stop.request(reasons.get(n, "terminated")))


def _extend_path(files: JobFiles) -> None:
    """A user's own classes lie where the launching process found them."""
    folders = json.loads((files.launch / "sys-path.json").read_bytes())
    sys.path += [each for each in folders if each not in sys.path]


def set_up_process(files: JobFiles) -> None:
    """Logs to the job's own output, and finds the user's classes."""
    _log.addHandler(handler := logging.StreamHandler())
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    _log.setLevel(logging.DEBUG if os.environ.get("LMACT_DEBUG") else logging.INFO)
    _extend_path(files)


def run_through_hydra(files: JobFiles) -> None:
    """Hydra calls the task function, with the callbacks and `hydra.job.*` settings around it."""
    set_up_process(files)
    from hydra.core.utils import run_job, setup_globals

    from lmact.cluster.packing import loads

    setup_globals()
    context, master, task = loads((files.launch / "hydra.pkl").read_bytes())
    config = context.config_loader.load_sweep_config(master, [f"hydra.job.num={files.number}"])
    config.hydra.job.num = files.number
    config.hydra.job.id = os.environ.get("SLURM_JOB_ID", str(files.number))
    run_job(task, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)


def run_locally(launch: str, number: str) -> None:
    """The whole life of a process of `hydra/launcher=local`."""
    _stop_on_signals(signal.SIGINT, signal.SIGTERM)

    def stop_with_the_launcher() -> None:
        os.read(0, 1)
        _process_stop.request("its launcher was killed")

    threading.Thread(target=stop_with_the_launcher, daemon=True).start()
    run_through_hydra(JobFiles(Path(launch), int(number)))


def run_on_slurm(
    files: JobFiles, work: Callable[[JobFiles], None], warning_seconds: int, most_requeues: int
) -> None:
    """Its handlers replace submitit's, which would exit with paid requests still in flight."""
    _stop_on_signals()
    requeuer = _Requeuer(files, warning_seconds, most_requeues)
    try:
        work(files)
    finally:
        requeuer.requeue_if_due()


def _stock_requeuer(files: JobFiles) -> "_Requeuer":
    from hydra.core.hydra_config import HydraConfig

    launcher = HydraConfig.get().launcher
    return _Requeuer(files, launcher.get("signal_delay_s", 90), launcher.get("max_num_timeout", 0))


class _Requeuer:
    """Puts the job back in the queue when SLURM takes its node away, and only then."""

    def __init__(self, files: JobFiles, warning_seconds: int, most: int) -> None:
        self._files = files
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
        _process_stop.request(f"its SLURM job ran out of time or was pre-empted{beyond}")
        if not self._warned:
            self._warned = True
            self._deadline.start()

    def _on_termination(self, *_: object) -> None:
        _process_stop.request("its SLURM job was cancelled or pre-empted")
        self._terminated = True

    def requeue_if_due(self) -> None:
        if not (self._allowed and (self._warned or self._terminated)) or self._files.stop_reason():
            return
        if (result := self._files.read_result()) and not result["reason"]:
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
