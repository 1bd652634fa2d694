"""A model's weights on a device, loaded once, and what its architecture allows."""

import gc
from typing import Any
from weakref import WeakSet

import torch
import transformers
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from lmact.errors import LmactError
from lmact.models.local.chat import is_vision
from lmact.models.local.checkpoint import Checkpoint, loading

# These take a token's place from `position_ids` and the attention mask alone. Each is tested.
TREE_ARCHITECTURES = ("llama", "mistral", "phi3", "qwen2", "qwen3")


class Network:
    def __init__(self, module: Any, version: str) -> None:
        self.module = module
        self.version = f"{version}/{str(module.dtype).removeprefix('torch.')}"
        # The open clients. Weights that have none make way for the next model's.
        self.users: WeakSet[object] = WeakSet()
        ends = module.generation_config.eos_token_id
        self.turn_ends: set[int] = {ends} if isinstance(ends, int) else set(ends or ())
        layers = {type(layer) for layer in transformers.DynamicCache(config=module.config).layers}
        # A recurrent state, unlike keys and values, cannot be taken back to an earlier token.
        keeps_tokens = layers <= {DynamicLayer, DynamicSlidingWindowLayer}
        text = module.config.get_text_config()
        self.can_rewind = keeps_tokens and not _keys_depend_on_length(text)
        self.reads_trees = (
            self.can_rewind and layers == {DynamicLayer} and text.model_type in TREE_ARCHITECTURES
        )


def _keys_depend_on_length(config: Any) -> bool:
    """Whether position encodings are rescaled as a prompt grows, which makes kept keys stale."""
    rope = getattr(config, "rope_parameters", None) or {}
    per_layer_type = [value for value in rope.values() if isinstance(value, dict)]
    return any(each.get("rope_type") in ("dynamic", "longrope") for each in [rope, *per_layer_type])


_loaded: dict[tuple[str, str, str], Network] = {}


def load_network(checkpoint: Checkpoint, config: Any, dtype: str, device_name: str) -> Network:
    device = choose_device(device_name)
    if dtype == "auto" and device.type == "cpu":
        # Most processors have no 16-bit arithmetic, and emulate it several times slower.
        dtype = "float32"
    key = checkpoint.version, dtype, str(device)
    if key not in _loaded:
        for idle in [other for other, network in _loaded.items() if not network.users]:
            del _loaded[idle]
            gc.collect()
        with loading(checkpoint):
            module = _read_weights(checkpoint, config, dtype).to(device)
            _loaded[key] = Network(module, checkpoint.version)
    return _loaded[key]


def choose_device(name: str) -> Any:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if accelerator else 0
    devices = {"auto": accelerator or "cpu", "cpu": "cpu"}
    if accelerator:
        names = [accelerator.type, *(f"{accelerator.type}:{index}" for index in range(count))]
        devices |= {known: known for known in names}
    if name not in devices:
        raise LmactError(
            f"model.device={name} is not available to this PyTorch ({torch.__version__}). "
            f"Choose one of: {', '.join(devices)}."
        )
    return torch.device(devices[name])


def _read_weights(checkpoint: Checkpoint, config: Any, dtype: str) -> Any:
    if is_vision(config):
        reader = transformers.AutoModelForImageTextToText
    else:
        reader = transformers.AutoModelForCausalLM
    options = {"dtype": dtype, "trust_remote_code": False, "output_loading_info": True}
    try:
        module, report = reader.from_pretrained(checkpoint.folder, **options)
    except OSError:
        if not checkpoint.on_hub:
            raise
        module, report = reader.from_pretrained(
            checkpoint.id, revision=checkpoint.version, **options
        )
    if missing := sorted(report["missing_keys"]):
        # transformers would fill them with random numbers.
        raise LmactError(
            f"{checkpoint.id} lacks {len(missing)} of its weights, such as {missing[0]}. "
            "Set model.id to a complete checkpoint."
        )
    return module
