"""Answers requests with a local model, by writing freely or by picking a legal action."""

import asyncio
import random
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from lmact.core import Finish, Reply, Request, Usage
from lmact.models.base import Client, Rejected
from lmact.models.local.chat import Chat
from lmact.models.local.checkpoint import quietly
from lmact.models.local.context import Context
from lmact.models.local.likelihood import log_likelihoods
from lmact.models.local.network import Network
from lmact.models.local.prefixes import PromptReader

# One thread for all local models, which share weights and a device.
_WORKER = ThreadPoolExecutor(max_workers=1, thread_name_prefix="lmact-local")


class LocalClient(Client):
    def __init__(
        self,
        chat: Chat,
        network: Network,
        *,
        temperature: float,
        max_tokens: int,
        picks_choices: bool,
    ) -> None:
        self._chat = chat
        self._network = network
        self._temperature = temperature
        self._max_tokens = max_tokens
        self._picks_choices = picks_choices
        self._ends = sorted(chat.turn_ends | network.turn_ends)
        self._reader = PromptReader(chat, network)
        network.users.add(self)

    async def complete(self, request: Request) -> Reply:
        abandoned = threading.Event()
        try:
            return await asyncio.wrap_future(_WORKER.submit(self._answer, request, abandoned))
        except torch.OutOfMemoryError:
            raise Rejected(
                f"{self._chat.checkpoint.id} ran out of memory on {self._network.module.device}. "
                "Use fewer shots, model.dtype=bfloat16 or a smaller model."
            ) from None
        finally:
            abandoned.set()

    async def close(self) -> None:
        await asyncio.wrap_future(_WORKER.submit(self._reader.forget))
        self._network.users.discard(self)

    def _answer(self, request: Request, abandoned: threading.Event) -> Reply:
        temperature = self._temperature if request.temperature is None else request.temperature
        sampler = _Sampler(temperature, request.seed)
        with torch.inference_mode(), quietly():
            encoded = self._chat.encode(request.prompt)
            self._require_room(len(encoded.tokens), self._max_tokens)
            context, reused = self._reader.read(request.prompt, encoded, abandoned)
            if self._picks_choices and request.choices:
                text, written, finish = self._choose(
                    context, sampler, request.choices, request.answer_marker
                )
            else:
                text, written, finish = self._write(context, sampler)
        return Reply(
            text=text,
            finish=finish,
            usage=Usage(input=len(encoded.tokens), cached=reused, output=written),
            cost_usd=0.0,
            model_version=self._network.version,
        )

    def _write(
        self, context: Context, sampler: "_Sampler", until: str | None = None
    ) -> tuple[str, int, Finish]:
        """The text before the end of the turn or `until`, the tokens it took, and how it ended."""
        tokens: list[int] = []
        while (token := sampler.pick(context.logits)) not in self._ends:
            tokens.append(token)
            if until and until in (text := self._chat.decode(tokens)):
                return text.partition(until)[0], len(tokens), "stop"
            if len(tokens) == self._max_tokens:
                return self._chat.decode(tokens), len(tokens), "length"
            context.read([token])
        return self._chat.decode(tokens), len(tokens) + 1, "stop"

    def _choose(
        self, context: Context, sampler: "_Sampler", choices: Sequence[str], marker: str | None
    ) -> tuple[str, int, Finish]:
        stem = ""
        finish: Finish = "stop"
        if marker:
            reasoning, _, finish = self._write(context.branch(), sampler, until=marker)
            stem = f"{reasoning.strip()}\n{marker} ".lstrip()
        replies = [self._chat.encode_answer(stem + choice) for choice in choices]
        self._require_room(context.length, max(map(len, replies)))
        chosen = sampler.pick(torch.tensor(log_likelihoods(context, replies, self._ends)))
        return stem + choices[chosen], len(replies[chosen]) + 1, finish

    def _require_room(self, prompt_tokens: int, reply_tokens: int) -> None:
        if reason := self._chat.misfit(prompt_tokens, reply_tokens):
            raise Rejected(f"{reason}. Lower shots, max_steps or model.max_tokens.")


class _Sampler:
    """Draws from a stream of its own, which is the same on every device."""

    def __init__(self, temperature: float, seed: int) -> None:
        self._temperature = temperature
        self._random = random.Random(seed)

    def pick(self, logits: Any) -> int:
        if not logits.max().isfinite():
            raise Rejected("The model's numbers overflowed. Set model.dtype=bfloat16 or float32.")
        if self._temperature == 0:
            return int(logits.argmax())
        shifted = (logits - logits.max()).cpu().double()
        totals = (shifted / self._temperature).exp().cumsum(0)
        return int(torch.searchsorted(totals, totals[-1] * self._random.random(), right=True))
