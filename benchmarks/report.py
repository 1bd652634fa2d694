"""Times `lmact report` over 200 runs of 100 episodes, its rebuilds, and the opening of its pages.

A few real episodes of random play in every task and modality are copied into runs of made-up
models, with a reply at every step. Every episode of a run has pictures of its own.
"""

import argparse
import itertools
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import lmact
from lmact.core import digest
from lmact.results.folder import RunFolder
from lmact.results.journal import Call, Journal, JournalWriter
from lmact.results.metrics import measure_episode
from lmact.results.schema import Summary
from lmact.results.summary import Tally, summarize

TASKS = ("tic_tac_toe", "grid_world", "chess", "crossword", "cheetah", "phoenix")
SHOTS = (0, 1, 4, 16)
REAL_EPISODES = 5
REASONING = "Reasoning: " + "The demonstrations suggest the following move. " * 8 + "\nAction: "
BUILD_SECONDS, OPEN_SECONDS, MEGABYTES, REBUILD_SHARE = 60, 1, 150, 0.1
QUIET_CHROMIUM = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
)


def with_replies(source: RunFolder, episode: int, path: Path, prefix: str) -> Journal:
    played, writer = source.journal(episode), JournalWriter(path)
    assert played.header is not None
    writer.append(played.header)
    for move in played.moves:
        usage = {"input": 20_000, "cached": 19_000, "cache_write": 0, "output": 90}
        call = Call(
            step=move.step,
            role="agent",
            request=digest(move.step),
            usage=usage,
            reply=prefix + move.proposed,
            finish="stop",
            cost_usd=0.002,
            model_version="made-up-2026-01-01",
            seconds=1.234,
        )
        writer.append(call)
        writer.append(move)
    writer.close()
    return writer.journal


def copy_run(real: Summary, model: int, shots: int, episodes: int, root: Path) -> int:
    """Returns its number of steps. Every other model reasons before it answers."""
    name, source = f"model-{model}", RunFolder(Path(real["folder"]))
    identity = {**real["identity"], "model": {"name": name}}
    description = {key: value for key, value in real.items() if key != "folder"} | {
        "model": name,
        "shots": shots,
        "episodes": episodes,
        "series": digest(identity),
        "identity": {**identity, "shots": shots},
    }
    folder = RunFolder(root / real["task"] / name / f"{real['modality']}-{shots}shot")
    (folder.path / "images").mkdir(parents=True)
    shutil.copy(source.path / "config.yaml", folder.path)
    tally, judged, diagnosis = Tally(), source.read_diagnosis(), {}
    for first in range(min(REAL_EPISODES, episodes)):
        original = (first + model + shots) % REAL_EPISODES
        path = folder.journal_path(first)
        journal = with_replies(source, original, path, REASONING * (model % 2))
        text, metrics = path.read_text(), measure_episode(journal)
        images = {each["image"] for each in journal.observations() if isinstance(each, dict)}
        for episode in range(first, episodes, REAL_EPISODES):
            own = text.replace(f'"episode": {original},', f'"episode": {episode},', 1)
            folder.journal_path(episode).write_text(
                own.replace('"image": "', f'"image": "{episode}x')
            )
            for image in images:
                os.link(source.image_path(image), folder.image_path(f"{episode}x{image}"))
            tally.finished[episode] = replace(metrics, episode=episode)
            diagnosis[episode] = judged[original]
    folder.write_diagnosis(diagnosis)
    folder.write_summary(summary := summarize(description, tally, diagnosis=diagnosis))
    return int(summary["steps"])


def make_results(scratch: Path, runs: int, episodes: int) -> Path:
    common = [f"episodes={REAL_EPISODES}", "wandb.mode=disabled", f"output_dir={scratch / 'real'}"]
    real = lmact.sweep([f"task={','.join(TASKS)}", "modality=all", "model=random", *common])
    steps = 0
    for index, task in enumerate(TASKS):
        modalities = [summary for summary in real if summary["task"] == task]
        settings = itertools.product(range(runs), modalities, SHOTS)
        for model, summary, shots in itertools.islice(
            settings, len(range(index, runs, len(TASKS)))
        ):
            steps += copy_run(summary, model, shots, episodes, scratch / "results")
        # One more point for a curve that is already drawn.
        copy_run(modalities[0], 0, 2, episodes, scratch / "aside")
        (new,) = (scratch / "aside" / task).glob("*/*")
        (scratch / "later").mkdir(exist_ok=True)
        new.rename(scratch / "later" / "+".join(new.parts[-3:]))
    print(f"{runs} runs of {episodes} episodes, {steps:,} steps")
    return scratch / "results"


def time_build(results: Path) -> tuple[float, float]:
    """Its seconds, and the report's megabytes."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([sys.executable, "-m", "lmact", "report", results], check=True)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    files = [path for path in (results / "report").rglob("*") if path.is_file()]
    figures = sum(path.suffix == ".pdf" for path in files)
    size = sum(path.stat().st_size for path in files) / 1e6
    print(f"{seconds:.1f} s, {cpu:.1f} s of processor time; {size:,.0f} MB, {figures} figures")
    return seconds, size


def time_rebuilds(results: Path, first: float) -> list[float]:
    """Each task in turn gets a new run. Returns each rebuild's share of the `first` build."""
    shares = []
    for waiting in sorted(results.with_name("later").iterdir()):
        task, model, name = waiting.name.split("+")
        waiting.rename(results / task / model / name)
        print(f"after a new run of {task}:")
        shares.append(time_build(results)[0] / first)
    print(f"rebuilds (target {REBUILD_SHARE}):", *(f"{share:.3f}" for share in shares))
    return shares


def time_opening(site: Path) -> float:
    from playwright.sync_api import sync_playwright

    times = {}
    with sync_playwright() as playwright:
        path = shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=path, args=QUIET_CHROMIUM).new_page()
        # Shows how much of the time is the browser's own.
        (blank := site.parent / "blank.html").write_text("<table><tr><td>Blank")
        for file in (blank, *sorted(site.glob("*.html"))):
            start = time.perf_counter()
            page.goto(file.as_uri())
            page.wait_for_selector("#observation *, table")
            times[file.name] = time.perf_counter() - start
    print(f"opening (target {OPEN_SECONDS} s):", *(f"{k} {v:.2f}" for k, v in times.items()))
    return max(seconds for name, seconds in times.items() if name != blank.name)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--episodes", type=int, default=100)
    options = parser.parse_args()
    if not shutil.which("chromium"):
        parser.error("chromium is not on PATH; install it to time the opening of pages")
    with tempfile.TemporaryDirectory() as scratch:
        results = make_results(Path(scratch), options.runs, options.episodes)
        print(f"first build (targets {BUILD_SECONDS} s and {MEGABYTES} MB):")
        built, size = time_build(results)
        again = max(time_rebuilds(results, built))
        opened = time_opening(results / "report")
    print(f"load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    slow = built > BUILD_SECONDS or again > REBUILD_SHARE or opened > OPEN_SECONDS
    return int(slow or size > MEGABYTES)


if __name__ == "__main__":
    raise SystemExit(main())
