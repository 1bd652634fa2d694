"""What the report concludes, and the files in which it says so."""

import json
import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

from benchmarks import means, verdicts
from lmact.demos.means import TABLE, shipped_means
from lmact.demos.scripts import read_header
from lmact.demos.sources import SHIPPED_POOLS
from lmact.errors import LmactError
from lmact.reporting.build import build_report
from lmact.reporting.comparisons import compare
from lmact.reporting.figures import TaskCharts
from lmact.reporting.filtering import matching
from lmact.reporting.findings import finding_sentences, findings
from lmact.reporting.latex import escaped
from lmact.reporting.leaderboards import leaderboard
from lmact.reporting.pages import TaskPage
from lmact.results.loading import load_results
from lmact.results.paired import difference
from lmact.tasks.grid_world import GridWorld
from lmact.tasks.tic_tac_toe import TicTacToe
from tests.report.made_up import rows_of, store_run, tasks_in
from tests.support.running import evaluate, sweep


def wins(count, of=12):
    return [1] * count + [0] * (of - count)


def charts_of(task, section, **options):
    entrants = dict.fromkeys((run.entrant for run in task.runs), 0)
    return list(getattr(TaskCharts(task, entrants, **options), section)())


@pytest.fixture(autouse=True)
def unrendered_figures(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **__: path.touch())


def test_each_curve_gets_one_verdict_also_without_zero_shots(tmp_path):
    for model, counts in {"up": (0, 6, 12), "down": (12, 6, 0), "flat": (6, 7, 6)}.items():
        for shots, count in zip((1, 4, 16), counts, strict=True):
            store_run(tmp_path, wins(count), model=model, shots=shots)
    site = build_report(tmp_path, paper=True).parent
    rows = {row["model"]: row for row in rows_of(site / "findings.csv") if row["shots"] == ""}
    assert {
        m: (r["question"], r["estimate"], r["verdict"], r["tests"]) for m, r in rows.items()
    } == {
        "up": ("shots", "0.25", "better", "12"),
        "down": ("shots", "-0.25", "worse", "12"),
        "flat": ("shots", "0.0", "unclear", "12"),
    }
    sentence = "down (coords) gets worse with more demonstrations: -0.25 for each doubling ("
    assert sentence in "".join(finding_sentences(load_results(tmp_path)))
    overview = (site / "index.html").read_text()
    assert overview.index("gets worse with") < overview.index("Overall leaderboard")
    *_, flat = rows_of(site / "leaderboard.csv")
    assert (flat["label"], flat["score"], flat["best_of"]) == ("flat", "0.5", "3")
    assert float(flat["score_best"]) == 7 / 12
    for name in re.findall(r'href="(tables/[^"]+)"', (site / "task-grid_world.html").read_text()):
        assert (site / name).is_file()
    assert "$-$0.25" in (site / "tables/grid_world-findings.tex").read_text()


def test_a_curve_of_two_points_has_the_same_verdict_in_both_places(tmp_path):
    for model, shots in (("short", (0, 4)), ("long", (0, 1, 2))):
        for count in shots:
            store_run(tmp_path, wins(2 * count), model=model, shots=count)
    (task,) = tasks_in(tmp_path)
    tables, found = compare(task), findings(task)
    assert [each.question for each in found[2:]] == ["first_shots", "shots", "first_shots"]
    first, _, short = (row.difference for row in tables["demonstrations"])
    assert (first, short) == (found[2].effect, found[4].effect)
    tested = {row.pair: row.difference for rows in tables.values() for row in rows}
    assert sum(1 / each.tests for each in (*tested.values(), found[3].effect)) <= 1


def test_trials_their_gain_and_the_ceiling(tmp_path):
    common = "task=cue model=ideal episodes=12 diagnose=false"
    sweep(tmp_path, common, "trials=4 prompt.past_trials=true,false")
    sweep(tmp_path, common, "shots=0,2")
    (task,) = tasks_in(tmp_path)
    assert [(each.question, each.verdict) for each in findings(task)] == [
        ("first_shots", "better"),
        ("trials", "better"),
        ("memory", "better"),
        ("trials", "unclear"),
    ]
    without, remembering = (each.score.mean for each in findings(task)[2].settings[::-1])
    assert findings(task)[2].effect.mean == pytest.approx((remembering - without) / (1 - without))
    assert not compare(task)["controls"]
    _, trials, experience = charts_of(task, "learning")
    assert [line.role for line in trials.lines] == ["ideal", "ideal"]
    assert {line.label: [point.x for point in line.points] for line in experience.lines} == {
        "ideal learner (ceiling): demonstrations": [0, 2],
        "ideal learner (ceiling): trials": [0, 1, 2, 3],
    }


def test_the_winner_of_an_ablation_is_not_a_point_of_its_curve(tmp_path):
    store_run(tmp_path, wins(2), shots=1)
    for shots, count in ((0, 3), (1, 12), (4, 5)):
        store_run(tmp_path, wins(count), shots=shots, prompt="cot")

    def curve():
        (chart,) = charts_of(*tasks_in(tmp_path), "learning")
        return [(point.x, 12 * point.y) for line in chart.lines for point in line.points]

    assert curve() == [(0, 3), (4, 5)]
    store_run(tmp_path, wins(6), shots=1, prompt="cot", variant={"seed": 1000})
    assert curve() == [(0, 3), (1, 6), (4, 5)]
    (best,) = leaderboard(*tasks_in(tmp_path))
    assert (best.score.mean, best.score_best) == (0.5, 1)


def test_a_lucky_draw_cannot_choose_itself(tmp_path):
    for seed in range(3):
        for shots in (1, 2, 3):
            variant = {"demos.resample": False, "seed": seed}
            store_run(tmp_path, wins(4 * (shots == seed + 1), 4), shots=shots, variant=variant)
    (best,) = leaderboard(*tasks_in(tmp_path))
    assert (best.score.mean, len(best.sample), best.score_best) == (0, 12, pytest.approx(1 / 3))


def test_the_leaderboard_covers_the_truth_when_many_seeds_choose_for_one_another():
    game, rng = replace(verdicts.GAMES[6], episodes=3, seeds=12), np.random.default_rng(2)
    bests = [leaderboard(verdicts.simulate(game, 0, ["a"], rng))[0] for _ in range(60)]
    assert sum(best.score.low <= game.random <= best.score.high for best in bests) >= 54
    plain = replace(bests[0].sample, widening=1)
    other = replace(plain, scores=dict.fromkeys(plain.scores, 0.0))
    assert difference(bests[0].sample, other).low < difference(plain, other).low


def test_runs_that_stopped_early_meet_on_the_episodes_that_they_share(tmp_path):
    sweep(tmp_path, "task=cue model=ideal shots=0,8 precision=0.2 episodes=60 diagnose=false")
    (task,) = tasks_in(tmp_path)
    lengths = [run["episodes_completed"] for run in task.runs]
    assert findings(task)[0].effect.episodes == min(lengths) < max(lengths) < 60
    for each in task.settings:
        assert each.complete and [each.score.low, each.score.high] == each["score_ci95"]


def test_a_label_renames_a_curve_and_plays_nothing_again(tmp_path):
    common = "task=cue model=ideal episodes=2 diagnose=false"
    before = sweep(tmp_path, common, "shots=0,1")
    assert evaluate(tmp_path, common, "shots=1 label=Best")["folder"] == before[1]["folder"]
    evaluate(tmp_path, common, "shots=1 demos.shuffle_actions=true label=Muddled")
    (task,) = tasks_in(tmp_path)
    assert [each.name for each in findings(task)] == ["Best (text)"]
    (control,) = compare(task)["controls"]
    assert (control.own.entrant, control.against.entrant) == ("Muddled", "Best")


def test_only_keeps_the_matching_runs(tmp_path):
    for shots in (0, 4, 8):
        store_run(tmp_path, [1], shots=shots)
    store_run(tmp_path, [1], model="warm", variant={"model.temperature": 1, "seed": 2})
    summaries = load_results(tmp_path)
    assert [each["shots"] for each in matching(summaries, ["seed=0", "shots=0,8"])] == [0, 8]
    for condition, words in (("shots=3", "have 0, 4, 8"), ("shot=4", "that key"), ("x", "KEY=")):
        with pytest.raises(LmactError, match=words):
            matching(summaries, [condition])
    site = build_report(tmp_path, only=["model.temperature=1.0"]).parent
    for name in ("results.csv", "leaderboard.csv"):
        assert [row["model"] for row in rows_of(site / name)] == ["warm"]
    assert "only the runs with" in (site / "index.html").read_text()


def test_the_papers_figures(tmp_path):
    store_run(tmp_path, [1], shots=1, variant={"prompt.past_actions": False})
    for limit, score in ((8192, 1), (2048, 0)):
        store_run(tmp_path, [score], shots=1, variant={"model.max_tokens": limit})
    store_run(tmp_path, [1], shots=1)
    (task,) = tasks_in(tmp_path)
    (past,) = charts_of(task, "ablations")
    output = TaskPage.of(task, defaultdict(int)).charts["answers"][0]
    assert output.name == "grid_world-coords-output-length"
    assert [line.label for line in past.lines] == ["m", "m, own actions hidden"]
    assert [(point.x, point.y) for point in output.lines[0].points] == [(2048, 0), (8192, 1)]
    for section in ("learning", "best_scores"):
        (ours,), (both,) = (charts_of(task, section, paper=each) for each in (False, True))
        assert "o1 (Ruoss et al.)" in {ln.label for ln in both.lines} - {
            ln.label for ln in ours.lines
        }


def test_a_stored_run_gets_the_exact_baseline_and_a_short_one_its_reference_lines(tmp_path):
    header = read_header(SHIPPED_POOLS / "tic_tac_toe.jsonl.xz")
    old = {"task": "tic_tac_toe", "identity": {"task": header.task, "pool": header.digest}}
    store_run(tmp_path, [0.86], baselines=(header.random_mean, header.pool_mean), **old)
    new = evaluate(tmp_path, "task=tic_tac_toe model=random episodes=1 diagnose=false")
    evaluate(tmp_path, "task=tic_tac_toe model=random episodes=1 diagnose=false max_steps=1")
    whole, short = tasks_in(tmp_path)
    assert [run["baselines"] for run in whole.runs] == [new["baselines"]] * 2
    assert new["baselines"]["random"] == pytest.approx(0.098, abs=0.0005)
    (chart,) = charts_of(short, "learning")
    assert [each.score for each in chart.references] == pytest.approx([-0.026, 0.449], abs=0.001)


@pytest.mark.parametrize("task", [TicTacToe(), GridWorld()], ids=lambda task: task.name)
def test_the_exact_means_are_those_of_the_code_and_of_play(task):
    exact = means.exact_random_means(task)
    shipped = [shipped_means(task.identity(), None, n + 1)["random"] for n in range(len(exact))]
    assert shipped == pytest.approx(exact)
    played = read_header(SHIPPED_POOLS / f"{task.name}.jsonl.xz").random_mean
    assert exact[-1] == pytest.approx(played, abs=0.06 if task.name == "tic_tac_toe" else 0.02)


def test_the_table_of_means_is_that_of_the_shipped_pools():
    table = {each["task"]["name"]: each for each in json.loads(TABLE.read_text())}
    for name in means.TASKS:
        header = read_header(SHIPPED_POOLS / f"{name}.jsonl.xz")
        assert (table[name]["task"], table[name]["pool"]) == (header.task, header.digest)
        assert table[name]["means"]["expert"][-1] == pytest.approx(header.pool_mean, rel=0.03)


def test_the_simulation_tells_a_learner_from_a_policy_that_learns_nothing():
    game, rng = verdicts.GAMES[1], np.random.default_rng(0)
    measured = verdicts.measure(game, 10, rng)
    assert measured["page"] < 0.3 and abs(measured["bias"]) < 0.03 < measured["bias_best"]
    assert verdicts.power(game, 0.4, 3, rng) == 1


def test_text_in_a_latex_table_stays_text():
    assert escaped("[\\input{x} 5% $&#_^~\n") == (
        r"{[}\textbackslash{}input\{x\} 5\% \$\&\#\_\textasciicircum{}\textasciitilde{}"
        r"\textbackslash{}n"
    )
