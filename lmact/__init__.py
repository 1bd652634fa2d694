"""The LMAct benchmark: can a language model learn to act from expert episodes in its context?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lmact.system import VERSION as __version__  # noqa: F401

if TYPE_CHECKING:
    from lmact.core import Image, Reply, Request, Step
    from lmact.errors import LmactError
    from lmact.launch.api import evaluate, make_env, sweep
    from lmact.launch.conformance import check_task
    from lmact.policies.base import Briefing, Decision, Policy, SimplePolicy, Turn
    from lmact.policies.method import Method
    from lmact.results.loading import load_results
    from lmact.results.schema import Summary
    from lmact.tasks.actions import BoxActions, ListedActions
    from lmact.tasks.base import Task
    from lmact.tasks.env import TaskEnv

__all__ = [
    "BoxActions",
    "Briefing",
    "Decision",
    "Image",
    "ListedActions",
    "LmactError",
    "Method",
    "Policy",
    "Reply",
    "Request",
    "SimplePolicy",
    "Step",
    "Summary",
    "Task",
    "TaskEnv",
    "Turn",
    "check_task",
    "evaluate",
    "load_results",
    "make_env",
    "sweep",
]

# Each is imported when it is first used, so that `lmact --help` answers at once.
_HOMES = {
    "core": ("Image", "Reply", "Request", "Step"),
    "errors": ("LmactError",),
    "launch.api": ("evaluate", "make_env", "sweep"),
    "launch.conformance": ("check_task",),
    "results.loading": ("load_results",),
    "results.schema": ("Summary",),
    "policies.base": ("Briefing", "Decision", "Policy", "SimplePolicy", "Turn"),
    "policies.method": ("Method",),
    "tasks.actions": ("BoxActions", "ListedActions"),
    "tasks.base": ("Task",),
    "tasks.env": ("TaskEnv",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"lmact.{module}"), name)
    raise AttributeError(f"module 'lmact' has no attribute {name!r}")
