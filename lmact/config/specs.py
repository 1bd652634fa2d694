"""Turns one run's config into its typed spec, checking every key."""

import dataclasses
import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from lmact.config.building import build, build_target, setting_names, unknown
from lmact.demos.minari import with_recorded_settings
from lmact.demos.sampling import DemoSettings
from lmact.errors import LmactError
from lmact.models.base import Model
from lmact.policies.base import Policy
from lmact.policies.method import Method
from lmact.prompts.builder import PromptSettings
from lmact.results.labels import flatten
from lmact.run.spec import Options, RunSpec, Source
from lmact.system import CONF
from lmact.tasks.base import Task, canonical_modality

_GROUPS = ("task", "model", "method", "prompt")
# The modalities of the benchmark, of which a task may lack some. Any other name is a mistake.
_MODALITIES = ("ascii", "coords", "dict", "fen", "image", "pgn")


def read_spec(source: Source) -> RunSpec:
    """The run as it was asked for. `launch.preparing.settled` then opens its pool."""
    rest = dict(source.config)
    task_node, model_node, method_node, prompt_node = map(rest.pop, _GROUPS)
    for key in rest:
        if key not in Options.__annotations__:
            raise unknown("key", key, [*Options.__annotations__, *_GROUPS])
    options = build(Options, rest, "")
    task = with_recorded_settings(build_target(task_node, "task", Task), options.demos.path)
    policy = build_target(model_node, "model", Policy, Model)
    prompt = build(PromptSettings, {k: v for k, v in prompt_node.items() if k != "best"}, "prompt")
    modality = canonical_modality(options.modality or next(iter(task.modalities)))
    if modality not in {*_MODALITIES, *task.modalities}:
        raise unknown("modality", str(options.modality), task.modalities)
    if options.output_dir.exists() and not options.output_dir.is_dir():
        raise LmactError(f"output_dir={options.output_dir} is a file. Name a folder.")
    if isinstance(policy, Model):
        policy = build_target(method_node, "method", Method, name=policy.name, model=policy)
    settled: dict[str, Any] = {
        "modality": modality if options.modality else task.resolve_modality(None),
        "demos": _only_differences(options.demos, task, modality),
        "shots": int(options.replay) if options.shots == "max" else options.shots,
        "max_steps": options.max_steps or task.max_steps,
        "output_dir": options.output_dir.absolute(),
    }
    spec = RunSpec(
        **vars(options) | settled,
        task=task,
        policy=policy,
        prompt=prompt,
        most_shots=options.shots == "max" and not options.replay,
        best_prompt=prompt_node.get("best") is True,
        source=source,
    )
    return dataclasses.replace(spec, changed=_labels(spec), given=_given(source))


def _only_differences(demos: DemoSettings, task: Task, modality: str) -> DemoSettings:
    """`demos.task` and `demos.modality`, checked, and without what the episode has itself."""
    other = task
    if demos.task:
        own = {name: getattr(task, name) for name in setting_names(type(task))}
        other = build(type(task), own | demos.task, "demos.task")
    settings = {k: getattr(other, k) for k in demos.task if getattr(other, k) != getattr(task, k)}
    shown = canonical_modality(demos.modality or modality)
    if shown not in {*_MODALITIES, *task.modalities}:
        raise unknown("demos.modality", str(demos.modality), task.modalities)
    is_own = shown == canonical_modality(modality)
    return dataclasses.replace(demos, task=settings, modality=None if is_own else shown)


def _given(source: Source) -> frozenset[str]:
    """The keys that the user set, under the names that they have in an identity."""
    keys = (*source.overrides, *source.changed)
    given = {re.sub(r"(?<=^method\.wording)\..*", "", key) for key in keys}
    if source.config["prompt"].get("wording") != _default_wording():
        given.add("wording")
    return frozenset(given)


@cache
def _default_wording() -> Any:
    return yaml.safe_load((CONF / "prompt" / "wording" / "default.yaml").read_bytes())


def _labels(spec: RunSpec) -> dict[str, Any]:
    """Those of the changed `task.*`, `model.*` and `method.*` keys that can change a result."""
    if not spec.source.changed:
        return {}
    counted = flatten({group: _identity(spec, group) for group in spec.components})
    labels: dict[str, Any] = {}
    for key, value in spec.source.changed.items():
        if _is_unused(spec, key):
            continue
        if f"{key}.content" in counted:
            labels[key] = Path(value).name
        elif key.count(".") > 1 and key.endswith(".name"):
            labels[key.removesuffix(".name")] = value
        elif key in counted or not _is_operational(spec, key):
            labels[key] = counted.get(key, value)
    return labels


def _identity(spec: RunSpec, group: str) -> dict[str, Any]:
    owner = spec.components[group]
    return dict(owner.own_identity() if group == "method" else owner.identity())


def _is_unused(spec: RunSpec, key: str) -> bool:
    """Whether the identity leaves it out though it is set, like a coach that is switched off."""
    group, name, *_ = key.split(".")
    if (owner := spec.components.get(group)) is None:
        return True
    field = owner.__dataclass_fields__.get(name)
    if field is None or callable(field.default_factory):
        return False
    default = field.metadata.get("first_default", field.default)
    return name not in _identity(spec, group) and getattr(owner, name) != default


def _is_operational(spec: RunSpec, key: str) -> bool:
    group, *steps = key.split(".")
    node = spec.components[group]
    for step in steps:
        field = getattr(node, "__dataclass_fields__", {}).get(step)
        if field and field.metadata.get("operational"):
            return True
        node = getattr(node, step, None)
    return False
