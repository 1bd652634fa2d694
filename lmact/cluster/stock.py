"""Runs jobs through a launcher that knows nothing of lmact, such as joblib's or submitit's."""

import os
import sys
import threading
from collections.abc import Callable, Sequence

from hydra.core.utils import JobReturn, env_override
from omegaconf import DictConfig

from lmact.cluster import parallel
from lmact.jobs import Job
from lmact.results.schema import Summary
from lmact.run.runner import describe_failure
from lmact.run.stopping import Stop


def run_with_stock_launcher(
    launch: Callable[[], Sequence[JobReturn]],
    jobs: dict[int, Job],
    handover: parallel.Handover,
    stop: Stop,
) -> dict[int, Summary]:
    """Shares out the rate limits, and passes a stop on to the jobs while `launch` blocks."""
    at_once = _jobs_at_once(handover.config.hydra.launcher, len(jobs))
    remote = handover.write(jobs, at_once)
    over = threading.Event()

    def relay() -> None:
        while not over.wait(0.1):
            parallel.relay_stop(remote, stop)
            parallel.relay_warnings(remote)

    threading.Thread(target=relay, daemon=True).start()
    reason = "its launcher returned no result"
    try:
        # A user's callbacks are unpickled before any code of ours could extend the path.
        with env_override({"PYTHONPATH": os.pathsep.join(sys.path)}):
            launch()
    except Exception as error:
        reason = (
            f"its launcher failed: {' '.join(describe_failure(error, handover.folder).split())}"
        )
    finally:
        over.set()
    warned: set[str] = set()
    for each in remote:
        each.ended = reason
    return {each.files.number: parallel.collect(each, warned) for each in remote}


def release_workers() -> None:
    """joblib would reuse its processes for the next launch, with this one's environment."""
    if "hydra_plugins.hydra_joblib_launcher._core" in sys.modules:
        from joblib.externals.loky import get_reusable_executor

        get_reusable_executor(reuse=True).shutdown()


def _jobs_at_once(launcher: DictConfig, jobs: int) -> int:
    """A launcher with no limit that we know of is taken to start all jobs together."""
    if "joblib" in launcher["_target_"]:
        import joblib

        return int(joblib.effective_n_jobs(launcher.get("n_jobs")))
    return int(launcher.get("array_parallelism") or jobs)
