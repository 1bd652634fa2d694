"""Steps per second through a real llama.cpp server, against a bare client of it."""

import http.client
import json
import shutil
import socket
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import lmact
from benchmarks.gguf_model import write_gguf
from benchmarks.measuring import Row
from lmact.core import Request
from lmact.models.api.client import ApiClient
from lmact.models.api.request_templates import CompletionTemplate

_SLOTS = 2
_ROUNDS = 3
_SETTINGS = {"cue": "shots=16 episodes=4", "grid_world": "shots=1 episodes=4 max_steps=8"}
_MODEL = "model=vllm model.id=SmolLM2-135M model.transcript=true model.decoding=legal"


def server(tasks: Sequence[str] = tuple(_SETTINGS)) -> Iterator[Row]:
    if not (shutil.which("llama-server") and find_spec("gguf")):
        yield Row("llama.cpp", "not measured: needs llama-server on PATH, and `pip install gguf`")
        return
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(weights := Path(folder, "model.gguf"))
        for task in tasks:
            pairs = []
            # In turns, since a machine's speed drifts. Each begins with a server's empty cache.
            for _ in range(_ROUNDS):
                with llama_server(weights) as port:
                    ours, episodes = _through_lmact(f"task={task} {_SETTINGS[task]}", port)
                with llama_server(weights) as port:
                    pairs.append((ours, _bare(episodes, port)))
            ratios = sorted(ours / bare for ours, bare in pairs)
            ours, bare = map(median, zip(*pairs, strict=True))
            figure = (
                f"{median(ratios):.2f}x, from {ratios[0]:.2f} to {ratios[-1]:.2f} "
                f"({ours:.1f} a second; bare client {bare:.1f})"
            )
            name = f"steps through llama.cpp, {task} {_SETTINGS[task].split()[0]}"
            yield Row(name, figure, "0.9x", median(ratios) >= 0.9)


@contextmanager
def llama_server(weights: Path) -> Iterator[int]:
    """Its port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = f"--host 127.0.0.1 --port {port} --parallel {_SLOTS} --ctx-size {4096 * _SLOTS}"
    command = ["llama-server", "--model", weights, *words.split()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not _is_ready(port):
                if process.poll() is not None:
                    raise SystemExit(f"llama-server ended with status {process.returncode}.")
                time.sleep(0.1)
            yield port
        finally:
            process.kill()


def _is_ready(port: int) -> bool:
    with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def _through_lmact(setting: str, port: int) -> tuple[float, list[list[bytes]]]:
    """Steps per second from the first request to the last reply, and each episode's requests."""
    times: list[float] = []
    bodies: defaultdict[int, list[bytes]] = defaultdict(list)
    complete, write = ApiClient.complete, CompletionTemplate.body
    episode = 0

    async def timed(client: ApiClient, request: Request) -> Any:
        nonlocal episode
        episode = request.episode
        times.append(time.perf_counter())
        reply = await complete(client, request)
        times.append(time.perf_counter())
        return reply

    def kept(*arguments: Any) -> bytes:
        bodies[episode].append(body := write(*arguments))
        return body

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(ApiClient, "complete", timed),
        mock.patch.object(CompletionTemplate, "body", kept),
    ):
        where = f"output_dir={folder} wandb.mode=disabled model.api_base=127.0.0.1:{port}"
        summary = lmact.evaluate(f"{setting} {_MODEL} concurrency={_SLOTS} {where}".split())
    if summary["status"] != "complete" or summary["illegal_action_rate"]:
        raise SystemExit(f"{setting}: {summary['reason'] or 'a reply was not legal'}")
    return summary["calls"] / (times[-1] - times[0]), list(bodies.values())


def _bare(episodes: list[list[bytes]], port: int) -> float:
    def play(bodies: list[bytes]) -> None:
        for body in bodies:
            with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("POST", "/v1/completions", body)
                if "choices" not in (answer := json.load(connection.getresponse())):
                    raise SystemExit(f"llama-server answered {answer}")

    started = time.perf_counter()
    with ThreadPoolExecutor(_SLOTS) as players:
        list(players.map(play, episodes))
    return sum(map(len, episodes)) / (time.perf_counter() - started)
