"""Answers requests with a local model, by writing freely or by picking a legal action."""

import asyncio
import random
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

import torch

from lmact.core import Finish, Prompt, Reply, Request, Usage
from lmact.models.base import Client
from lmact.models.client import Rejected
from lmact.models.local.chat import Chat, Encoded
from lmact.models.local.checkpoint import quietly
from lmact.models.local.context import Context
from lmact.models.local.likelihood import log_likelihoods, read_and_score
from lmact.models.local.network import Network
from lmact.models.local.prefixes import PromptReader
from lmact.models.local.transcript import Transcript
from lmact.prompts.thinking import Answer, may_open_thought, may_precede_answer, read_thought

# One thread for all local models, which share weights and a device.
_WORKER = ThreadPoolExecutor(max_workers=1, thread_name_prefix="lmact-local")
_MOST_REPLIES_KEPT = 4096
# The answer, how many tokens it took, how it ended, and the draft that holds any thought.
_Answered = tuple[str, int, Finish, list[int]]


class _Draft(NamedTuple):
    tokens: list[int]
    # With the token that ended the turn.
    written: int
    finish: Finish
    # The context just before the token that closed a thought, if there was one.
    fork: Context | None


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
        self._greedy_replies: dict[object, Reply] = {}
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
        if temperature:
            return self._compute(request, _Sampler(temperature, request.seed), abandoned)
        # An agent that goes round in circles asks the same again, if its own steps are not shown.
        choices = tuple(request.choices or ())
        key = request.digest, choices, request.answer_marker, request.is_conversation
        if known := self._greedy_replies.get(key):
            return replace(known, usage=replace(known.usage, cached=known.usage.input - 1))
        if len(self._greedy_replies) >= _MOST_REPLIES_KEPT:
            self._greedy_replies.clear()
        reply = self._greedy_replies[key] = self._compute(request, _Sampler(0, 0), abandoned)
        return reply

    def _compute(self, request: Request, sampler: "_Sampler", abandoned: threading.Event) -> Reply:
        drafted: list[int] = []
        with torch.inference_mode(), quietly():
            encoded = self._chat.encode(request.prompt)
            choices = request.choices if self._picks_choices else None
            self._require_room(len(encoded.tokens), 1 if choices else self._max_tokens)
            if choices and isinstance(self._chat, Transcript):
                text, written, reused = self._choose_line(
                    self._chat, request.prompt, encoded, choices, sampler, abandoned
                )
                finish: Finish = "stop"
            else:
                context, reused = self._reader.read(
                    request.prompt, encoded, abandoned, reply_tokens=self._reach(choices)
                )
                if choices:
                    marker = request.answer_marker
                    text, written, finish, drafted = self._choose(context, sampler, choices, marker)
                elif self._chat.is_transcript:
                    text, written, finish = self._finish_line(context, sampler)
                else:
                    text, written, finish, drafted = self._reply(context, sampler)
        spelled = self._chat.spell(drafted) if request.is_conversation else ""
        return Reply(
            text=text,
            thought=read_thought(spelled, opened=self._chat.opens_thought),
            finish=finish,
            usage=Usage(input=len(encoded.tokens), cached=reused, output=written),
            cost_usd=0.0,
            model_version=self._network.version,
        )

    def _reply(self, context: Context, sampler: "_Sampler") -> _Answered:
        draft = self._write(context, sampler)
        if (answer := self._chat.answer(draft.tokens)) is None:
            return "", draft.written, "length", []
        return answer.text, draft.written, draft.finish, draft.tokens

    def _finish_line(self, context: Context, sampler: "_Sampler") -> tuple[str, int, Finish]:
        draft = self._write(context, sampler, lambda _, answer: "\n" in answer.text)
        return self._chat.decode(draft.tokens).partition("\n")[0], draft.written, draft.finish

    def _choose_line(
        self,
        transcript: Transcript,
        prompt: Prompt,
        encoded: Encoded,
        choices: Sequence[str],
        sampler: "_Sampler",
        abandoned: threading.Event,
    ) -> tuple[str, int, int]:
        """The choice that ends the transcript's line, its tokens, and the tokens reused."""
        lines = [transcript.encode_reply(prompt, choice) for choice in choices]
        replies = [line[:-1] for line in lines]
        ends = [transcript.line_ends(line[-1]) for line in lines]
        self._require_room(len(encoded.tokens), max(map(len, replies)))
        scores: list[float] = []

        def read_last(context: Context, tokens: list[int]) -> None:
            scores.extend(read_and_score(context, tokens, replies, ends))

        context, reused = self._reader.read(
            prompt, encoded, abandoned, read_last, self._reach(choices)
        )
        chosen = sampler.pick(torch.tensor(scores or log_likelihoods(context, replies, ends)))
        return choices[chosen], len(lines[chosen]), reused

    def _write(
        self,
        context: Context,
        sampler: "_Sampler",
        enough: Callable[[list[int], Answer], bool] | None = None,
    ) -> _Draft:
        """Writes to the end of the turn, or until there is `enough` outside any thought."""
        tokens: list[int] = []
        fork = None
        while not self._ends_turn(token := sampler.pick(context.logits), tokens):
            tokens.append(token)
            if enough:
                answer = self._chat.answer(tokens)
                fork = (fork or context.branch()) if answer and answer.start else None
                if answer and enough(tokens, answer):
                    return _Draft(tokens, len(tokens), "stop", fork)
            if len(tokens) == self._max_tokens:
                return _Draft(tokens, len(tokens), "length", fork)
            self._require_room(context.length - len(tokens) + 1, len(tokens) + 1)
            context.read([token])
        return _Draft(tokens, len(tokens) + 1, "stop", fork)

    def _ends_turn(self, token: int, tokens: list[int]) -> bool:
        if token in self._chat.thought_ends - self._network.turn_ends:
            return self._chat.answer(tokens) is not None
        return token in self._ends

    def _choose(
        self, context: Context, sampler: "_Sampler", choices: Sequence[str], marker: str | None
    ) -> _Answered:
        if marker:
            draft = self._write(context.branch(), sampler, lambda _, answer: marker in answer.text)
        else:
            # A model that turns out not to think leaves the choice's own draws untouched.
            draft = self._write(context.branch(), sampler.aside(), self._has_begun_answer)
        if (answer := self._chat.answer(draft.tokens)) is None:
            return "", draft.written, "length", []
        stem = f"{answer.text.partition(marker)[0].strip()}\n{marker} ".lstrip() if marker else ""
        texts = [stem + choice for choice in choices]
        thought = 0
        if draft.fork:
            thought, context = draft.fork.length - context.length, draft.fork
            replies = self._after_thought(draft.tokens, thought, answer, texts)
        else:
            replies = [self._chat.encode_answer(text) for text in texts]
        self._require_room(context.length, max(map(len, replies)))
        scores = log_likelihoods(context, replies, [self._ends] * len(replies))
        chosen = sampler.pick(torch.tensor(scores))
        written = thought + len(replies[chosen]) + 1
        return texts[chosen], written, draft.finish if marker else "stop", draft.tokens

    def _has_begun_answer(self, tokens: list[int], answer: Answer) -> bool:
        # The last token may hold only some of a character's bytes.
        rest = self._chat.spell(tokens)[answer.start :].removesuffix("\ufffd")
        return not (may_precede_answer(rest) if answer.start else may_open_thought(rest))

    def _after_thought(
        self, tokens: list[int], read: int, answer: Answer, texts: Sequence[str]
    ) -> list[list[int]]:
        """Each text in place of the model's own answer, as the tokens after the first `read`."""
        kept = read
        while kept < len(tokens) and len(self._chat.spell(tokens[: kept + 1])) <= answer.start:
            kept += 1
        before = self._chat.spell(tokens[:kept])
        # One token can hold both the space before an answer and its first word.
        gap = self._chat.spell(tokens)[len(before) : answer.start]
        rests = (
            self._chat.encode_after_thought(before, gap, text, answer.ending) for text in texts
        )
        return [
            [*tokens[read:kept], *takewhile(lambda token: token not in self._ends, rest)]
            for rest in rests
        ]

    def _reach(self, choices: Sequence[str] | None) -> int:
        """The most tokens that a reply reads. A token holds at least one byte."""
        return self._max_tokens + max((len(each.encode()) + 2 for each in choices or ()), default=0)

    def _require_room(self, prompt_tokens: int, reply_tokens: int) -> None:
        if reason := self._chat.why_too_large(prompt_tokens, reply_tokens):
            raise Rejected(f"{reason}. Lower shots, max_steps or model.max_tokens.")


class _Sampler:
    """Draws from a stream of its own, which is the same on every device."""

    def __init__(self, temperature: float, seed: int | str) -> None:
        self._temperature = temperature
        self._random = random.Random(seed)
        self._seed = seed

    def aside(self) -> "_Sampler":
        return _Sampler(self._temperature, f"{self._seed} aside")

    def pick(self, logits: Any) -> int:
        if not logits.max().isfinite():
            raise Rejected("The model's numbers overflowed. Set model.dtype=bfloat16 or float32.")
        if self._temperature == 0:
            return int(logits.argmax())
        shifted = (logits - logits.max()).cpu().double()
        totals = (shifted / self._temperature).exp().cumsum(0)
        return int(torch.searchsorted(totals, totals[-1] * self._random.random(), right=True))
