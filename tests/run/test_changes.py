"""The same command never shows what something else produced, and never pays again unasked."""

import json
import shutil
import sys
import types
from pathlib import Path

import pytest

import lmact
from lmact.models.api import ApiModel
from lmact.models.base import Served
from tests.support.provider import Provider
from tests.support.running import ROOT, evaluate, journals, sweep, walk_to_target

NIM = (ROOT / "examples" / "nim.py").read_text()
PLAN_FIRST = (ROOT / "examples" / "plan_first.py").read_text()
POLICY = """
import dataclasses, lmact
def move():
    return "up"
@dataclasses.dataclass(frozen=True, kw_only=True)
class Fixed(lmact.SimplePolicy):
    def choose(self, turn, briefing):
        return move()
"""
GRID = "task=grid_world episodes=2 max_steps=3"


@pytest.fixture
def cell(monkeypatch):
    """Runs code as a notebook does: in a module that has no file."""
    monkeypatch.setitem(sys.modules, "__main__", module := types.ModuleType("__main__"))
    return lambda source: exec(source, vars(module))


@pytest.fixture
def provider():
    with Provider(walk_to_target) as provider:
        yield provider


def api(provider):
    return f"model=vllm model.id=mine model.api_base={provider.url}"


def test_an_edited_policy_is_played_anew(tmp_path, cell):
    def moves():
        run = evaluate(tmp_path, GRID, "model._target_=__main__.Fixed model.name=fixed")
        return {record.get("proposed") for record in journals(run)[0][1:]}

    cell(POLICY)
    assert moves() == {"up"}
    cell("def move():\n    return 'left'")
    assert moves() == {"left"}
    assert len(lmact.load_results(tmp_path)) == 2


@pytest.mark.slow
def test_an_edited_task_gets_a_new_pool_and_score(tmp_path, cell):
    setting = "task._target_=__main__.Nim task.name=nim model=expert episodes=5"
    cell(NIM)
    before = evaluate(tmp_path, setting)
    cell(NIM.replace("return 1.0, True", "return 7.0, True"))
    after = evaluate(tmp_path, setting)
    assert max(before["scores"]) == 1 and max(after["scores"]) == 7
    assert after["baselines"]["expert"] > 1


@pytest.mark.slow
def test_an_edited_paid_method_stops_and_can_be_continued_or_begun_anew(tmp_path, cell):
    (presets := tmp_path / "conf" / "method").mkdir(parents=True)
    (presets / "mine.yaml").write_text("_target_: __main__.PlanFirst")
    method = f"--config-dir {presets.parent} method=mine"
    with Provider("up") as provider:
        setting = f"{GRID} {api(provider)} {method}"
        cell(PLAN_FIRST)
        first, paid = evaluate(tmp_path, setting), provider.count
        cell(PLAN_FIRST.replace('plan = ""', 'plan = "none"'))
        with pytest.raises(
            lmact.LmactError, match=r"your code \(PlanFirst\.begin\).*on_change=new"
        ):
            evaluate(tmp_path, setting)
        continued = evaluate(tmp_path, setting, "on_change=continue")
        assert (continued["folder"], provider.count) == (first["folder"], paid)
        # The choice is remembered, also for further points of the curve.
        assert {run["series"] for run in sweep(tmp_path, setting, "shots=0,1")} == {first["series"]}
        cell(PLAN_FIRST.replace("Your plan", "The plan"))
        new = evaluate(tmp_path, setting, "on_change=new")
        assert new["status"] == "complete" and new["folder"] != first["folder"]
        assert evaluate(tmp_path, setting) == new


def as_released(run):
    """Makes a run look as if its settings had been the defaults of an earlier release."""
    (Path(run["folder"]) / "provenance.json").unlink()
    path = Path(run["folder"]) / "summary.json"
    summary = json.loads(path.read_text())
    old = ("prompt.reading", "method.history")
    summary["variant"] = {k: v for k, v in summary["variant"].items() if k not in old}
    path.write_text(json.dumps(summary))


def test_changed_defaults_are_named_and_each_run_continues_under_its_own(tmp_path, provider):
    setting = f"{GRID} {api(provider)} shots=1"
    old = [
        evaluate(tmp_path, setting, "prompt.reading=strict", more)
        for more in ("", "method=retrieval method.history=0")
    ]
    for run in old:
        as_released(run)
    paid = provider.count
    with pytest.raises(lmact.LmactError, match=r"method\.history=0.*prompt\.reading=strict"):
        evaluate(tmp_path, setting, "method=retrieval")
    runs = sweep(tmp_path, setting, "method=in_context,retrieval on_change=continue episodes=3")
    assert [run["folder"] for run in runs] == [run["folder"] for run in old]
    assert provider.count - paid == sum(run["calls"] for run in runs) - paid == 2 * 3
    assert "history: 0" in (Path(runs[1]["folder"]) / "config.yaml").read_text()


@pytest.mark.slow
def test_what_is_asked_for_is_no_change(tmp_path, provider):
    setting = f"{GRID} {api(provider)}"
    as_released(evaluate(tmp_path, setting, "prompt.reading=strict"))
    asked = ("prompt.reading=lenient", "model.max_tokens=9", "prompt.wording.answer_plain=Go")
    for more in (*asked, "seed=1", "shots=1", "modality=ascii max_steps=1"):
        provider.reply = "up"
        assert evaluate(tmp_path, setting, more)["status"] == "complete"


def test_an_edited_preset_is_named(tmp_path, provider):
    (presets := tmp_path / "conf" / "model").mkdir(parents=True)
    setting = f"--config-dir {presets.parent} {GRID} model=mine model.api_base={provider.url}"
    (presets / "mine.yaml").write_text("defaults: [vllm, _self_]\nid: first\n")
    stored = evaluate(tmp_path / "out", setting)
    (presets / "mine.yaml").write_text("defaults: [vllm, _self_]\nid: second\n")
    with pytest.raises(lmact.LmactError, match=r"model\.id=first.*model\.id=second"):
        evaluate(tmp_path / "out", setting)
    continued = evaluate(tmp_path / "out", setting, "on_change=continue episodes=3")
    assert continued["folder"] == stored["folder"]
    assert {seen.model for seen in provider.seen} == {"first"}


def test_another_server_never_shows_the_first_ones_score(tmp_path, provider):
    first = evaluate(tmp_path, GRID, api(provider))
    with Provider("left") as other:
        for shots in ("shots=0", "shots=1"):
            with pytest.raises(
                lmact.LmactError, match=f"{provider.url}.*now served at {other.url}"
            ):
                evaluate(tmp_path, GRID, api(other), shots)
        assert other.count == 0
        assert evaluate(tmp_path, GRID, api(other), "tag=second")["calls"] == other.count > 0
        assert evaluate(tmp_path, GRID, api(other), "on_change=continue") == first
        assert evaluate(tmp_path, GRID, api(other)) == first


def test_weights_decide_where_the_server_tells_them(tmp_path, provider, monkeypatch):
    def serve(path):
        weights = {"root": path} if path else {}
        served = lambda model: Served(address=model.api_base, weights=weights)  # noqa: E731
        monkeypatch.setattr(ApiModel, "served", served)

    serve("/ckpt/1")
    first = evaluate(tmp_path, GRID, api(provider))
    with Provider(walk_to_target) as moved:
        assert evaluate(tmp_path, GRID, api(moved), "episodes=3")["folder"] == first["folder"]
        serve("/ckpt/2")
        with pytest.raises(lmact.LmactError, match=r"root=/ckpt/1.*root=/ckpt/2"):
            evaluate(tmp_path, GRID, api(moved))
    serve(None)
    assert evaluate(tmp_path, GRID, api(moved))["scores"] == first["scores"]


def test_a_run_of_one_step_is_the_same_under_any_history(tmp_path, provider):
    setting = f"{GRID} {api(provider)} method=retrieval shots=1 max_steps=1"
    runs = [evaluate(tmp_path, setting, more) for more in ("", "method.history=0")]
    assert runs[0]["folder"] == runs[1]["folder"]


@pytest.mark.parametrize("release", ["stored_v1", "stored_v2"])
def test_a_released_run_opens_whole_and_resumes_without_paying_twice(tmp_path, release):
    """These folders were written by their releases. Never write them again."""
    shutil.copytree(ROOT / "tests" / "data" / release, tmp_path, dirs_exist_ok=True)
    (path,) = tmp_path.glob("*/*/*/summary.json")
    written, (stored,) = json.loads(path.read_text()), lmact.load_results(tmp_path)
    assert all(stored[key] == written[key] for key in ("scores", "calls", "tokens", "cost_usd"))
    before, method = journals(stored), f"method={stored['method']}"
    with Provider(walk_to_target) as provider:
        setting = f"task=grid_world model=gpt-4o shots=2 episodes=2 model.api_base={provider.url}"
        with pytest.raises(lmact.LmactError, match=r"prompt\.reading=lenient.*on_change=continue"):
            evaluate(tmp_path, setting, method)
        resumed = evaluate(tmp_path, setting, method, "on_change=continue")
        assert evaluate(tmp_path, setting, method) == resumed
    assert (resumed["status"], resumed["folder"]) == ("complete", stored["folder"])
    assert provider.count == resumed["calls"] - stored["calls"] > 0
    assert all(new[: len(old)] == old for old, new in zip(before, journals(resumed), strict=True))
