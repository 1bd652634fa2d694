"""The local launcher, and what it shares with SLURM's."""

import os
import signal

import pytest

from lmact.cluster.packing import pack, unpack
from lmact.cluster.parallel import share_rate_limits
from lmact.config.arguments import parse_arguments
from lmact.config.presets import Presets
from lmact.errors import LmactError
from lmact.hydra_app.app import run_with_hydra
from lmact.launch.launch import Launch
from lmact.launch.preparing import make_job
from lmact.results.observer import Observer
from tests.support import running
from tests.support.jobs import specs
from tests.support.slow_policy import playing, slow_run

PLUGIN = """
import os, signal
from dataclasses import dataclass
from pathlib import Path
from lmact.policies.baselines import Random

@dataclass(frozen=True, kw_only=True)
class Mine(Random):
    fate: str = "live"

    def models(self):
        if os.environ["LAUNCHER_PID"] != str(os.getpid()):
            Path(os.environ["SIGNS"], self.fate).touch()
            if self.fate == "die":
                os.kill(os.getpid(), signal.SIGKILL)
        return {}
"""


def jobs_of(tmp_path, words):
    """Without the estimates, which take long."""
    return list(map(make_job, specs(*running.quiet(tmp_path), words)))


@pytest.mark.slow
def test_a_killed_job_loses_no_other_and_finished_ones_get_no_process(tmp_path, monkeypatch):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "mine.yaml").write_text("_target_: fated.Mine\n")
    (tmp_path / "fated.py").write_text(PLUGIN)
    (signs := tmp_path / "signs").mkdir()
    monkeypatch.setenv("LAUNCHER_PID", str(os.getpid()))
    monkeypatch.setenv("SIGNS", str(signs))
    monkeypatch.syspath_prepend(tmp_path)
    common = f"--config-dir {tmp_path} model=mine episodes=3"
    done = running.evaluate(tmp_path / "out", common, "model.fate=done")
    summaries = running.sweep(
        tmp_path / "out", common, "model.fate=die,done,live shots=0,5000 hydra/launcher=local"
    )
    assert [each["status"] for each in summaries[::2]] == ["incomplete", "complete", "complete"]
    assert {each["status"] for each in summaries[1::2]} == {"skipped"}
    assert "killed by signal 9" in summaries[0]["reason"]
    assert summaries[4]["scores"] == summaries[2]["scores"] == done["scores"]
    assert sorted(path.name for path in signs.iterdir()) == ["die", "live"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "reason"),
    [(signal.SIGINT, "interrupted"), (signal.SIGKILL, "its launcher was killed")],
)
def test_jobs_stop_gently_with_their_launcher_and_no_more_start(tmp_path, number, reason):
    words = ["model.number=0,1", "hydra/launcher=local", "hydra.launcher.array_parallelism=1"]
    process = running.start(*slow_run(tmp_path), *words, "wandb.mode=disabled", cwd=tmp_path)
    playing(tmp_path, 0)
    os.killpg(process.pid, number)
    assert running.finish(process).returncode == (130 if number == signal.SIGINT else -number)
    running.wait_until(lambda: running.only_summary(tmp_path / "out")["reason"] == reason)
    assert not (tmp_path / "playing-1").exists()


@pytest.mark.slow
def test_observers_hear_of_a_job_in_another_process(tmp_path):
    heard = []

    class Listener(Observer):
        def run_started(self, folder, summary):
            heard.append(summary["episodes"])

        def episode_finished(self, episode):
            heard.append(episode.episode)
            launch.stop.request("heard enough")

        def run_finished(self, folder, summary):
            heard.append(summary["reason"])

    words = [*running.quiet(tmp_path), "episodes=100000", "hydra/launcher=local"]
    launch = Launch(observers=[Listener()])
    run_with_hydra(launch, Presets(parse_arguments(words)))
    assert heard == [100_000, *range(len(heard) - 2), "heard enough"]


def test_rate_limits_are_shared_among_a_models_jobs_that_run_at_once(tmp_path):
    gpt, other, baseline = jobs_of(tmp_path, "model=gpt,gpt-4o,random")
    for at_once, share in [(1, 1), (2, 1 / 2), (8, 1 / 3)]:
        shared = share_rate_limits([gpt, gpt, gpt, other, baseline], at_once)
        assert [job.allowance.rate_share for job in shared] == [share, share, share, 1, 1]


def test_a_packed_job_is_small_and_holds_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-from-the-environment")
    address = "http://127.0.0.1:1/v1?key=in-the-address"
    (job,) = jobs_of(tmp_path, f"task=grid_world model=gpt shots=64 model.api_base={address}")
    job.spec.policy.model.check()
    job.spec.task.check()
    job.spec.sampler.start(0)
    packed = pack(job)
    assert len(packed) < 20_000
    assert b"from-the-environment" not in packed
    assert b"in-the-address" not in packed
    assert unpack(packed).spec.policy == job.spec.policy
    assert unpack(packed).folder == job.folder
    for name in [name for name, value in os.environ.items() if value == address]:
        monkeypatch.delenv(name)
    with pytest.raises(LmactError, match="did not inherit"):
        unpack(packed)


def test_a_node_with_another_engine_refuses_the_job(tmp_path, monkeypatch):
    (job,) = jobs_of(tmp_path, "task=grid_world")
    packed = pack(job)
    monkeypatch.setattr(type(job.spec.task), "engine_version", lambda task: "Engine 2")
    with pytest.raises(LmactError, match="engine is Engine 2, but at its launch it was None"):
        unpack(packed)


def test_missing_slurm_is_said_before_anything_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(LmactError, match=r"sbatch is not on the PATH.*hydra/launcher=local"):
        running.sweep(tmp_path, "shots=0,5000 hydra/launcher=submitit_slurm")
    assert not list(tmp_path.iterdir())
