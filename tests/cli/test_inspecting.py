"""`lmact status`, `lmact show` and `lmact export steps`."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from lmact.cli.main import main
from lmact.results import writer
from lmact.results.folder import RunFolder
from tests.report.made_up import HOSTILE, store_run
from tests.support import running
from tests.support.provider import Provider
from tests.support.slow_policy import playing, slow_run

STORED = running.ROOT / "tests/data/stored_v1"
SMALL = "episodes=1 diagnose=false concurrency=1"
GRID = "task=grid_world max_steps=3 shots=2"
SETTINGS = {
    "image": f"{GRID} modality=image prompt=legal demos.permute_actions=true",
    "chat": f"{GRID} prompt.layout=chat",
    "retrieval": f"{GRID} method=retrieval",
    "notes": f"{GRID} method=notes",
    "replay": "task=grid_world max_steps=3 shots=1 replay=true",
    "trials": "task=bandit task.steps=2 shots=1 trials=3 prompt.shuffle_rewards=true",
}


def lmact(capsys, *words):
    capsys.readouterr()
    status = main([*map(str, words)])
    return status, *capsys.readouterr()


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """Each setting's folder, and the requests that its provider got. The provider is gone."""
    root, runs = tmp_path_factory.mktemp("played"), {}
    with Provider(lambda seen: ("up", "Left.")[seen.number % 2]) as provider:
        for name, words in SETTINGS.items():
            first = len(provider.seen)
            summary = running.evaluate(root, SMALL, running.gpt(provider), words)
            runs[name] = Path(summary["folder"]), provider.seen[first:]
    return runs


def as_sent(messages):
    """Each message's role and content, with adjoining texts joined and a picture as its address."""

    def content(blocks):
        if isinstance(blocks, str):
            return blocks
        return "".join(block.get("text") or block["image_url"]["url"] for block in blocks)

    return [(message["role"], content(message["content"])) for message in messages]


@pytest.mark.parametrize("name", SETTINGS)
def test_show_rebuilds_what_the_provider_got_at_every_step(played, capsys, name):
    folder, seen = played[name]
    before, calls = contents(folder), []
    for step in range(len(RunFolder(folder).journal(0).moves)):
        status, out, err = lmact(capsys, "show", folder, "--step", step, "--json")
        assert status == 0, err
        calls += json.loads(out)["calls"]
    assert [as_sent(call["messages"]) for call in calls] == [
        as_sent(each.body["messages"]) for each in seen
    ]
    assert all(call["matches"] is True for call in calls)
    assert contents(folder) == before


def test_show_names_the_trial_and_explains_an_illegal_reply(played, capsys):
    _, out, _ = lmact(capsys, "show", played["trials"][0], "--step", 4)
    assert out.startswith("Episode 0, step 4, in trial 3 of 3\n")
    assert "matches the stored hash" in out
    assert "It was drawn at random" in out
    assert "\nLegal actions: " in out


def test_show_reads_a_run_in_the_first_format_up_to_the_step_where_it_stopped(capsys):
    status, out, _ = lmact(capsys, "show", STORED, "--episode", 1, "--step", 1)
    assert (status, out.count("matches the stored hash")) == (0, 1)
    assert "Observation: {'player': [2, 8], 'target': [2, 6]}\n" in out
    status, out, _ = lmact(capsys, "show", STORED, "--episode", 1, "--step", 2)
    assert status == 0
    assert "no hash to check" in out


def test_show_says_when_a_prompt_is_not_the_one_that_was_sent(tmp_path, capsys):
    (config,) = shutil.copytree(STORED, tmp_path / "copy").rglob("config.yaml")
    config.write_text(config.read_text().replace("Your own episode", "My episode"))
    status, out, err = lmact(capsys, "show", config.parent)
    assert status == 1
    assert "NOT what was sent" in out
    assert "Since the run, wording was" in err
    status, out, err = lmact(capsys, "show", config.parent, "--step", 1)
    assert (status, out) == (2, "")
    assert "the prompt at step 0 differs" in err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["show", STORED, "--episode", 7], "has no episode 7. It has 2, from 0 to 1"),
        (["show", STORED, "--step", -1], "Its steps are 0 to"),
        (["show", STORED, "task=chess"], "Cannot set task here"),
        (["show", "."], "holds no runs"),
        (["status", "."], "holds no runs"),
        (["status", "nowhere"], "no folder nowhere"),
        (["export", "steps", STORED, "--out", "steps.csv"], "is no Parquet file"),
        (["export", "steps", ".", "--out", "steps.parquet"], "holds no results"),
    ],
)
def test_bad_input_gets_one_plain_message(tmp_path, monkeypatch, capsys, words, message):
    pytest.importorskip("pyarrow")
    monkeypatch.chdir(tmp_path)
    status, out, err = lmact(capsys, *words)
    assert (status, out) == (2, "")
    assert message in err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_status_tells_a_running_process_from_a_killed_one(tmp_path, capsys):
    process = running.start(*slow_run(tmp_path), "wandb.mode=disabled", cwd=tmp_path)
    try:
        player = playing(tmp_path, 0)
        _, out, _ = lmact(capsys, "status", tmp_path / "out")
        assert f"running  process {player} on" in out
    finally:
        process.send_signal(signal.SIGKILL)
        running.finish(process)
    _, out, _ = lmact(capsys, "status", tmp_path / "out")
    assert f"stopped  killed: process {player} on" in out


def test_status_goes_by_the_heartbeat_of_a_process_on_another_machine(
    tmp_path, monkeypatch, capsys
):
    """This machine sees the lock as free, as where a file system keeps locks to each node."""
    folder = store_run(tmp_path, [1], episodes=3)
    monkeypatch.setattr(writer, "_HEARTBEAT_SECONDS", 0.01)
    record, long_ago = folder.path / ".writer.json", (time.time() - 600,) * 2
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("socket.gethostname", lambda: "node07")
        with writer.announced(folder.path):
            os.utime(record, long_ago)
            running.wait_until(lambda: record.stat().st_mtime > time.time() - 60, 20)
            left_by_a_kill = record.read_bytes()
    assert not record.exists()
    record.write_bytes(left_by_a_kill)
    assert f"running  process {os.getpid()} on node07" in lmact(capsys, "status", tmp_path)[1]
    os.utime(record, long_ago)
    assert "on node07 was last alive at" in lmact(capsys, "status", tmp_path)[1]


def test_status_adds_up_the_cost_and_changes_nothing(tmp_path, capsys):
    store_run(tmp_path, [1, 0], variant={"tag": HOSTILE})
    store_run(tmp_path, [1], model="short", episodes=4)
    (store_run(tmp_path, [1], model="broken").path / "summary.json").write_text("{")
    before = contents(tmp_path)
    _, out, _ = lmact(capsys, "status", tmp_path)
    assert "1 complete, 1 damaged, 1 stopped. Spent: $0.75, without 1 whose cost is unknown" in out
    assert "1/4" in out
    assert "\x1b" not in out
    assert contents(tmp_path) == before


def test_exported_steps_add_up_to_the_summary(played, tmp_path, capsys):
    parquet = pytest.importorskip("pyarrow.parquet")
    folder, seen = played["trials"]
    out = tmp_path / "steps.parquet"
    assert lmact(capsys, "export", "steps", folder.parents[2], "--out", out)[0] == 0
    rows = parquet.read_table(out).to_pylist()
    own = [row for row in rows if row["folder"] == str(folder)]
    summary = RunFolder(folder).read_summary()
    assert [(row["trial"], row["trial_step"], row["trial_done"]) for row in own] == [
        (trial, step, bool(step)) for trial in (1, 2, 3) for step in (0, 1)
    ]
    assert sum(row["reward"] for row in own[-2:]) == summary["score_mean"]
    assert sum(row["cost_usd"] for row in own) == pytest.approx(summary["cost_usd"])
    assert [row["reply"] for row in own] == [("up", "Left.")[each.number % 2] for each in seen]
    pictures = [row["image"] for row in rows if row["modality"] == "image"]
    assert [Path(path).read_bytes()[1:4] for path in pictures] == [b"PNG"] * 3


def test_an_export_names_a_damaged_episode_and_keeps_the_rest(tmp_path, capsys):
    parquet = pytest.importorskip("pyarrow.parquet")
    store_run(tmp_path, [1, 0], reply=HOSTILE).journal_path(0).write_text("{oops\n")
    status, _, err = lmact(capsys, "export", "steps", tmp_path, "--out", tmp_path / "s.parquet")
    assert status == 1
    assert "Left out episode 0" in err
    (row,) = parquet.read_table(tmp_path / "s.parquet").to_pylist()
    assert (row["episode"], row["reply"]) == (1, HOSTILE.replace("\ud800", "\\ud800"))
