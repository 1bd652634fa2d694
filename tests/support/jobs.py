"""Jobs without a launch around them. They share Hydra's work, which is most of a small run's."""

from functools import cache

from lmact.demos.making import no_progress
from lmact.config.arguments import Arguments, parse_arguments
from lmact.launch.preparing import make_job
from lmact.config.grid import expand_sweep
from lmact.config.presets import Presets
from lmact.launch.settings import read_settings
from lmact.launch.sizing import sized
from lmact.run.jobs import run_job
from lmact.run.stopping import Stop
from tests.support.running import quiet


@cache
def _presets():
    return Presets(Arguments())


def configs(*overrides):
    return expand_sweep(_presets(), parse_arguments(" ".join(overrides).split()).overrides)


def sized_jobs(*overrides):
    jobs = (make_job(each, read_settings(each.values), no_progress) for each in configs(*overrides))
    return [sized(job, {}, every=False) for job in jobs]


def run_one(output_dir, *overrides):
    (job,) = sized_jobs(*quiet(output_dir), *overrides)
    return run_job(job, Stop())
