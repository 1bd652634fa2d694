"""The settings that make a server sample from the model's own probabilities.

A server may otherwise apply its own, or those that came with the weights. A repetition penalty
holds down the very repeats of an action that a demonstration asks for.
"""

from collections.abc import Mapping
from typing import Any

from lmact.models.api.server import Kind

_STANDARD = {"presence_penalty": 0, "frequency_penalty": 0, "top_p": 1}
_VLLM = {"repetition_penalty": 1, "top_k": -1, "min_p": 0}
_OLLAMA = {"repeat_penalty": 1, "top_k": 0, "min_p": 0, "typical_p": 1, "mirostat": 0}
_LLAMA_CPP = {"dry_multiplier": 0, "xtc_probability": 0, "top_n_sigma": -1, "dynatemp_range": 0}
_NEUTRAL: dict[Kind, dict[str, int]] = {
    "vllm": _STANDARD | _VLLM,
    "ollama": _STANDARD | _OLLAMA,
    "llama.cpp": _STANDARD | _OLLAMA | _LLAMA_CPP,
    "other": _STANDARD | _VLLM | {"repeat_penalty": 1},
}
# A server passes over the name that it does not know.
_SYNONYMS = {"repetition_penalty": "repeat_penalty", "repeat_penalty": "repetition_penalty"}


def neutral_fields(kind: Kind, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """What to send besides the settings that the user has `chosen`."""
    return {
        name: chosen.get(_SYNONYMS.get(name, name), neutral)
        for name, neutral in _NEUTRAL[kind].items()
        if name not in chosen
    }
