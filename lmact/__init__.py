"""Measures how language models learn to act from experience. docs/python.md shows how to begin."""

from importlib import import_module
from typing import Any

from lmact.system import VERSION as __version__  # noqa: F401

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
__all__ = sorted(name for names in _HOMES.values() for name in names)


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"lmact.{module}"), name)
    raise AttributeError(f"module 'lmact' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
