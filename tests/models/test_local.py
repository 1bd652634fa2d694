"""Settings, loading, errors and decoding, on tiny random models."""

import asyncio
import importlib.util
import json
import os
import re
import shutil
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from lmact.core import Request
from lmact.errors import LmactError
from lmact.models.client import Rejected
from tests.support.local_models import (
    ask,
    local,
    plain_image,
    prompt_of,
    save_text_model,
    save_vision_model,
    torch,
    transformers,
)
from tests.support.running import command, quiet

# isort: split
from lmact.models.local import network
from lmact.models.local.client import _Sampler
from lmact.models.local.lengths import context_length


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_text_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def copy(folder, tmp_path):
    return Path(shutil.copytree(folder, tmp_path / "copy"))


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_folder_counts_by_content_and_the_device_not_at_all(folder, copy):
    identity = local(folder).identity()
    assert "version" not in identity and local(folder).is_free and not local(folder).served()
    (copy / "README.md").write_text("Notes.")
    assert local(str(copy), device="cuda:3").identity() == identity
    assert local(folder, decoding="legal").identity() != identity
    save_text_model(copy, seed=1)
    assert local(str(copy)).identity() != identity


def test_a_hub_model_counts_by_name_and_revision(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert local("a/b", revision="v2", dtype="auto").identity() == {
        "name": "hf",
        "id": "a/b",
        "max_tokens": 6,
        "revision": "v2",
    }


def test_planning_needs_no_weights(copy):
    (copy / "model.safetensors").unlink()
    model = local(str(copy))
    model.check()
    size = model.measure(prompt_of("tail", frozen=["x" * 483]))
    assert (size.tokens, model.sees_images(), model.why_too_large(size)) == (506, False, None)
    assert local(str(copy), decoding="legal").seconds_per_request < model.seconds_per_request
    assert "512-token context" in local(str(copy), max_tokens=7).why_too_large(size)
    with pytest.raises(LmactError, match="cannot load"):
        model.connect()


def test_weights_are_shared_and_kept_until_another_model_needs_the_room(folder, tmp_path):
    player, coach = local(folder).connect(), local(folder, temperature=1).connect()
    shared = player._network
    assert coach._network is shared
    other = local(save_text_model(tmp_path, seed=2))
    other.connect()
    assert shared in network._loaded.values()
    asyncio.run(player.close())
    asyncio.run(coach.close())
    assert local(folder).connect()._network is shared
    local(other.id, dtype="bfloat16").connect()
    assert shared not in network._loaded.values()


@pytest.mark.slow
def test_loading_prints_nothing(tmp_path, capfd):
    model = local(save_text_model(tmp_path, seed=3))
    capfd.readouterr()
    ask(model.connect(), prompt_of("Hello"))
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the settings of GNU's OpenMP")
def test_openmp_threads_sleep_while_they_wait(folder, tmp_path, monkeypatch):
    for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT"):
        monkeypatch.delenv(name, raising=False)
    run = ["task=grid_world", "episodes=1", "max_steps=1", "model=hf", f"model.id={folder}"]
    shown = {"OMP_DISPLAY_ENV": "VERBOSE"}
    done = command(*run, "model.max_tokens=1", *quiet(tmp_path), cwd=tmp_path, env=shown)
    assert done.returncode == 0, done.stderr
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", done.stderr)) == {"0"}


def test_the_users_own_wait_policy_stands(folder, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "ACTIVE")
    local(folder).check()
    assert os.environ["OMP_WAIT_POLICY"] == "ACTIVE"


def test_a_missing_extra_is_named(folder, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(LmactError, match=r'pip install "\.\[hf\]"'):
        local(folder).check()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "gpu"}, "Choose one of: auto, cpu"),
        ({"revision": "v2"}, "is a folder"),
        ({"split_images": False}, "no image splitting"),
    ],
)
def test_bad_settings_are_named(folder, settings, message):
    with pytest.raises(LmactError, match=message):
        local(folder, **settings).check()


@pytest.mark.parametrize(
    ("removed", "message"),
    [
        ("config.json", "has no config.json"),
        ("tokenizer.json", "loses text"),
    ],
)
def test_an_incomplete_folder_is_refused(copy, removed, message):
    (copy / removed).unlink()
    with pytest.raises(LmactError, match=message):
        local(str(copy)).check()


def test_missing_weights_are_not_made_up(copy):
    edit_config(copy, num_hidden_layers=3)
    with pytest.raises(LmactError, match="lacks 9 of its weights"):
        local(str(copy)).connect()


def edit_weights(folder, change):
    from safetensors.torch import load_file, save_file

    path = folder / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(weights | change(weights), path, {"format": "pt"})


def test_weights_that_keep_their_size_and_date_are_still_new(copy):
    before, path = local(str(copy)).identity(), copy / "model.safetensors"
    status = path.stat()
    edit_weights(copy, lambda weights: {"lm_head.weight": -weights["lm_head.weight"]})
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size and local(str(copy)).identity() != before


@pytest.mark.parametrize(
    "name", ["mlp.up_proj.weight_scale", "self_attn.q_proj.bias", "self_attn.q_norm.weight"]
)
def test_unused_weights_are_named(copy, name):
    edit_weights(copy, lambda _: {f"model.layers.0.{name}": torch.ones(32)})
    assert ("version" in local(str(copy)).identity()) == ("scale" in name)
    with pytest.raises(LmactError, match=f"does not use, such as model.layers.0.{name}"):
        local(str(copy)).connect()


@pytest.mark.slow
def test_harmless_buffers_and_other_heads_load(folder, copy):
    buffers = ["rotary_emb.inv_freq", "rotary_emb.cos_cached", "masked_bias", "k_scale"]
    names = [*(f"model.layers.0.self_attn.{name}" for name in buffers), "v_head.summary.weight"]
    edit_weights(copy, lambda _: {name: torch.ones(8) for name in names})
    replies = [ask(local(str(each)).connect(), prompt_of("Hello")).text for each in (folder, copy)]
    assert replies[0] == replies[1]


def test_a_leftover_adapter_is_named(copy):
    (copy / "adapter_config.json").write_text("{}")
    with pytest.raises(LmactError, match=r"holds adapter_config\.json"):
        local(str(copy)).check()


@pytest.mark.slow
def test_a_template_that_tells_the_date_always_tells_the_same(tmp_path):
    template = "{{ strftime_now('%d %b %Y') }}: {{ messages[-1].content }}"
    model = local(save_text_model(tmp_path, template=template))
    assert model._chat().decode(model.encode(prompt_of("Hello"))) == "26 Jul 2024: Hello"
    assert model.identity()["version"] == 2
    path = Path(save_vision_model(tmp_path / "vision")) / "chat_template.jinja"
    path.write_text("{{ strftime_now('%Y-%-m-%d') }}" + path.read_text())
    chat = local(str(path.parent))._chat()
    assert chat.decode(chat.encode(prompt_of("Hello")).tokens).startswith("2024-7-26")


@pytest.mark.parametrize(
    ("stated", "rope", "context"),
    [
        (128, {"rope_type": "yarn"}, 512),
        (128, {"rope_type": "yarn", "original_max_position_embeddings": 128}, 512),
        (160, {"rope_type": "yarn", "original_max_position_embeddings": 128}, 512),
        (512, {"rope_type": "yarn", "original_max_position_embeddings": 128}, 512),
        (128, {"rope_type": "dynamic"}, 512),
        (128, {"type": "linear"}, 512),
        (256, {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}, 256),
    ],
)
def test_the_context_is_the_stretched_one(copy, stated, rope, context):
    scaling = {"factor": 4.0, **rope}
    edit_config(copy, max_position_embeddings=stated, rope_parameters=None, rope_scaling=scaling)
    assert local(str(copy))._chat().context == context


@pytest.mark.parametrize(
    ("architecture", "context"), [("mpt", 2048), ("gemma3_text", 131072), ("mamba", None)]
)
def test_each_way_to_state_the_context_is_read(architecture, context):
    config = transformers.AutoConfig.for_model(architecture)
    if architecture == "gemma3_text":
        config.rope_parameters["full_attention"] |= {"rope_type": "linear", "factor": 8.0}
    assert context_length(config) == context


@pytest.mark.slow
def test_legal_decoding_keeps_only_the_replys_tokens_free(folder):
    model, prompt = local(folder, decoding="legal", max_tokens=2048), prompt_of("x" * 485)
    assert model.why_too_large(model.measure(prompt)) is None
    assert ask(model.connect(), prompt, choices=["up", "down"]).finish == "stop"
    with pytest.raises(Rejected, match="512-token context"):
        ask(model.connect(), prompt, choices=["up", "far too long"])
    # Reasoning that the context would cut off is no reply.
    with pytest.raises(Rejected, match="512-token context"):
        ask(model.connect(), prompt, choices=["up"], answer_marker="Action:")


def test_the_checkpoints_generation_settings_are_not_applied(folder, copy):
    expected = ask(local(folder, max_tokens=40).connect(), prompt_of("Hello")).text
    settings = {"repetition_penalty": 9.0, "do_sample": True, "top_k": 3, "no_repeat_ngram_size": 1}
    (copy / "generation_config.json").write_text(json.dumps(settings))
    assert ask(local(str(copy), max_tokens=40).connect(), prompt_of("Hello")).text == expected


def test_a_checkpoints_own_code_is_never_run(copy):
    edit_config(copy, model_type="custom", auto_map={"AutoConfig": "custom.Config"})
    (copy / "custom.py").write_text(f"open({str(copy / 'ran')!r}, 'w')")
    with pytest.raises(LmactError, match="code of its own"):
        local(str(copy)).check()
    assert not (copy / "ran").exists()


def test_free_text_is_what_transformers_generates(folder):
    client = local(folder).connect()
    prompt = prompt_of("Hello")
    module = client._network.module
    tokens = torch.tensor([client._chat.encode(prompt).tokens], device=module.device)
    expected = module.generate(tokens, max_new_tokens=6)[0, tokens.shape[1] :].tolist()
    reply = ask(client, prompt)
    assert (reply.text, reply.finish) == (client._chat.decode(expected), "length")
    assert (reply.usage.input, reply.usage.output, reply.cost_usd) == (24, 6, 0)


def test_sampling_follows_the_requests_seed_and_temperature(folder):
    client = local(folder, temperature=2).connect()

    def texts(**request):
        return [ask(client, prompt_of("Hello"), seed=seed, **request).text for seed in (1, 2, 1)]

    first, other, again = texts()
    assert first == again != other
    assert len(set(texts(temperature=0))) == 1


def test_the_sampler_draws_in_proportion():
    sampler = _Sampler(temperature=0.5, seed=0)
    logits = torch.tensor([0.0, 1.0, 3.0, 0.0]).log()
    counts = Counter(sampler.pick(logits) for _ in range(1000))
    assert counts.keys() == {1, 2}
    assert counts[2] == pytest.approx(900, abs=30)
    with pytest.raises(Rejected, match="overflowed"):
        sampler.pick(torch.tensor([0.0, float("nan")]))


def test_legal_decoding_needs_both_the_setting_and_choices(folder):
    free, legal = local(folder).connect(), local(folder, decoding="legal").connect()
    prompt, choices = prompt_of("Hello"), ["up", "upfire"]
    assert ask(legal, prompt, choices=choices).text in choices
    assert ask(legal, prompt, choices=["only"]).text == "only"
    assert ask(legal, prompt).text == ask(free, prompt, choices=choices).text not in choices


def test_reasoning_that_is_cut_off_still_ends_in_a_choice(folder):
    client = local(folder, decoding="legal").connect()
    reasoning = ask(client, prompt_of("Hello")).text.strip()
    reply = ask(client, prompt_of("Hello"), choices=["a1", "b2"], answer_marker="Action:")
    assert reply.text in (f"{reasoning}\nAction: a1", f"{reasoning}\nAction: b2")
    assert reply.finish == "length"


def test_what_cannot_be_read_whole_is_rejected(folder):
    client = local(folder).connect()
    assert ask(client, prompt_of("x" * 487)).usage.input == 506
    with pytest.raises(Rejected, match=r"507 prompt tokens .* 512-token context"):
        ask(client, prompt_of("x" * 488))
    with pytest.raises(Rejected, match="cannot see images"):
        ask(client, prompt_of(plain_image(0)))


def test_the_loop_runs_during_inference_and_cancelling_stops_it(folder):
    client = local(folder, max_tokens=400).connect()
    ask(local(folder).connect(), prompt_of("The proof comes first."))
    started, cancelled, passes = threading.Event(), threading.Event(), []

    def hold(*_):
        started.set()
        passes.append(cancelled.wait(30))

    async def cancel_midway():
        task = asyncio.create_task(client.complete(Request(prompt=prompt_of("Hello"))))
        await asyncio.to_thread(started.wait, 30)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()
        await client.close()

    with client._network.module.register_forward_hook(hold):
        asyncio.run(cancel_midway())
    assert passes == [True]
