"""Reusing and branching the key-value cache must change nothing but the time taken."""

import PIL.Image
import pytest

from tests.support.local_models import (
    ask,
    local,
    plain_image,
    plain_logits,
    prompt_of,
    read,
    save_gemma_vision_model,
    save_text_model,
    save_vision_model,
    torch,
    transformers,
)

# isort: split
from lmact.models.local import prefixes
from lmact.models.local.network import Level

RED, GREEN, BLUE = map(plain_image, [(255, 0, 0), (0, 255, 0), (0, 0, 255)])


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    return local(save_text_model(tmp_path_factory.mktemp("text")))


@pytest.fixture(scope="module")
def vision_folder(tmp_path_factory):
    return save_vision_model(tmp_path_factory.mktemp("vision"))


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


def test_forty_choices_take_one_pass(text_model):
    client = local(text_model.id, decoding="legal").connect()
    ask(client, prompt_of("The proof comes first."))
    passes = []
    with client._network.module.register_forward_hook(
        lambda _, __, inputs, ___: passes.append(inputs["input_ids"].numel()), with_kwargs=True
    ):
        ask(client, prompt_of("Move."), choices=[f"{a}{b}" for a in "abcdefgh" for b in "12345"])
    # The prompt, then the choices. A single token is read to see whether a thought begins.
    assert sum(tokens > 1 for tokens in passes) == 2 and len(passes) <= 3


def test_replies_do_not_depend_on_earlier_requests(text_model):
    warm = text_model.connect()
    for step in range(4):
        prompt = prompt_of(f"tail {step}", frozen=["shots "], history=["step "] * step)
        cached, fresh = ask(warm, prompt), ask(text_model.connect(), prompt)
        assert cached.text == fresh.text
        assert fresh.usage.cached == 0
        assert (cached.usage.cached > 0) == (step > 0)


def test_a_repeated_prompt_reuses_all_but_its_last_token(text_model):
    client = text_model.connect()
    first, again = ask(client, prompt_of("Again")), ask(client, prompt_of("Again"))
    assert (again.text, again.usage.cached) == (first.text, first.usage.input - 1)


def test_a_busy_role_does_not_evict_another(text_model):
    client = local(text_model.id, max_tokens=1).connect()
    ask(client, prompt_of("?", frozen=["the coach's long brief"]))
    for step in range(prefixes.MOST_PROMPTS_KEPT + 1):
        ask(client, prompt_of("?", frozen=["player"], history=["."] * step))
    reply = ask(client, prompt_of("!", frozen=["the coach's long brief"]))
    assert reply.usage.cached == 1 + len("user\nthe coach's long brief")


def test_kept_prompts_are_bounded_in_number_and_in_tokens(text_model):
    client = text_model.connect()
    for episode in range(20):
        read(client, prompt_of("?", frozen=[f"{episode}"]))
    assert len(client._reader._kept) == prefixes.MOST_PROMPTS_KEPT
    for episode in range(3):
        read(client, prompt_of("?", frozen=[f"{episode}" * 200]))
    assert [kept.context.length for kept in client._reader._kept] == [220, 220]


def assert_read_as_by_transformers(client, prompt, text, images, **options):
    context, tokens, reused = read(client, prompt)
    expected = transformers.AutoProcessor.from_pretrained(client._chat.checkpoint.folder)(
        text=text,
        images=[PIL.Image.fromarray(image.pixels()) for image in images],
        return_tensors="pt",
        **options,
    )
    assert tokens == expected.pop("input_ids")[0].tolist()
    assert_same(context.logits, plain_logits(client, tokens, **expected)[-1])
    return context, tokens, reused


@pytest.mark.slow
@pytest.mark.parametrize("split", [False, True])
def test_other_pixels_in_the_same_place_are_read_again(vision_folder, monkeypatch, split):
    monkeypatch.setattr(prefixes, "_CHUNK_TOKENS", 7)
    client = local(vision_folder, split_images=split).connect()
    before, old_tokens, _ = read(client, prompt_of("See ", RED, " and ", GREEN, " now"))
    prompt = prompt_of("See ", RED, " and ", BLUE, " now")
    text = "<|im_start|>User: See <image> and <image> now<end_of_utterance>\nAssistant:"
    after, tokens, reused = assert_read_as_by_transformers(
        client, prompt, text, [RED, BLUE], do_image_splitting=split
    )
    assert tokens == old_tokens and after.paths.level == Level.TREES
    assert reused == client._chat.encode(prompt).images[1].start
    assert not torch.allclose(before.logits, after.logits, atol=0.01)


@pytest.mark.slow
def test_images_with_a_mask_of_their_own_are_read_in_one_pass(tmp_path):
    client = local(save_gemma_vision_model(tmp_path)).connect()
    read(client, prompt_of("See ", RED, " and ", GREEN))
    prompt = prompt_of("See ", RED, " and ", BLUE)
    text = "See <boi> and <boi><end>"
    context, tokens, reused = assert_read_as_by_transformers(client, prompt, text, [RED, BLUE])
    assert reused == 0 and context.paths.level >= Level.CHUNKS
    with torch.inference_mode():
        plain = client._network.plain_logits(
            [*tokens, 5, 6], 2, **context.images([*tokens, 5, 6], 0)
        )
        assert_same(context.read([5, 6], 2), plain)
