"""Sweeps on a real one-node SLURM."""

import json
import os
import signal
import threading
from collections import Counter
from pathlib import Path

import pytest

from lmact.cli.main import main
from lmact.errors import LmactError
from tests.support import running
from tests.support.provider import Provider
from tests.support.slow_policy import playing, slow_run
from tests.support.slurm import CannotStart, one_node_cluster, wait_for
from tests.support.wandb_files import read_offline_runs

pytestmark = pytest.mark.slow

KEY = "sk-only-in-the-environment"


@pytest.fixture(scope="module")
def started_cluster():
    try:
        with one_node_cluster() as cluster:
            yield cluster
    except CannotStart as error:
        (pytest.fail if os.environ.get("LMACT_TEST_ALL") else pytest.skip)(str(error))


@pytest.fixture
def cluster(started_cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(started_cluster.conf))
    yield started_cluster
    started_cluster.clear()


@pytest.fixture
def patient(tmp_path):
    return [*slow_run(tmp_path), "wandb.mode=disabled", "hydra/launcher=slurm"]


def summaries(tmp_path):
    stored = (json.loads(path.read_text()) for path in tmp_path.glob("out/*/*/*/summary.json"))
    return {each["identity"]["model"].get("number", 0): each for each in stored}


def logs(tmp_path):
    return "".join(path.read_text() for path in tmp_path.glob("**/logs/*.out"))


def test_a_requeue_in_mid_episode_resumes_at_the_step(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    release = threading.Event()

    def reply(seen):
        if seen.number >= 3:
            release.wait(200)
        return running.stumble_to_target(seen)

    setting = ["task=grid_world", "model=gpt", "shots=1", "episodes=2", "max_steps=6"]
    with Provider(reply, key=KEY) as provider:
        words = [*setting, f"model.api_base={provider.url}"]
        process = running.start(
            *words, "output_dir=out", "budget_usd=5", "hydra/launcher=slurm", cwd=tmp_path
        )
        wait_for(lambda: provider.count == 5)
        (job,) = cluster.jobs()
        cluster.run("scancel", "--signal=USR2", job)
        wait_for(lambda: "Stopping" in logs(tmp_path))
        release.set()
        cluster.start_now(job)
        assert running.only_summary(tmp_path / "out")["calls"] == provider.count == 5
        (before,) = read_offline_runs(tmp_path)
        done = running.finish(process)
        assert done.returncode == 0, done.stderr + logs(tmp_path)
        sent = Counter(seen.text for seen in provider.seen)
        clean = running.evaluate(tmp_path / "clean", *words)
    summary = running.only_summary(tmp_path / "out")
    assert summary["scores"] == clean["scores"]
    assert running.records(summary, "step") == running.records(clean, "step")
    assert sent.total() == len(sent) == clean["calls"] > 5
    (run,) = read_offline_runs(tmp_path)
    assert (run.id, before.exit_code, run.exit_code) == (before.id, 1, 0)
    assert [row["reward"] for row in run.points] == clean["scores"]
    (ledger,) = tmp_path.glob("out/.launches/*/budget.json")
    assert json.loads(ledger.read_text())["spent"] == pytest.approx(summary["cost_usd"])
    assert run.summary["tokens"] == summary["tokens"]
    assert sum(row["episode_cost_usd"] for row in run.points) == pytest.approx(summary["cost_usd"])
    assert "95% interval" in done.stdout
    files = (path for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert not [path for path in files if KEY.encode() in path.read_bytes()]


def test_cancelled_and_killed_jobs_stay_ended_and_a_pre_empted_one_returns(
    cluster, tmp_path, patient
):
    process = running.start(*patient, "model.number=0,1,2", cwd=tmp_path)
    pids = [playing(tmp_path, task) for task in range(3)]
    cancelled, killed, pre_empted = sorted(cluster.jobs())
    cluster.run("scancel", cancelled)
    os.kill(pids[1], signal.SIGKILL)
    wait_for(lambda: list(cluster.jobs()) == [pre_empted])
    urgent = ("--partition=urgent", "--cpus-per-task=8", "--output=/dev/null")
    cluster.run("sbatch", *urgent, "--wrap=true")
    wait_for(lambda: cluster.jobs().get(pre_empted) == "PENDING")
    (tmp_path / "hurry").touch()
    cluster.start_now(pre_empted)
    done = running.finish(process)
    assert done.returncode == 1
    assert "2 of 3 runs are incomplete: its SLURM job was cancelled" in done.stderr
    assert f"SLURM job {killed} ended as FAILED" in done.stderr
    assert summaries(tmp_path)[2]["status"] == "complete"
    assert not cluster.jobs()


def test_jobs_outlive_the_terminal_and_ctrl_c_stops_them(cluster, tmp_path, patient, capsys):
    words = [*patient, "model.number=0,1", "hydra.launcher.array_parallelism=1"]
    first = running.start(*words, cwd=tmp_path)
    playing(tmp_path, 0)
    os.killpg(first.pid, signal.SIGHUP)
    assert running.finish(first).returncode == -signal.SIGHUP
    queued = cluster.jobs()
    assert sorted(queued.values()) == ["PENDING", "RUNNING"]
    assert main(["status", str(tmp_path / "out")]) == 0
    assert "1 queued, 1 running." in capsys.readouterr().out

    second = running.start(*words, cwd=tmp_path)
    assert "Following 2 jobs of an earlier launch" in second.stderr.readline()
    assert cluster.jobs() == queued
    os.killpg(second.pid, signal.SIGINT)
    assert running.finish(second).returncode == 130
    assert not cluster.jobs()
    assert {n: each["reason"] for n, each in summaries(tmp_path).items()} == {0: "interrupted"}


def test_finished_and_skipped_runs_need_no_allocation(cluster, tmp_path):
    done = running.evaluate(tmp_path, "episodes=2")
    again = running.sweep(tmp_path, "episodes=2 shots=0,5000 hydra/launcher=slurm_gpu")
    assert (again[0], again[1]["status"]) == (done, "skipped")
    assert not Path(tmp_path, ".launches").exists()


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("hydra.launcher.partition=absent", "SLURM refused the jobs: .*[Ii]nvalid partition"),
        ("hydra/launcher=slurm_gpu", "SLURM refused the jobs: .*gres"),
        (f"hydra.launcher.setup=['KEY={KEY}']", "hydra.launcher.setup holds a secret"),
    ],
)
def test_a_launch_that_cannot_be_submitted_says_why(cluster, tmp_path, monkeypatch, override, said):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(LmactError, match=said):
        running.sweep(tmp_path, "shots=0,1 hydra/launcher=slurm", override)
    assert not cluster.jobs()
