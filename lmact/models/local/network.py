"""A model's weights on a device, loaded once, and the passes that read tokens with them."""

import gc
import inspect
import re
from enum import IntEnum
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
import transformers

from lmact.errors import LmactError
from lmact.models.local.adapter import AdapterFiles, adapted
from lmact.models.local.chat import is_vision
from lmact.models.local.checkpoint import Checkpoint, loading
from lmact.models.local.lengths import Rescaling, context_length, windows

# Stored tensors that the logits for a text do not depend on.
_HARMLESS = re.compile(
    # Buffers that the model computes for itself, and the scales of a server's 8-bit cache.
    r"(inv_freq|(cos|sin)_cached|position_ids|masked_bias|causal_mask|(attn|attention)\.bias"
    r"|embed_positions\.\w+|num_batches_tracked|_extra_state|\.(k|v|kv)_scale)$"
    # Other heads, and the encoders of other senses.
    r"|^(model\.)?(mtp|v_head|value_head|score\.|visual\.|vision_|audio_|multi_modal_projector)"
)


class Level(IntEnum):
    """How much of its work a network can keep. Each level includes those before it."""

    # Every token takes a pass over the whole text.
    PLAIN = 0
    # A cache can be copied, and continued by one token.
    STEPS = 1
    # It can be continued by several tokens at once.
    CHUNKS = 2
    # It can be taken back to an earlier token.
    REWINDS = 3
    # Several continuations can be read in one pass.
    TREES = 4


class FastPaths(NamedTuple):
    level: Level
    # Some models count the tokens in their cache, and some must be told.
    gives_positions: bool = False
    # At the level of steps, how many one pass takes. Mamba forgets its state when it is given
    # several tokens, unless its cache records the state after each.
    stride: int = 1


class Network:
    def __init__(self, module: Any, version: str) -> None:
        self.module = module
        self.version = f"{version}/{str(module.dtype).removeprefix('torch.')}"
        # The open clients. Weights that have none make way for the next model's.
        self.users: WeakSet[object] = WeakSet()
        ends = module.generation_config.eos_token_id
        self.turn_ends: set[int] = {ends} if isinstance(ends, int) else set(ends or ())
        self.arguments = set(inspect.signature(module.forward).parameters)
        self.context = context_length(module.config)
        self.windows = windows(module.config)
        self.rescaling = Rescaling(module.config)
        # What lmact.models.local.proof has found, and the length of its longest probe.
        self.paths = FastPaths(Level.PLAIN)
        self.probed = 0
        self.image_paths: dict[FastPaths, FastPaths] = {}

    def plain_logits(self, tokens: list[int], kept: int, **inputs: Any) -> Any:
        """The logits after the last `kept` tokens, from one pass over all of them with no cache."""
        self.reset(len(tokens))
        return self._pass(tokens, kept, use_cache=False, **inputs).logits[0, -kept:].float()

    def cached_logits(
        self, tokens: list[int], kept: int, cache: Any, **inputs: Any
    ) -> tuple[Any, Any]:
        """The same for tokens that follow those in the `cache`, and the cache after them."""
        name = "state" if "state" in self.arguments else "cache"
        output = self._pass(tokens, kept, use_cache=True, **inputs, **{name: cache})
        return output.logits[0, -kept:].float(), output[name]

    def reset(self, length: int) -> None:
        """Clears what the module itself keeps of earlier texts, before one of this `length`."""
        # Qwen's vision models keep the position offset of the last prompt that had images.
        if hasattr(self.module.base_model, "rope_deltas"):
            self.module.base_model.rope_deltas = None
        # Dynamic scaling stays at that of the longest text so far, until it meets a short one.
        if (limit := self.rescaling.dynamic_after) and length >= limit:
            self._pass([0], 1, use_cache=False)

    def _pass(self, tokens: list[int], kept: int, **inputs: Any) -> Any:
        inputs["input_ids"] = torch.tensor([tokens])
        if "logits_to_keep" in self.arguments:
            inputs["logits_to_keep"] = kept
        return self.module(**{name: self._placed(value) for name, value in inputs.items()})

    def _placed(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return value.to(
            self.module.device, self.module.dtype if value.is_floating_point() else None
        )


_loaded: dict[tuple[str, ...], Network] = {}


def load_network(
    checkpoint: Checkpoint,
    config: Any,
    dtype: str,
    device_name: str,
    adapter: AdapterFiles | None = None,
) -> Network:
    device = choose_device(device_name)
    if dtype == "auto" and device.type == "cpu":
        # Most processors have no 16-bit arithmetic, and emulate it several times slower.
        dtype = "float32"
    key = checkpoint.version, dtype, str(device), adapter.content if adapter else ""
    if key not in _loaded:
        for idle in [other for other, network in _loaded.items() if not network.users]:
            del _loaded[idle]
            gc.collect()
        with loading(checkpoint):
            module, version = _read_weights(checkpoint, config, dtype), checkpoint.version
            if adapter:
                # Every reply names its adapter, so the journals do.
                module, version = adapted(module, adapter), f"{version}+{adapter.weights}"
            _loaded[key] = Network(module.to(device), version)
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
    if unused := sorted(key for key in report["unexpected_keys"] if not _HARMLESS.search(key)):
        raise LmactError(
            f"{checkpoint.id} has {len(unused)} weights that a {config.model_type} model does not "
            f"use, such as {unused[0]}, so its replies would be wrong. Check its config.json. "
            "Serve quantised weights, and use model=api."
        )
    return module
