"""A job's config as typed, validated settings."""

from dataclasses import dataclass
from typing import Any

from lmact.demos.minari import with_recorded_settings
from lmact.errors import LmactError
from lmact.launch.building import build, build_target, unknown
from lmact.models.base import Model
from lmact.policies.base import Policy
from lmact.policies.method import Method
from lmact.prompts.builder import PromptSettings
from lmact.run.spec import Options
from lmact.tasks.base import Task, canonical_modality

_GROUPS = ("task", "model", "method", "prompt")
# The modalities of the benchmark, of which a task may lack some. Any other name is a mistake.
_MODALITIES = ("ascii", "coords", "dict", "fen", "image", "pgn")


@dataclass(frozen=True, kw_only=True)
class Settings:
    task: Task
    policy: Policy
    prompt: PromptSettings
    # `prompt=best`: the toggles are still to be looked up.
    best_prompt: bool
    options: Options


def read_settings(values: dict[str, Any]) -> Settings:
    rest = dict(values)
    task_node, model_node, method_node, prompt_node = map(rest.pop, _GROUPS)
    prompt_node = dict(prompt_node)
    for key in rest:
        if key not in Options.__annotations__:
            raise unknown("key", key, [*Options.__annotations__, *_GROUPS])
    options = build(Options, rest, "")
    task = with_recorded_settings(build_target(task_node, "task", Task), options.demos.path)
    policy = build_target(model_node, "model", Policy, Model)
    best_prompt = prompt_node.pop("best", False) is True
    prompt = build(PromptSettings, prompt_node, "prompt")
    known = {*_MODALITIES, *task.modalities}
    if options.modality is not None and canonical_modality(options.modality) not in known:
        raise unknown("modality", options.modality, task.modalities)
    if options.output_dir.exists() and not options.output_dir.is_dir():
        raise LmactError(f"output_dir={options.output_dir} is a file. Name a folder.")
    if isinstance(policy, Model):
        policy = build_target(method_node, "method", Method, name=policy.name, model=policy)
    return Settings(
        task=task, policy=policy, prompt=prompt, best_prompt=best_prompt, options=options
    )
