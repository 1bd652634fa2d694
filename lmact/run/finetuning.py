"""A fine-tuned run's training examples, and the adapter that it is played with."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from lmact.core import Prompt, digest
from lmact.errors import ImpossibleSetting, LmactError
from lmact.models.local import LocalModel
from lmact.policies.base import Decision
from lmact.policies.method import AGENT
from lmact.results.folder import RunFolder
from lmact.results.training import read_training, write_training
from lmact.run.episode_env import RecordedEnv, renamed
from lmact.run.rollout import Rollout, with_prepared_policy
from lmact.run.seen import seen_in_training
from lmact.run.spec import RunSpec
from lmact.run.stopping import Stop
from lmact.tasks.actions import ListedActions

SHARED_STARTS = (
    "this demos.path also supplies the episodes' starts, so a model trained on one draw would be "
    "tested on starts that it was trained on"
)


def training_examples(spec: RunSpec) -> Iterator[tuple[Prompt, str]]:
    """The prompt and the action at each step of the run's one draw of demonstrations."""
    tuning, prompts = spec.policy.fine_tuning, spec.prompt_builder()
    assert tuning
    shown = spec.demonstrations(0)
    drawn, names = spec.sampler.draw(0, spec.shots), spec.sampler.action_names(0)
    # A demonstration is learned with its true rewards.
    true = replace(spec, prompt=replace(spec.prompt, shuffle_rewards=False))
    for index, demonstration in zip(drawn, shown, strict=True):
        # Finding them takes a second replay, which only a prompt that lists them needs.
        legal = spec.pool.legal_actions(index) if spec.prompt.legal_actions else None
        steps = [
            (step, renamed(legal[position], names) if legal else ListedActions())
            for position, step in enumerate(demonstration.steps)
        ]
        rollout = Rollout(true, 0, RecordedEnv([steps].__getitem__, {}), prompts)
        # Its own steps among the examples in the prompt would give each answer away.
        others = [each for each in shown if each.id != demonstration.id]
        briefing = rollout.briefing(demonstrations=others)
        for step in demonstration.steps:
            yield tuning.request(briefing, rollout.turn()).prompt, step.action
            rollout.play(Decision(action=step.action))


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
        if model.adapter:
            raise ImpossibleSetting(
                "fine-tuning begins with a new adapter; leave out model.adapter"
            )
        if spec.pool.evaluation_starts():
            raise ImpossibleSetting(f"{SHARED_STARTS}; use the task's own demonstrations")
        answer_tokens(model, *next(training_examples(replace(spec, shots=1))))


def training_tokens(spec: RunSpec) -> int:
    """An estimate that loads no weights. It is zero for a run that trains nothing."""
    if (model := _model_to_train(spec)) is None:
        return 0
    assert spec.policy.fine_tuning
    return spec.policy.fine_tuning.epochs * sum(
        model.measure(prompt).tokens + len(answer_tokens(model, prompt, action))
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
    """The run with its policy prepared, and trained if it asks. Raises `Stopped` at a checkpoint.

    `played_with` holds the model versions in the run's journals.
    """
    _note_adapter(spec, folder)
    train = partial(_fine_tuned, spec, folder, output_dir, played_with, stop, progress)
    return with_prepared_policy(spec, train)


def _note_adapter(spec: RunSpec, folder: RunFolder) -> None:
    """Keeps the record of an adapter of `lmact train` with the run, and what of the run it saw."""
    model = spec.policy.models().get(AGENT)
    if isinstance(model, LocalModel) and model.adapter:
        adapter = Path(model.adapter)
        if (training := read_training(adapter)) and (seen := seen_in_training(spec, adapter)):
            write_training(folder.path, {**training, "seen": seen})


def _fine_tuned(
    spec: RunSpec,
    folder: RunFolder,
    output_dir: Path,
    played_with: Collection[str],
    stop: Stop,
    progress: Callable[[int, int, float], None],
) -> LocalModel | None:
    if (model := _model_to_train(spec)) is None:
        return None
    from lmact.training.adapters import locked, trained_adapter
    from lmact.training.examples import Example, batches_by_count
    from lmact.training.lora import Recipe

    tuning, examples = spec.policy.fine_tuning, []
    assert tuning
    for prompt, action in training_examples(spec):
        stop.check()
        if reason := model.why_too_large(model.measure(prompt)):
            raise LmactError(f"In training, {reason}. Lower method.history or method.examples.")
        examples.append(Example(model.encode(prompt), answer_tokens(model, prompt, action)))
    sizes = [len(each.steps) for each in spec.demonstrations(0)]
    rest = iter(examples)
    groups = [list(islice(rest, n)) for n in (sizes if tuning.whole_episodes else [1] * sum(sizes))]
    settings: dict[str, Any] = {
        "version": tuning.version,
        "rank": tuning.rank,
        "learning_rate": tuning.learning_rate,
        "epochs": tuning.epochs,
        "seed": spec.seed,
    }
    texts = [digest([each.prompt, each.answer]) for each in examples]
    name = digest([model.load().version, settings, texts])[:12]
    adapter = output_dir.absolute() / "adapters" / name
    known = {
        "adapter": name,
        "examples": len(examples),
        "tokens": tuning.epochs * sum(len(each.prompt) + len(each.answer) for each in examples),
    }
    batches = batches_by_count(groups, tuning.epochs, spec.seed)
    with locked(adapter, stop.check):
        training = trained_adapter(
            adapter, model, batches, Recipe(**settings), known, stop.check, progress
        )
    if others := sorted(each for each in played_with if f"+{training['weights']}/" not in each):
        raise LmactError(
            f"{folder.path} was played with another adapter ({others[0]}) than the one now in "
            f"{adapter}. The journals are kept: restore that adapter, or start afresh with a "
            "new tag"
        )
    write_training(folder.path, training)
    return replace(model, adapter=adapter)


def _model_to_train(spec: RunSpec) -> LocalModel | None:
    model = tuning.model if spec.shots and (tuning := spec.policy.fine_tuning) else None
    return model if isinstance(model, LocalModel) else None


def answer_tokens(model: LocalModel, prompt: Prompt, action: str) -> list[int]:
    if (tokens := model.encode_reply(prompt, action)) is None:
        raise ImpossibleSetting(
            f"{model.id} begins each reply with thinking, and the demonstrations hold none to "
            "train on; turn it off in model.chat_template_kwargs, or set model.transcript=true"
        )
    return tokens
