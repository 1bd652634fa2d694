"""The loss and the adapter, against plain passes of tiny random models."""

import pytest

from tests.support.local_models import local, save_text_model, torch

lora = pytest.importorskip("lmact.training.lora", reason="needs the hf extra")

EXAMPLES = [
    lora.Example([5, 6, 7, 8], [20, 0]),
    lora.Example([5, 6, 7, 8], [21, 22, 0]),
    lora.Example([5, 6, 9], [0]),
    lora.Example([5, 6, 7, 8, 20, 0, 3], [20, 0]),
    lora.Example([4, 6, 7, 8], [20, 0]),
    lora.Example([5, 6, 7, 8], [20, 0]),
]


def trainer_of(network):
    recipe = lora.Recipe(version=1, rank=2, learning_rate=0.01, epochs=1, seed=0)
    trainer = lora.Trainer(network, EXAMPLES, recipe)
    trainer._mixes_precision = False
    return trainer


@pytest.mark.parametrize(
    ("architecture", "tokens_per_pass"),
    [("llama", 1024), ("qwen3", 1), ("gpt2", 1024), ("mamba", 1024)],
)
def test_the_loss_is_that_of_the_answers_alone(
    tmp_path, monkeypatch, architecture, tokens_per_pass
):
    monkeypatch.setattr(lora, "_TOKENS_PER_PASS", tokens_per_pass)
    network = local(save_text_model(tmp_path, architecture)).load()
    total = 0.0
    for prompt, answer in EXAMPLES:
        tokens, labels = torch.tensor([prompt + answer]), [-100] * len(prompt) + answer
        with torch.no_grad():
            total += len(answer) * network.module(tokens, labels=torch.tensor([labels])).loss
    trainer = trainer_of(network)
    trainer.step(lambda: None)
    expected = float(total) / sum(len(each.answer) for each in EXAMPLES)
    assert trainer.losses == [pytest.approx(expected, rel=1e-5)]


def test_training_changes_nothing_that_other_runs_share(tmp_path):
    network, tokens = local(save_text_model(tmp_path)).load(), torch.tensor([[5, 6, 7]])
    before, chances = network.module(tokens).logits, torch.get_rng_state()
    trainer = trainer_of(network)
    trainer.step(lambda: None)
    assert not torch.allclose(trainer.model(input_ids=tokens).logits, before)
    assert torch.equal(network.module(tokens).logits, before)
    assert torch.equal(torch.get_rng_state(), chances)
    assert trainer.model.get_input_embeddings().weight is network.module.model.embed_tokens.weight
