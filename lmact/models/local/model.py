"""The settings of a local model. Only `connect` loads its weights."""

import importlib.util
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from lmact.core import Image, Prompt, Role
from lmact.errors import LmactError, missing_extra
from lmact.identity import OPERATIONAL, identify
from lmact.models.base import Client, Model, Served, Size
from lmact.models.local.adapter import check_adapter, read_adapter
from lmact.models.local.checkpoint import as_folder, folder_digest, locate
from lmact.prices.billing import Billing, FreeBilling
from lmact.prices.settings import Prices

if TYPE_CHECKING:
    from lmact.models.local.chat import Chat
    from lmact.models.local.network import Network

# What a plan keeps free for a legal action. Play checks each reply's true length.
_ACTION_TOKENS = 8


@dataclass(frozen=True, kw_only=True)
class LocalModel(Model):
    """`id` names a model on the Hugging Face Hub, or a folder that holds one."""

    # A branch, tag or commit on the Hub.
    revision: str = "main"
    # The folder of a peft adapter to apply. It counts towards a run's identity by its content.
    adapter: Path | None = field(default=None, metadata=OPERATIONAL)
    # `free` lets the model write any reply, and `legal` has it choose among the legal actions.
    decoding: Literal["free", "legal"] = "free"
    # `auto` is float32 on a CPU and the checkpoint's own type on an accelerator.
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    # False shows an image as one tile, where the model's processor would cut it into many.
    split_images: bool = True
    # Variables of the chat template, such as enable_thinking.
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict, hash=False)
    # Plays from a plain transcript even if it has a chat template, as some base models do.
    transcript: bool = False
    # The torch device that runs the model, such as `cpu` or `cuda:1`. `auto` prefers an
    # accelerator.
    device: str = field(default="auto", metadata=OPERATIONAL)
    # Nothing is billed, so this is no key.
    prices: Prices = field(default=Prices(), init=False, repr=False)

    def check(self) -> None:
        chat = self._chat()
        from lmact.models.local.network import choose_device

        choose_device(self.device)
        if self.adapter:
            if not importlib.util.find_spec("peft"):
                raise missing_extra("model.adapter", "hf")
            check_adapter(read_adapter(Path(self.adapter)), chat.checkpoint)

    def sees_images(self) -> bool:
        return self._chat().sees_images

    def measure(self, prompt: Prompt) -> Size:
        images = sum(isinstance(part, Image) for part in prompt.parts())
        # Nothing is sent anywhere.
        return Size(tokens=self._chat().estimate(prompt), images=images, bytes=0)

    def why_too_large(self, size: Size) -> str | None:
        chat = self._chat()
        reply = chat.reply_limit(self.max_tokens)
        if self.needs_choices and not chat.opens_thought:
            reply = min(reply, _ACTION_TOKENS)
        return chat.why_too_large(size.tokens, reply)

    @cached_property
    def billing(self) -> Billing:
        return FreeBilling(self.count_tokens)

    @property
    def seconds_per_request(self) -> float:
        # One pass of a small model names a legal action. A free reply takes one for each token.
        return 0.5 if self.decoding == "legal" else super().seconds_per_request

    def connect(self) -> Client:
        chat = self._chat()
        from lmact.models.local.client import LocalClient

        return LocalClient(
            chat,
            self.load(),
            temperature=self.temperature or 0.0,
            max_tokens=chat.reply_limit(self.max_tokens),
            picks_choices=self.needs_choices,
        )

    def load(self) -> "Network":
        """Its weights, which other runs in this process may share."""
        chat = self._chat()
        from lmact.models.local.network import load_network

        adapter = read_adapter(Path(self.adapter)) if self.adapter else None
        return load_network(chat.checkpoint, chat.config, self.dtype, self.device, adapter)

    @property
    def base_version(self) -> str:
        """The commit on the Hub, or the digest of the folder."""
        return self._chat().checkpoint.version

    def encode(self, prompt: Prompt) -> list[int]:
        return self._chat().encode(prompt).tokens

    def encode_reply(self, prompt: Prompt, text: str) -> list[int] | None:
        """The tokens of the reply `text` and its ending, or None if they would pass for thought."""
        tokens = self._chat().encode_reply(prompt, text)
        return tokens if self._chat().answer(tokens) else None

    def lines_after(self, tokens: list[int], cue: str) -> list[int]:
        """The positions of the tokens between each `cue` and the end of its line."""
        return self._chat().lines_after(tokens, cue)

    @property
    def needs_choices(self) -> bool:
        return self.decoding == "legal"

    @property
    def needs_transcript(self) -> bool:
        return self.transcript or self._chat().is_transcript

    def takes_role(self, role: Role) -> bool:
        return role == "user" or role in self._chat().role_tokens

    @property
    def is_greedy(self) -> bool:
        return not self.temperature

    @property
    def is_free(self) -> bool:
        return True

    @property
    def most_concurrency(self) -> int:
        # What the cache holds changes the rounding, so episodes must not interleave.
        return 1

    def identity(self) -> dict[str, Any]:
        identity = identify(self)
        if folder := as_folder(self.id):
            identity["id"] = {"content": folder_digest(folder)}
        if self.adapter:
            identity["adapter"] = {"content": read_adapter(Path(self.adapter)).content}
        # A model that cannot be read is refused by `check`, with the reason.
        with suppress(LmactError):
            chat = self._chat()
            from lmact.models.local.versions import play_version

            if (version := play_version(chat)) > 1:
                identity["version"] = version
        return identity

    def served(self) -> Served | None:
        """The commit that a branch or tag on the Hub stands for. A folder counts by its content."""
        if as_folder(self.id):
            return None
        return Served(address="the Hugging Face Hub", weights={"commit": self.base_version})

    @property
    def has_experts(self) -> bool:
        """Whether it is a mixture of experts."""
        settings = self._chat().config.get_text_config().to_dict().items()
        counts = (value for key, value in settings if key.endswith("_experts"))
        return any(isinstance(count, int) and count > 1 for count in counts)

    def _chat(self) -> "Chat":
        if not all(importlib.util.find_spec(name) for name in ("torch", "transformers")):
            raise missing_extra(f"model={self.name}", "hf")
        # OpenMP reads this as torch loads. Its threads otherwise spin while they wait, which on a
        # busy machine takes the cores from the very thread that they wait for.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        from lmact.models.local.chat_loading import load_chat

        checkpoint = locate(self.id, self.revision)
        return load_chat(checkpoint, self.split_images, self.chat_template_kwargs, self.transcript)
