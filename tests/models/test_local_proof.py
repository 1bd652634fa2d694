"""Every architecture gives the replies of plain transformers, on the fastest paths that do."""

import pytest

from lmact.models.client import Rejected
from tests.support.local_models import (
    ask,
    local,
    plain_likelihood,
    plain_logits,
    prompt_of,
    read,
    save_text_model,
    torch,
)

# isort: split
from lmact.models.local import client as local_client
from lmact.models.local import likelihood, prefixes
from lmact.models.local.network import Level
from lmact.models.local.proof import proven_paths

CHOICES = ["O-O", "O-O-O", "O", "Nf3", "Nc3", "e4", "O-O+"]
# With the template, the longest prompt has 49 tokens.
PROMPTS = [
    prompt_of(f"tail {step}", frozen=["demonstrations"], history=["step "] * step)
    for step in range(3)
]


def long_rope(original):
    factors = {"short_factor": [1] * 8, "long_factor": [4] * 8}
    rope = {"rope_type": "longrope", **factors}
    return {"original_max_position_embeddings": original, "rope_parameters": rope}


def dynamic_rope(original):
    rope = {"rope_type": "dynamic", "factor": 8.0}
    return {"max_position_embeddings": original, "rope_parameters": rope}


BAMBA = {"attn_layer_indices": [1], "mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 16}
SHARED_CACHE = {
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 8,
    "vocab_size_per_layer_input": 258,
    "hidden_size_per_layer_input": 8,
}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 8),
}
# Architecture, settings, the level that it must reach, whether the last prompt reuses a prefix.
ARCHITECTURES = [
    ("llama", {}, Level.TREES, True),
    ("mixtral", {"num_local_experts": 4}, Level.TREES, True),
    ("gemma3_text", {"sliding_window": 40}, Level.REWINDS, True),
    ("bloom", {}, Level.REWINDS, True),
    ("phi3", long_rope(51), Level.TREES, True),
    ("phi3", long_rope(46), Level.TREES, False),
    ("phi3", long_rope(22), Level.TREES, True),
    ("llama", dynamic_rope(51), Level.TREES, True),
    ("llama", dynamic_rope(40), Level.TREES, False),
    ("gemma3n_text", SHARED_CACHE, Level.CHUNKS, True),
    ("lfm2", {"layer_types": ["conv", "full_attention"]}, Level.CHUNKS, True),
    ("qwen3_5_text", DELTA_NET, Level.CHUNKS, True),
    ("bamba", BAMBA, Level.CHUNKS, True),
    ("rwkv", {}, Level.CHUNKS, True),
    ("mamba", {}, Level.STEPS, True),
    ("roberta", {"is_decoder": True}, Level.PLAIN, False),
    ("openai-gpt", {}, Level.PLAIN, False),
]


@pytest.fixture
def picked(monkeypatch):
    """The logits, or the choices' scores, behind each pick."""
    seen, pick = [], local_client._Sampler.pick
    monkeypatch.setattr(
        local_client._Sampler, "pick", lambda self, row: seen.append(row) or pick(self, row)
    )
    return seen


def assert_plain(client, prompt, picked):
    """Checks both decodings, and returns how many tokens were reused."""
    tokens, written = client._chat.encode(prompt).tokens, []
    picked.clear()
    reply = ask(client, prompt)
    assert picked
    for row in picked:
        expected = plain_logits(client, tokens + written)[-1]
        torch.testing.assert_close(row, expected, atol=1e-3, rtol=1e-3)
        written.append(int(expected.argmax()))
    ask(client, prompt, choices=CHOICES)
    scores = [plain_likelihood(client, tokens, client._chat.encode_answer(c)) for c in CHOICES]
    assert picked[-1].tolist() == pytest.approx(scores, abs=2e-3)
    return reply.usage.cached


@pytest.mark.slow
@pytest.mark.parametrize(("architecture", "settings", "level", "reuses"), ARCHITECTURES)
def test_both_decodings_are_those_of_a_plain_pass(
    tmp_path, monkeypatch, picked, architecture, settings, level, reuses
):
    monkeypatch.setattr(prefixes, "_CHUNK_TOKENS", 16)
    monkeypatch.setattr(likelihood, "_REPLIES_PER_TREE", 5)
    client = local(save_text_model(tmp_path, architecture, **settings), decoding="legal").connect()
    for prompt in PROMPTS[:2]:
        ask(client, prompt)
    reused = assert_plain(client, PROMPTS[2], picked)
    assert client._network.paths.level == level
    assert reused >= len("<user\ndemonstrationsstep ") if reuses else reused == 0
    # The next episode is shorter, and begins from the same demonstrations.
    reused = assert_plain(client, prompt_of("again", frozen=["demonstrations"]), picked)
    assert reused >= len("<user\ndemonstrations") or level in (Level.PLAIN, Level.TREES)


@pytest.mark.slow
@pytest.mark.parametrize(("architecture", "settings"), [("llama", {}), ("phi3", long_rope(49))])
def test_the_end_of_a_prompt_and_the_choices_are_read_together(tmp_path, architecture, settings):
    client = local(save_text_model(tmp_path, architecture, **settings)).connect()
    context, tokens, _ = read(client, PROMPTS[0])
    more, few = client._chat.encode_answer("and then"), [[5, 6, 7], [5, 8], [9]]
    with torch.inference_mode():
        scores = likelihood.read_and_score(context, more, few, [client._ends] * 3)
        context.read(more)
    expected = [plain_likelihood(client, tokens + more, reply) for reply in few]
    assert scores == pytest.approx(expected, abs=2e-3)
    whole = plain_logits(client, tokens + more + more)[-1]
    torch.testing.assert_close(context.logits, whole, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "settings", "paths"),
    [
        ("llama", {}, (Level.TREES, True, 1)),
        ("mixtral", {"num_local_experts": 4}, (Level.TREES, True, 1)),
        ("bamba", BAMBA, (Level.CHUNKS, True, 1)),
        ("mamba", {}, (Level.STEPS, False, 32)),
    ],
)
def test_16_bits_neither_raise_an_alarm_nor_hide_a_fault(tmp_path, architecture, settings, paths):
    client = local(save_text_model(tmp_path, architecture, **settings), dtype="bfloat16").connect()
    assert [ask(client, prompt).usage.cached > 0 for prompt in PROMPTS] == [False, True, True]
    assert client._network.paths == paths


@pytest.mark.parametrize("from_length", [0, 200])
def test_a_fault_that_nobody_has_seen_leads_to_the_plain_path(tmp_path, picked, from_length):
    folder = save_text_model(tmp_path, "olmo", seed=from_length)
    client = local(folder, decoding="legal").connect()

    def spoil(_, __, inputs, output):
        length = output.cache.get_seq_length() if inputs["use_cache"] else 0
        if length > max(from_length, inputs["input_ids"].numel()):
            output.logits[..., 70] += 0.05

    client._network.module.register_forward_hook(spoil, with_kwargs=True)
    assert_plain(client, prompt_of("x" * (from_length + 10)), picked)
    assert client._network.paths.level == Level.PLAIN


@pytest.mark.slow
def test_a_model_that_is_not_causal_is_refused(tmp_path):
    with pytest.raises(Rejected, match="depend on the tokens after it"):
        proven_paths(local(save_text_model(tmp_path, "bert")).load(), 10)
