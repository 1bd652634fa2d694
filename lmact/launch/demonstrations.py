"""Finds out, before anything is spent, whether a run can show its demonstrations and padding."""

from dataclasses import replace

from lmact.demos.sampling import without_padding
from lmact.errors import ImpossibleSetting, LmactError
from lmact.models.base import Size
from lmact.prompts.padding import other_task
from lmact.run.dry_run import DryRun
from lmact.run.spec import RunSpec


def check_padding(spec: RunSpec) -> None:
    """Raises `ImpossibleSetting` for padding that has no meaning here, or no chance to fit."""
    demos, task = spec.demos, spec.task
    if not demos.is_padded:
        return
    if not spec.policy.shows_padding:
        raise ImpossibleSetting(
            "padding needs a language model with all the demonstrations in its prompt, as "
            "method=in_context has"
        )
    if demos.filler_at == "between" and spec.shots < 2:
        raise ImpossibleSetting("demos.filler_at=between needs at least 2 shots")
    if demos.filler_kind == "repeat" and not spec.shots:
        raise ImpossibleSetting("demos.filler_kind=repeat needs a demonstration to repeat")
    if demos.filler_kind == "other_rule" and not (task.has_hidden_rule and len(spec.pool)):
        raise ImpossibleSetting(f"task={task.name} has no episodes under another hidden rule")
    if demos.filler_kind == "other_task":
        other_task(task)
    if too_large := spec.padded_model.why_too_large(Size(tokens=demos.filler, images=0, bytes=0)):
        raise ImpossibleSetting(f"demos.filler={demos.filler} cannot fit: {too_large}")
    if many := demos.pad_to_shots:
        if many <= spec.shots:
            raise ImpossibleSetting(f"demos.pad_to_shots={many} is no more than shots={spec.shots}")
        unpadded = replace(spec, demos=without_padding(demos), shots=many)
        unpadded.sampler.check(many)
        dry_run = DryRun(unpadded)
        if (too_many := dry_run.first_too_large(many)) is not None:
            raise ImpossibleSetting(
                f"demos.pad_to_shots={many} cannot fit: at shots={too_many}, "
                f"{dry_run.fit(too_many).too_large}"
            )


def check_borrowed(spec: RunSpec) -> None:
    """Raises `ImpossibleSetting` unless the policy can use demonstrations from elsewhere."""
    policy, task, demos = spec.policy, spec.task, spec.demos
    if not (spec.shots or spec.most_shots):
        return
    if spec.pool.meets_evaluation and (policy.one_draw or spec.split == "train"):
        remedy = "Use the task's own" if demos.task else "Use a run that was played on split=train"
        raise ImpossibleSetting(
            "training could learn the evaluation's starts from these demonstrations. " + remedy
        )
    if not demos.look_different:
        return
    if spec.replay:
        raise ImpossibleSetting("the replay control shows the very episode that is played")
    if demos.modality:
        policy.check_setting(task, spec.demonstration_modality, spec.prompt)
    if policy.compares_observations and (demos.modality or not _has_same_features(spec)):
        raise ImpossibleSetting(
            "this policy or method sets demonstrated observations beside its own, and "
            f"{'demos.modality' if demos.modality else 'demos.task'} gives them another form"
        )


def _has_same_features(spec: RunSpec) -> bool:
    shown = spec.demonstration(0, 0).steps[0].observation
    own, _ = next(spec.task.longest_episode(spec.modality, 1))
    try:
        shapes = {
            spec.task.features(each, spec.modality).shape for each in (shown, own.observation)
        }
    except (LmactError, ValueError):
        return False
    # A picture of another size would be cut into the wrong cells.
    return len(shapes) == 1 and len({getattr(e, "width", 0) for e in (shown, own.observation)}) == 1
