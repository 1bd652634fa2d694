"""examples/grpo.py, with TRL's own trainer and a tiny random model."""

import re
import runpy
import sys

import pytest

import lmact
from tests.support.extras import needs
from tests.support.running import ROOT

pytestmark = [pytest.mark.slow, needs("needs the grpo extra", module="trl")]
SCRIPT = str(ROOT / "examples" / "grpo.py")


def save_guessing_model(folder):
    """Its weights are random, with a bias for the actions, so that some replies are legal."""
    import transformers

    from tests.support.local_models import save_text_model

    actions = [" left", " right", " up", " down"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(save_text_model(folder, "phi"))
    tokenizer.add_tokens(actions)
    config = transformers.AutoConfig.from_pretrained(folder, vocab_size=len(tokenizer))
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.lm_head.bias.data[tokenizer.encode("".join(actions) + "\n")] = 10
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def test_one_reply_to_each_prompt_is_paid_and_an_illegal_one_never_is():
    script, env = runpy.run_path(SCRIPT), lmact.make_prompt_env("cue", model="smollm-base")
    for row in list(script["situations"](env, 10)):
        replies = (" left\n", " right\nReward", " up", " down", " jump")
        *legal, illegal = (
            script["reward_of"](env, row["seed"], row["replies"], r) for r in replies
        )
        assert (sorted(legal), illegal) == ([0, 0, 0, 0.25], -0.25)
        assert row["prompt"].count("Action:") == len(row["replies"]) + 1


def test_rewards_change_the_adapter_and_lmact_evaluates_it(tmp_path, monkeypatch, capsys):
    from safetensors.torch import load_file

    model = save_guessing_model(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    words = f"--model {model} --steps 6 --trials 2 --episodes 2 --out adapter".split()
    monkeypatch.setattr(sys, "argv", [SCRIPT, *words])
    runpy.run_path(SCRIPT, run_name="__main__")

    weights = load_file(tmp_path / "adapter" / "adapter_model.safetensors")
    # These begin at zero, and stay there unless the rewards within a group differ.
    assert {bool(each.any()) for name, each in weights.items() if "lora_B" in name} == {True}
    scores = re.findall(r"Score (\w+) training: \d", capsys.readouterr().out)
    assert scores == ["before", "after"]
    assert len(lmact.load_results(tmp_path / "multirun_outputs")) == 2
