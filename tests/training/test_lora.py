"""The loss and the adapter, against plain passes of tiny random models."""

import copy
import math

import pytest

from tests.support.local_models import local, save_text_model, torch

lora = pytest.importorskip("lmact.training.lora", reason="needs the hf extra")
examples = pytest.importorskip("lmact.training.examples", reason="needs the hf extra")
Example = examples.Example

EXAMPLES = [
    Example([5, 6, 7, 8], [20, 0]),
    Example([5, 6, 7, 8], [21, 22, 0]),
    Example([5, 6, 9], [0]),
    Example([5, 6, 7, 8, 20, 0, 3], [20, 0]),
    Example([4, 6, 7, 8], [20, 0]),
    Example([5, 6, 7, 8], [20, 0]),
]


def trainer_of(network):
    recipe = lora.Recipe(version=1, rank=2, learning_rate=0.01, epochs=1, seed=0)
    trainer = lora.Trainer(network, [EXAMPLES], recipe)
    trainer._mixes_precision = False
    return trainer


@pytest.mark.parametrize(
    ("architecture", "tokens_per_pass"),
    [("llama", 1024), ("qwen3", 1), ("gpt2", 1024), ("mamba", 1024), ("bloom", 1024)],
)
def test_the_loss_is_that_of_the_answers_alone(
    tmp_path, monkeypatch, architecture, tokens_per_pass
):
    monkeypatch.setattr(lora, "_TOKENS_PER_PASS", tokens_per_pass)
    network = local(save_text_model(tmp_path, architecture)).load()
    total = 0.0
    for prompt, answer, *_ in EXAMPLES:
        tokens, labels = torch.tensor([prompt + answer]), [-100] * len(prompt) + answer
        with torch.no_grad():
            total += len(answer) * network.module(tokens, labels=torch.tensor([labels])).loss
    trainer = trainer_of(network)
    trainer.step(lambda: None)
    expected = float(total) / sum(len(each.answer) for each in EXAMPLES)
    assert trainer.losses == [pytest.approx(expected, rel=1e-5)]


@pytest.mark.parametrize("architecture", ["llama", "mamba"])
def test_an_episode_whose_prompt_only_grows_takes_one_pass(tmp_path, architecture):
    network = local(save_text_model(tmp_path, architecture)).load()
    episode = [Example(list(range(1, end)), [end, 0]) for end in (5, 9, 14)]
    recipe = lora.Recipe(version=2, rank=2, learning_rate=0.01, epochs=1, seed=0)
    trainer, passes = lora.Trainer(network, [episode], recipe), []
    trainer._mixes_precision = False
    with trainer.model.get_input_embeddings().register_forward_hook(
        lambda _, inputs, __: passes.append(inputs[0].numel())
    ):
        trainer.step(lambda: None)
    alone = sum(lora.answer_loss(network, [each]).item() for each in episode)
    assert passes == [14] and trainer.losses == [pytest.approx(alone / 6, rel=1e-5)]


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("gpt_oss", {"num_local_experts": 2}),
        ("llama4_text", {"num_local_experts": 2, "intermediate_size_mlp": 32}),
        ("mixtral", {"num_local_experts": 2}),
        ("granitemoe", {"num_local_experts": 2}),
        ("qwen2_moe", {"num_experts": 2, "moe_intermediate_size": 8}),
    ],
)
def test_every_matrix_of_a_mixture_of_experts_is_adapted(tmp_path, architecture, settings):
    model = local(save_text_model(tmp_path, architecture, num_experts_per_tok=2, **settings))
    network = model.load()
    trainer = trainer_of(network)
    trainer.step(lambda: None)
    merged = copy.deepcopy(trainer.model).merge_and_unload().state_dict()
    unchanged = {
        name
        for name, weight in network.module.named_parameters()
        if weight.ndim > 1 and "bias" not in name and torch.equal(weight, merged[name])
    }
    assert model.has_experts and unchanged == {"model.embed_tokens.weight", "lm_head.weight"}

    trainer.model.save_pretrained(tmp_path / "adapter")
    played = local(model.id, adapter=tmp_path / "adapter").load()
    expected = trainer.model(input_ids=torch.tensor([[5, 6, 7]])).logits[0]
    torch.testing.assert_close(played.plain_logits([5, 6, 7], 3), expected, atol=1e-4, rtol=1e-4)


def test_training_changes_nothing_that_other_runs_share(tmp_path):
    network, tokens = local(save_text_model(tmp_path)).load(), torch.tensor([[5, 6, 7]])
    before, chances = network.module(tokens).logits, torch.get_rng_state()
    trainer = trainer_of(network)
    trainer.step(lambda: None)
    assert not torch.allclose(trainer.model(input_ids=tokens).logits, before)
    assert torch.equal(network.module(tokens).logits, before)
    assert torch.equal(torch.get_rng_state(), chances)
    assert trainer.model.get_input_embeddings().weight is network.module.model.embed_tokens.weight


def test_a_teachers_chances_and_the_shown_actions_are_learned_in_the_same_pass(tmp_path):
    network = local(save_text_model(tmp_path)).load()
    answers = [([20, 21, 0], 0.25), ([20, 22, 0], 0.25), ([23, 0], 0.5)]
    chances = examples.token_chances([20, 21, 0], answers)
    assert chances == [{20: 0.5, 23: 0.5}, {21: 0.5, 22: 0.5}, {0: 1.0}]
    logs = network.plain_logits([5, 6, 7, 20, 21], 5).log_softmax(-1)
    halves = logs[2, [20, 23]].mean() + logs[3, [21, 22]].mean()
    expected = -(logs[0, 6] + halves + logs[4, 0]).item() - 2 * math.log(2)
    loss = lora.answer_loss(network, [Example([5, 6, 7], [20, 21, 0], chances, shown=[1])])
    assert loss.item() == pytest.approx(expected, rel=1e-5)


def test_steps_that_share_their_prompt_are_one_sequence_and_counted_once():
    growing = [Example([1, 2, 3], [4, 0]), Example([1, 2, 3, 4, 0, 5], [6, 0])]
    apart = Example([1, 9, 9], [4, 0])
    sequences = examples.split_into_sequences([*growing, apart])
    assert sequences == [growing, [apart]]
    assert list(map(examples.distinct_tokens, sequences)) == [7, 4]
    assert sorted(map(len, examples.batches_by_tokens(sequences, 4, 2, 0))) == [1, 1, 2, 2]
    assert list(map(len, examples.batches_by_tokens(sequences, 8, 1, 0))) == [3]
