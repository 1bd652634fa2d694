"""W&B without a login: the real client's offline runs, read back."""

import io
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import lmact
from lmact.cli.main import main
from tests.support import running
from tests.support.wandb_files import read_offline_runs

pytestmark = pytest.mark.slow
SECRET = "sk-never-to-be-logged"
SWEEP = ["task=grid_world", "model=nearest", "shots=0,2,5000", "seed=0,1", "max_steps=6"]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """Run first with W&B off, then as a user with a W&B run and variables of their own."""
    home = tmp_path_factory.mktemp("swept")
    summaries = running.sweep(home / "out", *SWEEP, "episodes=3")
    assert not list(home.rglob("*wandb*"))
    env = {"SOME_API_KEY": SECRET, "WANDB_RUN_ID": "theirs", "WANDB_DIR": str(home)}
    done = running.command(*SWEEP, "episodes=3", "output_dir=out", "--yes", cwd=home, env=env)
    return home, summaries, done, read_offline_runs(home)


def test_each_job_is_one_run_with_its_config_episodes_and_summary(swept):
    _, summaries, _, runs = swept
    jobs = {(r.config["shots"], r.config["seed"]): r for r in runs if r.job_type == "eval"}
    assert len(runs) == len({run.id for run in runs}) == 5
    assert len({run.group for run in runs}) == 1
    for summary in (each for each in summaries if each["status"] == "complete"):
        run = jobs[summary["shots"], summary["identity"].get("seed", 0)]
        assert (run.exit_code, run.config["model"]["name"]) == (0, "nearest")
        assert [(row["episode"], row["reward"]) for row in run.points] == [
            *enumerate(summary["scores"])
        ]
        repeats = [row["episode_repeat_action_fraction"] for row in run.points]
        assert sum(repeats) / 3 == pytest.approx(summary["repeat_action_fraction"])
        for key in ("score_mean", "illegal_action_rate", "diagnosis", "tokens", "status"):
            assert run.summary[key] == summary[key]
        assert "optimal" in run.summary["diagnosis"]
        assert [row["reward"] for row in run.table("episode_table")] == summary["scores"]
        assert Image.open(io.BytesIO(run.media("videos/worst").read_bytes())).n_frames == 7


def test_the_summary_run_charts_each_series_apart(swept):
    _, summaries, _, runs = swept
    (run,) = (run for run in runs if run.job_type == "summary")
    assert [(row["status"], row["score_mean"]) for row in run.table("results")] == [
        (summary["status"], summary["score_mean"]) for summary in summaries
    ]
    charts = run.config["_wandb"]["visualize"]
    for measure in ("score_mean", "illegal_action_rate", "repeat_action_fraction"):
        fields = charts[f"grid_world/{measure}"]["panel_config"]["fieldSettings"]
        assert fields == {"x": "shots", "y": measure, "stroke": "series"}
        assert sorted(
            (row["series"], row["shots"]) for row in run.table(f"grid_world/{measure}_table")
        ) == [("nearest coords max_steps=6", shots) for shots in (0, 2)]


def test_nothing_strays_and_nothing_private_is_recorded(swept):
    home, _, done, runs = swept
    assert (done.returncode, done.stderr) == (0, "")
    assert [path.name for path in home.iterdir()] == ["out"]
    for run in runs:
        assert run.id != "theirs"
        assert not run.kinds & {"environment", "stats", "output", "output_raw"}
        assert [path.name for path in (run.path / "files").iterdir()] == ["media"]
        (recorded,) = (path.read_bytes() for path in run.path.glob("*.wandb"))
        assert SECRET.encode() not in recorded
        assert b"--yes" not in recorded
        assert len(socket.gethostname()) < 8 or socket.gethostname().encode() not in recorded


def test_a_finished_sweep_logs_nothing_twice(swept, capsys):
    home, _, _, runs = swept
    lmact.sweep([*SWEEP, "episodes=3", f"output_dir={home / 'out'}"])
    assert main(["wandb", str(home / "out"), "wandb.mode=offline"]) == 0
    assert "offline: 0. Already up to date: 5." in capsys.readouterr().out
    assert read_offline_runs(home) == runs


def test_more_episodes_give_one_whole_run_and_the_callers_own_is_left_alone(tmp_path):
    script = """
import lmact, sys
lmact.evaluate(["episodes=1", "output_dir=off", "wandb.mode=disabled"])
assert "wandb" not in sys.modules
import wandb
from lmact.tracking.session import _DISCREET
own = wandb.init(mode="offline", dir="own", settings=wandb.Settings(**_DISCREET))
for episodes in (2, 4):
    lmact.evaluate([f"episodes={episodes}", "output_dir=out"])
    print(open(next(__import__("glob").iglob("out/*/*/*/wandb.json"))).read().strip())
assert wandb.run is own
wandb.log({"loss": 1})
wandb.finish()
"""
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path.append({str(running.ROOT)!r})\n{script}"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    (run,), (own,) = read_offline_runs(tmp_path / "out"), read_offline_runs(tmp_path / "own")
    assert [json.loads(line)["id"] for line in done.stdout.splitlines()] == [run.id] * 2
    assert [row["episode"] for row in run.points] == [0, 1, 2, 3]
    assert [row["loss"] for row in own.history] == [1]


def test_a_folder_that_wandb_cannot_write_is_only_a_warning(tmp_path, caplog):
    folder = Path(running.evaluate(tmp_path, "episodes=1")["folder"])
    (folder / "wandb").write_text("in the way")
    summaries = lmact.sweep(["episodes=2", "seed=0,1", f"output_dir={tmp_path}"])
    assert [summary["status"] for summary in summaries] == ["complete"] * 2
    assert caplog.text.count("W&B failed") == 1


def test_wandb_mode_in_the_environment_switches_auto_off(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    lmact.evaluate(["episodes=1", f"output_dir={tmp_path}"])
    assert not list(tmp_path.rglob("*wandb*"))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["."], "holds no results"),
        (["nowhere"], "neither a folder nor"),
        ([".", "wandb.projet=x"], "wandb.project"),
        ([".", "wandb.mode=disabled"], "would send nothing"),
    ],
)
def test_the_command_explains_bad_input(tmp_path, monkeypatch, capsys, words, said):
    monkeypatch.chdir(tmp_path)
    assert main(["wandb", *words]) == 2
    assert said in capsys.readouterr().err


def test_trials_are_charted_beside_shots_with_their_gain(tmp_path):
    words = "task=cue model=ideal episodes=12 trials=3 prompt.past_trials=true,false"
    learned, without = lmact.sweep([*words.split(), f"output_dir={tmp_path}"])
    runs = read_offline_runs(tmp_path)
    job = next(run for run in runs if run.config.get("prompt", {}).get("past_trials"))
    assert [row["score_mean"] for row in job.table("score_by_trial_table")] == (
        learned["trial_scores"]
    )
    assert [row["reward_trial_3"] for row in job.points] == learned["scores"]
    (sweep,) = (run for run in runs if run.job_type == "summary")
    gain = (learned["score_mean"] - without["score_mean"]) / (1 - without["score_mean"])
    assert [row["gain"] for row in sweep.table("results")] == [pytest.approx(gain), None]
    points = sweep.table("cue/score_by_experience_table")
    assert [row["experience"] for row in points] == [0, 1, 2] * 2
