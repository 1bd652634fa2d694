"""`model.adapter`, with folders that peft itself has written."""

import json
import shutil

import pytest

from lmact.errors import LmactError
from tests.support.local_models import local, save_text_model, torch, transformers
from tests.support.running import evaluate, records

peft = pytest.importorskip("peft", reason="needs the hf extra")
safetensors = pytest.importorskip("safetensors.torch", reason="needs the hf extra")

TOKENS = [5, 6, 7, 8]
WEIGHTS = "adapter_model.safetensors"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_text_model(tmp_path_factory.mktemp("base"), max_position_embeddings=2048)


def save_adapter(folder, base, config=None, **saving):
    """Returns the logits that peft's own model gives."""
    module = transformers.AutoModelForCausalLM.from_pretrained(base)
    model = peft.get_peft_model(module, config or peft.LoraConfig(task_type="CAUSAL_LM")).eval()
    with torch.no_grad():
        for weight in (each for each in model.parameters() if each.requires_grad):
            weight += 0.2 * torch.randn_like(weight)
        model.save_pretrained(folder, **saving)
        return model(input_ids=torch.tensor([TOKENS])).logits[0]


def edit_config(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(folder, change):
    weights = safetensors.load((folder / WEIGHTS).read_bytes())
    change(weights, min(weights))
    safetensors.save_file(weights, folder / WEIGHTS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings", "saving"),
    [
        ("LoraConfig", {"lora_dropout": 0.5}, {}),
        ("LoraConfig", {"use_dora": True, "use_rslora": True}, {"safe_serialization": False}),
        ("LoraConfig", {"modules_to_save": ["lm_head"]}, {}),
        ("LoraConfig", {"init_lora_weights": "pissa"}, {}),
        ("IA3Config", {}, {}),
    ],
)
def test_it_plays_as_peft_does_and_leaves_the_base_alone(tmp_path, base, kind, settings, saving):
    config = getattr(peft, kind)(task_type="CAUSAL_LM", **settings)
    expected, plain = save_adapter(tmp_path, base, config, **saving), local(base).load()
    before = plain.plain_logits(TOKENS, 4)
    (model := local(base, adapter=tmp_path)).check()
    torch.testing.assert_close(model.load().plain_logits(TOKENS, 4), expected, atol=1e-3, rtol=1e-3)
    assert not torch.allclose(before, expected, atol=0.01)
    assert torch.equal(plain.plain_logits(TOKENS, 4), before)
    assert torch.equal(local(base).load().plain_logits(TOKENS, 4), before)


@pytest.mark.slow
def test_it_counts_in_a_run_by_its_content(tmp_path, base):
    def play(adapter):
        model = f"model=hf model.id={base} model.max_tokens=4 model.adapter={adapter}"
        return evaluate(tmp_path / "out", "task=cue episodes=1 diagnose=false", model)

    save_adapter(one := tmp_path / "one", base)
    first, without = play(one), play("null")
    assert (
        first["variant"]["model.adapter"] == "one" and "adapter" not in without["identity"]["model"]
    )
    assert records(first, "call")[0]["reply"] != records(without, "call")[0]["reply"]
    moved = shutil.move(one, tmp_path / "moved")
    assert play(moved)["run"] == first["run"]
    edit_config(moved, lora_alpha=1)
    rescaled = play(moved)
    save_adapter(moved, base)
    assert len({first["run"], without["run"], rescaled["run"], play(moved)["run"]}) == 4


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (shutil.rmtree, "is no folder"),
        (lambda folder: (folder / WEIGHTS).unlink(), f"has no {WEIGHTS}"),
        (lambda folder: (folder / WEIGHTS).write_bytes(b"cut"), "is damaged"),
        (lambda folder: (folder / "adapter_config.json").write_text("[1"), "is damaged"),
        (lambda folder: edit_config(folder, peft_type="NEW"), "peft cannot read"),
        (lambda folder: edit_config(folder, r=3), "size mismatch"),
        (lambda folder: edit_config(folder, base_model_name_or_path="a/b"), "trained on a/b"),
        (lambda folder: edit_weights(folder, dict.pop), "it lacks"),
        (lambda folder: edit_config(folder, target_modules=["q_proj"]), "has no place for"),
        (lambda f: edit_weights(f, lambda own, key: own[key].fill_(torch.nan)), "not numbers"),
    ],
)
def test_a_damaged_adapter_is_named(tmp_path, base, harm, message):
    save_adapter(folder := tmp_path / "adapter", base)
    harm(folder)
    with pytest.raises(LmactError, match=message):
        (model := local(base, adapter=folder)).check()
        model.load()


def test_an_adapter_for_other_weights_of_the_same_shape_is_refused(tmp_path, base):
    save_adapter(tmp_path / "adapter", base)
    local(str(shutil.copytree(base, tmp_path / "copy")), adapter=tmp_path / "adapter").check()
    with pytest.raises(LmactError, match="was trained on"):
        local(save_text_model(tmp_path / "other", seed=1), adapter=tmp_path / "adapter").check()


def test_an_adapter_that_play_would_leave_out_is_refused(tmp_path, base):
    save_adapter(
        tmp_path, base, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    )
    with pytest.raises(LmactError, match="works on each input"):
        local(base, adapter=tmp_path).check()
