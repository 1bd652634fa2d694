"""What is ranked, paired and drawn together, and what is kept apart."""

import pytest

from lmact.report.charts import TaskCharts
from lmact.report.comparisons import ablations, compare, on_same_episodes
from lmact.report.leaderboards import leaderboard, overall
from tests.report.made_up import store_run, tasks_in

WON, LOST, HALF = [1] * 8, [0] * 8, [1, 0] * 4


def ranking(task):
    return [(best.run.entrant, best.run["score_mean"], best.out_of) for best in leaderboard(task)]


def test_the_leaderboard_takes_the_best_complete_plain_run(tmp_path):
    store_run(tmp_path, LOST)
    store_run(tmp_path, HALF, shots=4, prompt="cot", modality="ascii")
    store_run(tmp_path, WON, shots=16, episodes=100)
    store_run(tmp_path, WON, shots=1, variant={"replay": True}, baselines=None)
    for control in ("prompt.rules", "prompt.past_actions", "demos.repeat", "demos.not_yet_made"):
        store_run(tmp_path, WON, variant={control: True})
    store_run(tmp_path, WON, model="unfinished", episodes=100)
    (task,) = tasks_in(tmp_path)
    assert ranking(task) == [("m", 0.5, 2), ("unfinished", 1, 1)]
    assert [each.entrant for each in overall([task])[0].standings] == ["m"]


def test_a_models_own_settings_seed_and_tag_make_it_another_entrant(tmp_path):
    for variant in ({}, {"model.temperature": 1}, {"seed": 3}, {"tag": "again"}):
        store_run(tmp_path, HALF, variant=variant)
    for revision in ("old", "new"):
        store_run(tmp_path, HALF, model="p", identity={"model": {"name": "p", "id": revision}})
    for middle in "ab":
        store_run(tmp_path, HALF, model="q", variant={"tag": f"{'x' * 40}{middle}{'x' * 40}"})
    (task,) = tasks_in(tmp_path)
    names = sorted(name for name, _, _ in ranking(task))
    assert names[:4] == ["m", "m seed=3", "m tag=again", "m temperature=1"]
    assert names[4:6] == ["p id=new", "p id=old"]
    assert len(set(names)) == 8


@pytest.mark.parametrize(
    "other",
    [
        {"variant": {"task.size": 20}},
        {"variant": {"max_steps": 5}},
        {"variant": {"demos.path": "lm_act.zip"}, "identity": {"pool": "theirs"}},
        {"identity": {"engine": "Stockfish 17"}},
        {"identity": {"task": {"name": "grid_world", "version": 2}}},
        {"baselines": (0.0, 2.0)},
    ],
)
def test_another_game_is_neither_ranked_nor_paired_with_the_first(tmp_path, other):
    store_run(tmp_path, LOST)
    store_run(tmp_path, WON, shots=4, **other)
    first, second = tasks = tasks_in(tmp_path)
    assert first.title != second.title
    assert first.slug != second.slug
    assert [len(task.runs) for task in tasks] == [1, 1]
    assert not any(pairs for task in tasks for pairs in compare(task).values())


def test_overall_tables_hold_only_entrants_that_cover_all_their_tasks(tmp_path):
    store_run(tmp_path, WON, model="both")
    store_run(tmp_path, [20, 30] * 4, model="both", task="cheetah", baselines=(20, 40), cost=None)
    store_run(tmp_path, HALF, model="one")
    store_run(tmp_path, WON, model="one", task="cheetah", variant={"max_steps": 5}, baselines=None)
    store_run(tmp_path, WON, model="easy", variant={"task.size": 4})
    wide, narrow = overall(tasks_in(tmp_path))
    assert [task.title for task in wide.tasks] == ["cheetah", "grid_world"]
    assert [(s.entrant, s.normalized.mean, s.cost_usd) for s in wide.standings] == [
        ("both", 0.625, None)
    ]
    assert [(s.entrant, s.normalized.mean, s.cost_usd) for s in narrow.standings] == [
        ("both", 1, 2),
        ("one", 0.5, 2),
    ]
    assert wide.paper == pytest.approx([0.7288, 0.4577, 1], abs=1e-4)


def test_the_papers_figures_stand_only_beside_its_own_game(tmp_path):
    for variant in ({}, {"task.size": 20}, {"max_steps": 3}, {"demos.path": "lm_act.zip"}):
        store_run(tmp_path, WON, variant=variant, identity={"pool": str(variant)})
    with_paper = [task.title for task in tasks_in(tmp_path) if task.paper]
    assert with_paper == ["grid_world", "grid_world demos.path=lm_act.zip"]


def test_shots_are_set_against_zero_shots_of_their_own_series(tmp_path):
    store_run(tmp_path, LOST)
    store_run(tmp_path, WON, shots=1)
    store_run(tmp_path, {1: 1, 7: 0, 20: 1}, shots=2, episodes=30)
    store_run(tmp_path, WON, shots=4, prompt="cot")
    store_run(tmp_path, WON, shots=8, variant={"seed": 1})
    pairs = compare(*tasks_in(tmp_path))["demonstrations"]
    assert [(p.run["shots"], p.difference.mean, p.difference.pairs, p.verdict) for p in pairs] == [
        (1, 1, 8, "better"),
        (2, 0.5, 2, "incomplete"),
    ]
    assert pairs[1].means == (0.5, 0)


def test_models_are_paired_only_on_the_same_seed(tmp_path):
    store_run(tmp_path, LOST, model="weak")
    store_run(tmp_path, WON, model="strong")
    store_run(tmp_path, HALF, model="strong", variant={"seed": 1})
    (task,) = tasks_in(tmp_path)
    for kind in ("best_settings", "same_settings"):
        (pair,) = compare(task)[kind]
        assert (pair.run.entrant, pair.against.entrant, pair.verdict) == (
            "strong",
            "weak",
            "better",
        )
    groups = [[run.entrant for run in runs] for runs in on_same_episodes(task)]
    assert groups == [["strong", "weak"], ["strong seed=1"]]


def test_imported_pools_are_paired_only_where_the_starts_agree(tmp_path):
    imported = {"variant": {"demos.path": "lm_act"}}
    for modality, start in (("ascii", "same"), ("coords", "same"), ("image", "other")):
        own = {"model": modality, "modality": modality, "identity": {"pool": modality}}
        store_run(tmp_path, HALF, start=start, **own, **imported)
    (pair,) = compare(*tasks_in(tmp_path))["best_settings"]
    assert {pair.run.entrant, pair.against.entrant} == {"ascii", "coords"}
    store_run(tmp_path, HALF, modality="ascii", identity={"pool": "edited"}, **imported)
    assert [len(task.runs) for task in tasks_in(tmp_path)] == [1] * 4


def test_each_control_is_set_against_the_run_that_differs_in_nothing_else(tmp_path):
    store_run(tmp_path, WON, shots=4)
    store_run(tmp_path, LOST, shots=4, prompt="cot")
    store_run(tmp_path, LOST, shots=1)
    store_run(tmp_path, LOST, shots=4, identity={"wording": "own"}, wording={"ask": "Go."})
    store_run(tmp_path, LOST, shots=4, variant={"demos.shuffle_actions": True})
    store_run(tmp_path, HALF, shots=4, variant={"demos.noise": 0.25}, identity={"pool": "noisy"})
    store_run(tmp_path, WON, shots=4, variant={"prompt.rules": True}, identity={"wording": "more"})
    store_run(tmp_path, HALF, shots=4, prompt="cot", variant={"prompt.past_actions": False})
    store_run(tmp_path, WON, shots=16, variant={"demos.repeat": True})
    pairs = compare(*tasks_in(tmp_path))["controls"]
    assert sorted((*pair.run.controls, pair.difference.mean) for pair in pairs) == [
        ("demos.noise", -0.5),
        ("demos.shuffle_actions", -1),
        ("prompt.past_actions", 0.5),
        ("prompt.rules", 0),
    ]


def test_an_ablation_row_has_one_wording(tmp_path):
    store_run(tmp_path, LOST, shots=1)
    store_run(tmp_path, WON, shots=1, prompt="cot")
    store_run(tmp_path, HALF, shots=1, prompt="legal", wording={"ask": "Go."})
    store_run(tmp_path, HALF, shots=4, prompt="legal")
    (row,) = ablations(*tasks_in(tmp_path))
    assert {prompt: run["score_mean"] for prompt, run in row.items()} == {"plain": 0, "cot": 1}


def test_a_line_in_a_figure_is_one_series(tmp_path):
    for shots in (0, 4):
        store_run(tmp_path, HALF, shots=shots)
        store_run(tmp_path, WON, shots=shots, prompt="cot", episodes=8 + shots)
        store_run(tmp_path, LOST, shots=shots, variant={"demos.repeat": True})
    store_run(tmp_path, LOST, shots=1, prompt="legal")
    score, *_ = TaskCharts(*tasks_in(tmp_path), {"m": 0}).by_modality()["coords"]
    assert score.name == "grid_world-coords-score"
    assert {line.label: [(p.x, p.y, p.complete) for p in line.points] for line in score.lines} == {
        "m": [(0, 0.5, True), (4, 0.5, True)],
        "m prompt=cot": [(0, 1, True), (4, 1, False)],
    }
    assert [height for _, height in score.references] == [0, 1, 1]
