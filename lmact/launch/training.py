"""Opens the tasks and the pools of a training job, for as long as it needs them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from lmact.code import fixed_code
from lmact.demos.making import Progress
from lmact.launch.preparing import playable
from lmact.results.training import Training
from lmact.run.stopping import Stop
from lmact.run.teachers import TaughtSetting
from lmact.run.training import Show, TrainingJob, run_training
from lmact.tracking.sync import stop_workers

_log = logging.getLogger(__name__)


@contextmanager
def opened(settings: Sequence[TaughtSetting], progress: Progress) -> Iterator[list[TaughtSetting]]:
    with fixed_code(), ExitStack() as stack:
        if splits := sorted({each.spec.split for each in settings} - {"train"}):
            _log.warning("With split=%s an evaluation's own episodes are learned.", splits[0])
        specs = [stack.enter_context(playable(each.spec, progress)) for each in settings]
        yield [replace(each, spec=spec) for each, spec in zip(settings, specs, strict=True)]


@contextmanager
def checked(job: TrainingJob, show: Show) -> Iterator[TrainingJob]:
    with opened(job.settings, lambda label, done, total: show(label, done, total, "")) as settings:
        (ready := replace(job, settings=tuple(settings))).check()
        yield ready


def train_here(job: TrainingJob, stop: Stop, show: Show) -> Training:
    """Raises `Stopped` once a checkpoint is written."""
    try:
        with checked(job, show) as ready:
            return run_training(ready, stop, show)
    finally:
        stop_workers()
