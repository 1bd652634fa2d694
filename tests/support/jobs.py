"""Specs and jobs without a launch around them."""

from lmact.config.arguments import parse_arguments
from lmact.config.grid import expand
from lmact.config.presets import Presets
from lmact.launch.preparing import make_job, prepared
from lmact.launch.sizing import sized


def specs(*overrides):
    return expand(Presets(parse_arguments(" ".join(overrides).split())))


def sized_jobs(*overrides):
    return [sized(make_job(spec), {}, every=False) for spec in specs(*overrides)]


def planned(*overrides, to_run=False):
    with prepared(specs(*overrides), to_run=to_run) as sweep:
        return sweep.jobs
