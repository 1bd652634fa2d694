"""Steps per second of a local model in process, against a plain transformers loop."""

import tempfile
import time
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import lmact
from benchmarks.measuring import Row

_MODEL = "HuggingFaceTB/SmolLM2-135M"
_SETTINGS = ("task=cue episodes=6", "task=grid_world episodes=1")
# The plain loop reads every prompt whole, so a sample of them tells its speed.
_MOST_PLAIN_STEPS = 8


def local() -> Iterator[Row]:
    import transformers

    network = transformers.AutoModelForCausalLM.from_pretrained(_MODEL, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(_MODEL)
    # Loads the weights, which neither side is timed for.
    _play("task=cue episodes=1")
    for setting in _SETTINGS:
        prompts, seconds = _play(f"{setting} shots=16")
        ours = len(prompts) / seconds
        stride = -(-len(prompts) // _MOST_PLAIN_STEPS)
        plain = _plain_loop(network, tokenizer, prompts[stride // 2 :: stride])
        yield Row(
            f"steps per second in process, {setting.split()[0].removeprefix('task=')}, 16 shots",
            f"{ours / plain:.1f}x ({ours:.2f}; plain loop {plain:.2f})",
            "3x",
            ours >= 3 * plain,
        )


def _play(overrides: str) -> tuple[list[str], float]:
    """The prompts of a whole run, and the time that it took."""
    from lmact.models.local.client import LocalClient

    spy = patch.object(LocalClient, "complete", autospec=True, side_effect=LocalClient.complete)
    with tempfile.TemporaryDirectory() as folder, spy as calls:
        began = time.perf_counter()
        words = f"model=smollm-base seed=7 wandb.mode=disabled output_dir={folder} {overrides}"
        lmact.evaluate(words.split())
        seconds = time.perf_counter() - began
    return [call.args[1].prompt.text().rstrip() for call in calls.call_args_list], seconds


def _plain_loop(network: Any, tokenizer: Any, prompts: list[str]) -> float:
    """One pass a step, which ranks the actions by their first token and plays no game."""
    import torch

    actions = [tokenizer.encode(f" {action}")[0] for action in ("left", "right", "up", "down")]
    began = time.perf_counter()
    with torch.inference_mode():
        for prompt in prompts:
            inputs = tokenizer(prompt, return_tensors="pt")
            network(**inputs, logits_to_keep=1, use_cache=False).logits[0, -1, actions].argmax()
    return len(prompts) / (time.perf_counter() - began)
