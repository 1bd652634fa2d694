"""`lmact train hydra/launcher=slurm`: one job, which is requeued until its adapter is whole."""

import json
import logging
import pickle
import time
import uuid
from functools import partial

from lmact.cluster.packing import dumps, loads
from lmact.cluster.parallel import Remote, begin_launch, relay_stop
from lmact.cluster.slurm import Slurm, leaving_on_hang_up
from lmact.cluster.slurm_queue import SlurmQueue
from lmact.cluster.worker import JobFiles, following_the_launcher, set_up_process
from lmact.errors import LmactError, redacting_logs
from lmact.launch.training import checked, train_here
from lmact.results.folder import RunFolder
from lmact.results.training import Training, read_progress
from lmact.run.runner import describe_failure
from lmact.run.stopping import Stop, Stopped
from lmact.run.training import Show, TrainingJob
from lmact.system import write_atomically

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.5


def train_on_slurm(job: TrainingJob, slurm: Slurm, stop: Stop, show: Show) -> Training:
    """Submits the job, unless an earlier launch has, and waits. Raises `Stopped` after a stop."""
    slurm.check(job.out)
    folder = RunFolder(job.out)
    queue = SlurmQueue({folder: lambda files: Remote(folder=folder, files=files)})
    if is_earlier := bool(queue.remote_jobs):
        _log.info("Following the job of an earlier launch, which keeps its settings.")
    else:
        with checked(job, show):
            _submit(job, slurm, queue)
    (remote,) = queue.remote_jobs
    with leaving_on_hang_up():
        while not remote.ended:
            relay_stop([remote], stop)
            queue.update(stop)
            _show_progress(job, show)
            time.sleep(_POLL_SECONDS)
    result = remote.files.read_result() or {"training": None, "reason": remote.ended}
    if result["training"] is None:
        stop.check()
        raise LmactError(f"Training did not finish: {result['reason'].rstrip('.')}.")
    if is_earlier and _asked(loads(remote.files.job.read_bytes())) != _asked(job):
        # Only a job can tell whether these settings make that adapter. If so, it trains nothing.
        return train_on_slurm(job, slurm, stop, show)
    training: Training = result["training"]
    return training


def _asked(job: TrainingJob) -> object:
    return job.train, [(each.spec.source.config, each.teacher) for each in job.settings]


def _submit(job: TrainingJob, slurm: Slurm, queue: SlurmQueue[Remote]) -> None:
    launch = job.out / ".launches" / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
    remote = Remote(folder=RunFolder(job.out), files=JobFiles(launch, 0))
    try:
        write_atomically(remote.files.job, dumps(job))
    except (pickle.PicklingError, TypeError) as error:
        raise LmactError(
            f"The task or the teacher cannot be sent to another process ({error}). Keep only "
            "settings in their fields, or leave out hydra/launcher."
        ) from None
    begin_launch(launch)
    logs = str((slurm.submitit_folder or launch / "logs").resolve())
    (slurm_id,) = slurm.submit([remote], logs, work=_work)
    queue.add(remote, slurm_id, logs)
    _log.info(
        "SLURM job %s, with logs in %s. Ctrl-C stops it. Closing this terminal does not: the same "
        "command follows it again.",
        slurm_id,
        logs,
    )


def _show_progress(job: TrainingJob, show: Show) -> None:
    try:
        progress = read_progress(job.out)
    except OSError:
        # On NFS, reading a file while another machine replaces it can fail.
        return
    if progress and (losses := progress["losses"]):
        show("training", len(losses), progress["steps"], f"loss {losses[-1]:.3f}")


def _work(files: JobFiles) -> None:
    """What the job does on its node."""
    set_up_process(files)
    files.result.unlink(missing_ok=True)
    training, reason = None, None
    with redacting_logs(), following_the_launcher(files) as stop:
        try:
            stop.check()
            training = train_here(loads(files.job.read_bytes()), stop, partial(_log_step, {}))
        except Stopped:
            reason = stop.reason
        except Exception as error:
            reason = describe_failure(error, files.launch)
        _log.info("%s", f"Incomplete: {reason}" if reason else "Complete.")
    write_atomically(files.result, json.dumps({"training": training, "reason": reason}))


def _log_step(logged: dict[str, int], label: str, done: int, total: int, note: str) -> None:
    """A job has no progress bar, so its log gets a line at each twentieth of the work."""
    if logged.get(label) != (share := done * 20 // max(total, 1)):
        logged[label] = share
        _log.info("%s: %d/%d %s", label, done, total, note)
