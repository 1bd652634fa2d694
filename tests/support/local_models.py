"""Tiny random models of real architectures, and ways to ask them."""

import asyncio
import functools
import os
import threading

import numpy as np
import pytest

from lmact.core import Image, Passage, Prompt, Request
from lmact.models.local import LocalModel

# As lmact does, but tests load torch first. Spinning threads would slow the other test worker.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
torch = pytest.importorskip("torch", reason="needs the hf extra")
transformers = pytest.importorskip("transformers", reason="needs the hf extra")

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"

_TEMPLATE = (
    "{% for turn in messages %}<turn>{{ turn.role }}\n{{ turn.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
# Large weights make every token matter to every later one.
_SIZES = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.3,
}
_TEXT = _SIZES | {"num_key_value_heads": 2, "head_dim": 16, "max_position_embeddings": 512}


def _byte_tokenizer(extra_special_tokens):
    from tokenizers.pre_tokenizers import ByteLevel

    vocabulary = ["<end>", *sorted(ByteLevel.alphabet())]
    return transformers.GPT2Tokenizer(
        vocab={token: index for index, token in enumerate(vocabulary)},
        merges=[],
        **dict.fromkeys(("unk_token", "bos_token", "eos_token"), "<end>"),
        extra_special_tokens=extra_special_tokens,
        chat_template=_TEMPLATE,
    )


def save_text_model(folder, architecture="llama", seed=0, marks=(), template=_TEMPLATE, **settings):
    """A model whose tokens are bytes."""
    tokenizer = _byte_tokenizer(["<turn>", *marks])
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    special = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0)
    config = transformers.AutoConfig.for_model(
        architecture, vocab_size=len(tokenizer), **_TEXT | special | settings
    )
    torch.manual_seed(seed)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)


def save_vision_model(folder):
    """SmolVLM's architecture and processor, with four tokens to a tile."""
    processor = transformers.AutoProcessor.from_pretrained(SMOLVLM)
    processor.image_seq_len = 4
    processor.image_processor.size = {"longest_edge": 64}
    processor.image_processor.max_image_size = {"longest_edge": 32}
    processor.save_pretrained(folder)
    config = transformers.Idefics3Config(
        text_config=_TEXT | {"model_type": "llama", "vocab_size": len(processor.tokenizer)},
        vision_config=_SIZES | {"image_size": 32, "patch_size": 8},
        image_token_id=processor.image_token_id,
        pad_token_id=processor.tokenizer.pad_token_id,
        scale_factor=2,
    )
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    return str(folder)


def save_gemma_vision_model(folder):
    """An architecture in which the tokens of an image also attend to the ones after them."""
    tokenizer = _byte_tokenizer({"boi_token": "<boi>", "eoi_token": "<eoi>", "image_token": "<im>"})
    transformers.Gemma3Processor(
        transformers.Gemma3ImageProcessorPil(size={"height": 32, "width": 32}),
        tokenizer,
        chat_template="{% for turn in messages %}{% for part in turn.content %}"
        "{{ part.text or '<boi>' }}{% endfor %}<end>{% endfor %}",
        image_seq_length=4,
    ).save_pretrained(folder)
    config = transformers.Gemma3Config(
        text_config=_TEXT | {"vocab_size": len(tokenizer)},
        vision_config=_SIZES | {"image_size": 32, "patch_size": 8},
        mm_tokens_per_image=4,
        image_token_index=tokenizer.image_token_id,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    # It starts at zero, which would hide the images.
    torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight)
    model.save_pretrained(folder)
    return str(folder)


def local(model_id, **settings):
    return LocalModel(name="hf", id=model_id, **{"max_tokens": 6, "dtype": "float32"} | settings)


def prompt_of(*tail, frozen=(), history=()):
    return Prompt(
        frozen=tuple(Passage((text,)) for text in frozen),
        history=tuple(Passage((text,)) for text in history),
        tail=Passage(tail),
    )


@functools.cache
def plain_image(colour):
    return Image.from_pixels(np.full((48, 48, 3), colour, np.uint8))


def ask(client, prompt, **request):
    return asyncio.run(client.complete(Request(prompt=prompt, **request)))


def read(client, prompt):
    """The client's context after the prompt, the prompt's tokens, and how many were reused."""
    encoded = client._chat.encode(prompt)
    with torch.inference_mode():
        context, reused = client._reader.read(prompt, encoded, threading.Event())
    return context, encoded.tokens, reused


def plain_logits(client, tokens, **inputs):
    """The reference: one pass over everything, with no cache and no mask of ours."""
    module = client._network.module
    placed = {name: value.to(module.device) for name, value in inputs.items()}
    with torch.inference_mode():
        ids = torch.tensor([tokens], device=module.device)
        # A short text takes dynamic position scaling back to that of a model just loaded.
        if "dynamic" in str(getattr(module.config, "rope_parameters", "")):
            module(input_ids=ids[:, :1], use_cache=False)
        return module(input_ids=ids, use_cache=False, **placed).logits[0]


def plain_likelihood(client, tokens, reply):
    """Of the reply and the end of the turn after it."""
    chances = plain_logits(client, tokens + reply)[len(tokens) - 1 :].log_softmax(-1)
    return float(chances[range(len(reply)), reply].sum() + chances[-1, client._ends].logsumexp(0))
