"""Runs of either reading, and of earlier defaults, in one folder."""

import json
from pathlib import Path

import lmact
from lmact.reporting.comparisons import compare
from lmact.reporting.figures import TaskCharts
from lmact.reporting.leaderboards import leaderboard
from lmact.tracking import contents
from tests.report.made_up import store_run, tasks_in
from tests.support.provider import Provider
from tests.support.running import gpt, sweep

LENIENT = {"identity": {"prompt": {"reading": "lenient"}}}
HALF = [1, 0] * 4


def test_a_lenient_run_gives_the_illegal_rate_of_the_papers_reading_too(tmp_path):
    with Provider(lambda seen: "**Action:** up" if seen.number % 2 else "up") as provider:
        setting = "task=grid_world episodes=2 max_steps=2 concurrency=1 diagnose=false"
        lenient, strict = sweep(tmp_path, setting, gpt(provider), "prompt.reading=lenient,strict")
    assert (lenient["illegal_action_rate"], strict["illegal_action_rate"]) == (0, 0.5)
    for run in (lenient, strict):
        assert contents.results(run)["illegal_action_rate_strict"] == 0.5
    for path in Path(lenient["folder"]).glob("episodes/*"):
        header, *rest = path.read_text().replace('"repaired": true, ', "").splitlines(True)
        path.write_text(
            json.dumps(json.loads(header) | {"format_version": 2}) + "\n" + "".join(rest)
        )
    assert lmact.load_results(lenient["folder"])[0]["illegal_action_rate_strict"] is None


def test_a_baseline_meets_both_readings_and_they_meet_only_for_one_model(tmp_path):
    store_run(tmp_path, HALF, **LENIENT)
    store_run(tmp_path, HALF)
    store_run(tmp_path, HALF, model="new", **LENIENT)
    picking = {"model": {"name": "picks", "id": "p", "decoding": "legal"}}
    store_run(tmp_path, [0] * 8, model="picks", identity=picking)
    (task,) = tasks_in(tmp_path)
    assert {best.entrant for best in leaderboard(task)} == {"m", "new", "picks"}
    tables = compare(task)
    pairs = {kind: {(row.own.name, row.against.name) for row in tables[kind]} for kind in tables}
    assert pairs["controls"] == {("m, strict reading", "m")}
    assert pairs["same_settings"] == {("m", "new"), ("m", "picks"), ("m, strict reading", "picks")}


def test_a_curve_that_spans_a_change_of_defaults_has_one_name(tmp_path):
    store_run(tmp_path, HALF, shots=1, method="retrieval")
    asked = {"prompt.reading": "strict", "method.history": 0}
    same = {"prompt": {}, "method": {"preset": "retrieval"}}
    store_run(tmp_path, HALF, shots=2, method="retrieval", variant=asked, identity=same)
    today = {"method": {"preset": "retrieval", "history": None}, **LENIENT["identity"]}
    store_run(tmp_path, HALF, shots=2, method="retrieval", identity=today)
    (task,) = tasks_in(tmp_path)
    assert {curve[0].name: len(curve) for curve in task.curves} == {
        "m method=retrieval method.history=0, strict reading": 2,
        "m method=retrieval": 1,
    }
    assert len({run["series_label"] for run in lmact.load_results(tmp_path)}) == 2


def test_nothing_of_the_paper_is_drawn_unasked(tmp_path):
    store_run(tmp_path, HALF)
    for paper in (False, True):
        (chart,) = TaskCharts(*tasks_in(tmp_path), {"m": 0}, paper).learning()
        assert ("paper" in {each.role for each in (*chart.references, *chart.lines)}) == paper


def test_two_versions_of_a_users_code_are_named_apart(tmp_path):
    for code in ("aaa", "bbb"):
        store_run(tmp_path, HALF, identity={"model": {"name": "m", "class": "M", "code": code}})
    assert {run.entrant for run in tasks_in(tmp_path)[0].runs} == {"m code=aaa", "m code=bbb"}
