"""Trains an adapter into its folder once, and continues from a checkpoint after a stop."""

import io
import itertools
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import torch
from filelock import FileLock, Timeout

from lmact.errors import LmactError
from lmact.identity import file_digest
from lmact.models.local import LocalModel
from lmact.models.local.adapter import CONFIG, WEIGHTS
from lmact.models.local.checkpoint import quietly
from lmact.results.journal import check_format
from lmact.results.training import Training, read_training, write_training
from lmact.system import write_atomically
from lmact.training.examples import Example
from lmact.training.lora import Recipe, Trainer

_log = logging.getLogger(__name__)
_CHECKPOINT = "checkpoint.pt"
_CHECKPOINT_VERSION = 1
_SECONDS_BETWEEN_CHECKPOINTS = 30.0


def trained_adapter(
    folder: Path,
    model: LocalModel,
    batches: Sequence[list[Example]],
    recipe: Recipe,
    known: dict[str, Any],
    check: Callable[[], None],
    progress: Callable[[int, int, float], None],
    on_save: Callable[[list[float]], None] = lambda losses: None,
) -> Training:
    """The record of the adapter in `folder`, which must be `locked`. Trains what is left to train.

    Args:
        folder: Where the adapter and its checkpoint are kept.
        model: The base model.
        batches: One for each step.
        recipe: How they are learned.
        known: The keys of the record that do not come from the steps.
        check: May raise to stop at a checkpoint.
        progress: Gets the steps done, all steps and the loss.
        on_save: Gets the losses so far, whenever their steps are safe on disk.
    """
    if (training := _finished(folder)) is None:
        network = model.load()
        try:
            with quietly():
                trainer = Trainer(network, batches, recipe)
                spent = _train(trainer, folder / _CHECKPOINT, check, progress, on_save)
        except torch.OutOfMemoryError:
            raise LmactError(
                f"Training {model.id} ran out of memory on {network.module.device}. Shorten the "
                "prompts, as with method.history, or use model.dtype=bfloat16."
            ) from None
        trainer.model.peft_config["default"].base_model_name_or_path = model.id
        trainer.model.save_pretrained(folder, save_embedding_layers=False)
        on_save(trainer.losses)
        last = trainer.losses[-max(len(trainer.losses) // 10, 1) :]
        measured = {
            "weights": file_digest(folder / WEIGHTS)[:12],
            "steps": len(trainer.losses),
            "loss": sum(last) / len(last),
            "seconds": spent[0],
            "cpu_seconds": spent[1],
            "device": network.module.device.type,
        }
        write_training(folder, training := cast(Training, known | measured))
    (folder / _CHECKPOINT).unlink(missing_ok=True)
    return training


@contextmanager
def locked(folder: Path, check: Callable[[], None]) -> Iterator[None]:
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
    is_there = (folder / WEIGHTS).exists() and (folder / CONFIG).exists()
    if is_there and file_digest(folder / WEIGHTS)[:12] == training["weights"]:
        return training
    _log.warning("The adapter in %s is damaged, and is trained again.", folder)
    return None


def _train(
    trainer: Trainer,
    checkpoint: Path,
    check: Callable[[], None],
    progress: Callable[[int, int, float], None],
    on_save: Callable[[list[float]], None],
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
        on_save(trainer.losses)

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
