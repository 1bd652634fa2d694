import dataclasses
from pathlib import Path

import pytest

from lmact.cli.main import main
from lmact.demos import making
from lmact.demos.making import make_pool
from lmact.demos.scripts import ScriptedPool, read_header, scripts_digest, write_pool
from lmact.demos.sources import cached_pool_path, shipped_pool_path
from lmact.errors import LmactError
from lmact.tasks.grid_world import GridWorld
from lmact.tasks.tic_tac_toe import TicTacToe
from tests.support.provider import Provider
from tests.support.running import command, evaluate


@pytest.mark.slow
def test_the_demos_command_makes_the_shipped_pool_again_on_all_cores(tmp_path):
    result = command("demos", "task=tic_tac_toe", "--out", "again.jsonl.xz", cwd=tmp_path)
    assert result.returncode == 0 and "identical to the shipped pool" in result.stdout
    assert read_header(tmp_path / "again.jsonl.xz") == read_header(shipped_pool_path(TicTacToe()))
    own = evaluate(tmp_path, f"demos.path={tmp_path}/again.jsonl.xz shots=1 episodes=1")
    assert own["folder"] == evaluate(tmp_path, "shots=1 episodes=1")["folder"]


@pytest.mark.usefixtures("quick_pools")
def test_an_interrupted_pool_continues_where_it_stopped(tmp_path):
    task, reported = GridWorld(size=6), []

    def interrupt(label, done, total):
        if done == 50:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        make_pool(task, tmp_path / "a", workers=1, progress=interrupt)
    resumed = make_pool(task, tmp_path / "a", workers=1, progress=lambda *a: reported.append(a[1]))
    assert reported[0] == 50 and resumed == make_pool(task, tmp_path / "b", workers=1)


@pytest.mark.usefixtures("quick_pools")
def test_changed_settings_get_their_own_pool_and_baselines_on_first_use(tmp_path):
    setting = "task=grid_world task.size=7 task.obstacles=5 model=expert shots=2 episodes=20"
    summary = evaluate(tmp_path, setting)
    assert summary["score_normalized"] == 1 and 0.2 < summary["baselines"]["random"] < 0.5
    assert summary["variant"] == {"task.size": 7, "task.obstacles": 5}
    path = cached_pool_path(GridWorld(size=7, obstacles=5))
    made = path.stat().st_mtime_ns
    evaluate(tmp_path, setting, "seed=1")
    assert path.stat().st_mtime_ns == made


def read_scripts(path):
    return ScriptedPool(path, GridWorld(), "coords").scripts


def test_a_demonstration_that_no_longer_replays_is_never_shown(tmp_path, monkeypatch):
    # These are the shipped pool's episodes, which another test may have rendered.
    monkeypatch.setattr("lmact.demos.caching._rendered", {})
    shipped, path = shipped_pool_path(GridWorld()), tmp_path / "stale.jsonl.xz"
    scripts = [dataclasses.replace(each, score=2.0) for each in read_scripts(shipped)]
    write_pool(
        path, dataclasses.replace(read_header(shipped), digest=scripts_digest(scripts)), scripts
    )
    with Provider("up") as provider, pytest.raises(LmactError, match="no longer replays"):
        evaluate(
            tmp_path,
            f"task=grid_world model=gpt shots=1 demos.path={path} model.api_base={provider.url}",
        )
    assert provider.count == 0


def test_a_truncated_pool_is_named(tmp_path):
    path = tmp_path / "cut.jsonl.xz"
    path.write_bytes(Path(shipped_pool_path(GridWorld())).read_bytes()[:-200])
    with pytest.raises(LmactError, match=r"cut\.jsonl\.xz is not a whole"):
        read_scripts(path)


@pytest.mark.slow
def test_the_baselines_command_measures_beside_the_paper(capsys, monkeypatch):
    monkeypatch.setattr(making, "usable_cores", lambda: 1)
    assert main(["baselines", "task=grid_world"]) == 0
    row = next(line for line in capsys.readouterr().out.splitlines() if "grid_world" in line)
    measured = read_header(shipped_pool_path(GridWorld())).random_mean
    assert row.split()[:8] == [
        "grid_world",
        f"{measured:.3f}",
        "±",
        "0.011",
        "0.124",
        "0.13",
        "1,000",
        "1.000",
    ]
