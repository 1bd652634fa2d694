"""`evaluate` and `sweep` with keyword arguments and objects."""

import asyncio
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import lmact
from examples.lookup import Lookup
from examples.nim import Nim
from examples.plan_first import PlanFirst
from lmact.results.folder import RunFolder
from lmact.results.provenance import read_provenance
from lmact.tasks.grid_world import GridWorld
from tests.support import running
from tests.support.provider import Provider


@pytest.fixture
def quiet(tmp_path):
    return {"output_dir": tmp_path, "wandb": {"mode": "disabled"}, "episodes": 2}


def command_of(run):
    return read_provenance(RunFolder(Path(run["folder"]))).command


def test_keywords_and_made_objects_give_the_run_that_overrides_give(tmp_path, quiet):
    with Provider(running.walk_to_target) as provider:
        typed = running.evaluate(
            tmp_path,
            f"task=grid_world task.size=8 model=gpt model.api_base={provider.url} shots=1",
            "model.max_tokens=64 method=retrieval method.k=3 prompt.layout=chat episodes=2",
        )
        paid = provider.count
        made = lmact.evaluate(
            task=lmact.make_task("grid_world", size=8),
            model=lmact.make_model("gpt", max_tokens=64, api_base=provider.url),
            method=lmact.make_method("retrieval", k=3),
            prompt={"layout": "chat"},
            shots=np.int64(1),
            **quiet,
        )
    assert made == typed and provider.count == paid and made["score_mean"] == 1


@pytest.mark.slow
def test_an_object_runs_under_its_own_name_as_its_file_would(tmp_path, quiet, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    run = lmact.evaluate(task=Nim(most_sticks=20), model=Lookup(), shots=4, **quiet)
    assert (run["task"], run["model"], run["variant"]) == (
        "nim",
        "lookup",
        {"task.most_sticks": 20},
    )
    words = "task=nim task.most_sticks=20 model=lookup shots=4 episodes=2"
    assert running.evaluate(tmp_path, f"-cd {running.ROOT / 'examples'}", words) == run
    assert lmact.evaluate(task=Nim(name="sticks"), **quiet)["task"] == "sticks"
    built_in = lmact.evaluate(task=GridWorld(), **quiet)
    assert built_in == lmact.evaluate(task="grid_world", **quiet)
    assert lmact.evaluate(["task.size=8"], task=GridWorld(), **quiet)["variant"] == {"task.size": 8}


def test_a_method_object_takes_the_model_that_is_named_or_its_own(quiet):
    with Provider("up") as provider:
        model = lmact.make_model("gpt", api_base=provider.url)
        setting = {"task": "grid_world", "max_steps": 2, **quiet}
        run = lmact.evaluate(model=model, method=PlanFirst(history=1), **setting)
        assert run == lmact.evaluate(method=PlanFirst(history=1, model=model), **setting)
        hotter = lmact.evaluate(model=replace(model, max_tokens=9), method=PlanFirst(), **setting)
    assert (run["model"], run["method"], run["calls"]) == ("gpt", "plan_first", 6)
    assert run["variant"] == {"method": "plan_first", "method.history": 1, "max_steps": 2}
    assert hotter["identity"]["model"]["max_tokens"] == 9


@pytest.mark.slow
def test_a_sweep_crosses_its_lists(quiet):
    task = lmact.make_task("cue", rule="pair")
    runs = lmact.sweep(task=task, model=["ideal", Lookup()], shots=range(2), **quiet)
    assert [(run["model"], run["shots"]) for run in runs] == [
        *(("ideal", 0), ("ideal", 1), ("lookup", 0), ("lookup", 1))
    ]
    controls = lmact.sweep(task="cue", shots=1, demos={"repeat": [False, True]}, **quiet)
    assert [run["variant"] for run in controls] == [{}, {"demos.repeat": True}]
    arms = lmact.sweep(experiment="why", model="nearest", shots=2, **quiet)
    assert {run["shots"] for run in arms} == {0, 2}


def test_each_run_keeps_the_command_or_call_that_makes_it_alone(tmp_path, quiet):
    words = (
        "experiment=past_actions task=grid_world modality=coords shots=1 model=nearest episodes=1"
    )
    for run in running.sweep(tmp_path, words):
        assert "prompt.reading=strict" in command_of(run)
        assert lmact.evaluate(command_of(run).split()[1:]) == run
    for run in lmact.sweep(["seed=3"], task=[Nim(most_sticks=9), "cue"], tag="it's ${x}", **quiet):
        assert run["variant"]["tag"] == "it's ${x}" and eval(command_of(run)) == run


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"shot": 1}, "shot=1"),
        ({"shots": -1}, "shots=-1"),
        ({"episodes": True}, "episodes=true"),
        ({"task": "chesss"}, "task=chesss"),
        ({"task": GridWorld(size=1)}, "task=grid_world task.size=1"),
        ({"prompt": {"layut": "chat"}}, "prompt.layut=chat"),
        ({"model": "api"}, "model=api"),
        ({"model": "gpt", "model.api_key": "sk-1"}, "model=gpt model.api_key=sk-1"),
    ],
)
def test_bad_arguments_get_the_errors_of_bad_overrides(tmp_path, keywords, words):
    with pytest.raises(lmact.LmactError) as typed:
        running.evaluate(tmp_path, words)
    with pytest.raises(lmact.LmactError) as called:
        lmact.evaluate(output_dir=tmp_path, **keywords)
    assert str(called.value) == str(typed.value) and not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: lmact.evaluate(Nim()), "by keyword"),
        (lambda: lmact.evaluate(task=Nim), r"task=Nim\(\)"),
        (lambda: lmact.evaluate(model=len), "from_function"),
        (lambda: lmact.evaluate(shots=[0, 1]), r"lmact\.sweep"),
        (lambda: lmact.sweep(shots=[]), "no values"),
        (lambda: lmact.make_model("gpt", max_token=1), r"Did you mean model\.max_tokens"),
        (lambda: lmact.make_method("retrieval", k=0), r"method\.k=0 is not valid"),
    ],
)
def test_other_mistakes_name_their_remedy(call, remedy):
    with pytest.raises(lmact.LmactError, match=remedy):
        call()


def test_a_setting_may_be_a_function_or_an_array_and_counts_by_its_content(quiet):
    @dataclass(frozen=True, kw_only=True)
    class Weighted(lmact.SimplePolicy):
        weights: np.ndarray

        def choose(self, turn, briefing):
            return briefing.task.fixed_actions[self.weights.argmax()]

    def folder(weights):
        return lmact.evaluate(task="grid_world", model=Weighted(weights=weights), **quiet).folder

    assert folder(np.eye(4)[0]) == folder(np.eye(4)[0]) != folder(np.eye(4)[1])


def test_it_runs_inside_an_event_loop(quiet):
    async def cell():
        return lmact.evaluate(task="grid_world", model="expert", **quiet)

    assert asyncio.run(cell())["score_mean"] == 1


@pytest.mark.slow
def test_objects_reach_a_launchers_processes(quiet):
    @dataclass(frozen=True, kw_only=True)
    class AlwaysOne(lmact.SimplePolicy):
        def choose(self, turn, briefing):
            return "1"

    run = lmact.evaluate(["hydra/launcher=local"], task=Nim(), model=AlwaysOne(), **quiet)
    assert run["status"] == "complete" and list(quiet["output_dir"].glob(".launches/*/logs/0.log"))


def test_ones_own_classes_need_no_hydra():
    program = "import sys, lmact; lmact.Task, lmact.Method; print('hydra' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
