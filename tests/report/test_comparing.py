"""What is ranked, paired and drawn together, and what is kept apart."""

import pytest

from lmact.reporting.comparisons import ablations, compare
from lmact.reporting.figures import TaskCharts
from lmact.reporting.leaderboards import leaderboard, overall, ranks
from tests.report.made_up import store_run, tasks_in

WON, LOST, HALF = [1] * 8, [0] * 8, [1, 0] * 4


def ranking(task):
    return [(best.entrant, best.score_best, best.best_of) for best in leaderboard(task)]


def test_the_leaderboard_takes_plain_runs_with_enough_episodes(tmp_path):
    store_run(tmp_path, LOST)
    store_run(tmp_path, HALF, shots=4, prompt="cot", modality="ascii")
    store_run(tmp_path, WON[:3], shots=16, episodes=100)
    store_run(tmp_path, WON, shots=1, variant={"replay": True}, baselines=None)
    for control in ("prompt.rules", "prompt.past_actions", "demos.repeat", "demos.not_yet_made"):
        store_run(tmp_path, WON, variant={control: True})
    store_run(tmp_path, WON, model="unfinished", episodes=100)
    (task,) = tasks_in(tmp_path)
    assert ranking(task) == [("unfinished", 1, 1), ("m", 0.5, 2)]


def test_a_setting_is_scored_on_episodes_that_did_not_choose_it(tmp_path):
    store_run(tmp_path, [1, 0] * 10, model="lucky", shots=1)
    store_run(tmp_path, [0, 1] * 8 + [0] * 4, model="lucky", shots=2)
    store_run(tmp_path, [1] * 6 + [0] * 14, model="steady", variant={"demos.resample": False})
    steady, lucky = bests = leaderboard(*tasks_in(tmp_path))
    assert (lucky.chosen["shots"], lucky.score.mean, len(lucky.sample)) == (1, 0, 10)
    assert (steady.score.mean, len(steady.sample), lucky.score_best) == (0.3, 20, 0.5)
    assert ranks(bests) == {steady: (1, 2), lucky: (2, 1)}


def test_a_models_own_settings_and_tag_make_it_another_entrant_but_no_seed_does(tmp_path):
    for variant in ({}, {"model.temperature": 1}, {"seed": 3}, {"tag": "again"}):
        store_run(tmp_path, HALF, variant=variant)
    for revision in ("old", "new"):
        store_run(tmp_path, HALF, model="p", identity={"model": {"name": "p", "id": revision}})
    for middle in "ab":
        store_run(tmp_path, HALF, model="q", variant={"tag": f"{'x' * 40}{middle}{'x' * 40}"})
    (task,) = tasks_in(tmp_path)
    names = sorted(name for name, _, _ in ranking(task))
    assert names[:5] == ["m", "m tag=again", "m temperature=1", "p id=new", "p id=old"]
    assert len(set(names)) == 7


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
    narrow, wide = overall(tasks_in(tmp_path))
    assert [task.title for task in wide.tasks] == ["cheetah", "grid_world"]
    assert [(s.entrant, s.score.mean, s.dollars) for s in wide.standings] == [("both", 0.625, None)]
    assert [(s.entrant, s.score.mean, s.dollars) for s in narrow.standings] == [
        ("both", 1, 0.25),
        ("one", 0.5, 0.25),
    ]


def test_the_papers_figures_stand_only_beside_its_own_game(tmp_path):
    for variant in ({}, {"task.size": 20}, {"max_steps": 3}, {"demos.path": "lm_act.zip"}):
        store_run(tmp_path, WON, variant=variant, identity={"pool": str(variant)})
    with_paper = [task.title for task in tasks_in(tmp_path) if task.paper]
    assert with_paper == ["grid_world", "grid_world demos.path=lm_act.zip"]


def test_shots_are_set_against_zero_shots_of_their_own_series(tmp_path):
    store_run(tmp_path, LOST)
    store_run(tmp_path, WON, shots=1)
    store_run(tmp_path, {0: 1, 1: 0, 7: 1, 20: 1}, shots=2, episodes=30)
    store_run(tmp_path, WON, shots=4, prompt="cot")
    store_run(tmp_path, WON, shots=8, variant={"seed": 1})
    pairs = compare(*tasks_in(tmp_path))["demonstrations"]
    assert [
        (p.own["shots"], p.difference.mean, p.difference.episodes, p.verdict) for p in pairs
    ] == [
        (1, 1, 8, "better"),
        (2, 0.5, 2, "unclear"),
    ]
    assert (pairs[1].means, pairs[1].complete, pairs[1].difference.tests) == ((0.5, 0), False, 2)


def test_models_are_paired_only_on_the_same_seed_and_only_once(tmp_path):
    store_run(tmp_path, LOST, model="weak")
    store_run(tmp_path, WON, model="strong")
    store_run(tmp_path, HALF, model="strong", variant={"seed": 1})
    (task,) = tasks_in(tmp_path)
    (pair,) = (row for rows in compare(task).values() for row in rows)
    assert (pair.own.entrant, pair.against.entrant, pair.verdict) == ("strong", "weak", "better")
    assert (pair.difference.episodes, len(pair.own.sample), pair.own.score.mean) == (8, 16, 0.75)


def test_imported_pools_are_paired_only_where_the_starts_agree(tmp_path):
    imported = {"variant": {"demos.path": "lm_act"}}
    for modality, start in (("ascii", "same"), ("coords", "same"), ("image", "other")):
        own = {"model": modality, "modality": modality, "identity": {"pool": modality}}
        store_run(tmp_path, HALF, start=start, **own, **imported)
    (pair,) = compare(*tasks_in(tmp_path))["best_settings"]
    assert {pair.own.entrant, pair.against.entrant} == {"ascii", "coords"}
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
    assert sorted((*pair.own.first.controls, pair.difference.mean) for pair in pairs) == [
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
    assert {prompt: each.score.mean for prompt, each in row.items()} == {"plain": 0, "cot": 1}
    (pair,) = compare(*tasks_in(tmp_path))["prompts"]
    assert (pair.own.name, pair.difference.mean) == ("m, chain of thought", 1)


def test_a_line_in_a_figure_is_one_series(tmp_path):
    for shots in (0, 4):
        store_run(tmp_path, HALF, shots=shots)
        store_run(tmp_path, WON, shots=shots, prompt="cot", episodes=8 + shots)
        store_run(tmp_path, LOST, shots=shots, variant={"demos.repeat": True})
    store_run(tmp_path, LOST, shots=1, prompt="legal")
    (score,) = TaskCharts(*tasks_in(tmp_path), {"m": 0}).learning()
    assert score.name == "grid_world-coords-score"
    assert {line.label: [(p.x, p.y, p.complete) for p in line.points] for line in score.lines} == {
        "m, plain prompt": [(0, 0.5, True), (4, 0.5, True)],
        "m, one demonstration repeated, plain prompt": [(0, 0, True), (4, 0, True)],
        "m, chain of thought": [(0, 1, True), (4, 1, False)],
    }
    assert [each.score for each in score.references] == [0, 1]
    assert "8 episodes a point" in score.basis
