"""The job of `lmact train`: from teachers' episodes to an adapter in a folder."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from annotated_types import Ge, Gt, Le

from lmact.core import digest
from lmact.errors import LmactError, redact_tree
from lmact.models.local import LocalModel
from lmact.results.training import Progress, Training, read_progress, write_met, write_progress
from lmact.run.finetuning import answer_tokens
from lmact.run.seen import Meeting
from lmact.run.stopping import Stop
from lmact.run.teachers import Label, TaughtSetting
from lmact.system import TRAINING_PROGRESS
from lmact.tracking.sync import WandbSync, is_enabled

if TYPE_CHECKING:
    from lmact.training.examples import Example

# Raised when the same settings would train otherwise.
_VERSION = 1
# So many episodes in a row without a legal move end the search for one.
_MOST_EMPTY_EPISODES = 100
_WARM_UP_STEPS = 10
_UNLIMITED = 2**48

# What is being done, how much of it is done, how much there is, and a note.
Show = Callable[[str, int, int, str], None]


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """The `train.*` settings."""

    # The teacher plays until its episodes hold this many tokens, where what a prompt shares with
    # the one before is counted once.
    tokens: Annotated[int, Ge(1)] = 170_000
    # A step of training takes whole sequences until it has this many tokens.
    batch_tokens: Annotated[int, Ge(1)] = 256
    # How many passes training makes over the teacher's episodes.
    epochs: Annotated[int, Ge(1), Le(10_000)] = 1
    # The rank of the LoRA adapter, whose alpha is twice its rank.
    rank: Annotated[int, Ge(1), Le(1024)] = 16
    # Muon's highest learning rate, which is reached after 10 steps and falls to zero over the last
    # 40% of them.
    learning_rate: Annotated[float, Gt(0), Le(1)] = 2e-3


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    settings: tuple[TaughtSetting, ...]
    train: TrainSettings
    out: Path

    @property
    def model(self) -> LocalModel:
        method = self.settings[0].spec.method
        assert method and isinstance(method.model, LocalModel)
        return method.model

    def check(self) -> None:
        """Raises `LmactError` for what would fail at the start. It loads no weights."""
        self.model.check()
        for setting in self.settings:
            next(_examples(setting, self.model), None)
        if self.out.exists() and not self.out.is_dir():
            raise LmactError(f"--out {self.out} is a file. Name a folder.")
        is_ours = (self.out / TRAINING_PROGRESS).exists()
        if not is_ours and any(not each.name.startswith(".") for each in self.out.glob("*")):
            raise LmactError(f"{self.out} holds other files. Name a new or empty folder in --out.")


def run_training(job: TrainingJob, stop: Stop, show: Show) -> Training:
    """Trains what is left to train. Raises `Stopped` once a checkpoint is written."""
    from lmact.training.adapters import locked, trained_adapter
    from lmact.training.examples import batches_by_tokens
    from lmact.training.lora import Recipe

    model, train, first = job.model, job.train, job.settings[0].spec
    meetings = [Meeting(setting.spec) for setting in job.settings]
    sequences, tokens, episodes = _gather(job, meetings, stop, show)
    batches = batches_by_tokens(sequences, train.batch_tokens, train.epochs, first.seed)
    recipe = Recipe(
        version=_VERSION,
        rank=train.rank,
        learning_rate=train.learning_rate,
        epochs=train.epochs,
        seed=first.seed,
        optimizer="muon",
        warm_up=_WARM_UP_STEPS,
    )
    name = digest([model.load().version, asdict(recipe), list(map(digest, batches))])[:12]
    taught = [_described(*each) for each in zip(job.settings, episodes, strict=True)]
    config = {"model": model.id, "seed": first.seed, "train": asdict(train), "taught": taught}
    progress = Progress(
        adapter=name, config=config, wandb=asdict(first.wandb), steps=len(batches), losses=[]
    )
    with locked(job.out, stop.check):
        if (stored := read_progress(job.out)) and stored["adapter"] != name:
            raise LmactError(
                f"{job.out} holds a training with other settings, data or weights, and is kept. "
                "Name another folder in --out, or delete that one."
            )
        progress["losses"] = stored["losses"] if stored else []
        write_progress(job.out, progress)
        write_met(job.out, [each.met() for each in meetings])
        sync = WandbSync("training", job.out, first.wandb) if is_enabled(first.wandb) else None
        training = None
        try:
            training = trained_adapter(
                job.out,
                model,
                batches,
                recipe,
                {
                    "adapter": name,
                    "examples": sum(map(len, sequences)),
                    "tokens": tokens * train.epochs,
                    "base": model.base_version,
                    "taught": taught,
                },
                stop.check,
                lambda done, total, loss: show("training", done, total, f"loss {loss:.3f}"),
                lambda losses: write_progress(job.out, {**progress, "losses": losses}),
            )
        finally:
            if sync:
                sync.finish({"training": training})
    return training


def _gather(
    job: TrainingJob, meetings: Sequence[Meeting], stop: Stop, show: Show
) -> tuple[list[list["Example"]], int, list[int]]:
    """The sequences, their tokens, and each setting's episodes. The settings share the tokens."""
    from lmact.training.examples import distinct_tokens, split_into_sequences

    sequences, tokens, episodes = [], [0] * len(meetings), [0] * len(meetings)
    sources = {index: _examples(each, job.model) for index, each in enumerate(job.settings)}
    while sources and (sum(tokens) < job.train.tokens or not all(tokens[i] for i in sources)):
        stop.check()
        index = min(sources, key=tokens.__getitem__)
        if (episode := next(sources[index], None)) is None:
            del sources[index]
            continue
        number, examples = episode
        meetings[index].add(number)
        meetings[index].add_demonstrations(number)
        episodes[index] += 1
        for sequence in split_into_sequences(examples):
            if job.settings[index].demonstrates and job.model.needs_transcript:
                sequence[0] = _with_shown_actions(sequence[0], job.settings[index], job.model)
            sequences.append(sequence)
            tokens[index] += distinct_tokens(sequence)
        show("playing the teacher", min(sum(tokens), job.train.tokens), job.train.tokens, "tokens")
    if not sequences:
        raise LmactError("The teacher has played no legal move, so there is nothing to learn.")
    return sequences, sum(tokens), episodes


def _examples(setting: TaughtSetting, model: LocalModel) -> Iterator[tuple[int, list["Example"]]]:
    """Each episode's number and examples."""
    most = setting.spec.episodes if "episodes" in setting.spec.given else _UNLIMITED
    empty = 0
    for number, labels in setting.episodes(most):
        empty = 0 if labels else empty + 1
        if labels:
            yield number, [_example(label, model) for label in labels]
        elif empty == _MOST_EMPTY_EPISODES:
            raise LmactError(f"teacher={setting.teacher.name} plays no legal move to learn from.")


def _example(label: Label, model: LocalModel) -> "Example":
    from lmact.training.examples import Example, token_chances

    prompt = label.prompt
    if reason := model.why_too_large(model.measure(prompt)):
        raise LmactError(f"In training, {reason}. Lower shots, trials or method.history.")
    answer = answer_tokens(model, prompt, label.action)
    others = [(answer_tokens(model, prompt, each), p) for each, p in label.chances.items() if p]
    return Example(model.encode(prompt), answer, token_chances(answer, others))


def _with_shown_actions(example: "Example", setting: TaughtSetting, model: LocalModel) -> "Example":
    """The actions that a transcript shows are read anyway, so they are learned at no cost."""
    cue = str(setting.spec.prompt.wording["action"]).partition("{action}")[0]
    return example._replace(shown=model.lines_after(example.prompt, cue))


def _described(setting: TaughtSetting, episodes: int) -> dict[str, Any]:
    spec = setting.spec
    identity = {k: v for k, v in spec.identity.items() if k not in ("model", "pool", "wording")}
    own = {"split": spec.split, "teacher": setting.teacher.name, "episodes": episodes}
    described: dict[str, Any] = redact_tree(identity | own)
    return described
