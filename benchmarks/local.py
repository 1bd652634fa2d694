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
_SIZES = {"num_hidden_layers": 4, "initializer_range": 0.05}
_ATTENTION = {"num_attention_heads": 8, "num_key_value_heads": 4, "intermediate_size": 3072}
_RANDOM_MODELS = {
    "lfm2": {"hidden_size": 512, "layer_types": ["conv", "full_attention"] * 2}
    | _SIZES
    | _ATTENTION,
    # With smaller weights it may repeat the prompt's last line break up to the reply's limit.
    "mamba": _SIZES | {"hidden_size": 128, "initializer_range": 0.1},
}


def local() -> Iterator[Row]:
    yield from _with_state()
    yield from _smollm()


def _smollm() -> Iterator[Row]:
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


def _with_state() -> Iterator[Row]:
    """A hybrid and a recurrent model with random weights, and SmolLM2's tokens and template."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(f"{_MODEL}-Instruct")
    for architecture, sizes in _RANDOM_MODELS.items():
        torch.manual_seed(7)
        config = transformers.AutoConfig.for_model(architecture, vocab_size=len(tokenizer), **sizes)
        network = transformers.AutoModelForCausalLM.from_config(config).eval()
        with tempfile.TemporaryDirectory() as folder:
            network.save_pretrained(folder)
            tokenizer.save_pretrained(folder)
            yield _against_plain_passes(architecture, network, folder)


def _against_plain_passes(architecture: str, network: Any, folder: str) -> Row:
    """Times a whole run, with its proof, in processor time."""
    import torch

    from lmact.models.local.prefixes import PromptReader

    steps, read = [], PromptReader.read

    def noted(*args: Any, **kwargs: Any) -> Any:
        context, reused = read(*args, **kwargs)
        steps.append((context.tokens, context.logits))
        return context, reused

    model = f"model=hf model.id={folder} model.decoding=legal task=grid_world diagnose=false"
    # Imports the rest of lmact. Other weights leave the proof to the timed run.
    _play(f"{model} model.dtype=bfloat16 episodes=1 max_steps=1")
    with patch.object(PromptReader, "read", noted):
        began = time.process_time()
        _play(f"{model} episodes=2 shots=16")
        ours = len(steps) / (time.process_time() - began)
    stride = -(-len(steps) // _MOST_PLAIN_STEPS)
    sample, began, gap = steps[stride // 2 :: stride], time.process_time(), 0.0
    with torch.inference_mode():
        for tokens, logits in sample:
            output = network(torch.tensor([tokens]), logits_to_keep=1, use_cache=False)
            gap = max(gap, float((output.logits[0, -1] - logits).abs().max()))
    plain = len(sample) / (time.process_time() - began)
    return Row(
        f"steps per CPU-second, random {architecture}, grid_world, 16 shots",
        f"{ours / plain:.1f}x ({ours:.2f}; plain loop {plain:.2f}), logits within {gap:.0e}",
        "5x, within 1e-03",
        ours >= 5 * plain and gap <= 1e-3,
    )


def _play(overrides: str) -> tuple[list[str], float]:
    """The prompts of a whole run, and the time that it took."""
    from lmact.models.local.client import LocalClient

    spy = patch.object(LocalClient, "complete", autospec=True, side_effect=LocalClient.complete)
    with tempfile.TemporaryDirectory() as folder, spy as calls:
        began = time.perf_counter()
        model = "" if "model=" in overrides else "model=smollm-base"
        words = f"{model} seed=7 wandb.mode=disabled output_dir={folder} {overrides}"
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
