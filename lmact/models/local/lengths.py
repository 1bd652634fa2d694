"""The lengths that a model's configuration states: its context, and where its workings change."""

import re
from typing import Any

_CONTEXT_KEYS = ("max_position_embeddings", "max_seq_len", "max_target_positions", "seq_length")
_WINDOW_KEY = re.compile(
    r"window(_size|_length)?$|(chunk|block)_(size|length)$|index_topk|floor_scale"
)


def context_length(config: Any) -> int | None:
    """The most tokens that the model reads, or None if it states no limit."""
    text = config.get_text_config()
    stated = (getattr(text, key, None) for key in _CONTEXT_KEYS)
    length = next((each for each in stated if isinstance(each, int) and each > 0), None)
    if length is None:
        return None
    return max(length, min((_stretched(rope, length) for rope in _ropes(text)), default=0))


def windows(config: Any) -> list[int]:
    """The lengths past which layers work otherwise, as by sliding a window or starting a chunk."""
    settings = config.get_text_config().to_dict().items()
    sizes = (value for key, value in settings if _WINDOW_KEY.search(key))
    return sorted({size for size in sizes if isinstance(size, int) and size > 1})


class Rescaling:
    """How position encodings depend on a text's length, which makes kept keys stale."""

    def __init__(self, config: Any) -> None:
        text = config.get_text_config()
        ropes = [(rope.get("rope_type", ""), rope) for rope in _ropes(text)]
        # LongRoPE and PhiMoE change once, past the original length.
        self._switches = [
            rope["original_max_position_embeddings"]
            for kind, rope in ropes
            if kind == "longrope" or "long_mscale" in rope
        ]
        # Dynamic scaling changes with every token past this length.
        is_dynamic = any("dynamic" in kind for kind, _ in ropes)
        self.dynamic_after: int | None = text.max_position_embeddings if is_dynamic else None

    @property
    def exists(self) -> bool:
        return bool(self._switches or self.dynamic_after)

    def differs(self, shorter: int, longer: int) -> bool:
        if self.dynamic_after and longer > max(shorter, self.dynamic_after):
            return True
        return any(shorter <= switch < longer for switch in self._switches)


def _ropes(text: Any) -> list[dict[str, Any]]:
    """The settings of the rotary encodings, of which each type of layer may have its own."""
    rope = getattr(text, "rope_parameters", None) or {}
    return [value for value in rope.values() if isinstance(value, dict)] or [rope]


def _stretched(rope: dict[str, Any], length: int) -> int:
    # Llama 3's own kind has a factor too, but its configurations state the stretched length.
    if rope.get("rope_type") not in ("yarn", "longrope", "linear", "dynamic"):
        return length
    return int((rope.get("original_max_position_embeddings") or length) * (rope.get("factor") or 1))
