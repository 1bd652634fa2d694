"""Reads the arguments of `lmact train` and `lmact export demos`, which add `teacher` to a run's."""

import os
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lmact.config.arguments import Arguments, Overrides, Value, is_sweep, read_value
from lmact.config.building import build, build_target
from lmact.config.grid import expand, expand_sources
from lmact.config.keywords import read_call
from lmact.config.placeholders import as_number, as_written
from lmact.config.presets import Presets
from lmact.config.stored_run import stored_spec
from lmact.demos.making import no_progress
from lmact.demos.pool import EmptyPool
from lmact.errors import LmactError, missing_extra
from lmact.models.base import Model
from lmact.models.local import LocalModel
from lmact.policies.base import Policy
from lmact.results.folder import only_run
from lmact.run.spec import RunSpec
from lmact.run.teachers import StoredTeacher, TaughtSetting
from lmact.run.training import TrainingJob, TrainSettings

# What decides the episodes that a stored run has played.
_PLAYED = ("task", "modality", "shots", "trials", "max_steps", "seed", "demos")


def read_job(arguments: Arguments, teacher: object, out: Path) -> TrainingJob:
    """Takes the keys of training out of `arguments`. `teacher` is one given in Python."""
    train = build(TrainSettings, _take_values(arguments, "train"), "train")
    settings = read_settings(arguments, teacher)
    models = [each.spec.method and each.spec.method.model for each in settings]
    if not isinstance(model := models[0], LocalModel):
        raise LmactError(
            "Training needs a local model, such as model=smollm-base. `lmact export demos` writes "
            "the same data for other trainers."
        )
    if len({(repr(m), each.spec.seed) for m, each in zip(models, settings, strict=True)}) > 1:
        raise LmactError("An adapter has one model and one seed. Give each a single value.")
    if model.adapter:
        raise LmactError("Training begins with a new adapter. Leave out model.adapter.")
    if any(each.spec.modality == "image" for each in settings):
        raise LmactError("Training learns from text. `lmact export demos` also writes images.")
    if not find_spec("peft"):
        raise missing_extra("lmact train", "hf")
    return TrainingJob(settings=tuple(settings), train=train, out=out.expanduser().absolute())


def read_settings(arguments: Arguments, teacher: object = None) -> list[TaughtSetting]:
    """One for each run that the arguments make. It takes `teacher` out of them."""
    chosen = _read_teacher(arguments, teacher)
    arguments.overrides.setdefault("split", "train")
    specs = expand(Presets(arguments))
    if any(spec.policy.fine_tuning for spec in specs):
        raise LmactError("method=finetune trains on its own demonstrations. Leave out method.")
    if isinstance(chosen, Path):
        return [_from_stored_run(spec, chosen, arguments) for spec in specs]
    return [TaughtSetting(spec, chosen) for spec in specs]


def _read_teacher(arguments: Arguments, given: object) -> Policy | Path:
    keys = _take(arguments, "teacher")
    text = keys.pop("teacher", None)
    if is_sweep(text):
        raise LmactError("teacher takes one value.")
    if given is None:
        given = as_written(read_value(text)) if text else "expert"
    if isinstance(given, Mapping) and "folder" in given:
        given = Path(given["folder"])
    own = Arguments(config_dirs=arguments.config_dirs)
    is_preset = isinstance(given, str) and given in Presets(own).options("model")
    folder = Path(given).expanduser() if isinstance(given, str | os.PathLike) else None
    if folder and not is_preset and (folder.is_dir() or os.sep in str(given)):
        return folder.absolute()
    asked = read_call((), {"model": given})
    own.overrides = asked.overrides | {f"model{k.removeprefix('teacher')}": keys[k] for k in keys}
    own.axes, own.config_dirs = asked.axes, [*arguments.config_dirs, *asked.config_dirs]
    try:
        source, *others = expand_sources(Presets(own))
        policy: Policy | Model = build_target(source.config["model"], "model", Policy, Model)
    except LmactError as error:
        raise LmactError(f"teacher takes what model takes, or a run's folder. {error}") from None
    if others:
        raise LmactError("teacher and its keys take one value each.")
    if isinstance(policy, Model) or policy.models():
        raise LmactError(
            f"teacher={policy.name} calls a model, so its episodes are played first as a run, "
            f"which keeps every reply. Run the same settings with model={policy.name} split=train, "
            "and give that run's folder as the teacher."
        )
    return policy


def _from_stored_run(asked: RunSpec, path: Path, arguments: Arguments) -> TaughtSetting:
    """The stored run's episodes, as the model, the method and the prompt asked for show them."""
    folder = only_run(path)
    words = [f"--config-dir={each}" for each in arguments.config_dirs]
    with stored_spec(folder, words, no_progress) as stored:
        played: dict[str, Any] = {key: getattr(stored, key) for key in _PLAYED}
    if stored.split != asked.split:
        raise LmactError(
            f"{folder.path} was played on split={stored.split}, and training takes "
            f"split={asked.split}. So that nothing of an evaluation is learned, play the teacher "
            "with split=train."
        )
    for key in _PLAYED:
        is_given = any(each.partition(".")[0] == key for each in asked.given)
        if is_given and getattr(asked, key) != played[key]:
            raise LmactError(f"{folder.path} was played with another {key}. Leave that key out.")
    finished = tuple(n for n in sorted(folder.episodes()) if folder.journal(n).finished)
    if not finished:
        raise LmactError(f"{folder.path} has no finished episode to learn from.")
    spec = replace(asked, **played, replay=stored.replay, most_shots=False, pool=EmptyPool())
    return TaughtSetting(spec, StoredTeacher(folder, finished))


def _take(arguments: Arguments, group: str) -> Overrides:
    keys = [key for key in arguments.overrides if key.partition(".")[0] == group]
    return {key: arguments.overrides.pop(key) for key in keys}


def _take_values(arguments: Arguments, group: str) -> dict[str, object]:
    """The keys of a group, whether they were typed or given in Python."""
    values: dict[str, object] = {}
    for key, text in _take(arguments, group).items():
        if is_sweep(text):
            raise LmactError(f"{key} takes one value.")
        if text is not None:
            values[key] = as_number(read_value(text))
    for axis in [*arguments.axes]:
        for key, value in axis[0].items():
            if key.partition(".")[0] == group and isinstance(value, Value):
                if len(axis) > 1:
                    raise LmactError(f"{key} takes one value.")
                values[key] = value.data
                arguments.axes.remove(axis)
    return {key.removeprefix(f"{group}."): value for key, value in values.items()}
