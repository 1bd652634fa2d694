"""One run's requests to a model behind an API."""

import asyncio
import logging
from typing import Any

from lmact.core import Prompt, Reply, Request, Usage
from lmact.models.api.chat_bodies import ChatForm
from lmact.models.api.connection import Connection
from lmact.models.api.content import Block, ContentBuilder
from lmact.models.api.faults import Fault, classify
from lmact.models.api.gemini_bodies import GeminiForm
from lmact.models.api.named_caches import NamedCaches
from lmact.models.api.parameters import call_arguments
from lmact.models.api.replies import Reading
from lmact.models.api.route import PLAIN_SERVER, Caching, Route
from lmact.models.api.settings import ApiSettings
from lmact.models.api.tariff import Tariff
from lmact.models.api.tokens import TokenCounter
from lmact.models.base import Client, Rejected

log = logging.getLogger(__name__)

# No tokenizer is this much thriftier than the one that we estimate with.
_LEAST_SHARE_READ = 0.75
# A reply that gives no reason for ending was cut off if it used this share of `max_tokens`.
_SHARE_AT_CUT_OFF = 0.95


class ApiClient(Client):
    def __init__(
        self,
        settings: ApiSettings,
        route: Route,
        caching: Caching,
        counter: TokenCounter,
        tariff: Tariff | None,
    ) -> None:
        self._settings, self._route, self._caching = settings, route, caching
        self._counter, self._tariff = counter, tariff
        self._key = route.key()
        self._arguments = call_arguments(settings, route) | {"api_key": self._key}
        self._content = ContentBuilder(settings.image_detail)
        self._connection = Connection(route.provider, settings.timeout)
        self._caches = None
        if caching == "named":
            self._caches = NamedCaches(self._connection, route, self._key or "", tariff, counter)
        # By temperature.
        self._chat_forms: dict[float | None, ChatForm | None] = {}
        self._gemini_forms: dict[float | None, GeminiForm] = {}
        self._warned_of_usage = False

    async def complete(self, request: Request) -> Reply:
        outcome = await self._send(request)
        if isinstance(outcome, Fault):
            if not outcome.filtered:
                raise classify(outcome, self._route, self._key)
            outcome = Reading("", "refusal", Usage(), None)
        usage = outcome.usage or await asyncio.to_thread(self._estimate, request.prompt, outcome)
        if self._route.truncates:
            await asyncio.to_thread(self._refuse_truncation, request.prompt, usage)
        prefix = request.prompt.frozen_digest
        upkeep = self._caches.collect(prefix, served=True) if self._caches else 0.0
        spent = usage.output >= _SHARE_AT_CUT_OFF * self._settings.max_tokens
        return Reply(
            text=outcome.text,
            finish=outcome.finish or ("length" if spent else "stop"),
            usage=usage,
            cost_usd=self._tariff.cost(usage) + upkeep if self._tariff else None,
            model_version=outcome.model_version,
        )

    def cost_of_failure(self, request: Request) -> float:
        prefix = request.prompt.frozen_digest
        return self._caches.collect(prefix, served=False) if self._caches else 0.0

    async def release(self, frozen_digest: str) -> float:
        return await self._caches.release(frozen_digest) if self._caches else 0.0

    async def close(self) -> None:
        try:
            if self._caches:
                await self._caches.close()
        finally:
            await self._connection.close()

    async def _send(self, request: Request) -> Reading | Fault:
        prompt = request.prompt
        if self._route.caching in ("automatic", "none") and self._route.family != "claude":
            return await self._ask(request, self._content.plain(prompt))
        layout = self._content.layout(prompt)
        if self._route.family == "claude" and layout.has_blank_text:
            raise Rejected(
                f"{self._route.model} takes no blank text between or after images. "
                "Put a word there in the prompt's templates."
            )
        frozen, rest = layout.blocks[: layout.frozen_end], layout.blocks[layout.frozen_end :]
        # A request that names a lost cache is refused unbilled, so it may go again at once.
        while self._caches and rest and (name := await self._caches.name_for(prompt, frozen)):
            outcome = await self._ask_with_cache(request, name, rest)
            if not (isinstance(outcome, Fault) and outcome.cache_gone):
                return outcome
            self._caches.forget(prompt.frozen_digest, name)
        return await self._ask(request, layout.marked(self._caching))

    async def _ask(self, request: Request, content: str | list[Block]) -> Reading | Fault:
        arguments = self._arguments_at(request.temperature)
        if self._settings.caching and self._route.provider == self._route.family == "openai":
            # Requests with one key go to the machine that holds their prefix.
            arguments["prompt_cache_key"] = request.prompt.frozen_digest
        if isinstance(content, list) and (form := self._chat_form(arguments, content)):
            body = form.body(content, arguments.get("prompt_cache_key"))
            return await self._connection.post(form.url, form.headers, body)
        arguments["messages"] = [{"role": "user", "content": content}]
        return await self._connection.complete(arguments)

    def _chat_form(self, arguments: dict[str, Any], blocks: list[Block]) -> ChatForm | None:
        image = next((block for block in blocks if "image_url" in block), None)
        # Other providers may sign each request, or log in anew.
        if image is None or self._route.provider not in ("openai", PLAIN_SERVER):
            return None
        if (temperature := arguments.get("temperature")) not in self._chat_forms:
            self._chat_forms[temperature] = ChatForm.of(arguments, image, self._caching)
        return self._chat_forms[temperature]

    async def _ask_with_cache(
        self, request: Request, name: str, blocks: list[Block]
    ) -> Reading | Fault:
        if (form := self._gemini_forms.get(request.temperature)) is None:
            try:
                form = GeminiForm.of(self._arguments_at(request.temperature))
            except Exception as error:
                return Fault(400, str(error))
            self._gemini_forms[request.temperature] = form
        return await self._connection.post(form.url, form.headers, form.body(name, blocks))

    def _arguments_at(self, temperature: float | None) -> dict[str, Any]:
        return self._arguments | ({} if temperature is None else {"temperature": temperature})

    def _estimate(self, prompt: Prompt, reading: Reading) -> Usage:
        if not self._warned_of_usage:
            self._warned_of_usage = True
            log.warning(
                "%s reported no usage for a reply. Its tokens and cost are estimates, "
                "without caching or hidden reasoning.",
                self._route.model,
            )
        output = self._counter.text_tokens(reading.text)
        if reading.finish == "length":
            output = self._settings.max_tokens
        return Usage(input=self._counter.measure(prompt).tokens, output=output)

    def _refuse_truncation(self, prompt: Prompt, usage: Usage) -> None:
        sent = self._counter.least_tokens(prompt.passages())
        if usage.input < _LEAST_SHARE_READ * sent:
            raise Rejected(
                f"{self._route.model} read only {usage.input:,} of about {sent:,} tokens: the "
                "server cut the prompt short. Start Ollama with a larger OLLAMA_CONTEXT_LENGTH and "
                "give the same number as model.limits.context, or use fewer shots."
            )
