import json
import shutil

import pytest

import lmact
from lmact.errors import LmactError
from lmact.reporting.paper import paper_curves, paper_scores
from lmact.results.loading import read_results
from tests.report.made_up import store_episode, store_run


def test_labels_tell_every_run_apart(tmp_path):
    store_run(tmp_path / "a", [1], shots=4)
    store_run(tmp_path / "a", [1], shots=4, prompt="cot")
    store_run(tmp_path / "a", [1], shots=0)
    store_run(tmp_path / "b", [0], shots=4)
    runs = lmact.load_results(str(tmp_path))
    assert sorted((run["label"], run["score_mean"]) for run in runs) == [
        ("grid_world m coords copy=2 shots=4", 0),
        ("grid_world m coords prompt=cot shots=4", 1),
        ("grid_world m coords shots=0", 1),
        ("grid_world m coords shots=4", 1),
    ]
    assert len({run["series_label"] for run in runs}) == 3


def test_a_killed_runs_summary_is_refreshed_without_writing(tmp_path):
    folder = store_run(tmp_path, [1], episodes=3)
    stored = (folder.path / "summary.json").read_bytes()
    store_episode(folder, 2, 0)
    (run,) = lmact.load_results(tmp_path)
    assert (run["status"], run["episode_numbers"], run["cost_usd"]) == ("incomplete", [0, 2], 0.5)
    store_episode(folder, 1, 0.5)
    (run,) = lmact.load_results(tmp_path)
    assert (run["status"], run["reason"], run["score_mean"]) == ("complete", None, 0.5)
    assert (folder.path / "summary.json").read_bytes() == stored


def test_a_summary_copied_without_its_journals_stands(tmp_path):
    shutil.rmtree(store_run(tmp_path, [1, 0], episodes=3).path / "episodes")
    assert lmact.load_results(tmp_path)[0]["scores"] == [1, 0]


@pytest.mark.parametrize(
    "change",
    [
        b"",
        b"[1]",
        b'{"format_version": 1}',
        {"format_version": 99},
        {"scores": ["1"]},
        {"scores": []},
        {"score_ci95": None},
        {"identity": {}},
        {"run_length_histogram": {"long": 1.0}},
    ],
)
def test_a_damaged_summary_is_named_and_left_out(tmp_path, change, caplog):
    store_run(tmp_path, [1], model="sound")
    path = store_run(tmp_path, [1]).path / "summary.json"
    if isinstance(change, dict):
        change = json.dumps(json.loads(path.read_text()) | change).encode()
    path.write_bytes(change)
    results = read_results(tmp_path)
    assert [run["model"] for run in results.summaries] == ["sound"]
    assert list(results.damaged) == [path.parent]
    assert str(path.parent) in caplog.text


@pytest.mark.parametrize("damage", [('{"type"', "{oops"), ('"reward": 1', '"reward": "one"')])
def test_an_incomplete_run_with_a_damaged_journal_is_left_out(tmp_path, damage):
    store_run(tmp_path, [1], model="sound")
    path = store_run(tmp_path, [1], episodes=2).journal_path(0)
    path.write_text(path.read_text().replace(*damage))
    assert list(read_results(tmp_path).damaged) == [path.parent.parent]


def test_a_missing_or_empty_folder_is_said_plainly(tmp_path):
    with pytest.raises(LmactError, match="There is no folder"):
        lmact.load_results(tmp_path / "nowhere")
    with pytest.raises(LmactError, match="holds no results"):
        lmact.load_results(tmp_path)


def test_the_papers_scores():
    phoenix = paper_scores("phoenix")
    assert (phoenix.random, phoenix.expert, phoenix.best) == (90.2, 459.92, 46.17)
    assert paper_scores("grid_world").best_model == "Claude 3.5 Sonnet, GPT-4o, o1"
    assert paper_curves("phoenix", "image")["Gemini 1.5 Flash"][2] == phoenix.best
    assert paper_scores("zork") is None
