"""A loopback provider that spends as little time as it can, in a process of its own."""

import asyncio
import multiprocessing
import random
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

from aiohttp import web

_IMAGE, _TOKENS_PER_IMAGE = b"image/png", 1200
_CACHE_NAME = re.compile(rb'cachedContents/(\d+)"')


@contextmanager
def sink(
    replies: Sequence[str], delay: float = 0.0, gather: int = 1, counts: bool = True
) -> Iterator[str]:
    """Its address. Each random reply waits `delay` seconds, and until `gather` are in flight.

    Unless it `counts`, it reports one token for every prompt.
    """
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    arguments = (theirs, replies, delay, gather, counts)
    process = context.Process(target=_serve, args=arguments, daemon=True)
    process.start()
    try:
        yield f"http://127.0.0.1:{ours.recv()}"
    finally:
        process.kill()
        process.join()


async def _count_tokens(request: web.Request) -> tuple[int, int]:
    """Those sent, and those of the cache that it names. Rough, but they grow with the prompt."""
    size, images, cached, last = 0, 0, 0, b""
    async for chunk in request.content.iter_any():
        # The overlap finds what lies across two chunks.
        text = last + chunk
        size, images = size + len(chunk), images + text.count(_IMAGE) - last.count(_IMAGE)
        if named := _CACHE_NAME.search(text):
            cached = int(named[1])
        last = text[-64:]
    return images * _TOKENS_PER_IMAGE or size, cached


def _openai(reply: str, tokens: int) -> dict[str, object]:
    message = {"role": "assistant", "content": reply}
    return {
        "id": "1",
        "object": "chat.completion",
        "created": 0,
        "model": "sink",
        "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
        "usage": {"prompt_tokens": tokens, "completion_tokens": 1, "total_tokens": tokens + 1},
    }


def _gemini(reply: str, tokens: int, cached: int) -> dict[str, object]:
    content = {"role": "model", "parts": [{"text": reply}]}
    counts = {"promptTokenCount": tokens + cached, "cachedContentTokenCount": cached}
    return {"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": counts}


def _serve(
    pipe: Connection, replies: Sequence[str], delay: float, gather: int, counts: bool
) -> None:
    rng = random.Random(0)
    crowd = asyncio.Barrier(gather)
    times: list[float] = []

    async def answer(request: web.Request) -> web.Response:
        if request.path == "/span":
            return web.json_response(times[-1] - times[0])
        if request.method == "GET" or request.path == "/tokenize":
            # What lmact asks a server about itself is no step.
            raise web.HTTPNotFound
        tokens, cached = await _count_tokens(request)
        if "cachedContents" in request.path:
            usage = {"totalTokenCount": tokens}
            return web.json_response({"name": f"cachedContents/{tokens}", "usageMetadata": usage})
        times.append(time.monotonic())
        with suppress(TimeoutError):
            await asyncio.wait_for(crowd.wait(), 120)
        await asyncio.sleep(delay)
        times.append(time.monotonic())
        if "generateContent" in request.path:
            return web.json_response(_gemini(rng.choice(replies), tokens, cached))
        return web.json_response(_openai(rng.choice(replies), tokens if counts else 1))

    async def main() -> None:
        application = web.Application()
        application.router.add_route("*", "/{path:.*}", answer)
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        pipe.send(runner.addresses[0][1])
        await asyncio.Event().wait()

    asyncio.run(main())
