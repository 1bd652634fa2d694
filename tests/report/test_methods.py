"""Methods are told apart, and compared over their pooled seeds."""

from statistics import fmean

import pytest
from matplotlib.figure import Figure
from scipy import stats

from lmact.reporting.build import build_report
from lmact.reporting.comparisons import compare
from lmact.reporting.figures import TaskCharts
from lmact.reporting.leaderboards import leaderboard
from lmact.reporting.methods import with_methods
from lmact.results.training import write_training
from tests.report.made_up import rows_of, store_run, tasks_in

TRAINING = {"adapter": "a", "weights": "w", "examples": 1, "steps": 1, "loss": 1.0, "device": "cpu"}


def wins(count, of=20):
    return [1] * count + [0] * (of - count)


def store(root, method, scores, *, seed=0, shots=4, variant=(), **settings):
    """As lmact stores them, a fine-tuned run has no `demos.resample`, and the others have."""
    variant = dict(variant) | ({"seed": seed} if seed else {})
    variant |= {} if method == "finetune" else {"demos.resample": False}
    folder = store_run(root, scores, method=method, shots=shots, variant=variant, **settings)
    if method == "finetune":
        took = {"tokens": 2000, "seconds": 60.0 + seed, "cpu_seconds": 1.0}
        write_training(folder.path, TRAINING | took)


def test_each_method_has_its_own_entry_and_curve(tmp_path):
    for shots in (1, 4):
        store_run(tmp_path, wins(shots), shots=shots)
        store_run(tmp_path, wins(10 + shots), shots=shots, method="retrieval")
    store_run(tmp_path, wins(20), shots=4, method="retrieval", variant={"method.k": 2})
    (task,) = tasks_in(tmp_path)
    best = {each.entrant: each.score_best for each in leaderboard(task)}
    assert best == {"m": 0.2, "m method=retrieval": 0.7, "m method=retrieval method.k=2": 1}
    (score,) = TaskCharts(task, dict.fromkeys(best, 0)).learning()
    best["m method=in_context"] = best.pop("m")
    assert {line.label: line.points[-1].y for line in score.lines} == best


def test_seeds_are_pooled_and_their_spread_is_in_the_interval(tmp_path):
    for seed, count in enumerate((8, 10, 15)):
        store(tmp_path, "finetune", wins(count), seed=seed)
        store(tmp_path, "retrieval", wins(10), seed=seed)
    store(tmp_path, "finetune", {1: 1, 2: 1}, seed=3, episodes=100)
    (task,) = tasks_in(tmp_path)
    varying, agreeing = with_methods(task)
    means = [0.4, 0.5, 0.75]
    interval = stats.t.interval(0.95, 2, fmean(means), stats.sem(means))
    assert vars(varying.score) == pytest.approx(
        {"mean": 0.55, "low": interval[0], "high": interval[1]}
    )
    assert agreeing.score.low < 0.4 and agreeing.score.high > 0.6
    assert (varying.tokens, varying.dollars, varying.training_seconds) == (9 + 100, 0.25, 61)


@pytest.mark.parametrize(
    ("counts", "verdict"), [((14, 15, 16), "better"), ((20, 20, 2), "unclear")]
)
def test_a_gain_on_some_draws_is_no_verdict(tmp_path, counts, verdict):
    for seed, count in enumerate(counts):
        store(tmp_path, "finetune", wins(count), seed=seed)
        store(tmp_path, "in_context", wins(4), seed=seed)
    store(tmp_path, "finetune", wins(0), seed=9)
    (each,) = compare(*tasks_in(tmp_path))["methods"]
    assert (each.verdict, each.difference.seeds, each.difference.episodes) == (verdict, 3, 60)
    assert each.difference.mean == pytest.approx(fmean(counts) / 20 - 0.2)


def test_methods_meet_only_with_the_same_model_shots_and_controls(tmp_path, monkeypatch):
    # The figures are laid out, but rendering them is slow.
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **__: path.touch())
    store(tmp_path, "finetune", wins(18))
    store(tmp_path, "retrieval", wins(12))
    store(tmp_path, None, wins(9), model="nearest", cost=0)
    store(tmp_path, "retrieval", wins(1), shots=1)
    store(tmp_path, "in_context", wins(2), model="other")
    store(tmp_path, "finetune", wins(3), variant={"demos.shuffle_actions": True})
    report = build_report(tmp_path).parent
    rows = [row for row in rows_of(report / "comparisons.csv") if row["kind"] == "methods"]
    names = [[row[key].split()[1:4] for key in ("label", "against")] for row in rows]
    assert [(a[0], a[2], b[0], row["mean"]) for (a, b), row in zip(names, rows, strict=True)] == [
        ("m", "method=finetune", "m", "0.3"),
        ("m", "method=finetune", "nearest", "0.45"),
        ("m", "method=retrieval", "nearest", "0.15"),
        ("other", "demos.resample=false", "nearest", "-0.35"),
    ]
    page = (report / "task-grid_world.html").read_text()
    for figure in ("score", "methods-dollars", "methods-tokens", "methods-training"):
        assert (report / f"figures/grid_world-coords-{figure}.png").exists()
        assert f"grid_world-coords-{figure}.png" in page
    assert "60 s" in page
    assert {row["training.tokens"] for row in rows_of(report / "results.csv")} == {"", "2000"}
