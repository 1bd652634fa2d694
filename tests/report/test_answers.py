"""The questions of the first screen, and the pages' marks."""

import json
import re
from collections import defaultdict
from html import unescape

import pytest

from lmact.errors import LmactError
from lmact.reporting.build import build_report
from lmact.reporting.charts import Chart, Curve, Point
from lmact.reporting.comparisons import compare
from lmact.reporting.drawing import draw
from lmact.reporting.findings import finding_sentences
from lmact.reporting.leaderboards import leaderboard, overall
from lmact.reporting.pages import TaskPage
from lmact.reporting.questions.best import best_overall
from lmact.results.loading import load_results
from tests.report.made_up import rows_of, store_run, tasks_in


def wins(count, of=20):
    return [1] * count + [0] * (of - count)


def found(root, question):
    pages = (TaskPage.of(task, defaultdict(int)) for task in tasks_in(root))
    return [each for page in pages for each in page.findings if each.question == question]


def text_of(path):
    return " ".join(unescape(re.sub("<[^>]+>", "", path.read_text())).split())


def edit_summary(folder, **changes):
    path = folder.path / "summary.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture(autouse=True)
def undrawn_figures(monkeypatch):
    monkeypatch.setattr("lmact.reporting.drawing.draw", lambda chart, folder: None)


def test_a_leader_is_best_only_if_it_beats_every_other_model(tmp_path):
    store_run(tmp_path, wins(18), model="a")
    store_run(tmp_path, wins(2), model="b")
    (best,) = found(tmp_path, "best")
    assert (best.name, best.claim, best.effect.mean) == ("a (coords, 0 shots)", "is best", 0.8)
    (row,) = compare(*tasks_in(tmp_path))["same_settings"]
    assert row.difference == best.effect
    store_run(tmp_path, wins(17), model="c")
    (best,) = found(tmp_path, "best")
    assert best.claim == "leads, but nobody can tell yet whether it is better than c"


def test_models_that_share_no_episode_get_no_verdict(tmp_path):
    store_run(tmp_path, wins(20), model="a")
    store_run(tmp_path, wins(0), model="b", variant={"seed": 1})
    (best,) = found(tmp_path, "best")
    assert (best.verdict, best.effect.untested) == ("unclear", "they played different episodes")


def test_all_that_the_first_page_quotes_shares_one_five_percent(tmp_path):
    for task, expert in (("a", 1), ("b", 2), ("c", 4)):
        for shots in (0, 4):
            store_run(tmp_path, wins(20), task=task, shots=shots, baselines=(0, expert))
            store_run(tmp_path, wins(0), task=task, shots=shots, baselines=(0, expert), model="n")
    tasks = tasks_in(tmp_path)
    (leader,) = best_overall(overall(tasks))
    assert (leader.claim, leader.effect.mean) == ("is best", pytest.approx(1.75 / 3))
    effects = [leader.effect]
    for page in (TaskPage.of(task, defaultdict(int)) for task in tasks):
        effects += [each.effect for each in page.findings if each.question != "best"]
        tables = (page.comparisons[kind] for kind in ("same_settings", "best_settings"))
        effects += [row.difference for rows in tables for row in rows]
    assert 0.9 < sum(1 / each.tests for each in effects) <= 1 + 1e-9


def test_the_best_method_is_named_with_every_cost(tmp_path):
    for method, count, cost in (("in_context", 4, 0.5), ("code", 19, 0.01), ("notes", 3, 0.1)):
        store_run(tmp_path, wins(count), method=method, shots=8, cost=cost)
        store_run(tmp_path, wins(5), method=method)
    (method,) = found(tmp_path, "method")
    assert (method.name, method.claim) == (
        "m (coords, 8 shots)",
        "does best with a written program, ahead of in-context learning",
    )
    assert "program 0.95 for $1.00; in-context learning 0.20 for $50.00; notes" in method.remark
    shots = {best.entrant: best.chosen["shots"] for best in leaderboard(*tasks_in(tmp_path))}
    assert shots["m method=notes"] == 8


def test_learning_to_answer_is_not_learning_the_task(tmp_path):
    store_run(tmp_path, wins(0), reply="Hello")
    store_run(tmp_path, wins(16), shots=8)
    assert "shuffle_actions" in found(tmp_path, "learning")[0].effect.untested
    store_run(tmp_path, wins(16), shots=1)
    assert found(tmp_path, "learning")[0].claim.startswith("learned how to answer, and shows no")
    store_run(tmp_path, wins(2), shots=8, variant={"demos.shuffle_actions": True})
    (learning,) = found(tmp_path, "learning")
    assert (learning.verdict, learning.effect.mean) == ("better", 0.7)


def test_a_gain_from_starts_inside_demonstrations_is_set_apart(tmp_path):
    store_run(tmp_path, wins(0, 30))
    copier = store_run(tmp_path, wins(20, 30), shots=8)
    copier.write_diagnosis({n: [{"start_in_demonstration": float(n < 20)}] for n in range(30)})
    (learning,) = found(tmp_path, "learning")
    assert (learning.effect.mean, learning.effect.episodes) == (0, 10)
    assert "20 episodes with a start inside a demonstration, at 1.00" in learning.remark
    assert found(tmp_path, "first_shots")[0].verdict == "better"


@pytest.mark.parametrize("key", ["demos.filler", "model.temperature", "task.size", "method.k"])
def test_a_swept_key_is_an_axis_with_its_default(tmp_path, key):
    group, name = key.split(".")
    method = "retrieval" if group == "method" else "in_context"
    store_run(tmp_path, wins(20), method=method).write_config({group: {name: 0}})
    for value, count in ((2, 10), (4, 0)):
        kind = {"demos.filler_kind": "other_task"} if group == "demos" else {}
        store_run(tmp_path, wins(count), method=method, variant={key: value, **kind})
    site = build_report(tmp_path).parent
    (row,) = (row for row in rows_of(site / "findings.csv") if row["question"] == key)
    assert (row["estimate"], row["verdict"], row["game"]) == ("-1.0", "worse", "grid_world")
    assert f"{name}=" not in row["sentence"] and row["sentence"] in text_of(site / "index.html")
    assert f"gets worse as {key} grows" in "".join(finding_sentences(load_results(tmp_path)))
    for page, figure in re.findall(
        r'"(task-[^"]+)#([^"]+)">Figure', (site / "index.html").read_text()
    ):
        assert f'<figure id="{figure}">' in (site / page).read_text()


def test_x_chooses_among_several_keys(tmp_path):
    for size in (1, 2):
        for noise in (0.1, 0.2):
            store_run(tmp_path, [1], variant={"model.top_k": size, "demos.noise": noise})
    assert len(found(tmp_path, "model.top_k")) == len(found(tmp_path, "demos.noise")) == 2
    rows = rows_of(build_report(tmp_path, x="demos.noise").with_name("findings.csv"))
    assert {row["question"] for row in rows} - {"best"} == {"demos.noise"}
    with pytest.raises(LmactError, match=r"demos\.noise, model\.top_k"):
        build_report(tmp_path, x="seed")


@pytest.mark.parametrize(
    ("variant", "words"),
    [
        ({"prompt.layout": "conversation"}, "m, conversation layout"),
        ({"prompt.answer": "tool"}, "m, answers by tool call"),
        ({"split": "unseen"}, "m, held-out rules"),
        ({"model.adapter": "adapters/cue"}, "m with adapter adapters/cue"),
    ],
)
def test_a_new_setting_is_paired_with_the_plain_one(tmp_path, variant, words):
    store_run(tmp_path, wins(5))
    store_run(tmp_path, wins(15), variant=variant)
    (row,) = compare(*tasks_in(tmp_path))["controls"]
    assert (row.own.name, row.against.name, row.difference.mean) == (words, "m", 0.5)


def test_models_that_all_have_one_control_are_still_ranked(tmp_path):
    for model, count in (("a", 18), ("b", 2)):
        store_run(tmp_path, wins(count), model=model, variant={"split": "unseen"})
    assert found(tmp_path, "best")[0].claim == "is best"
    assert "because its models were run with held-out rules" in text_of(build_report(tmp_path))


def test_two_folders_are_compared_and_a_folder_inside_another_counts_once(tmp_path):
    store_run(tmp_path / "a", wins(18))
    store_run(tmp_path / "b", wins(2))
    page = build_report([tmp_path / "a", tmp_path / "b", tmp_path / "b/runs"])
    assert page == tmp_path / "a/report/index.html"
    assert "is best: +0.80 against m copy=b" in text_of(page)
    assert len(rows_of(page.with_name("results.csv"))) == 2


def test_only_a_doubt_about_the_score_is_marked_as_one(tmp_path):
    bill = "Poor cache hit rate: 0% of the repeated input was read from the provider's cache, so"
    edit_summary(store_run(tmp_path, wins(18), model="a"), warnings=[bill])
    store_run(tmp_path, wins(2), model="b")
    site = build_report(tmp_path).parent
    assert not [page for page in site.glob("*.html") if "tag warn" in page.read_text()]
    assert bill in text_of(site / "runs.html")
    store_run(tmp_path, wins(3), model="c", reply="the provider's cache")
    assert re.search(
        r"is best: [^?]* Most replies cannot be played", text_of(build_report(tmp_path))
    )


def test_the_pages_say_why_something_is_missing(tmp_path):
    store_run(tmp_path, wins(3), variant={"max_steps": 12}, baselines=None)
    skipped = store_run(tmp_path, [], shots=9, variant={"max_steps": 12}, episodes=1)
    edit_summary(skipped, status="skipped", reason="it does not fit")
    site = build_report(tmp_path).parent
    (page,) = site.glob("task-*.html")
    assert "shots=9 is skipped: it does not fit" in text_of(page)
    for each in (page, site / "index.html", site / "runs.html"):
        assert "max_steps changes what random play and the expert score" in text_of(each)


def test_models_behind_one_preset_are_told_apart_and_a_label_stands_alone(tmp_path):
    store_run(tmp_path, [1], model="api", variant={"model.id": "x/one"})
    named = store_run(tmp_path, [0], model="api", variant={"model.id": "x/two"})
    edit_summary(named, given_label="Two")
    site = build_report(tmp_path).parent
    for name in ("results", "episodes", "leaderboard"):
        assert {row["model"] for row in rows_of(site / f"{name}.csv")} == {"x/one", "x/two"}
    assert "grid_world Two coords shots=0" in {r["label"] for r in rows_of(site / "results.csv")}


def test_a_cost_figure_marks_an_incomplete_run_and_keeps_its_notes_apart(tmp_path):
    points = [Point(1 + n / 100, 0.5, None, n > 0, f"{4**n} shots") for n in range(3)]
    lines = [Curve("m", 0, 0, [*points, Point(9, 1, note="0 shots")])]
    words = {"name": "c", "title": "", "caption": "", "x_label": ""}
    figure = draw(Chart(kind="cost", lines=lines, **words), tmp_path)
    (axes,) = figure.axes
    hollow = [line.get_xdata()[0] for line in axes.lines if line.get_markerfacecolor() == "white"]
    boxes = [text.get_window_extent() for text in axes.texts]
    assert hollow == [1] and len(boxes) > 2
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
