"""Sends one episode's requests through a peer, and prints its CPU milliseconds per step.

    python benchmarks/peers.py litellm|litellm-gemini|inspect REQUESTS.json ADDRESS

It imports nothing of lmact, so that Inspect AI can live in an environment of its own.
"""

import asyncio
import json
import os
import sys
import tempfile
import time
from pathlib import Path

# A prompt is a list of texts and data addresses of images.
Parts = list[str]
# At once, as many as lmact plays by default.
EPISODES = 16


def bare_litellm(frozen: Parts, steps: list[Parts], address: str, gemini: bool) -> float:
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
    import litellm

    detail = {"detail": "low"} if gemini else {}
    model = {"model": "openai/sink"}
    if gemini:
        # As lmact does, it names a cache instead of sending the demonstrations.
        model = {"model": "gemini/gemini-3.1-pro-preview", "cached_content": "cachedContents/1"}

    def block(part: str) -> dict[str, object]:
        if part.startswith("data:"):
            return {"type": "image_url", "image_url": {"url": part, **detail}}
        return {"type": "text", "text": part}

    prefix = [] if gemini else [block(part) for part in frozen]
    contents = [prefix + [block(part) for part in parts] for parts in steps]

    async def play(count: int) -> None:
        for content in contents[:count]:
            messages = [{"role": "user", "content": content}]
            await litellm.acompletion(messages=messages, api_base=address, api_key="none", **model)

    async def main() -> float:
        await play(2)
        started = time.process_time()
        await asyncio.gather(*(play(len(steps)) for _ in range(EPISODES)))
        return (time.process_time() - started) / (EPISODES * len(steps))

    return asyncio.run(main())


def inspect_ai(frozen: Parts, steps: list[Parts], address: str) -> float:
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ChatMessageUser, ContentImage, ContentText, get_model
    from inspect_ai.solver import Generate, Solver, TaskState, solver

    def block(part: str) -> ContentImage | ContentText:
        return ContentImage(image=part) if part.startswith("data:") else ContentText(text=part)

    prefix = [block(part) for part in frozen]
    contents = [prefix + [block(part) for part in parts] for parts in steps]

    @solver
    def play(count: int) -> Solver:
        async def solve(state: TaskState, generate: Generate) -> TaskState:
            for content in contents[:count]:
                await get_model().generate([ChatMessageUser(content=content)])
            return state

        return solve

    def run(count: int) -> float:
        model = get_model("openai-api/sink/sink", base_url=address, api_key="none", memoize=False)
        with tempfile.TemporaryDirectory() as logs:
            started = time.process_time()
            task = Task([Sample("episode")], solver=play(count))
            (log,) = eval(task, model=model, log_dir=logs, display="none")
            if log.status != "success":
                raise SystemExit(f"Inspect AI failed: {log.error}")
            return (time.process_time() - started) / count

    run(2)
    return run(len(steps))


if __name__ == "__main__":
    peer, path, address = sys.argv[1:]
    frozen, steps = json.loads(Path(path).read_text())
    if peer == "inspect":
        print(1000 * inspect_ai(frozen, steps, address))
    else:
        print(1000 * bare_litellm(frozen, steps, address, gemini=peer == "litellm-gemini"))
