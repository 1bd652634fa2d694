"""A fine-tuned run's training examples, and the adapter that it is played with."""

import random
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from lmact.core import Prompt
from lmact.errors import ImpossibleSetting, LmactError
from lmact.models.local import LocalModel
from lmact.policies.base import Briefing, Turn
from lmact.policies.finetune import Finetune
from lmact.results.folder import RunFolder
from lmact.results.training import write_training
from lmact.run.episode_env import renamed
from lmact.run.spec import RunSpec
from lmact.run.stopping import Stop
from lmact.tasks.actions import ListedActions

SHARED_STARTS = (
    "this demos.path also supplies the episodes' starts, so a model trained on one draw would be "
    "tested on starts that it was trained on"
)


def training_examples(spec: RunSpec) -> Iterator[tuple[Prompt, str]]:
    """The prompt and the action at each step of the run's one draw of demonstrations."""
    method = spec.policy
    assert isinstance(method, Finetune)
    briefing = Briefing(
        task=spec.task,
        modality=spec.modality,
        demonstrations=spec.demonstrations(0),
        prompts=spec.prompt_builder(),
        ask=_never_asked,
        rng=random.Random(0),
    )
    drawn, names = spec.sampler.draw(0, spec.shots), spec.sampler.action_names(0)
    for index, demonstration in zip(drawn, briefing.demonstrations, strict=True):
        # Finding them takes a second replay, which only a prompt that lists them needs.
        legal = spec.pool.legal_actions(index) if spec.prompt.legal_actions else None
        for position, step in enumerate(demonstration.steps):
            turn = Turn(
                observation=step.observation,
                legal_actions=renamed(legal[position], names) if legal else ListedActions(),
                history=demonstration.steps[:position],
                expert_action=step.action.__str__,
            )
            yield method.step_request(briefing, turn).prompt, step.action


def _never_asked(*args: Any, **kwargs: Any) -> NoReturn:
    raise AssertionError("a training example needs no reply")


def check_examples(spec: RunSpec) -> None:
    """Raises `ImpossibleSetting` if the demonstrations cannot answer the run's prompts."""
    if spec.task.has_hidden_rule:
        raise ImpossibleSetting(
            f"each episode of task={spec.task.name} has its own rule, and training takes one draw "
            "of demonstrations for the run"
        )
    if spec.prompt.chain_of_thought:
        raise ImpossibleSetting(
            "the demonstrations hold no reasoning to train on; leave out prompt.chain_of_thought"
        )
    if spec.prompt.legal_actions and spec.pool.legal_actions(0) is None:
        raise ImpossibleSetting(
            "demos.path records no legal actions for training prompts to list; use prompt=plain"
        )
    if spec.replay:
        raise ImpossibleSetting(
            "the replay control takes another demonstration in each episode, and training takes "
            "one draw for the run"
        )


def check_training(spec: RunSpec) -> None:
    """Raises `ImpossibleSetting` for a run that is to be fine-tuned and cannot be."""
    if model := _model_to_train(spec):
        check_examples(spec)
        if spec.pool.evaluation_starts():
            raise ImpossibleSetting(f"{SHARED_STARTS}; use the task's own demonstrations")
        _answer(model, *next(training_examples(replace(spec, shots=1))))


def training_tokens(spec: RunSpec) -> int:
    """An estimate that loads no weights. It is zero for a run that trains nothing."""
    if (model := _model_to_train(spec)) is None:
        return 0
    assert isinstance(spec.policy, Finetune)
    return spec.policy.epochs * sum(
        model.measure(prompt).tokens + len(_answer(model, prompt, action))
        for prompt, action in training_examples(spec)
    )


def trained(
    spec: RunSpec,
    folder: RunFolder,
    output_dir: Path,
    played_with: Collection[str],
    stop: Stop,
    progress: Callable[[int, int, float], None],
) -> RunSpec:
    """The run with its model trained, if it is to be. Raises `Stopped` at a checkpoint.

    `played_with` holds the model versions in the run's journals.
    """
    if (model := _model_to_train(spec)) is None:
        return spec
    from lmact.training.adapters import AdaptedModel, trained_adapter
    from lmact.training.lora import Example, Recipe

    method, examples = spec.policy, []
    assert isinstance(method, Finetune)
    for prompt, action in training_examples(spec):
        stop.check()
        if reason := model.why_too_large(model.measure(prompt)):
            raise LmactError(f"In training, {reason}. Lower method.history or method.examples.")
        examples.append(Example(model.encode(prompt), _answer(model, prompt, action)))
    # Steps that are shown all their history share most of their tokens, so they stay together.
    sizes = [len(each.steps) for each in spec.demonstrations(0)]
    rest = iter(examples)
    groups = [
        list(islice(rest, n)) for n in (sizes if method.history is None else [1] * sum(sizes))
    ]
    recipe = Recipe(
        version=method.training_version,
        rank=method.rank,
        learning_rate=method.learning_rate,
        epochs=method.epochs,
        seed=spec.seed,
    )
    adapter = trained_adapter(
        output_dir.absolute() / "adapters", model, groups, recipe, stop.check, progress
    )
    if others := sorted(each for each in played_with if not adapter.gave(each)):
        raise LmactError(
            f"{folder.path} was played with another adapter ({others[0]}) than the one now in "
            f"{adapter.folder}. The journals are kept: restore that adapter, or start afresh with "
            "a new tag"
        )
    write_training(folder.path, adapter.training)
    adapted = AdaptedModel(**vars(model), adapter=adapter)
    return replace(spec, policy=replace(method, model=adapted))


def _model_to_train(spec: RunSpec) -> LocalModel | None:
    model = spec.policy.model if isinstance(spec.policy, Finetune) and spec.shots else None
    return model if isinstance(model, LocalModel) else None


def _answer(model: LocalModel, prompt: Prompt, action: str) -> list[int]:
    if (tokens := model.encode_reply(prompt, action)) is None:
        raise ImpossibleSetting(
            f"{model.id} begins each reply with thinking, and the demonstrations hold none to "
            "train on; turn it off in model.chat_template_kwargs, or set model.transcript=true"
        )
    return tokens
