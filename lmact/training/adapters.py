"""The stored adapters. Each is trained once, and named by its data and settings."""

import io
import itertools
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import peft
import safetensors.torch
import torch
from filelock import FileLock, Timeout

from lmact.core import digest
from lmact.errors import LmactError
from lmact.identity import OPERATIONAL, file_digest
from lmact.models.local import LocalModel
from lmact.models.local.checkpoint import quietly
from lmact.models.local.network import Network
from lmact.results.journal import check_format
from lmact.results.training import Training, read_training, write_training
from lmact.system import write_atomically
from lmact.training.lora import Example, Recipe, Trainer, with_adapter

_log = logging.getLogger(__name__)
_WEIGHTS = "adapter_model.safetensors"
_CHECKPOINT = "checkpoint.pt"
_CHECKPOINT_VERSION = 1
_SECONDS_BETWEEN_CHECKPOINTS = 30.0


@dataclass(frozen=True)
class Adapter:
    folder: Path
    rank: int
    training: Training

    def gave(self, model_version: str) -> bool:
        """Whether a reply that names this version came from this adapter."""
        return f"+{self.training['weights']}/" in model_version


@dataclass(frozen=True, kw_only=True)
class AdaptedModel(LocalModel):
    # The method's settings stand for it in a run's identity.
    adapter: Adapter = field(metadata=OPERATIONAL, hash=False)

    def load(self) -> Network:
        model = with_adapter(super().load(), self.adapter.rank)
        weights = safetensors.torch.load((self.adapter.folder / _WEIGHTS).read_bytes())
        peft.set_peft_model_state_dict(model, weights)
        # Every reply names its adapter, so the journals do.
        version = f"{self._chat().checkpoint.version}+{self.adapter.training['weights']}"
        return Network(model.get_base_model(), version)


def trained_adapter(
    root: Path,
    model: LocalModel,
    groups: Sequence[Sequence[Example]],
    recipe: Recipe,
    check: Callable[[], None],
    progress: Callable[[int, int, float], None],
) -> Adapter:
    """The adapter under `root` for these groups of examples. Trains what is left to train.

    `check` may raise to stop at a checkpoint. `progress` gets the steps done, all steps and the
    loss.
    """
    network, examples = model.load(), list(itertools.chain.from_iterable(groups))
    name = digest([network.version, asdict(recipe), list(map(digest, examples))])[:12]
    folder = root / name
    with _locked(folder, check):
        if (training := _finished(folder)) is None:
            trainer = Trainer(network, groups, recipe)
            try:
                with quietly():
                    seconds, cpu_seconds = _train(trainer, folder / _CHECKPOINT, check, progress)
            except torch.OutOfMemoryError:
                raise LmactError(
                    f"Training {model.id} ran out of memory on {network.module.device}. Lower "
                    "method.examples or method.history, or use model.dtype=bfloat16."
                ) from None
            trainer.model.peft_config["default"].base_model_name_or_path = model.id
            trainer.model.save_pretrained(folder, save_embedding_layers=False)
            last = trainer.losses[-max(len(trainer.losses) // 10, 1) :]
            training = Training(
                adapter=name,
                weights=file_digest(folder / _WEIGHTS)[:12],
                examples=len(examples),
                steps=len(trainer.losses),
                tokens=recipe.epochs * sum(len(e.prompt) + len(e.answer) for e in examples),
                loss=sum(last) / len(last),
                seconds=seconds,
                cpu_seconds=cpu_seconds,
                device=network.module.device.type,
            )
            write_training(folder, training)
        (folder / _CHECKPOINT).unlink(missing_ok=True)
    return Adapter(folder, recipe.rank, training)


@contextmanager
def _locked(folder: Path, check: Callable[[], None]) -> Iterator[None]:
    """A second job waits for the first one's adapter. The system frees the lock of a dead one."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    for attempt in itertools.count():
        check()
        with suppress(Timeout):
            held = lock.acquire(timeout=0.2)
            break
        if not attempt:
            _log.info("Another job is training %s. This one waits for it.", folder)
    with held:
        yield


def _finished(folder: Path) -> Training | None:
    """The record is written last, so it marks an adapter as whole."""
    if (training := read_training(folder)) is None:
        return None
    if (folder / _WEIGHTS).exists() and file_digest(folder / _WEIGHTS)[:12] == training["weights"]:
        return training
    _log.warning("The adapter in %s is damaged, and is trained again.", folder)
    return None


def _train(
    trainer: Trainer,
    checkpoint: Path,
    check: Callable[[], None],
    progress: Callable[[int, int, float], None],
) -> tuple[float, float]:
    """Returns the wall and processor seconds, with those of earlier launches."""
    wall, cpu = _resume(trainer, checkpoint)
    began = saved = time.monotonic()
    cpu_began = time.process_time()

    def seconds() -> tuple[float, float]:
        return wall + time.monotonic() - began, cpu + time.process_time() - cpu_began

    def save() -> None:
        state = {"format_version": _CHECKPOINT_VERSION, "seconds": seconds(), **trainer.state()}
        torch.save(state, file := io.BytesIO())
        write_atomically(checkpoint, file.getvalue())

    def check_and_save() -> None:
        try:
            check()
        except Exception:
            save()
            raise

    while len(trainer.losses) < len(trainer.batches):
        trainer.step(check_and_save)
        if time.monotonic() - saved >= _SECONDS_BETWEEN_CHECKPOINTS:
            save()
            saved = time.monotonic()
        progress(len(trainer.losses), len(trainer.batches), trainer.losses[-1])
    return seconds()


def _resume(trainer: Trainer, checkpoint: Path) -> tuple[float, float]:
    """Returns the seconds spent so far."""
    if not checkpoint.exists():
        return 0.0, 0.0
    try:
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
    except Exception:
        _log.warning("%s is damaged, so training starts again.", checkpoint)
        return 0.0, 0.0
    check_format(checkpoint, state, _CHECKPOINT_VERSION)
    trainer.restore(state)
    _log.info("Training continues after step %d of %d.", len(trainer.losses), len(trainer.batches))
    wall, cpu = state["seconds"]
    return wall, cpu
