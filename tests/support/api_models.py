"""Presets as models, prompts shaped like an episode's, and a way to send them."""

import asyncio
import random
import socket
from pathlib import Path

import numpy as np
import pydantic
import pytest
import yaml

from lmact.core import AssistantText, Image, Passage, Prompt, Request, SystemText
from lmact.models.api import ApiModel
from lmact.prompts.templates import passage

PRESETS = Path(__file__).parents[2] / "conf" / "model"
# One preset for each wire format.
FORMATS = {"openai": "gpt", "anthropic": "claude-sonnet", "gemini": "gemini-pro"}


def preset(name, provider=None, /, **overrides):
    settings = yaml.safe_load((PRESETS / f"{name}.yaml").read_text())
    del settings["_target_"]
    if provider:
        settings["api_base"] = provider.url
    return pydantic.TypeAdapter(ApiModel).validate_python(settings | overrides)


def picture(shade, width=160, height=210):
    return Image.from_pixels(np.full((height, width, 3), shade, np.uint8))


def question(*parts):
    return Request(prompt=Prompt(tail=Passage(parts or ("Your move?",))))


def episode(*, shots, steps, images=False, demonstration_steps=100, seed=0, chat=False):
    """The requests of one episode, the size of cheetah's or, with images, of phoenix's.

    `chat` gives them a system message, and makes each action a turn.
    """
    rng = random.Random(seed)
    frames = [picture(shade) for shade in range(8)] if images else []

    def observation():
        return rng.choice(frames) if images else str([rng.uniform(-1, 1) for _ in range(17)])

    def action():
        if chat:
            return AssistantText("fire" if images else str([rng.random() for _ in range(6)]))
        return " Action: fire\n" if images else f"\nAction: {[rng.random() for _ in range(6)]}\n"

    def demonstration():
        steps = [("Observation: ", observation(), action()) for _ in range(demonstration_steps)]
        parts = [part for step in steps for part in step]
        if chat:
            return passage([*parts, "That episode is over.\n\n"])
        return Passage(tuple(parts) if images else ("".join(parts),))

    opening = (*[SystemText("You play games.")] * chat, "Act as the expert does.\n\n")
    frozen = (Passage(opening), *(demonstration() for _ in range(shots)))
    history, requests = (), []
    for step in range(steps):
        now = ("Observation: ", observation())
        tail = Passage((*now, "\nAnswer with the next action alone, in the format used above."))
        prompt = Prompt(frozen=frozen, history=history, tail=tail)
        requests.append(Request(prompt=prompt, episode=seed, steps_left=steps - 1 - step))
        history += (Passage((*now, action())),)
    return requests


def as_seen(request):
    return "".join(part if isinstance(part, str) else "<image>" for part in request.prompt.parts())


def with_client(model, work):
    """Runs `await work(client)` in a new event loop, and closes the client."""
    client = model.connect()

    async def run():
        try:
            return await work(client)
        finally:
            await client.close()

    return asyncio.run(run())


def send(model, *requests):
    """The replies to these requests, sent one after another."""

    async def work(client):
        return [await client.complete(request) for request in requests]

    return with_client(model, work)


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Stops any look-up of, or connection to, another host, and fails the test that tried."""
    tried = []

    def guarded(function, host_of):
        def call(*arguments, **options):
            if (host := host_of(*arguments)) != "127.0.0.1":
                tried.append(host)
                raise OSError(f"{host} is not the loopback server")
            return function(*arguments, **options)

        return call

    monkeypatch.setattr(socket, "getaddrinfo", guarded(socket.getaddrinfo, lambda host, *_: host))
    monkeypatch.setattr(socket.socket, "connect", guarded(socket.socket.connect, lambda _, a: a[0]))
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    yield
    assert not tried
