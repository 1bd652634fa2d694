"""Time, memory and disk, against a server that does next to nothing."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median

from benchmarks.measuring import Row, run_lmact
from benchmarks.sink import sink
from lmact.core import Passage
from lmact.prompts.templates import passage
from lmact.run.dry_run import DryRun
from tests.support.jobs import planned

# Legal where time is measured, since an illegal reply is not diagnosed and so costs less.
REPLIES = {
    "cheetah": ["[0.5, -0.5, 0.5, 0.1, 0.2, 0.3]"],
    "phoenix": ["left", "right", "fire", "leftfire", "rightfire"],
    "chess": ["?"],
}
# The OpenAI format with no limits, which sends the whole prompt at every step.
WHOLE_PROMPT = "model=api model.id=openai/sink model.prices.input=1 model.prices.output=1"
CPU_EPISODES = 100


def wall() -> Iterator[Row]:
    setting = f"task=cheetah shots=16 episodes=96 concurrency=32 {WHOLE_PROMPT}"
    with sink(REPLIES["cheetah"], delay=1.0) as address:
        used = run_lmact(f"{setting} model.api_base={address}")
        with urllib.request.urlopen(f"{address}/span") as response:
            seconds = json.load(response)
    waiting = used.summary["calls"] / 32
    figure = f"{seconds / waiting:.3f}x ({seconds:.0f} s for {waiting:.0f} s of waiting)"
    yield Row("wall time, 96 cheetah episodes", figure, "1.1x", seconds <= 1.1 * waiting)


def cpu(tasks: Sequence[str] = ("cheetah", "phoenix")) -> Iterator[Row]:
    inspect = os.environ.get("INSPECT_PYTHON")
    for task, target in (("cheetah", 1.25), ("phoenix", 1.0)):
        if task not in tasks:
            continue
        with sink(REPLIES[task]) as address, tempfile.NamedTemporaryFile("w") as requests:
            json.dump(_one_episode(task), requests)
            requests.flush()
            formats = (
                ("OpenAI", WHOLE_PROMPT, "litellm"),
                ("Gemini", "model=gemini-pro", "litellm-gemini"),
            )
            for name, model, peer in formats:
                size = f"task={task} shots=16 episodes={CPU_EPISODES} wandb.mode=offline"
                # A shared machine's speed drifts, so the peer runs on either side of lmact.
                before = _peer(sys.executable, peer, requests.name, address)
                used = run_lmact(f"{size} {model} model.api_base={address}")
                bare = (before + _peer(sys.executable, peer, requests.name, address)) / 2
                if used.summary["illegal_action_rate"]:
                    raise SystemExit(f"The sink's replies are not legal in {task}.")
                ours = 1000 * used.cpu_seconds / used.summary["calls"]
                figure = f"{ours / bare:.2f}x ({ours:.1f} ms; bare litellm {bare:.1f} ms)"
                yield Row(
                    f"CPU per step, {task}, {name}", figure, f"{target}x", ours <= target * bare
                )
            figure = "not measured: set INSPECT_PYTHON"
            if inspect:
                figure = f"{_peer(inspect, 'inspect', requests.name, address):.1f} ms"
            yield Row(f"CPU per step, {task}, OpenAI, Inspect AI", figure)


def memory(tasks: Sequence[str] = ("cheetah", "phoenix", "chess")) -> Iterator[Row]:
    for task, more, limit in (
        ("cheetah", "shots=32", 1500),
        ("phoenix", "shots=32", 1500),
        ("chess", "shots=64 modality=image", 4000),
    ):
        if task not in tasks:
            continue
        setting = f"task={task} {more} max_steps=1 concurrency=32 {WHOLE_PROMPT}"
        with sink(REPLIES[task], gather=32) as address:
            few, many = (
                run_lmact(f"{setting} episodes={episodes} model.api_base={address}").peak_megabytes
                for episodes in (32, 320)
            )
        figure = f"{few:.0f} MB; {many / few - 1:+.1%} with ten times the episodes"
        holds = few < limit and many < 1.1 * few
        yield Row(f"peak memory, {task} {more}", figure, f"{limit} MB; +10%", holds)


def disk() -> Iterator[Row]:
    # With one reply, both runs play the same episodes. A longer prompt's count has more digits.
    with sink(["fire"], counts=False) as address:
        model = f"{WHOLE_PROMPT} model.api_base={address} model.detect_truncation=false"
        setting = f"task=phoenix episodes=2 max_steps=20 {model}"
        one, sixteen = (run_lmact(f"{setting} shots={shots}").disk_bytes for shots in (1, 16))
    per_id = (sixteen - one) / (2 * 15)
    figure = f"{one:,} and {sixteen:,} bytes: {per_id:.0f} for each id"
    yield Row("disk, phoenix at 1 and 16 shots", figure, "the ids alone", 0 < per_id < 16)


def start() -> Iterator[Row]:
    ours = {"--help": "--help", "100 random tic-tac-toe episodes": "wandb.mode=disabled"}
    commands = [("-c", "import litellm"), *(("-m", "lmact", word) for word in ours.values())]
    # In turns, since a machine's speed drifts. The first round writes the bytecode that an
    # installed package has.
    rounds = [[_seconds(*words) for words in commands] for _ in range(10)][1:]
    litellm, *times = map(median, zip(*rounds, strict=True))
    for name, seconds in zip(ours, times, strict=True):
        figure = f"{seconds / litellm:.2f}x ({seconds:.2f} s; importing litellm {litellm:.2f} s)"
        yield Row(name, figure, "0.33x", seconds < litellm / 3)


def _seconds(*words: str) -> float:
    offline = {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    }
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        options = {"cwd": folder, "env": environment | offline, "capture_output": True}
        subprocess.run([sys.executable, *words], check=True, **options)
        return time.perf_counter() - started


def _one_episode(task: str) -> tuple[list[str], list[list[str]]]:
    """The frozen parts, and the rest of each step's prompt."""
    (job,) = planned(f"task={task} shots=16 episodes=1 model=gemini-pro")
    prompts = [each.prompt for each in DryRun(job.spec).requests(0, 16)["agent"]]
    return _parts(prompts[0].frozen), [_parts((*each.history, each.tail)) for each in prompts]


def _parts(passages: Iterable[Passage]) -> list[str]:
    """Neighbouring texts are joined, which is the cheapest form for a peer."""
    joined = passage(part for each in passages for part in each.parts)
    return [p if isinstance(p, str) else f"data:image/png;base64,{p.base64}" for p in joined.parts]


def _peer(python: str, peer: str, requests: str, address: str) -> float:
    words = [python, str(Path(__file__).with_name("peers.py")), peer, requests, address]
    return float(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout.split()[-1])
