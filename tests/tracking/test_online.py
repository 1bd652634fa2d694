"""The real W&B client against a loopback stand-in for its server."""

import os
import signal
from pathlib import Path

import pytest

import lmact
from lmact.cli.main import main
from lmact.results.folder import RunFolder
from lmact.tracking import sync
from lmact.tracking.sync import WandbSettings, WandbSync, stop_workers
from tests.support import running
from tests.support.slow_policy import slow_run
from tests.support.wandb_files import read_offline_runs
from tests.support.wandb_server import KEY, WandbServer

pytestmark = pytest.mark.slow


@pytest.fixture
def server(monkeypatch):
    with WandbServer() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        monkeypatch.setenv("WANDB_INIT_TIMEOUT", "120")
        yield server
        stop_workers()


def test_episodes_arrive_live_and_an_interrupted_run_resumes(server, tmp_path):
    words = slow_run(tmp_path)

    def interrupt(number, once):
        process = running.start(*words, cwd=tmp_path)
        running.wait_until(lambda: any(map(once, [*server.runs.values()])))
        os.killpg(process.pid, number)
        return running.finish(process)

    # wandb sends what it has every 15 s.
    done = interrupt(signal.SIGINT, once=lambda run: run.episodes)
    (run,) = server.runs.values()
    assert (done.returncode, run.exit_code) == (130, 1)
    assert run.episodes == running.only_summary(tmp_path / "out")["episode_numbers"]
    assert done.stderr.startswith(f"W&B: {server.url}/team/lmact/runs/{run.id}\n")
    interrupt(signal.SIGKILL, once=lambda run: run.exit_code is None)
    (tmp_path / "hurry").touch()
    assert running.command(*words, cwd=tmp_path).returncode == 0
    assert list(server.runs.values()) == [run]
    assert (run.episodes, run.exit_code) == (list(range(100)), 0)
    assert not list(tmp_path.glob("out/*/*/*/wandb"))


def test_gaps_and_lost_uploads_are_filled_without_duplicates(server, tmp_path):
    folder = RunFolder(Path(running.evaluate(tmp_path, "episodes=6")["folder"]))
    whole = folder.read_summary()

    def send(*finished):
        scores = [whole["scores"][episode] for episode in finished]
        summary = {**whole, "episode_numbers": finished, "scores": scores}
        assert WandbSync("run", folder.path, WandbSettings()).finish(summary).changed

    send(0, 2, 4)
    (run,) = server.runs.values()
    assert run.episodes == [0, 2, 4]
    # As if the process had been killed with its last rows unsent.
    run.lines = {offset: run.lines[offset] for offset in (0, 1)}
    run.summary_line = run.lines[1]
    send(0, 1, 2, 4)
    assert run.episodes == [0, 2, 1, 4]
    send(*range(6))
    assert run.episodes == [0, 2, 1, 4, 3, 5]
    assert {row["episode"]: row["reward"] for row in run.history if "reward" in row} == dict(
        enumerate(whole["scores"])
    )


def test_after_a_bad_key_the_command_sends_everything_once(server, tmp_path, caplog, capsys):
    server.fault = lambda path: 401
    summaries = lmact.sweep(["shots=0,1", "episodes=2", f"output_dir={tmp_path}"])
    assert [summary["status"] for summary in summaries] == ["complete"] * 2
    assert caplog.text.count("so it logs offline") == 1
    offline = {run.id: run.group for run in read_offline_runs(tmp_path)}
    assert len(offline) == 3

    server.fault = lambda path: None
    assert main(["wandb", str(tmp_path), "wandb.project=later"]) == 0
    assert {key: run.group for key, run in server.runs.items()} == {
        ("later", each): group for each, group in offline.items()
    }
    assert [run.episodes for run in server.of_type("eval")] == [[0, 1]] * 2
    assert server.of_type("summary")[0].summary["results"]["nrows"] == 2
    assert not read_offline_runs(tmp_path)

    server.received.clear()
    assert main(["wandb", str(tmp_path), "wandb.project=later"]) == 0
    assert "Already up to date: 3." in capsys.readouterr().out
    assert not server.received

    assert main(["wandb", summaries[0]["folder"], "--again"]) == 0
    assert [run.episodes for run in server.of_type("eval")] == [[0, 1]] * 3


def test_refused_data_is_not_taken_for_sent_and_holds_up_no_other_run(server, tmp_path, capsys):
    running.sweep(tmp_path, "episodes=2 shots=0,1")
    server.fault = lambda path: 400 if path.endswith("stream") and len(server.runs) < 2 else None
    assert main(["wandb", str(tmp_path)]) == 1
    assert "refused the run's data" in capsys.readouterr().err
    assert len(read_offline_runs(tmp_path)) == 1
    assert [run.episodes for run in server.of_type("eval")] == [[], [0, 1]]


def test_a_server_that_never_answers_is_given_up(server, tmp_path, monkeypatch, caplog):
    server.fault = lambda path: "hang"
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "3")
    assert lmact.evaluate(["episodes=2", f"output_dir={tmp_path}"])["status"] == "complete"
    assert "so it logs offline" in caplog.text
    assert len(read_offline_runs(tmp_path)[0].points) == 2


def test_a_worker_that_never_answers_is_ended(server, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(sync, "_SECONDS_FOR_LOCAL_WORK", 0.0)
    for name in ("WANDB_INIT_TIMEOUT", "WANDB_FINISH_TIMEOUT"):
        monkeypatch.setenv(name, "0.01")
    assert lmact.evaluate(["episodes=1", f"output_dir={tmp_path}"])["status"] == "complete"
    assert "W&B failed (no answer" in caplog.text
