"""The LMAct benchmark: can a language model learn to act from expert episodes in its context?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lmact.system import VERSION as __version__  # noqa: F401

if TYPE_CHECKING:
    from lmact.api import evaluate, sweep
    from lmact.checks.policy import check_policy
    from lmact.checks.task import check_task
    from lmact.config.making import make_env, make_method, make_model, make_task
    from lmact.core import (
        Demonstration,
        Image,
        LegalActions,
        Passage,
        Prompt,
        Reply,
        Request,
        Step,
        Trial,
    )
    from lmact.errors import ImpossibleSetting, LmactError
    from lmact.models.base import Model
    from lmact.policies.base import Briefing, Decision, Policy, SimplePolicy, Turn
    from lmact.policies.method import Method
    from lmact.prompts.builder import PromptBuilder
    from lmact.results.loading import load_results
    from lmact.results.schema import Summary
    from lmact.runs import Run
    from lmact.tasks.actions import BoxActions, ListedActions
    from lmact.tasks.base import Task
    from lmact.tasks.env import TaskEnv

__all__ = [
    "BoxActions",
    "Briefing",
    "Decision",
    "Demonstration",
    "Image",
    "ImpossibleSetting",
    "LegalActions",
    "ListedActions",
    "LmactError",
    "Method",
    "Model",
    "Passage",
    "Policy",
    "Prompt",
    "PromptBuilder",
    "Reply",
    "Request",
    "Run",
    "SimplePolicy",
    "Step",
    "Summary",
    "Task",
    "TaskEnv",
    "Trial",
    "Turn",
    "check_policy",
    "check_task",
    "evaluate",
    "load_results",
    "make_env",
    "make_method",
    "make_model",
    "make_task",
    "sweep",
]

# Each is imported when it is first used, so that `lmact --help` answers at once.
_HOMES = {
    "core": (
        "Demonstration",
        "Image",
        "LegalActions",
        "Passage",
        "Prompt",
        "Reply",
        "Request",
        "Step",
        "Trial",
    ),
    "errors": ("ImpossibleSetting", "LmactError"),
    "api": ("evaluate", "sweep"),
    "config.making": ("make_env", "make_method", "make_model", "make_task"),
    "runs": ("Run",),
    "checks.task": ("check_task",),
    "checks.policy": ("check_policy",),
    "models.base": ("Model",),
    "prompts.builder": ("PromptBuilder",),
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
