"""The examples, run from outside the checkout as the docs say."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

import lmact
from lmact.cli.main import main
from tests.support.running import ROOT, command, evaluate, only_summary, sweep

EXAMPLES = ROOT / "examples"


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def documented_command(name, word):
    """The page's first command that has this word."""
    commands = map(shlex.split, re.findall(r"^lmact (.*)$", page(name), re.MULTILINE))
    return next(words for words in commands if word in words)


def python(*words, cwd, **env):
    env = {**os.environ, "PYTHONPATH": str(ROOT), **env}
    options = {"capture_output": True, "text": True, "timeout": 300}
    done = subprocess.run([sys.executable, *words], cwd=cwd, env=env, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run(*words, cwd):
    done = command(*words, "wandb.mode=disabled", "episodes=20", cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done


def scores(folder):
    summaries = [json.loads(path.read_text()) for path in folder.rglob("summary.json")]
    return {(each["model"], each["shots"]): each["score_normalized"] for each in summaries}


@pytest.fixture
def project(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    return tmp_path


@pytest.mark.parametrize("file", ["nim.py", "task/nim.yaml", "lookup.py", "plan_first.py"])
def test_the_docs_show_the_examples_as_they_are(file):
    assert (EXAMPLES / file).read_text() in page("extending")


EVALUATE = 'lmact.evaluate([{}, "model=expert", "episodes=3", "shots=1", "wandb.mode=disabled"])'


@pytest.mark.slow
def test_own_task_and_policy(project):
    # The script has no main guard, and is the first to need the pool.
    lines = [
        "import lmact",
        "print('started')",
        'lmact.check_task("nim", config_dir="examples")',
        EVALUATE.format('"--config-dir=examples", "task=nim"'),
    ]
    (project / "script.py").write_text("\n".join(lines))
    assert python("script.py", cwd=project) == "started\n"
    run(*documented_command("extending", "task=nim"), cwd=project)
    run(*documented_command("extending", "model=lookup"), cwd=project)
    found = scores(project)
    assert found["expert", 0] == pytest.approx(1, abs=0.1)
    assert found["lookup", 0] < 0.5 < 0.9 < found["lookup", 16]


@pytest.mark.slow
def test_own_task_with_a_hidden_rule(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    lmact.check_task("doors", config_dir=EXAMPLES)
    words = f"--config-dir={EXAMPLES} task=doors model=nearest episodes=30 shots=0,1"
    guessing, shown = sweep(tmp_path, words)
    assert guessing["score_mean"] < 0.6 and shown["score_normalized"] == 1
    assert shown["baselines"]["random"] == pytest.approx(1 / 3, abs=0.05)


def test_an_edited_class_runs_afresh(project, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    file = project / "examples" / "lookup.py"

    def after_edit(old, new):
        file.write_text(file.read_text().replace(old, new))
        summary = evaluate(project, f"--config-dir={file.parent} model=lookup episodes=1")
        del sys.modules["lookup"]
        return summary["folder"]

    folder = after_edit("", "")
    assert after_edit("# The chance", "# The probability") == folder
    assert after_edit("briefing.rng.choice(shown)", "shown[0]") != folder


@pytest.mark.slow
def test_a_task_defined_in_a_notebook(tmp_path):
    cell = (EXAMPLES / "nim.py").read_text() + 'lmact.check_task(Nim(name="mine"))\n'
    python(
        "-c", cell + EVALUATE.format('"task._target_=__main__.Nim", "task.name=mine"'), cwd=tmp_path
    )
    summary = only_summary(tmp_path / "multirun_outputs")
    assert (summary["task"], summary["scores"]) == ("mine", [1, 1, 1])


@pytest.mark.slow
def test_a_dataset_recorded_as_the_docs_say(project):
    pytest.importorskip("minari")
    datasets = project / "datasets"
    python("examples/record_cartpole.py", cwd=project, MINARI_DATASETS_PATH=str(datasets))
    words = documented_command("more-tasks", "task=gym")
    run(*(word.replace("~/.minari/datasets", str(datasets)) for word in words), cwd=project)
    found = scores(project)
    assert found["nearest", 0] < 0.2 < 0.8 < found["nearest", 16]


@pytest.mark.slow
def test_the_tutorials_commands_print_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    text = page("tutorial")
    steps = re.findall(r"```sh\nlmact (.*)\n```\n(?:\n```\n([^`]*)```)?", text)
    assert len(steps) == text.count("\nlmact ") == 5
    for words, shown in steps:
        assert main(shlex.split(words)) == 0
        assert set(shown.splitlines()) <= set(capsys.readouterr().out.splitlines())
    differences = (tmp_path / "multirun_outputs/report/comparisons.csv").read_text()
    assert re.search(r",-0\.87,-0\.996\d*,-0\.743\d*,", differences)
