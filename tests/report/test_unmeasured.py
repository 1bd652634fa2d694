"""No rank, verdict or mean rests on what was not measured."""

import json
import math
import os
from itertools import product
from pathlib import Path

import pytest
from matplotlib.figure import Figure

import lmact
from lmact.cli.main import main
from lmact.cli.tables import show_results
from lmact.reporting.build import build_report
from lmact.reporting.comparisons import compare
from lmact.reporting.findings import finding_sentences, findings
from lmact.reporting.leaderboards import leaderboard, overall, ranks
from lmact.results.paired import difference, trend
from lmact.results.samples import Sample
from lmact.tracking import contents
from tests.report.made_up import rows_of, store_run, tasks_in
from tests.support.provider import Answer, Provider
from tests.support.running import evaluate, gpt, walk_to_target

WON, LOST = [1] * 20, [0] * 20
GAME = {"score_range": [0.0, 1.0]}


@pytest.fixture(autouse=True)
def unrendered_figures(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **__: path.touch())


def places(root):
    return {row.entrant: own[0] for row, own in ranks(leaderboard(*tasks_in(root))).items()}


def verdicts(root):
    (task,) = tasks_in(root)
    rows = [*findings(task), *(row for table in compare(task).values() for row in table)]
    return {row.verdict for row in rows}


def rewrite(folder, **changes):
    """Changes each record of a kind, in every journal."""
    for path in folder.glob("episodes/*.jsonl"):
        records = map(json.loads, path.read_text().splitlines())
        path.write_text("".join(json.dumps(r | changes.get(r["type"], {})) + "\n" for r in records))


def test_a_step_from_zero_is_no_slope(tmp_path):
    for shots in (0, 1, 2, 4, 8):
        store_run(tmp_path, WON if shots else LOST, shots=shots)
    rows = rows_of(build_report(tmp_path).with_name("findings.csv"))
    assert [(row["question"], row["shots"], row["estimate"], row["verdict"]) for row in rows] == [
        ("learning", "8", "1.0", "better"),
        ("first_shots", "1", "1.0", "better"),
        ("shots", "", "0.0", "unclear"),
    ]


def test_the_findings_of_all_tasks_share_the_first_pages_five_percent(tmp_path):
    for task, shots in product("abc", (0, 1, 2)):
        store_run(tmp_path, WON[:2], task=task, shots=shots)
    assert [each.effect.tests for task in tasks_in(tmp_path) for each in findings(task)] == [9] * 9


def test_a_rank_or_verdict_holds_for_any_score_of_the_failed_episodes(tmp_path):
    store_run(tmp_path, WON[:15], model="lost", failed=range(15, 25), **GAME)
    (run,) = lmact.load_results(tmp_path)
    assert run["score_ci95"][0] < 0.6 and run["failed_episodes"] == [*range(15, 25)]
    assert places(tmp_path) == {"lost": None}
    store_run(tmp_path, [0] * 25, model="poor", **GAME)
    assert (places(tmp_path), verdicts(tmp_path)) == ({"lost": 1, "poor": 2}, {"better"})
    store_run(tmp_path, [0] * 8 + [1] * 17, model="good", **GAME)
    assert list(places(tmp_path).items()) == [("good", 1), ("poor", 2), ("lost", None)]
    (table,) = overall(tasks_in(tmp_path))
    assert [own for own, _ in ranks(table.standings).values()] == [1, 2, None]
    rows = compare(*tasks_in(tmp_path))["same_settings"]
    assert {row.against.entrant: row.verdict for row in rows} == {
        "good": "unclear",
        "poor": "better",
    }
    site = build_report(tmp_path).parent
    assert rows_of(site / "leaderboard.csv")[-1]["rank"] == ""
    assert "lost has no rank" in (site / "index.html").read_text()


def test_a_seed_whose_episodes_all_failed_still_counts_as_failed(tmp_path):
    store_run(tmp_path, WON, **GAME)
    store_run(tmp_path, [], variant={"seed": 1}, failed=range(20), **GAME)
    store_run(tmp_path, WON[:15] + LOST[:5], model="other", **GAME)
    assert places(tmp_path) == {"other": 1, "m": None}
    assert "20 failed" in build_report(tmp_path).with_name("task-grid_world.html").read_text()


def test_failed_episodes_without_bounds_leave_no_rank_or_verdict(tmp_path):
    store_run(tmp_path, [50, 51] * 10, failed=[20], baselines=(0, 60))
    store_run(tmp_path, [0, 1] * 10, model="poor", baselines=(0, 60))
    assert (places(tmp_path), verdicts(tmp_path)) == ({"poor": 1, "m": None}, {"unclear"})


@pytest.mark.parametrize("failing", [0, 1, 2])
def test_an_effect_lies_between_its_extremes_however_the_failed_episodes_end(failing):
    def effects(ending, failed=frozenset()):
        curve = {}
        for x, row in enumerate(([0, 0, 1, 0], [0, 1, 1, 0], [1, 1, 1, 0])):
            own, lost = (ending, failed) if x == failing else ([0, 1, 1], frozenset())
            scores = {(0, n): score for n, score in enumerate(row * 3 + own)}
            curve[x] = Sample(scores, score_range=(0, 1), failed=lost)
        return trend(curve), difference(curve[2], curve[0])

    unknown = effects([], frozenset((0, n) for n in (12, 13, 14)))
    endings = zip(*(effects([*ending]) for ending in product((0, 1), repeat=3)), strict=True)
    for wide, known in zip(unknown, endings, strict=True):
        means = [each.mean for each in known]
        if failing != 1:
            assert [each.mean for each in wide.extremes] == [min(means), max(means)]
        assert wide.low < min(means) <= max(means) < wide.high
        assert (wide.p < 0.05) == (wide.verdict != "unclear")


def test_episodes_that_a_server_fails_are_known_as_failed(tmp_path):
    def reply(seen):
        return Answer(status=400) if seen.number == 2 else "up"

    with Provider(reply) as provider:
        run = evaluate(
            tmp_path, "task=grid_world max_steps=1 episodes=6 concurrency=1", gpt(provider)
        )
    assert len(run["failed_episodes"]) == 1 and run["episodes_counted"] == 5
    assert lmact.load_results(tmp_path)[0]["score_ci95"] == run["score_ci95"]


def test_a_stopped_run_has_one_mean_everywhere(tmp_path, capsys):
    folder = store_run(tmp_path, {0: 1, 1: 0, 2: 0, 3: 0, 5: 1, 8: 1}, episodes=10, **GAME)
    (run,) = lmact.load_results(tmp_path)
    site = build_report(tmp_path).parent
    means = [
        folder.read_summary()["score_mean"],
        contents.results(run)["score_mean"],
        contents.sweep_rows([run])[0]["score_mean"],
        rows_of(site / "results.csv")[0]["score_mean"],
        rows_of(site / "leaderboard.csv")[0]["score"],
        run["success_rate"],
    ]
    assert set(map(float, means)) == {0.25} and len(run["scores"]) == 6
    show_results([run])
    assert "0.25" in capsys.readouterr().out


def test_one_draw_gives_no_verdict(tmp_path):
    for shots, scores in ((0, LOST), (1, LOST), (2, WON)):
        store_run(tmp_path, scores, shots=shots, variant={"demos.resample": False})
    store_run(tmp_path, LOST, shots=2, model="other", variant={"demos.resample": False})
    assert verdicts(tmp_path) == {"unclear"}
    assert "only one draw" in finding_sentences(lmact.load_results(tmp_path))[1]


@pytest.mark.parametrize(
    ("versions", "verdict"),
    [(("a", "a"), "better"), (("a", "b"), "unclear"), (("a/bf16", "a+1f/bf16"), "better")],
)
def test_no_verdict_spans_two_versions_of_a_model(tmp_path, versions, verdict):
    for shots, scores, version in zip((1, 2), (LOST, WON), versions, strict=True):
        store_run(tmp_path, scores, shots=shots, version=version)
    assert verdicts(tmp_path) == {verdict}


def test_a_run_that_mixes_versions_has_no_rank_but_other_models_may_differ(tmp_path):
    store_run(tmp_path, LOST, model="other", version="x")
    store_run(tmp_path, WON, version="a")
    assert verdicts(tmp_path) == {"better"}
    store_run(tmp_path, {20: 1}, version="b", episodes=21)
    assert (places(tmp_path), verdicts(tmp_path)) == ({"other": 1, "m": None}, {"unclear"})


@pytest.mark.parametrize(
    ("call", "rank"),
    [
        ({}, 1),
        ({"finish": "refusal", "refusal_category": "refusal", "reply": "No."}, 1),
        ({"finish": "refusal", "refusal_category": "content_filter"}, None),
        ({"finish": "refusal", "refusal_category": "refusal", "reply": ""}, None),
        ({"usage": {"input": 4096, "output": 1}}, None),
    ],
)
def test_an_earlier_releases_blocked_or_cut_requests_leave_no_rank(tmp_path, call, rank):
    with Provider(walk_to_target) as provider:
        played = evaluate(tmp_path, "task=grid_world episodes=2 diagnose=false", gpt(provider))
    rewrite(Path(played["folder"]), episode={"format_version": 2}, call=call)
    (run,) = lmact.load_results(tmp_path)
    assert (run["status"], run["scores"]) == ("complete", played["scores"])
    assert list(places(tmp_path).values()) == [rank]


def test_a_run_that_is_refused_throughout_has_no_score(tmp_path):
    with Provider("I'm sorry, but I can't help with that.") as provider:
        run = evaluate(tmp_path, "task=grid_world episodes=2 max_steps=2", gpt(provider))
    for each in (run, *lmact.load_results(tmp_path)):
        assert (each["status"], each["score_mean"]) == ("incomplete", None)
        assert "every request was refused" in each["reason"]
    assert not rows_of(build_report(tmp_path).with_name("leaderboard.csv"))


@pytest.mark.parametrize("reward", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("in_the_summary", [False, True])
def test_a_stored_reward_that_is_no_number_is_named(tmp_path, capsys, reward, in_the_summary):
    folder = store_run(tmp_path, [1, 0, 0.5])
    path = folder.journal_path(2)
    path.write_text(path.read_text().replace('"reward": 0.5', f'"reward": {json.dumps(reward)}'))
    if in_the_summary:
        folder.write_summary(
            folder.read_summary() | {"scores": [1, 0, reward], "score_mean": reward}
        )
    (run,) = lmact.load_results(tmp_path)
    assert (run["score_mean"], run["failed_episodes"], run["cost_usd"]) == (0.5, [2], 0.75)
    assert f"episode 2 is {reward}" in run["reason"]
    assert main(["status", str(tmp_path)]) == main(["report", str(tmp_path)]) == 0


def test_the_report_names_a_read_only_folder(tmp_path, monkeypatch, capsys):
    store_run(tmp_path, [1])
    # Permissions do not hold back root, as whom tests often run.
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    assert main(["report", str(tmp_path)]) == 2
    assert "read-only" in capsys.readouterr().err
