"""`lmact.Run`, and the functions that open stored runs."""

import copy
import json
import pickle
import subprocess
import sys
from dataclasses import dataclass
from html.parser import HTMLParser

import pytest

import lmact
from lmact.results.folder import RunFolder
from lmact.results.provenance import read_provenance
from tests.support.running import ROOT

MARKUP = "<script>alert(1)</script>"


@pytest.fixture
def quiet(tmp_path):
    return {"output_dir": tmp_path / "out", "wandb": {"mode": "disabled"}, "episodes": 2}


@pytest.fixture
def asked(quiet):
    """A run of a function that cannot be imported, and the prompts that the function got."""
    sent = []

    def answer(messages):
        sent.append(messages)
        return "up" if len(sent) != 2 else MARKUP

    model = lmact.Model.from_function(answer, name="mine")
    setting = {"task": "grid_world", "shots": 1, "max_steps": 2, "trials": 2, "concurrency": 1}
    return lmact.evaluate(model=model, **setting, **quiet), sent


def test_a_run_is_its_summarys_dict(asked):
    run, _ = asked
    assert json.loads(json.dumps(run)) == run == lmact.open_run(run.folder)
    for twin in (pickle.loads(pickle.dumps(run)), copy.copy(run), copy.deepcopy(run)):
        assert twin == run and twin.command == run.command and twin.messages() == run.messages()
    copy.deepcopy(run)["scores"].clear()
    assert run["scores"] and len(repr(run)) < 120


def test_episodes_and_steps_are_those_that_were_played(asked):
    run, sent = asked
    assert [episode.score for episode in run.episodes] == run["scores"]
    first = run.episodes[0]
    assert [(step.number, step.trial) for step in first.steps] == [(0, 1), (1, 1), (2, 2), (3, 2)]
    assert [step.illegal for step in first.steps] == [None, "malformed", None, None]
    assert (first.steps[0].action, first.steps[1].reply) == ("up", MARKUP)
    assert first.steps[3].observation in sent[3][-1]["content"] and len(first.demonstrations) == 1


def test_a_journal_is_read_only_when_it_is_asked_for(quiet):
    run = lmact.evaluate(task="cue", model="ideal", **quiet)
    RunFolder(run.folder).journal_path(1).write_text("damaged\n")
    assert run.episodes[0].hidden_rule and run.episodes[0].steps[0].reply is None
    with pytest.raises(lmact.LmactError, match=r"00001\.jsonl is damaged"):
        run.episodes[1].steps  # noqa: B018
    with pytest.raises(lmact.LmactError, match="No model answered"):
        run.messages()


def test_messages_are_what_the_model_got_and_cost_no_call(asked, in_process):
    run, sent = asked
    for each in (run, lmact.open_run(run.folder)):
        rebuilt = [each.messages(episode, step) for episode in (0, 1) for step in range(4)]
        assert rebuilt == sent
    shown = in_process("show", run.folder, "--step", 3)
    assert shown.returncode == 0 and "matches the stored hash" in shown.stdout and len(sent) == 8
    for place, said in [({"episode": 2}, "no episode"), ({"step": 4}, "no step")]:
        with pytest.raises(lmact.LmactError, match=said):
            run.messages(**place)
    with pytest.raises(lmact.LmactError, match="no call 1"):
        run.messages(call=1)


@pytest.mark.parametrize("step", [0, 1])
def test_a_prompt_that_is_not_the_stored_one_is_never_returned(asked, step):
    changed = lmact.open_run(asked[0].folder, ["prompt.legal_actions=true"])
    with pytest.raises(lmact.LmactError, match=r"Since the run, prompt\.legal_actions was"):
        changed.messages(0, step)


def test_messages_of_a_method_that_exists_only_here(quiet):
    @dataclass(frozen=True, kw_only=True)
    class AsksTwice(lmact.Method):
        def begin(self, briefing):
            async def act(turn):
                await briefing.ask("agent", lmact.Request.of("first"))
                reply = await briefing.ask("agent", lmact.Request.of("second"))
                return self.read(briefing, turn, reply)

            return act

    model = lmact.Model.from_function(lambda messages: "up", name="mine")
    run = lmact.evaluate(task="grid_world", model=model, method=AsksTwice(), max_steps=1, **quiet)
    assert [run.messages(call=0)[0]["content"], run.messages()[0]["content"]] == ["first", "second"]


@pytest.mark.slow
def test_a_new_process_reads_without_hydra_and_finds_the_users_classes(quiet, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    model = lmact.Model.from_function(lambda messages: "1", name="mine")
    run = lmact.evaluate(task="nim", model=model, config_dir=ROOT / "examples", **quiet)
    program = (
        "import json, sys, lmact; (run,) = lmact.load_results('.'); run.episodes[0].steps; "
        "print(json.dumps(['hydra' in sys.modules, run.messages(1, 1)]))"
    )
    said = subprocess.check_output([sys.executable, "-c", program], cwd=quiet["output_dir"])
    assert json.loads(said) == [False, run.messages(1, 1)]


def test_a_run_keeps_the_commit_that_played_it(quiet, tmp_path, monkeypatch):
    def git(*words):
        who = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
        return subprocess.check_output(["git", *who, *words], text=True).strip()

    def play(**settings):
        return lmact.open_run(lmact.evaluate(task="grid_world", **quiet | settings).folder)

    monkeypatch.chdir(tmp_path)
    git("init", "-q")
    assert play(seed=1).git is None
    (notes := tmp_path / "notes.txt").write_text("one")
    git("add", "notes.txt")
    git("commit", "-qm", "one")
    clean = {"commit": git("rev-parse", "HEAD"), "dirty": False}
    first = play()
    assert first.git == clean and {"lmact", "python", "numpy"} < first.versions.keys()
    assert "litellm" not in first.versions
    command = first.command
    notes.write_text("two")
    assert (play(concurrency=1).git, first.command) == (clean, command)
    assert play(episodes=3).git == clean | {"dirty": True} and "episodes=3" in first.command
    git("commit", "-qam", "two")
    assert play(episodes=4).git == {"commit": git("rev-parse", "HEAD"), "dirty": False}
    assert len(read_provenance(RunFolder(first.folder)).software) == 3


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(shown._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_text_stays_text_in_a_notebook(asked, quiet):
    episode = asked[0].episodes[0]
    runs = lmact.sweep(task="grid_world", modality="image", label=MARKUP, max_steps=2, **quiet)
    for shown in (episode, episode.steps[1], runs, runs[0]):
        assert MARKUP in Page(shown).text and "script" not in Page(shown).tags
    assert Page(runs[0].episodes[0]).tags.count("img") == 2


def test_a_call_warns_of_runs_that_have_no_result(quiet, caplog):
    lmact.sweep(task="grid_world", model="nearest", replay=True, shots=[0, 1], **quiet)
    assert "1 of 2 runs are skipped" in caplog.text and "defined for shots=1" in caplog.text


@pytest.mark.slow
def test_a_report_of_several_folders(quiet, tmp_path):
    for task in ("grid_world", "cue"):
        lmact.evaluate(task=task, **quiet | {"output_dir": tmp_path / task})
    page = lmact.report(tmp_path / "cue", str(tmp_path / "grid_world"))
    assert page == tmp_path / "cue/report/index.html" and "grid_world" in page.read_text()
