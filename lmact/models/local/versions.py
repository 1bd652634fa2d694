"""Which models an earlier version of this package played wrongly, so that their runs are new."""

from contextlib import suppress

import safetensors

from lmact.models.local.chat import Chat
from lmact.models.local.lengths import Rescaling

# Version 1 continued the caches of these architectures at the wrong positions.
_MISPLACED = (
    *("bamba", "camembert", "data2vec-text", "roberta", "roberta-prelayernorm"),
    *("xlm-roberta", "xlm-roberta-xl"),
)


def play_version(chat: Chat) -> int:
    """The first version that gave this model's replies as they are now. It loads no weights."""
    is_changed = (
        chat.tells_date
        or chat.config.get_text_config().model_type in _MISPLACED
        or Rescaling(chat.config).exists
        or _ignores_scales(chat)
    )
    return 2 if is_changed else 1


def _ignores_scales(chat: Chat) -> bool:
    """Whether a folder holds quantised weights that its configuration does not declare."""
    if chat.checkpoint.on_hub or getattr(chat.config, "quantization_config", None):
        return False
    for path in chat.checkpoint.folder.glob("*.safetensors"):
        with (
            suppress(safetensors.SafetensorError, OSError),
            safetensors.safe_open(path, "pt") as file,
        ):
            if any("weight_scale" in name for name in file.keys()):  # noqa: SIM118
                return True
    return False
