"""The README's command, through the real litellm and wandb, in each provider's wire format."""

import io
from functools import partial

import numpy as np
import PIL.Image
import pytest

import lmact
from lmact.config.making import make_task
from lmact.demos.sampling import DemoSettings
from lmact.demos.sources import open_pool
from tests.support.provider import Provider
from tests.support.running import command, records
from tests.support.wandb_files import read_offline_runs

pytestmark = pytest.mark.slow

EPISODES, STEPS = 2, 3


@pytest.mark.parametrize(
    ("model", "wire", "variable", "fitting"),
    [
        ("gemini-pro", "gemini", "GEMINI_API_KEY", [0, 1, 4, 16]),
        ("gpt", "openai", "OPENAI_API_KEY", [0, 1, 4]),
        ("claude-sonnet", "anthropic", "ANTHROPIC_API_KEY", [0, 1, 4]),
    ],
)
def test_the_headline_command(tmp_path, monkeypatch, in_process, model, wire, variable, fitting):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(variable, "test-key-123")
    launch = partial(command, cwd=tmp_path) if model == "gemini-pro" else in_process
    with Provider("Action: fire", key="test-key-123") as provider:
        result = launch(
            *f"task=phoenix model={model} shots=0,1,4,16 -m".split(),
            *(f"episodes={EPISODES}", f"max_steps={STEPS}", f"model.api_base={provider.url}"),
        )
    assert result.returncode == 0, result.stderr
    output_dir = tmp_path / "multirun_outputs"
    runs = [run for run in lmact.load_results(output_dir) if run["status"] == "complete"]
    runs.sort(key=lambda run: run["shots"])
    assert [run["shots"] for run in runs] == fitting
    assert result.stdout.count("95% interval ") == 1
    assert ("Skipped" in result.stdout) == (16 not in fitting)

    pool = open_pool(make_task("phoenix"), "image", DemoSettings())
    expected = []
    for run in runs:
        assert (run["illegal_action_rate"], run["repeat_action_fraction"]) == (0, 1)
        assert run["warnings"] == []
        for header in records(run, "episode"):
            shown = [pool.demonstration(int(id)).steps for id in header["demonstrations"]]
            frames = [step.observation.png for steps in shown for step in steps]
            env = lmact.make_env("phoenix")
            pixels, _ = env.reset(seed=header["seed"], options={"start": header["start"]})
            for _ in range(STEPS):
                frames = [*frames, lmact.Image.from_pixels(pixels).png]
                expected.append(frames)
                pixels = env.step("fire")[0]
    assert sorted(seen.images for seen in provider.seen) == sorted(expected)
    for seen in provider.seen:
        assert seen.format == wire and seen.text.count("Observation: <image>") == len(seen.images)
        frame = np.asarray(PIL.Image.open(io.BytesIO(seen.images[-1])).convert("RGB"))
        assert frame.shape == (210, 160, 3) and frame.any()

    logged = [run for run in read_offline_runs(output_dir) if run.job_type == "eval"]
    logged.sort(key=lambda run: run.config["shots"])
    assert [run.config["shots"] for run in logged] == fitting
    assert len({run.id for run in logged}) == len(fitting) and len({r.group for r in logged}) == 1
    for tracked, run in zip(logged, runs, strict=True):
        rows = [row for row in tracked.history if "reward" in row]
        assert [row["reward"] for row in rows] == run["scores"]
        assert [row["episode_repeat_action_fraction"] for row in rows] == [1] * EPISODES
        assert [row["episode_illegal_action_rate"] for row in rows] == [0] * EPISODES
        assert tracked.summary["score_mean"] == run["score_mean"]
