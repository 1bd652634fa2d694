"""A loopback provider that spends as little time as it can, in a process of its own."""

import asyncio
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

from aiohttp import web


@contextmanager
def sink(reply: str, delay: float = 0.0, gather: int = 1) -> Iterator[str]:
    """Its address. Each reply waits `delay` seconds, and until `gather` requests are in flight."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, reply, delay, gather), daemon=True)
    process.start()
    try:
        yield f"http://127.0.0.1:{ours.recv()}"
    finally:
        process.kill()
        process.join()


def _serve(pipe: Connection, reply: str, delay: float, gather: int) -> None:
    openai = {
        "id": "1",
        "object": "chat.completion",
        "created": 0,
        "model": "sink",
        "choices": [
            {
                "index": 0,
                "finish_reason": "stop",
                "message": {"role": "assistant", "content": reply},
            }
        ],
        "usage": {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10},
    }
    gemini = {
        "candidates": [
            {"content": {"role": "model", "parts": [{"text": reply}]}, "finishReason": "STOP"}
        ],
        "usageMetadata": {
            "promptTokenCount": 9,
            "cachedContentTokenCount": 8,
            "totalTokenCount": 9,
        },
    }
    cache = {"name": "cachedContents/1", "usageMetadata": {"totalTokenCount": 8}}
    crowd = asyncio.Barrier(gather)
    times: list[float] = []

    async def answer(request: web.Request) -> web.Response:
        if request.path == "/span":
            return web.json_response(times[-1] - times[0])
        async for _ in request.content.iter_any():
            pass
        if "cachedContents" in request.path:
            return web.json_response(cache)
        times.append(time.monotonic())
        with suppress(TimeoutError):
            await asyncio.wait_for(crowd.wait(), 120)
        await asyncio.sleep(delay)
        times.append(time.monotonic())
        return web.json_response(gemini if "generateContent" in request.path else openai)

    async def main() -> None:
        application = web.Application()
        application.router.add_route("*", "/{path:.*}", answer)
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        pipe.send(runner.addresses[0][1])
        await asyncio.Event().wait()

    asyncio.run(main())
