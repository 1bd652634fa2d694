"""One run's requests to a model behind an API."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from lmact.core import Finish, Prompt, Reply, Request, Role, Usage
from lmact.errors import redact
from lmact.models.api.connection import Connection
from lmact.models.api.content import Block, ContentBuilder, Layout, as_messages
from lmact.models.api.faults import Fault, classify
from lmact.models.api.named_caches import NamedCaches
from lmact.models.api.parameters import call_arguments
from lmact.models.api.pricing import Pricing
from lmact.models.api.replies import Reading
from lmact.models.api.request_templates import ChatTemplate, CompletionTemplate, GeminiTemplate
from lmact.models.api.route import PLAIN_SERVER, Caching, Route
from lmact.models.api.settings import ApiSettings
from lmact.models.api.tokens import TokenCounter
from lmact.models.api.truncation import TruncationCheck
from lmact.models.base import Client, PromptTruncated, Rejected
from lmact.prompts.thinking import read_answer

log = logging.getLogger(__name__)

# A reply that gives no reason for ending was cut off if it used this share of `max_tokens`.
_SHARE_AT_CUT_OFF = 0.95
# A shorter secret could be a move, or a word of the model's own.
_SHORTEST_SECRET_IN_A_REPLY = 8


class ApiClient(Client):
    def __init__(
        self,
        settings: ApiSettings,
        route: Route,
        caching: Caching,
        counter: TokenCounter,
        pricing: Callable[[], Pricing | None],
    ) -> None:
        self._settings, self._route, self._caching = settings, route, caching
        self._counter, self._pricing = counter, pricing
        self._arguments = call_arguments(settings, route) | {"api_key": route.key()}
        self._secrets = [s for s in route.secrets() if len(s) >= _SHORTEST_SECRET_IN_A_REPLY]
        self._content = ContentBuilder(settings.image_detail)
        self._connection = Connection(route, settings.timeout)
        self._truncation = TruncationCheck(counter) if settings.detect_truncation else None
        self._caches = None
        if caching == "named":
            self._caches = NamedCaches(self._connection, route, pricing, counter)
        self._is_plain = route.caching in ("automatic", "none") and route.family != "claude"
        # By temperature, and the first also by the roles in a prompt.
        self._chat_templates: dict[tuple[float | None, frozenset[Role]], ChatTemplate | None] = {}
        self._completion_templates: dict[float | None, CompletionTemplate] = {}
        self._gemini_templates: dict[float | None, GeminiTemplate] = {}
        # By prefix: what was billed for responses that could not be used.
        self._wasted: defaultdict[str, float] = defaultdict(float)
        self._warned_of_usage = False

    async def complete(self, request: Request) -> Reply:
        reading = await self._send(request)
        if isinstance(reading, Fault):
            if not reading.filtered:
                raise classify(reading, self._route)
            reading = Reading("", ["content_filter"], Usage(), None)
        prefix, pricing = request.prompt.frozen_digest, self._pricing()
        try:
            finish = self._finish(reading)
            self._refuse_truncation(request.prompt, reading.usage)
        except Exception:
            self._wasted[prefix] += pricing.cost(reading.usage or Usage()) if pricing else 0.0
            raise
        usage = reading.usage or await asyncio.to_thread(self._estimate, request.prompt, reading)
        upkeep = self._caches.collect(prefix, served=True) if self._caches else 0.0
        answer = read_answer(reading.text)
        if self._settings.transcript:
            # A server that ignores `stop` writes on past the action.
            answer, ended, _ = reading.text.partition("\n")
            finish = "stop" if ended and finish == "length" else finish
        for secret in self._secrets:
            answer = answer and answer.replace(secret, "***")
        category = reading.category or reading.reasons[-1] if finish == "refusal" else None
        return Reply(
            text=answer or "",
            finish="length" if answer is None and finish == "stop" else finish,
            usage=usage,
            cost_usd=pricing.cost(usage) + upkeep if pricing else None,
            model_version=reading.model_version and redact(reading.model_version, *self._secrets),
            refusal_category=category and redact(category, *self._secrets),
        )

    def cost_of_failure(self, request: Request) -> float:
        prefix = request.prompt.frozen_digest
        upkeep = self._caches.collect(prefix, served=False) if self._caches else 0.0
        return upkeep + self._wasted.pop(prefix, 0.0)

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
        if self._settings.transcript:
            return await self._continue(request)
        if self._is_plain:
            return await self._ask(request, self._content.plain(prompt))
        layout = self._content.layout(prompt)
        if self._route.family == "claude" and layout.has_blank_text:
            raise Rejected(
                f"{self._route.model} takes no blank text between or after images. "
                "Put a word there in the prompt's templates."
            )
        frozen, rest = layout.blocks[: layout.frozen_end], layout.blocks[layout.frozen_end :]
        # Gemini stores no cache that ends in another turn than the user's.
        storable = rest and not (frozen and "role" in frozen[-1])
        # A request that names a lost cache is refused unbilled, so it may go again at once.
        while self._caches and storable and (name := await self._caches.name_for(prompt, frozen)):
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
        messages = as_messages(content, plain=self._is_plain)
        blocks = [] if isinstance(content, str) else content
        if template := self._chat_template(arguments, blocks, request.prompt.roles()):
            body = template.body(messages, arguments.get("prompt_cache_key"))
            return await self._connection.post(template.url, template.headers, body)
        return await self._connection.complete(arguments | {"messages": messages})

    async def _continue(self, request: Request) -> Reading | Fault:
        prompt, temperature = request.prompt, request.temperature
        if not isinstance(text := self._content.plain(prompt), str):
            raise Rejected("model.transcript=true takes plain text, with no images or turns.")
        if (template := self._completion_templates.get(temperature)) is None:
            template = CompletionTemplate.of(self._arguments_at(temperature))
            self._completion_templates[temperature] = template
        return await self._connection.post(template.url, template.headers, template.body(text))

    def _chat_template(
        self, arguments: dict[str, Any], blocks: list[Block], roles: frozenset[Role]
    ) -> ChatTemplate | None:
        image = next((block for block in blocks if "image_url" in block), None)
        # Other providers may sign each request, or log in anew.
        if image is None or self._route.provider not in ("openai", PLAIN_SERVER):
            return None
        if (key := (arguments.get("temperature"), roles)) not in self._chat_templates:
            # Every kind of block that such a prompt can hold, marked and not.
            text = {"type": "text", "text": "."}
            step = [text, image, *[text | {"role": "assistant"}] * ("assistant" in roles)]
            sample = [*[text | {"role": "system"}] * ("system" in roles), *step, *step, text]
            sample = Layout(sample, len(sample) - 1, [len(sample)]).marked(self._caching)
            messages = as_messages(sample, plain=self._is_plain)
            self._chat_templates[key] = ChatTemplate.of(arguments, messages)
        return self._chat_templates[key]

    async def _ask_with_cache(
        self, request: Request, name: str, blocks: list[Block]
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

    def _finish(self, reading: Reading) -> Finish:
        """Raises unless the provider says that the model finished, ran out of tokens or refused."""
        if reading.finish:
            return reading.finish
        written = reading.usage.output if reading.usage else 0
        if not reading.reasons and written >= _SHARE_AT_CUT_OFF * self._settings.max_tokens:
            return "length"
        reasons = " and ".join(reading.reasons)
        ending = f"it ended with {reasons}" if reasons else "it gives no reason for ending"
        raise classify(Fault(200, ending, cost_known=reading.usage is not None), self._route)

    def _refuse_truncation(self, prompt: Prompt, usage: Usage | None) -> None:
        read = usage.input if usage else 0
        if read and self._truncation and (least := self._truncation.shortfall(prompt, read)):
            raise PromptTruncated(
                f"{self._route.model} read only {read:,} tokens of a prompt that has at least "
                f"{least:,}, so the server left out text or images. Give it a larger context "
                "(OLLAMA_CONTEXT_LENGTH for Ollama) and set model.limits.context to that, or use "
                "fewer shots. If the server only miscounts, set model.detect_truncation=false."
            )
