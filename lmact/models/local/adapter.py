"""Reads the peft folder that `model.adapter` names, and puts it on a model's weights."""

import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lmact.core import digest
from lmact.errors import LmactError, excerpt
from lmact.models.local.checkpoint import Checkpoint, as_folder, cached_digest, folder_digest
from lmact.system import TRAINING_PROGRESS, TRAINING_RECORD

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
# These keys of the configuration cannot change a reply.
_IDLE = ("base_model_name_or_path", "revision", "peft_version", "inference_mode")


@dataclass(frozen=True)
class AdapterFiles:
    folder: Path
    config: dict[str, Any]
    weights_file: Path

    @property
    def weights(self) -> str:
        """The digest that every reply names."""
        return cached_digest(self.weights_file)[:12]

    @property
    def content(self) -> str:
        """peft writes its sets of modules in any order."""
        settings = {
            key: sorted(value, key=str) if isinstance(value, list) and "modules" in key else value
            for key, value in self.config.items()
            if key not in _IDLE
        }
        return digest([settings, cached_digest(self.weights_file)])


def read_adapter(folder: Path) -> AdapterFiles:
    if not folder.is_dir():
        raise LmactError(f"model.adapter={folder} is no folder. Name one that peft has saved.")
    if (folder / TRAINING_PROGRESS).exists() and not (folder / TRAINING_RECORD).exists():
        raise LmactError(
            f"The training of {folder} has not finished. The same `lmact train` command "
            "continues it."
        )
    weights = next(filter(Path.is_file, (folder / WEIGHTS, folder / "adapter_model.bin")), None)
    if weights is None or not (folder / CONFIG).is_file():
        raise LmactError(
            f"{folder} has no {CONFIG if weights else WEIGHTS}. Set model.adapter to a folder "
            "that peft's save_pretrained or `lmact train` has written."
        )
    config = _read_json(folder / CONFIG)
    if not isinstance(config.get("peft_type"), str):
        raise _damaged(folder, f"{CONFIG} names no peft_type")
    return AdapterFiles(folder, config, weights)


def check_adapter(adapter: AdapterFiles, base: Checkpoint) -> None:
    """Raises `LmactError` if it is damaged or was trained on other weights. It loads none."""
    folder = adapter.folder
    record = _read_json(folder / TRAINING_RECORD) if (folder / TRAINING_RECORD).exists() else {}
    if record.get("weights", adapter.weights) != adapter.weights:
        raise _damaged(folder, "its weights are not those that training wrote")
    _peft_config(adapter)
    name = str(adapter.config.get("base_model_name_or_path") or "")
    if version := record.get("base"):
        if version != base.version:
            raise LmactError(
                f"The adapter {folder} was trained on {name} at {version}, and this model is "
                f"{base.id} at {base.version}. Set model.id, and for the Hub model.revision, to "
                "those of its training."
            )
    elif name and not _names(name, base):
        raise LmactError(
            f"The adapter {folder} was trained on {name}, and this model is {base.id}. Set "
            f"model.id={name}. If they are the same weights, correct base_model_name_or_path in "
            f"its {CONFIG}."
        )


def adapted(module: Any, adapter: AdapterFiles) -> Any:
    """The module with the adapter inside. Its weights are changed, so it must not be shared."""
    import peft
    import torch

    config = _peft_config(adapter)
    try:
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
            model = peft.PeftModel(module, config)
            report = model.load_adapter(str(adapter.folder), "default", torch_device="cpu")
    except Exception as error:
        raise _misfit(adapter, excerpt(" ".join(str(error).split()), 250)) from error
    # peft would only warn, and play with the parts that it could place.
    if report.missing_keys:
        raise _misfit(adapter, f"it lacks {report.missing_keys[0]}")
    if report.unexpected_keys:
        raise _misfit(adapter, f"the model has no place for {report.unexpected_keys[0]}")
    own = peft.get_peft_model_state_dict(model, save_embedding_layers=False).values()
    if not all(each.isfinite().all() for each in own):
        raise _damaged(adapter.folder, "some of its weights are not numbers")
    # Merged weights are faster, but 16 bits would round a small change away.
    if config.peft_type == "LORA" and module.dtype == torch.float32:
        return model.eval().merge_and_unload()
    return model.eval().get_base_model()


def _peft_config(adapter: AdapterFiles) -> Any:
    import peft

    try:
        with warnings.catch_warnings(action="ignore"):
            config = peft.PeftConfig.from_pretrained(str(adapter.folder))
    except Exception as error:
        cause = excerpt(f"{type(error).__name__}: {error}", 200)
        raise _damaged(adapter.folder, f"peft cannot read its {CONFIG} ({cause})") from error
    acts_on_the_input = config.is_prompt_learning or config.peft_type in ("XLORA", "POLY")
    if acts_on_the_input or getattr(config, "alora_invocation_tokens", None):
        raise LmactError(
            f"The adapter {adapter.folder} ({adapter.config['peft_type']}) works on each input, "
            "and lmact plays only adapters that change a model's layers, as LoRA does. Serve it, "
            "and use model=api."
        )
    config.inference_mode = True
    return config


def _names(name: str, base: Checkpoint) -> bool:
    """A folder on this machine counts by its content, and anything else by its last name."""
    folder = as_folder(name)
    if folder and folder == base.folder.resolve():
        return True
    if folder and not base.on_hub:
        return folder_digest(folder) == base.version
    return Path(name).name.casefold() == Path(base.id).name.casefold()


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return {**json.loads(path.read_bytes())}
    except (ValueError, TypeError):
        raise _damaged(path.parent, f"{path.name} holds no JSON object") from None


def _damaged(folder: Path, cause: str) -> LmactError:
    return LmactError(f"The adapter {folder} is damaged: {cause}. Copy it or train it again.")


def _misfit(adapter: AdapterFiles, cause: str) -> LmactError:
    return LmactError(
        f"The adapter {adapter.folder} is damaged, or is for another model than model.id: {cause}"
    )
