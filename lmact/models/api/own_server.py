"""What a run learns of the user's own server before it plays, and how it adapts its requests."""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

from lmact.core import Image, Prompt, Usage
from lmact.models.api.faults import Fault
from lmact.models.api.ollama import ollama_fields
from lmact.models.api.route import Route
from lmact.models.api.sampling import neutral_fields
from lmact.models.api.server import Description, Server, Unanswered
from lmact.models.api.settings import ApiSettings
from lmact.models.api.tokens import TokenCounter
from lmact.models.client import Outage, Rejected
from lmact.prompts.thinking import closing_mark

_SECONDS_TO_DESCRIBE = 10.0
# What Ollama counts for an image when it decides which messages to drop.
_OLLAMA_IMAGE_TOKENS = 768
# A server that cuts to a limit keeps that many tokens, or one fewer, or a few for the template.
_AROUND_A_LIMIT = range(-1, 4)
_TEMPLATE_TOKENS = 256
_ROUND_LIMITS, _LEAST_LIMIT = (1000, 1024), 500
# These have no effect on a greedy reply.
_FOR_SAMPLING_ONLY = ("top_k", "min_p", "typical_p")


class OwnServer:
    def __init__(self, settings: ApiSettings, route: Route, counter: TokenCounter) -> None:
        self._settings, self._counter = settings, counter
        address = f"{route.api_base}?{route.query}".removesuffix("?")
        self.headers = {"authorization": f"Bearer {route.key()}"} | route.headers()
        self._server = Server(address, route.model, self.headers, settings.timeout)
        extra = dict(settings.extra)
        self._chosen = extra.pop("extra_body", {}) | extra
        self._silent = Description(kind="ollama" if route.is_ollama else "other")
        self._description = self._silent
        self._asking = asyncio.Lock()
        self.is_known = False
        self.takes_ollama_requests = False
        # The mark that ends the thought, if the chat template opens one.
        self.thought_end: str | None = None
        self._refuses_long_prompts: bool | None = None
        self._keeps_images_in_place = False
        self._refused_fields: set[str] = set()

    @property
    def has_told_something(self) -> bool:
        return self._description != self._silent

    @property
    def is_llama_cpp(self) -> bool:
        return self._description.kind == "llama.cpp"

    async def inspect(self, prompt: Prompt, *, last_try: bool = False) -> None:
        """Asks the server what is not yet known. Raises if it would not play as it is told to."""
        async with self._asking:
            with suppress(Unanswered):
                if not self.is_known:
                    await asyncio.to_thread(self._learn)
                    self.is_known = True
            self.is_known |= last_try
            if self.is_known and not self._keeps_images_in_place:
                images = (part for part in prompt.parts() if isinstance(part, Image))
                if image := next(images, None):
                    await asyncio.to_thread(self._refuse_moved_images, image)

    def neutral_fields(self) -> dict[str, Any]:
        fields = neutral_fields(self._description.kind, self._chosen)
        return {name: fields[name] for name in fields if name not in self._refused_fields}

    def gives_up_field(self, fault: Fault, sent: dict[str, Any]) -> bool:
        """Whether the server named one of the `sent` fields as unknown. It is not sent again."""
        if fault.status not in (400, 422):
            return False
        named = {name for name in sent if re.search(rf"\b{name}\b", fault.text)}
        self._refused_fields |= named
        return bool(named)

    def ollama_request(self, path: str, temperature: float | None) -> tuple[str, dict[str, Any]]:
        """The address, and the body without the prompt."""
        settings = self._settings
        own = {
            "max_tokens": settings.max_tokens,
            "temperature": settings.temperature if temperature is None else temperature,
            "reasoning_effort": settings.reasoning_effort,
        }
        given = {name: value for name, value in own.items() if value is not None}
        fields = ollama_fields(self._server.model, self.neutral_fields() | self._chosen | given)
        return self._server.url(path), fields

    async def context(self) -> int | None:
        """To be asked after a reply, when Ollama has loaded the model."""
        if self._description.kind == "ollama" and not self._description.context:
            with suppress(Unanswered):
                context = await asyncio.to_thread(self._server.ollama_context)
                self._description = replace(self._description, context=context)
        return self._description.context

    async def may_have_cut(self, prompt: Prompt, usage: Usage) -> bool:
        """Whether this server's ways leave room for a cut that the count alone does not show."""
        kind, context = self._description.kind, self._description.context
        images = self._counter.outline(prompt.passages()).images
        is_one_message = prompt.roles() <= {"user"} and not images
        if kind == "ollama" and (context or not is_one_message):
            # It drops whole messages, or half of the context, and counts only what is left.
            if context and self._ollama_size(prompt, at_most=True) <= context:
                return False
            return not await self._ollama_refuses_long_prompts()
        if context or usage.input < _LEAST_LIMIT:
            return False
        limits = (usage.input, usage.input + self._settings.max_tokens)
        return any(
            (limit - offset) % unit == 0
            for limit, offset, unit in product(limits, _AROUND_A_LIMIT, _ROUND_LIMITS)
        )

    def probably_cut(self, prompt: Prompt) -> bool:
        """By our own estimate, for a server that `may_have_cut` and cannot be asked again."""
        kind, context = self._description.kind, self._description.context
        return bool(kind == "ollama" and context and self._ollama_size(prompt) > context)

    def _ollama_size(self, prompt: Prompt, *, at_most: bool = False) -> int:
        passages = prompt.passages()
        outline = self._counter.outline(passages)
        text = self._counter.sampled(passages).least_text_tokens
        if at_most:
            # A token for each byte, and room for the template and for larger images.
            text = outline.most_tokens + _TEMPLATE_TOKENS
        return text + outline.images * _OLLAMA_IMAGE_TOKENS

    def _learn(self) -> None:
        described = replace(self._server, timeout=_SECONDS_TO_DESCRIBE).describe()
        self._description = described
        if described.kind == "other":
            self._description = replace(described, kind=self._silent.kind)
        if self._description.kind == "ollama":
            self._learn_of_ollama()
        elif not self._settings.transcript:
            self.thought_end = closing_mark(self._empty_chat())

    def _learn_of_ollama(self) -> None:
        # Without messages this only loads the model, after which its context is known.
        _, fields = self.ollama_request("/api/chat", None)
        loaded = self._server.send("/api/chat", fields | {"messages": []})
        # Whatever else it answers, it will say the same to the first prompt.
        self.takes_ollama_requests = loaded.status_code not in (401, 403, 404, 405, 501)
        self._description = replace(self._description, context=self._server.ollama_context())
        if not self.takes_ollama_requests:
            self._refuse_ollama_sampling()

    def _refuse_ollama_sampling(self) -> None:
        """For a gateway that passes on no more of Ollama's chat API than the OpenAI-style part."""
        if not (shown := self._server.ask("/api/show", {"model": self._server.model})):
            return
        given = dict(re.findall(r"(?m)^(\w+) +([\d.]+)$", str(shown.get("parameters"))))
        wanted = self._chosen | self.neutral_fields()
        for name in ("repeat_penalty", *_FOR_SAMPLING_ONLY * (not self._settings.is_greedy)):
            if name in given and float(given[name]) != wanted[name]:
                raise Rejected(
                    f"Ollama samples {self._server.model} with {name} {given[name]}, which only "
                    "its /api/chat can change, and that does not answer. Give Ollama's own "
                    f"address as model.api_base, or set `PARAMETER {name} {wanted[name]}` in the "
                    "model's Modelfile."
                )

    async def _ollama_refuses_long_prompts(self) -> bool:
        """Older versions pass over `truncate`."""
        async with self._asking:
            context = self._description.context
            if self._refuses_long_prompts is None and self.takes_ollama_requests and context:
                _, fields = self.ollama_request("/api/chat", None)
                fields["options"]["num_predict"] = 1
                fields["messages"] = [{"role": "user", "content": " x" * (context + 1)}]
                with suppress(Unanswered):
                    answer = await asyncio.to_thread(self._server.send, "/api/chat", fields)
                    self._refuses_long_prompts = answer.status_code == 400
        return bool(self._refuses_long_prompts)

    def _empty_chat(self) -> str:
        """What the chat template makes of a message, where the server shows that."""
        chat = self._chat(".")
        if self.is_llama_cpp:
            return str(self._server.ask("/apply-template", chat).get("prompt", ""))
        if self._description.kind == "vllm" and (tokens := self._tokens(chat)):
            asked = {"model": self._server.model, "tokens": tokens}
            return str(self._server.ask("/detokenize", asked).get("prompt", ""))
        return ""

    def _refuse_moved_images(self, image: Image) -> None:
        """A server that moves images makes the same tokens of two prompts that differ in that."""
        if self._description.kind in ("vllm", "other"):
            url = f"data:image/png;base64,{image.base64}"
            shown = {"type": "image_url", "image_url": {"url": url}}
            first, last = ({"type": "text", "text": text} for text in ("Before.", "After."))
            try:
                between = self._tokens(self._chat([first, shown, last]))
                moved = between and between == self._tokens(self._chat([shown, first, last]))
            except Unanswered as cause:
                if self._description.kind == "vllm":
                    raise Outage(f"No answer from {self._server.model}: {cause}") from None
                moved = False
            if moved:
                raise Rejected(
                    f"The server of {self._server.model} moves a prompt's images away from their "
                    "places in the text. Start vLLM with --interleave-mm-strings. If it has that "
                    "option already, the model's chat template moves them: give it another."
                )
        self._keeps_images_in_place = True

    def _chat(self, content: str | list[dict[str, Any]]) -> dict[str, Any]:
        variables = {k: v for k, v in self._chosen.items() if k == "chat_template_kwargs"}
        messages = [{"role": "user", "content": content}]
        return {"model": self._server.model, "messages": messages, **variables}

    def _tokens(self, chat: dict[str, Any]) -> Any:
        return self._server.ask("/tokenize", chat).get("tokens")
