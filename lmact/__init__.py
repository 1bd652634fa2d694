"""Measures how language models learn to act from experience. docs/python.md shows how to begin."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lmact.system import VERSION as __version__  # noqa: F401

# For editors and type checkers.
if TYPE_CHECKING:
    from lmact.api import evaluate, sweep
    from lmact.checks.policy import check_policy
    from lmact.checks.task import check_task
    from lmact.config.making import make_env, make_method, make_model, make_task
    from lmact.core import (
        AssistantText,
        Demonstration,
        Image,
        LegalActions,
        Passage,
        Prompt,
        Reply,
        Request,
        Step,
        SystemText,
        Trial,
        Usage,
    )
    from lmact.errors import ImpossibleSetting, LmactError
    from lmact.hydra_app.training import train
    from lmact.models.base import Model, Outage
    from lmact.policies.base import Briefing, Decision, Policy, SimplePolicy, Turn
    from lmact.policies.method import Method
    from lmact.prompt_env import make_prompt_env
    from lmact.prompts.builder import PromptBuilder
    from lmact.results.schema import Summary
    from lmact.runs import Run, load_results, open_run, report
    from lmact.tasks.actions import BoxActions, ListedActions
    from lmact.tasks.base import Task
    from lmact.tasks.env import TaskEnv

# The public names, by module. Each is imported on first use, so that `--help` answers at once.
_HOMES = {
    "api": ("evaluate", "sweep"),
    "checks.policy": ("check_policy",),
    "checks.task": ("check_task",),
    "config.making": ("make_env", "make_method", "make_model", "make_task"),
    "core": (
        *("AssistantText", "Demonstration", "Image", "LegalActions", "Passage", "Prompt"),
        *("Reply", "Request", "Step", "SystemText", "Trial", "Usage"),
    ),
    "errors": ("ImpossibleSetting", "LmactError"),
    "hydra_app.training": ("train",),
    "models.base": ("Model", "Outage"),
    "policies.base": ("Briefing", "Decision", "Policy", "SimplePolicy", "Turn"),
    "policies.method": ("Method",),
    "prompt_env": ("make_prompt_env",),
    "prompts.builder": ("PromptBuilder",),
    "results.schema": ("Summary",),
    "runs": ("Run", "load_results", "open_run", "report"),
    "tasks.actions": ("BoxActions", "ListedActions"),
    "tasks.base": ("Task",),
    "tasks.env": ("TaskEnv",),
}
__all__ = [
    "AssistantText",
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
    "Outage",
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
    "SystemText",
    "Task",
    "TaskEnv",
    "Trial",
    "Turn",
    "Usage",
    "check_policy",
    "check_task",
    "evaluate",
    "load_results",
    "make_env",
    "make_method",
    "make_model",
    "make_prompt_env",
    "make_task",
    "open_run",
    "report",
    "sweep",
    "train",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"lmact.{module}"), name)
    raise AttributeError(f"module 'lmact' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
