"""Finds a model's files, in a folder or on the Hugging Face Hub, and explains what goes wrong."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lmact.core import digest
from lmact.errors import LmactError, redact
from lmact.identity import file_digest

_SETTINGS_FILES = ("*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken")
_WEIGHT_FILES = ("*.safetensors", "pytorch_model*.bin")


@dataclass(frozen=True)
class Checkpoint:
    id: str
    # Holds the configuration and the tokenizer. A Hub model's weights may be still to fetch.
    folder: Path
    # The Hub's commit, or the digest of a folder's content.
    version: str
    on_hub: bool


def as_folder(model_id: str) -> Path | None:
    """The folder that `model.id` names, or None if it names a model on the Hub."""
    try:
        path = Path(model_id).expanduser()
        return path.resolve() if model_id and path.is_dir() else None
    except (OSError, RuntimeError):
        return None


def folder_digest(folder: Path) -> str:
    _refuse_adapter(folder, f"The folder {folder}")
    if not (folder / "config.json").is_file():
        raise LmactError(
            f"The folder {folder} has no config.json. Set model.id to a folder "
            "written by save_pretrained, with the model and its tokenizer."
        )
    files = [path for kind in _SETTINGS_FILES + _WEIGHT_FILES for path in folder.glob(kind)]
    return digest(
        {
            path.name: cached_digest(path)
            for path in files
            if path.is_file() and not path.name.startswith(".")
        }
    )


def _refuse_adapter(folder: Path, name: str) -> None:
    """transformers would apply it, whether or not the weights beside it hold it already."""
    if (folder / "adapter_config.json").exists():
        raise LmactError(
            f"{name} holds adapter_config.json, and model.id names whole weights. If the adapter "
            "is merged already, remove that file. Otherwise set model.id to its base model, and "
            "model.adapter to a folder with the adapter."
        )


def cached_digest(path: Path) -> str:
    """A file is read again only if it has changed."""
    # A copy can keep a file's size and its time of modification, but not its time of change.
    status = path.stat()
    return _file_digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.cache
def _file_digest(path: Path, *_stamp: int) -> str:
    return file_digest(path)


def locate(model_id: str, revision: str) -> Checkpoint:
    folder = as_folder(model_id)
    if folder is None:
        return _fetch_settings(model_id, revision)
    if revision != "main":
        raise LmactError(f"model.revision is for models on the Hub, and {model_id} is a folder.")
    return Checkpoint(model_id, folder, folder_digest(folder), on_hub=False)


@functools.cache
def _fetch_settings(model_id: str, revision: str) -> Checkpoint:
    import huggingface_hub as hub
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        # A model stays at the commit first downloaded: a sweep never changes weights halfway.
        known = hub.try_to_load_from_cache(model_id, "config.json", revision=revision)
        commit = Path(known).parent.name if isinstance(known, str) else revision
        with disable_progress_bars():
            found = hub.snapshot_download(
                model_id,
                revision=commit,
                allow_patterns=list(_SETTINGS_FILES),
                ignore_patterns="*/*",
            )
    except Exception as error:
        raise LmactError(_hub_problem(model_id, revision, error)) from error
    folder = Path(found)
    _refuse_adapter(folder, model_id)
    if not (folder / "config.json").is_file():
        raise LmactError(
            f"{model_id} has no config.json, so transformers cannot run it. "
            "Serve a GGUF file with llama.cpp or Ollama, and use model=api."
        )
    return Checkpoint(model_id, folder, folder.name, on_hub=True)


def _hub_problem(model_id: str, revision: str, error: Exception) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return f"{model_id} is gated. Accept its terms on the Hub, then run: hf auth login"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{model_id} has no revision {revision!r}. Check model.revision."
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return (
            f"model.id={model_id} is neither a folder nor a model on the Hugging Face Hub. "
            "Check the spelling; for a private model run: hf auth login"
        )
    return (
        f"{model_id} is not in the Hugging Face cache and could not be downloaded "
        f"({_gist(error.__cause__ or error)}). Check model.id, the network and HF_HUB_OFFLINE, "
        "or set model.id to a folder that holds the model."
    )


@contextmanager
def loading(checkpoint: Checkpoint) -> Iterator[None]:
    """Keeps transformers quiet, and turns its many kinds of failure into one plain message."""
    try:
        with quietly(), warnings.catch_warnings(action="ignore"):
            yield
    except LmactError:
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            problem = "it needs code of its own, which lmact never runs"
        else:
            problem = _gist(error)
        raise LmactError(
            f"transformers cannot load {checkpoint.id}: {problem}. "
            "Check model.id and its files, or serve the model and use model=api."
        ) from error


@contextmanager
def quietly() -> Iterator[None]:
    """Hides transformers' advice and progress bars. The Hub's download bars stay."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda bar, args, kw: bar(*args, **kw | {"disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook)
        logging.set_verbosity(verbosity)


def _gist(error: BaseException) -> str:
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return redact(lines[0])[:300].rstrip(". ")
