"""One run's requests to a model behind an API."""

import asyncio
import copy
import json
import logging
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import httpx

from lmact.core import Finish, OwnTurn, Passage, Prompt, Reply, Request, Role, Usage, role_of
from lmact.errors import redact, secret_parts
from lmact.models.api.cache_choice import CacheChoice
from lmact.models.api.connection import Connection
from lmact.models.api.content import Block, ContentBuilder, Layout, as_messages
from lmact.models.api.dialogues import anthropic_fields, chat_fields, responses_fields
from lmact.models.api.episode_caches import EpisodeCaches
from lmact.models.api.faults import Fault, blocked, classify, quote
from lmact.models.api.grammar import grammar_fields, keeps_to_grammar
from lmact.models.api.named_caches import NamedCaches
from lmact.models.api.ollama import ollama_messages
from lmact.models.api.own_server import OwnServer
from lmact.models.api.own_turns import Written
from lmact.models.api.parameters import call_arguments
from lmact.models.api.replies import Reading
from lmact.models.api.request_templates import (
    ChatTemplate,
    CompletionTemplate,
    DialogueTemplate,
    GeminiTemplate,
)
from lmact.models.api.route import PLAIN_SERVER, Caching, Route
from lmact.models.api.settings import ApiSettings
from lmact.models.api.tokens import TokenCounter
from lmact.models.api.truncation import Cut, TruncationCheck
from lmact.models.client import Client, Outage, PromptTruncated, Rejected, RequestRejected
from lmact.prices.rates import Rates
from lmact.prompts.thinking import read_answer, read_thought

log = logging.getLogger(__name__)

# A reply that gives no reason for ending was cut off if it used this share of `max_tokens`.
_SHARE_AT_CUT_OFF = 0.95
# A shorter secret could be a move, or a word of the model's own.
_SHORTEST_SECRET_IN_A_REPLY = 8
# A few tokens under any tokenizer.
_PADDING = "Please read all of this, from 1 to 2 to 3.\n"


class ApiClient(Client):
    def __init__(
        self,
        settings: ApiSettings,
        route: Route,
        caching: Caching,
        counter: TokenCounter,
        rates: Callable[[], Rates | None],
    ) -> None:
        self._settings, self._route, self._caching = settings, route, caching
        self._counter, self._rates = counter, rates
        self._arguments = call_arguments(settings, route) | {"api_key": route.key()}
        self._secrets = [s for s in route.secrets() if len(s) >= _SHORTEST_SECRET_IN_A_REPLY]
        # A plain word in the address's path could be a move as well.
        words = {p for p in secret_parts(route.api_base or "") if re.fullmatch(r"[a-z_]{,15}", p)}
        self._secrets_in_replies = [each for each in self._secrets if each not in words]
        self._server = OwnServer(settings, route, counter) if route.is_own_server else None
        self._is_held = settings.decoding == "legal"
        self._content = ContentBuilder(settings.image_detail)
        self._connection = Connection(route, settings.timeout + settings.queue_seconds)
        self._truncation = TruncationCheck(counter) if settings.detect_truncation else None
        self._caches = None
        if caching == "named":
            named = NamedCaches(self._connection, route, rates, counter, settings.queue_seconds)
            choice = CacheChoice() if settings.caching == "auto" else None
            self._caches = EpisodeCaches(named, rates, counter, route.smallest_cache, choice)
        self._is_plain = route.caching in ("automatic", "none") and route.family != "claude"
        # Gemini 2 sets the detail of images for a whole request, which is left to litellm.
        self._is_implicit = (
            route.provider == "gemini" and caching == "automatic" and not route.is_gemini_2
        )
        # By temperature, and the first also by the roles in a prompt and whether it has images.
        self._chat_templates: dict[object, ChatTemplate | None] = {}
        self._completion_templates: dict[float | None, CompletionTemplate] = {}
        self._gemini_templates: dict[float | None, GeminiTemplate] = {}
        self._dialogue_templates: dict[float | None, DialogueTemplate] = {}
        # By prefix: what was billed for responses that could not be used.
        self._wasted: defaultdict[str, float] = defaultdict(float)
        self._warned_of_usage = self._warned_of_tier = False

    async def complete(self, request: Request) -> Reply:
        if request.is_conversation:
            self._require_room(request.prompt)
        reading = await self._inspect_and_send(request)
        if isinstance(reading, Fault):
            if request.is_conversation and reading.too_large:
                raise self._outgrown(quote(reading.text, self._route.secrets()))
            raise classify(reading, self._route, flex=bool(self._settings.service_tier))
        if "tools" in request.prompt.roles():
            reading = reading.with_tools()
        rates = self._rates_of(reading)
        try:
            finish = self._finish(reading)
            await self._refuse_truncation(request, reading)
            self._refuse_free_reply(request, reading)
        except Exception as error:
            if reading.usage:
                self._waste(request, reading, reading.usage)
            elif isinstance(error, Rejected):
                # As an outage without usage does, it counts at its worst case.
                error.maybe_billed = reading.is_billed
            raise
        usage = reading.usage or await asyncio.to_thread(self._estimate, request.prompt, reading)
        upkeep = self._caches.collect(request, usage) if self._caches else 0.0
        # A server that parts the thought from the answer leaves no closing mark to look for.
        is_unparted = self._server and self._server.thought_end and not reading.has_thought
        answer = read_answer(reading.text, opened=bool(is_unparted and finish == "length"))
        if self._settings.transcript:
            # A server that ignores `stop` writes on past the action.
            answer, ended, _ = reading.text.partition("\n")
            finish = "stop" if ended and finish == "length" else finish
        kept = self._kept(request, reading)
        return Reply(
            text=self._without_secrets(answer or ""),
            tool_calls=kept.tool_calls,
            thought=kept.thought,
            raw=kept.raw,
            finish="length" if answer is None and finish == "stop" else finish,
            usage=usage,
            cost_usd=rates.cost(usage) + upkeep if rates else None,
            model_version=reading.model_version and redact(reading.model_version, *self._secrets),
            estimated=reading.usage is None,
        )

    def cost_of_failure(self, request: Request) -> float:
        upkeep = self._caches.collect(request, None) if self._caches else 0.0
        return upkeep + self._wasted.pop(request.prompt.frozen_digest, 0.0)

    async def end_episode(self, frozen_digest: str, episode: int) -> float:
        return await self._caches.end_episode(frozen_digest, episode) if self._caches else 0.0

    async def release(self, frozen_digest: str) -> float:
        return await self._caches.release(frozen_digest) if self._caches else 0.0

    async def close(self) -> None:
        try:
            if self._caches:
                await self._caches.close()
        finally:
            await self._connection.close()

    def _kept(self, request: Request, reading: Reading) -> Written:
        """The tool calls if tools were offered, and the rest for a conversation."""
        hidden, (given, thought, raw) = self._without_secrets, reading.written
        calls = tuple(
            replace(call, name=hidden(call.name), arguments=hidden(call.arguments))
            for call in given
            if "tools" in request.prompt.roles()
        )
        if not request.is_conversation:
            return Written(calls)
        thought = hidden(thought or read_thought(reading.text))
        return Written(calls, thought, json.loads(hidden(json.dumps(raw))))

    def _without_secrets(self, text: str) -> str:
        for secret in self._secrets_in_replies:
            text = text.replace(secret, "***")
        return text

    def _require_room(self, prompt: Prompt) -> None:
        """Goes by the provider's last count, since it may drop earlier reasoning."""
        context = self._settings.limits.context or self._route.facts.get("max_input_tokens")
        turn, reply_tokens = prompt.history[-1].parts[0], self._settings.max_tokens
        if context and isinstance(turn, OwnTurn):
            tokens = turn.reply.usage.input + self._counter.sampled(prompt.history[-1:]).tokens
            if tokens + reply_tokens > context:
                raise self._outgrown(
                    f"about {tokens:,} tokens and {reply_tokens:,} for the reply, of {context:,}"
                )

    def _outgrown(self, detail: str) -> RequestRejected:
        return RequestRejected(
            f"The conversation has outgrown the context of {self._route.model} ({detail}). Nothing "
            "is cut, so its episode has no score. Use fewer shots or steps, less reasoning, or a "
            "larger context."
        )

    async def _inspect_and_send(self, request: Request) -> Reading | Fault:
        if not (server := self._server):
            return await self._send(request)
        await server.inspect(request.prompt)
        while True:
            was_known, neutral = server.is_known, server.neutral_fields()
            outcome = await self._send(request)
            if isinstance(outcome, Fault):
                if server.gives_up_field(outcome, neutral):
                    continue
            elif not was_known:
                # It has come up since it was asked, and may need other fields than were sent.
                await server.inspect(request.prompt, last_try=True)
                if server.has_told_something:
                    self._waste(request, outcome, outcome.usage or Usage())
                    return Fault(200, "it has only just started", cost_known=True)
            return outcome

    def _waste(self, request: Request, reading: Reading, usage: Usage) -> None:
        """Counts the bill for a response that is not used."""
        if reading.is_billed and (rates := self._rates_of(reading)):
            self._wasted[request.prompt.frozen_digest] += rates.cost(usage)

    async def _send(self, request: Request) -> Reading | Fault:
        prompt = request.prompt
        if self._server and self._server.takes_ollama_requests:
            return await self._ask_ollama(self._server, request)
        if self._settings.transcript:
            return await self._continue(request)
        is_dialogue = _is_dialogue(request)
        if self._is_plain and not (self._is_implicit or is_dialogue):
            return await self._ask(request, self._content.plain(prompt))
        layout = self._content.layout(prompt)
        if self._route.family == "claude" and layout.has_blank_text:
            raise Rejected(
                f"{self._route.model} takes no blank text between or after images. "
                "Put a word there in the prompt's templates."
            )
        if self._is_implicit:
            return await self._ask_gemini(request, None, layout.blocks)
        while self._caches and (cached := await self._caches.choose(request, layout)):
            outcome = await self._ask_gemini(request, cached.name, layout.blocks[cached.end :])
            if not (isinstance(outcome, Fault) and self._caches.recovers(request, cached, outcome)):
                return outcome
        if is_dialogue:
            return await self._ask_in_dialogue(request, layout)
        if self._caches and self._settings.caching == "auto" and not self._route.is_gemini_2:
            # Any number of long prompts may go whole, and litellm is slow to write them.
            return await self._ask_gemini(request, None, layout.blocks)
        return await self._ask(request, layout.marked(self._caching))

    async def _ask(self, request: Request, content: str | list[Block]) -> Reading | Fault:
        arguments = self._arguments_at(request.temperature)
        arguments |= self._cache_key(request)
        messages = as_messages(content, plain=self._is_plain)
        blocks = [] if isinstance(content, str) else content
        more = self._server_fields(request)
        if template := self._chat_template(arguments, blocks, request.prompt.roles()):
            body = template.body(messages, arguments.get("prompt_cache_key"), more)
            return await self._connection.post(template.url, template.headers, body)
        if more:
            arguments["extra_body"] = arguments.get("extra_body", {}) | more
        return await self._connection.complete(arguments | {"messages": messages})

    async def _ask_in_dialogue(self, request: Request, layout: Layout) -> Reading | Fault:
        route = self._route
        if route.provider == "gemini" and not (route.is_gemini_2 and self._settings.image_detail):
            return await self._ask_gemini(request, None, layout.blocks)
        blocks = self._plain_blocks(request) if self._is_plain else layout.marked(self._caching)
        if route.provider == "anthropic":
            fields = anthropic_fields(blocks)
        elif route.is_openai:
            fields = responses_fields(blocks) | self._cache_key(request)
        else:
            fields = chat_fields(blocks, plain=self._is_plain)
        arguments, more = self._arguments_at(request.temperature), self._server_fields(request)
        if not (route.is_openai or route.provider in ("anthropic", PLAIN_SERVER)):
            if more:
                arguments["extra_body"] = arguments.get("extra_body", {}) | more
            # litellm changes the messages that it is given.
            return await self._connection.complete(arguments | copy.deepcopy(fields))
        if (template := self._dialogue_templates.get(request.temperature)) is None:
            try:
                template = DialogueTemplate.of(arguments)
            except Exception as error:
                return Fault(400, str(error))
            if route.is_openai:
                reasons = bool(route.facts.get("supports_reasoning"))
                template = template.for_responses(reasons=reasons)
            self._dialogue_templates[request.temperature] = template
        body = template.body(more | fields)
        return await self._connection.post(template.url, template.headers, body)

    def _plain_blocks(self, request: Request) -> list[Block]:
        content = self._content.plain(request.prompt)
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    def _cache_key(self, request: Request) -> dict[str, str]:
        """Requests with one key go to the machine that holds their prefix."""
        if self._settings.caching and self._route.is_openai:
            return {"prompt_cache_key": request.prompt.frozen_digest}
        return {}

    async def _continue(self, request: Request) -> Reading | Fault:
        text, temperature = self._transcript(request.prompt), request.temperature
        if (template := self._completion_templates.get(temperature)) is None:
            template = CompletionTemplate.of(self._arguments_at(temperature))
            self._completion_templates[temperature] = template
        body = template.body(text, self._server_fields(request))
        return await self._connection.post(template.url, template.headers, body)

    async def _ask_ollama(self, server: OwnServer, request: Request) -> Reading | Fault:
        if self._settings.transcript:
            url, body = server.ollama_request("/api/generate", request.temperature)
            body |= {"prompt": self._transcript(request.prompt), "raw": True}
            body["options"]["stop"] = ["\n"]
        else:
            url, body = server.ollama_request("/api/chat", request.temperature)
            body |= chat_fields(self._plain_blocks(request), plain=True)
            body["messages"] = list(ollama_messages(body["messages"]))
        headers = httpx.Headers(server.headers | {"content-type": "application/json"})
        return await self._connection.post(httpx.URL(url), headers, json.dumps(body).encode())

    def _transcript(self, prompt: Prompt) -> str:
        if not isinstance(text := self._content.plain(prompt), str):
            raise Rejected("model.transcript=true takes plain text, with no images or turns.")
        # Tokenizers join a space to the word after it, so the last space belongs to the reply.
        return text.removesuffix(" ")

    def _server_fields(self, request: Request) -> dict[str, Any]:
        if not (server := self._server):
            return {}
        fields = server.neutral_fields()
        if self._is_held:
            # vLLM's reasoning parser keeps the grammar back until the thought has ended.
            end = server.thought_end if server.is_llama_cpp else None
            fields |= grammar_fields(request, transcript=self._settings.transcript, thought_end=end)
        return fields

    def _chat_template(
        self, arguments: dict[str, Any], blocks: list[Block], roles: frozenset[Role]
    ) -> ChatTemplate | None:
        image = next(([block] for block in blocks if "image_url" in block), [])
        # Other providers may sign each request, or log in anew. One's own server may answer as
        # fast as litellm writes a short text.
        if self._route.provider != PLAIN_SERVER and not (
            image and self._route.provider == "openai"
        ):
            return None
        if (key := (arguments.get("temperature"), roles, bool(image))) not in self._chat_templates:
            # Every kind of block that such a prompt can hold, marked and not.
            text = {"type": "text", "text": "."}
            own = [text | {"role": "assistant"}] if "assistant" in roles else []
            system = [text | {"role": "system"}] if "system" in roles else []
            sample = [*system, text, *image, *own, text, *image, *own, text]
            sample = Layout(sample, len(sample) - 1, [len(sample)]).marked(self._caching)
            messages = as_messages(sample, plain=self._is_plain)
            self._chat_templates[key] = ChatTemplate.of(arguments, messages)
        return self._chat_templates[key]

    async def _ask_gemini(
        self, request: Request, name: str | None, blocks: list[Block]
    ) -> Reading | Fault:
        if (template := self._gemini_templates.get(request.temperature)) is None:
            try:
                template = GeminiTemplate.of(self._arguments_at(request.temperature))
            except Exception as error:
                return Fault(400, str(error))
            self._gemini_templates[request.temperature] = template
        return await self._connection.post(
            template.url, template.headers, template.body(name, blocks)
        )

    def _arguments_at(self, temperature: float | None) -> dict[str, Any]:
        return self._arguments | ({} if temperature is None else {"temperature": temperature})

    def _rates_of(self, reading: Reading) -> Rates | None:
        rates, tier = self._rates(), reading.tier
        if not (rates and self._settings.service_tier and tier and "flex" not in tier.lower()):
            return rates
        if not self._warned_of_tier:
            self._warned_of_tier = True
            log.warning(
                "%s served a request outside the flex tier (%s). Such replies are counted at the "
                "standard prices.",
                *(self._route.model, quote(tier, self._secrets)),
            )
        return rates.standard

    def _refuse_free_reply(self, request: Request, reading: Reading) -> None:
        # A reply that was cut off may be the beginning of one that the grammar allows.
        if not (self._is_held and reading.finish == "stop"):
            return
        if keeps_to_grammar(request, answer := read_answer(reading.text) or ""):
            return
        if not answer and (reading.has_thought or reading.text.strip()):
            raise Rejected(
                f"The chat template of {self._route.model} opens a thought, and the server held "
                "the thinking to the grammar of model.decoding=legal, which left no answer. Turn "
                "thinking off, as with model.extra.chat_template_kwargs.enable_thinking=false, or "
                "set model.decoding=free."
            )
        raise Rejected(
            f"{self._route.model} wrote {quote(reading.text, self._secrets)!r}, so its "
            "server ignores the grammar of model.decoding=legal. Use llama.cpp or a "
            "current vLLM, or set model.decoding=free."
        )

    def _estimate(self, prompt: Prompt, reading: Reading) -> Usage:
        if not self._warned_of_usage:
            self._warned_of_usage = True
            log.warning(
                "%s reported no usage for a reply. Its tokens and cost are estimates, "
                "without caching or hidden reasoning.",
                self._route.model,
            )
        output = self._counter.text_tokens(
            reading.text + "".join(map(str, reading.written.tool_calls))
        )
        if reading.finish == "length":
            output = self._settings.max_tokens
        return Usage(input=self._counter.measure(prompt).tokens, output=output)

    def _finish(self, reading: Reading) -> Finish:
        """Raises unless the provider says that the model finished, ran out of tokens or refused."""
        if reading.finish == "blocked":
            category = reading.category or " and ".join(reading.reasons)
            raise blocked(self._route, quote(category, self._secrets))
        if reading.finish:
            return reading.finish
        written = reading.usage.output if reading.usage else 0
        if not reading.reasons and written >= _SHARE_AT_CUT_OFF * self._settings.max_tokens:
            return "length"
        reasons = " and ".join(reading.reasons)
        ending = f"it ended with {reasons}" if reasons else "it gives no reason for ending"
        raise classify(Fault(200, ending, cost_known=reading.usage is not None), self._route)

    async def _refuse_truncation(self, request: Request, reading: Reading) -> None:
        if self._truncation and (cut := await self._find_cut(self._truncation, request, reading)):
            raise PromptTruncated(
                f"The server of {self._route.model} {cut.sign}, so it left out text or images. "
                "Give it a larger context (OLLAMA_CONTEXT_LENGTH for Ollama), or use fewer shots. "
                "If the server only miscounts, set model.detect_truncation=false.",
                cut.doubted,
            )

    async def _find_cut(
        self, check: TruncationCheck, request: Request, reading: Reading
    ) -> Cut | None:
        prompt, server, usage = request.prompt, self._server, reading.usage
        context = await server.context() if server else None
        if not usage:
            if context and self._counter.sampled(prompt.passages()).tokens > context:
                return Cut(f"has a context of {context:,} tokens, and the prompt more", range(0))
            return None
        read = usage.input
        if context and self._filled(context, usage, reading):
            sign = f"filled its context of {context:,} tokens with a prompt and the reply"
            return Cut(sign, range(context - 1, context + 1))
        stalled = check.has_stalled(prompt, read)
        if (cut := check.cut(prompt, read)) or not server:
            return cut
        if not (stalled or await server.may_have_cut(prompt, usage)):
            return None
        if (rates := self._rates()) and rates.cost(usage):
            # The budget has no room for a second request.
            is_cut = server.probably_cut(prompt)
            return Cut("has too small a context for a prompt", range(0)) if is_cut else None
        if await self._count_with_longer_start(request) != read:
            return None
        sign = f"counted {read:,} tokens for a prompt, and just as many with more words before it"
        return Cut(sign, check.near(read) if stalled else range(read, read + 1))

    def _filled(self, context: int, usage: Usage, reading: Reading) -> bool:
        """A full context makes a server drop the prompt's start, or end the reply early."""
        total = usage.input + usage.output
        ended_early = reading.finish == "length" and usage.output < self._settings.max_tokens
        return (
            usage.input >= context - 1 or total > context or (ended_early and total >= context - 1)
        )

    async def _count_with_longer_start(self, request: Request) -> int | None:
        """Whichever part of a prompt a server drops, words at its start then add nothing."""
        parts = list(request.prompt.parts())
        parts.insert(sum(role_of(part) in ("system", "tools") for part in parts), _PADDING)
        outcome = await self._send(replace(request, prompt=Prompt(tail=Passage(tuple(parts)))))
        if not isinstance(outcome, Fault):
            return outcome.usage.input if outcome.usage else None
        if isinstance(error := classify(outcome, self._route), Outage):
            raise error
        return None


def _is_dialogue(request: Request) -> bool:
    return request.is_conversation or "tools" in request.prompt.roles()
