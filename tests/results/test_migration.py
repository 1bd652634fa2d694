"""What earlier releases stored opens whole, and is left as it is."""

import shlex
import shutil
import sys

import pytest

import lmact
from tests.support.provider import Provider
from tests.support.running import ROOT, evaluate, walk_to_target


@pytest.fixture(params=["stored_v1", "stored_v2"])
def stored(request, tmp_path):
    shutil.copytree(ROOT / "tests/data" / request.param, tmp_path, dirs_exist_ok=True)
    (run,) = lmact.load_results(tmp_path)
    return run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_its_summary_steps_and_prompts_open(stored):
    before = contents(stored.folder)
    assert stored["method"] in ("in_context", "retrieval") and stored["causes"]
    assert [episode.score for episode in stored.episodes] == [*stored["scores"], None]
    for episode in stored.episodes:
        for step in episode.steps:
            assert step.observation in stored.messages(episode.number, step.number)[-1]["content"]
    assert stored.versions == {"lmact": "0.1.0"} and stored.git is None
    assert contents(stored.folder) == before


def test_its_derived_command_continues_it_and_pays_for_no_call_twice(stored):
    with Provider(walk_to_target) as provider:
        words = [f"model.api_base={provider.url}", "on_change=continue"]
        run = lmact.evaluate([*shlex.split(stored.command)[1:], *words])
    assert (run.folder, run["status"]) == (stored.folder, "complete")
    assert provider.count == run["calls"] - stored["calls"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    [
        "task=cue task.rule=pair model=nearest shots=2 seed=3 demos.repeat=true tag=007",
        "task=grid_world model=expert model.name=renamed prompt=cot trials=2",
        f"-cd {ROOT / 'examples'} task=nim task.most_sticks=9 model=lookup shots=1",
    ],
)
def test_a_command_derived_from_a_config_gives_the_same_run(tmp_path, monkeypatch, setting):
    monkeypatch.setattr(sys, "path", sys.path[:])
    run = evaluate(tmp_path, setting, "episodes=1")
    (run.folder / "provenance.json").unlink()
    again = lmact.evaluate(shlex.split(lmact.open_run(run.folder).command)[1:])
    assert (again.folder, again["scores"]) == (run.folder, run["scores"])
