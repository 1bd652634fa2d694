"""Loads a model's tokenizer and template, as a chat or as a plain transcript."""

import functools
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import jinja2.meta
import transformers

from lmact.errors import LmactError
from lmact.models.local.chat import Chat, is_vision, template_source
from lmact.models.local.checkpoint import Checkpoint, loading
from lmact.models.local.transcript import Transcript

# Template variables that are not the user's to set.
_OWN_VARIABLES = {"messages", "add_generation_prompt", "raise_exception", "strftime_now"}


def load_chat(
    checkpoint: Checkpoint,
    split_images: bool,
    template_kwargs: Mapping[str, Any] | None = None,
    transcript: bool = False,
) -> Chat:
    return _load_chat(checkpoint, split_images, json.dumps(template_kwargs or {}), transcript)


@functools.cache
def _load_chat(
    checkpoint: Checkpoint, split_images: bool, template_json: str, transcript: bool
) -> Chat:
    with loading(checkpoint):
        config = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
        reader = transformers.AutoProcessor if is_vision(config) else transformers.AutoTokenizer
        processor = reader.from_pretrained(checkpoint.folder, trust_remote_code=False)
        if config.is_encoder_decoder:
            raise LmactError(
                f"{checkpoint.id} has an encoder. Set model.id to a decoder-only model."
            )
        template = "" if transcript else processor.chat_template or ""
        if not split_images:
            if not hasattr(getattr(processor, "image_processor", None), "do_image_splitting"):
                raise LmactError(
                    f"{checkpoint.id} has no image splitting to turn off. "
                    "Set model.split_images=true."
                )
            processor.image_processor.do_image_splitting = False
        if template_kwargs := json.loads(template_json):
            _check_variables(checkpoint, template, template_kwargs)
        return (Chat if template else Transcript)(checkpoint, config, processor, template_kwargs)


def _check_variables(checkpoint: Checkpoint, template: Any, names: Iterable[str]) -> None:
    """Jinja ignores a variable that it does not use, so thinking would stay on in silence."""
    # transformers' own tag, which only marks the assistant's text for training.
    source = re.sub(r"{%[-+]?\s*(end)?generation\s*[-+]?%}", "", template_source(template))
    tree = jinja2.Environment(extensions=["jinja2.ext.loopcontrols"]).parse(source)
    known = jinja2.meta.find_undeclared_variables(tree) - _OWN_VARIABLES
    if unknown := set(names) - known:
        raise LmactError(
            f"The chat template of {checkpoint.id} does not take "
            f"model.chat_template_kwargs.{min(unknown)}. "
            f"Its variables are: {', '.join(sorted(known)) or 'none'}."
        )
