"""Journals decide what is left to play, what was spent and what a run scored."""

import json
import shutil
from pathlib import Path

import pytest

import lmact
from lmact.cli.main import main
from lmact.results.loading import read_results
from tests.support.provider import Answer, Provider
from tests.support.running import ROOT, evaluate, gpt, quiet, walk_to_target

GRID = "task=grid_world episodes=4"


def journal(summary, episode):
    return Path(summary["folder"], "episodes", f"{episode:05d}.jsonl")


def edit_summary(summary, **changes):
    path = Path(summary["folder"], "summary.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def as_version_1(summary):
    for path in journal(summary, 0).parent.iterdir():
        first, *rest = path.read_text().splitlines(keepends=True)
        header = {key: value for key, value in json.loads(first).items() if key != "run"}
        path.write_text("".join([json.dumps(header | {"format_version": 1}) + "\n", *rest]))


@pytest.mark.slow
def test_emptied_journals_are_planned_capped_and_not_paid_again_in_silence(tmp_path, capsys):
    with Provider("up") as provider:
        model = f"model=vllm model.id=x model.api_base={provider.url} max_steps=5"
        whole = evaluate(tmp_path, GRID, model)
        for episode in range(4):
            journal(whole, episode).write_text("")
        words = [*quiet(tmp_path), *GRID.split(), *model.split()]
        assert main(["plan", *words]) == 0
        out, err = capsys.readouterr()
        assert "Up to 20 requests" in out and "4 finished episodes (0, 1, 2, 3) are missing" in err
        assert main([*words, "budget_usd=0"]) == 2 and provider.count == whole["calls"]
        assert lmact.load_results(tmp_path)[0]["episodes_completed"] == 0
        capsys.readouterr()
        assert main(words) == 0 and "pays for them again" in capsys.readouterr().err
    (kept,) = Path(whole["folder"]).glob("summary-*.json")
    assert json.loads(kept.read_text())["scores"] == whole["scores"]


@pytest.mark.parametrize("more", ["", "episodes=2", "episodes=9", "model.limits.context=9"])
def test_a_summary_without_journals_is_kept_and_the_user_is_told(tmp_path, caplog, more):
    with Provider(walk_to_target) as provider:
        whole = evaluate(tmp_path, GRID, gpt(provider))
        shutil.rmtree(journal(whole, 0).parent)
        stored = Path(whole["folder"], "summary.json").read_bytes()
        again = evaluate(tmp_path, GRID, gpt(provider), more)
    assert provider.count == whole["calls"] and again["scores"] == whole["scores"]
    assert again["status"] == ("incomplete" if more == "episodes=9" else "complete")
    assert "has no journals" in caplog.text and "has no journals" in again["warnings"][0]
    assert Path(whole["folder"], "summary.json").read_bytes() == stored


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("source", ["model=expert", "seed=1", "shots=1", "itself"])
def test_a_journal_from_elsewhere_is_refused_by_name(tmp_path, version, source):
    own = evaluate(tmp_path / "own", GRID)
    other = own if source == "itself" else evaluate(tmp_path / "other", GRID, source)
    if version == 1:
        as_version_1(own), as_version_1(other)
    assert evaluate(tmp_path / "own", GRID)["scores"] == own["scores"] and own["scores"][2] == 0
    stored = Path(own["folder"], "summary.json").read_bytes()
    shutil.copy(journal(other, 0 if source == "itself" else 2), journal(own, 2))
    refused = evaluate(tmp_path / "own", GRID)
    assert refused["status"] == "incomplete" and str(journal(own, 2)) in refused["reason"]
    assert 2 not in refused["episode_numbers"]
    assert Path(own["folder"], "summary.json").read_bytes() == stored
    evaluate(tmp_path / "own", "episodes=1")
    assert "00002.jsonl" in read_results(tmp_path / "own").damaged[Path(own["folder"])]


@pytest.mark.parametrize("version", [1, 2])
def test_a_smaller_copy_of_a_run_does_not_hide_the_other_journals(tmp_path, version):
    whole = evaluate(tmp_path / "mine", GRID, "episodes=30")
    copy = evaluate(tmp_path / "theirs", GRID)
    if version == 1:
        as_version_1(whole), as_version_1(copy)
    shutil.copytree(copy["folder"], whole["folder"], dirs_exist_ok=True)
    (loaded,) = lmact.load_results(tmp_path / "mine")
    assert (loaded["status"], loaded["scores"]) == ("complete", whole["scores"])
    evaluate(tmp_path / "mine", GRID)
    assert json.loads(Path(whole["folder"], "summary.json").read_text())["episodes"] == 30


def test_a_summary_cannot_change_a_score_or_a_cost(tmp_path):
    with Provider(walk_to_target) as provider:
        whole = evaluate(tmp_path, GRID, gpt(provider))
    edit_summary(whole, scores=[0.0] * 4, score_mean=0.0, cost_usd=0.0)
    (loaded,) = lmact.load_results(tmp_path)
    assert {key: loaded[key] for key in whole} == whole


def test_what_unfinished_episodes_cost_stays_when_fewer_are_asked_for(tmp_path):
    with Provider(lambda seen: "up" if seen.number < 3 else Answer(status=401)) as provider:
        setting = f"{GRID} {gpt(provider)} max_steps=2 concurrency=1"
        evaluate(tmp_path, setting)
        assert evaluate(tmp_path, setting, "episodes=1")["status"] == "complete"
    assert lmact.load_results(tmp_path)[0]["cost_usd"] == pytest.approx(provider.billed_usd)


@pytest.mark.parametrize("damage", ["summary.json", "config.yaml", "episode_numbers"])
def test_a_run_that_lacks_a_file_is_read_or_listed_and_its_command_rebuilds_it(tmp_path, damage):
    evaluate(tmp_path, "episodes=1")
    whole = evaluate(tmp_path, GRID)
    folder = Path(whole["folder"])
    (folder / damage).unlink() if "." in damage else edit_summary(whole, **{damage: None})
    results = read_results(tmp_path)
    assert list(results.damaged) == ([] if damage == "config.yaml" else [folder])
    assert len(results.summaries) + len(results.damaged) == 2
    assert evaluate(tmp_path, GRID) == whole and not read_results(tmp_path).damaged


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({}, None),
        ({"reply": "Near.</think>up"}, "took the model's thinking for its answer"),
        ({"reply": "", "usage": {"output": 0}}, "may have been a failure of the provider"),
        ({"usage": {"input": 4096, "output": 1}}, "cuts prompts short"),
    ],
)
def test_a_run_that_an_earlier_fault_touched_says_so_on_loading(tmp_path, caplog, change, said):
    shutil.copytree(ROOT / "tests/data/stored_v1", tmp_path, dirs_exist_ok=True)
    (before,) = lmact.load_results(tmp_path)
    for path in tmp_path.rglob("*.jsonl"):
        lines = [json.loads(line) for line in path.read_text().splitlines()]
        changes = {"call": change, "step": {"illegal": "malformed"} if "reply" in change else {}}
        path.write_text("".join(json.dumps(r | changes.get(r["type"], {})) + "\n" for r in lines))
    (run,) = lmact.load_results(tmp_path)
    old = [warning for warning in run["warnings"] if warning.startswith("An earlier lmact")]
    assert run["scores"] == before["scores"] and len(old) == bool(said)
    assert all(said in each and "tag=again" in each and each in caplog.text for each in old)
