"""Bad input gets one plain message before anything is spent, and what people type just works."""

import io
import os
import pty
from contextlib import redirect_stdout

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import lmact
from lmact.cli.main import main
from lmact.config.arguments import is_sweep, parse_arguments, sweep_values
from tests.support.provider import Answer, Provider
from tests.support.running import command, only_summary, quiet, sweep


@pytest.fixture
def run(tmp_path, capsys):
    def run(words):
        words = words.split() if isinstance(words, str) else words
        return main([*quiet(tmp_path), *words]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("task=ches", "Did you mean chess?"),
        ("model=gpt-9", "model=api model.id=ID"),
        ("prompt=chain", "cot_legal"),
        ("experiment=nope", "ablation"),
        ("shot=4", "Did you mean shots?"),
        ("model=gpt model.temprature=1", "Did you mean model.temperature?"),
        ("model=random,expert model.temperature=1", "Unknown key 'model.temperature'"),
        ("task.size=5", "Unknown key 'task.size'"),
        ("demos.repaet=true", "Did you mean demos.repeat?"),
        ("shots.x=1", "shots has no keys"),
        ("demos=3", "demos is a group of settings"),
        ("modality=imag", "Did you mean image?"),
        ("shots=-1", "shots=-1 is not valid"),
        ("shots=many", "shots=many is not valid"),
        ("shots=1.5", "shots=1.5 is not valid"),
        ("shots=true", "shots=true is not valid"),
        ("shots=0,x", "shots=x is not valid"),
        ("episodes=0", "episodes=0 is not valid"),
        ("episodes=1,000", "is not valid"),
        ("episodes=1e9", "episodes="),
        ("concurrency=0", "concurrency=0 is not valid"),
        ("budget_usd=nan", "budget_usd=nan is not valid"),
        ("budget_usd=1,500", "give it one value"),
        ("wandb.mode=on", "'auto', 'online', 'offline' or 'disabled'"),
        ("seed=range(0,100000000)", "more than 10,000 jobs"),
        ("shots=0, 1", "no space after a comma"),
        ("--shots 4", "key=value"),
        ("model=api", "model.id needs a value"),
        ("model=gemini-pro", "GEMINI_API_KEY"),
        ("model=random,claude-opus", "ANTHROPIC_API_KEY"),
        ("task=chess task.stockfish=/no/such/engine", "/no/such/engine"),
        ("task=grid_world task.obstacles=99", "at most 50 obstacles"),
        ("demos.path=/no/such/folder", "does not exist"),
        ("hydra.run.dir=x", "output_dir"),
        ("hydra.launcher.partition=x", "hydra/launcher=slurm"),
        ("--config-dir /no/such/folder", "needs a folder"),
        ("seed=${nothing}", "Cannot resolve seed"),
        ("seed=range(0,1,0)", "its step is 0"),
        ("seed=range(0,1,0.0)", "its step is 0"),
        ("seed=shuffle(range(0,100000000))", "more than 10,000 jobs"),
        ("seed=interval(0,1)", "no list of values"),
        ("hydra.job.nmae=x", "hydra.job.nmae"),
        ("hydra.job.num=3", "Hydra fills it in"),
        ("hydra.help.header=x", "hydra.help has no effect"),
        ("hydra.sweeper.n_trials=2", "Unknown key 'hydra.sweeper.n_trials'"),
        ("hydra/launcher=joblib hydra.launcher.n_job=2", "Did you mean hydra.launcher.n_jobs?"),
        ("hydra/launcher=slurm hydra.launcher.nodes=2", "hydra.launcher.nodes=2 is not valid"),
        ("hydra/launcher=local,slurm", "give it one value"),
        ("hydra/luancher=local", "Did you mean hydra/launcher?"),
        ("hydra.mode=RUN seed=0,1", "this sweep has 2"),
        ("hydra/sweeper=optuna experiment=why", "need lmact's own sweeper"),
        ("hydra/sweeper=optuna shot=0,1", "Did you mean shots?"),
        ("hydra/sweeper=optuna budget_usd=1,2", "give it one value"),
        ("+hydra.callbacks.mine._target_=no.Such", "no.Such"),
        ("-cn absent", "absent"),
        ("-p model", "go with --cfg"),
    ],
)
def test_bad_input_gets_one_message_and_nothing_runs(run, tmp_path, words, message):
    status, out, err = run(words)
    assert (status, out) == (2, "") and message in err
    assert err.startswith("Error: ") and err.count("\n") == 1
    assert not any(tmp_path.iterdir())


def test_names_work_in_any_case_and_the_sweep_flag_anywhere_or_nowhere(run, tmp_path):
    assert run("task=Tic-Tac-Toe -m modality=RGB model=Random +episodes=1 prompt=CoT")[0] == 0
    summary = only_summary(tmp_path)
    assert [summary[key] for key in ("task", "modality", "prompt")] == [
        "tic_tac_toe",
        "image",
        "cot",
    ]
    status, out, _ = run("shots=0,1 episodes=1")
    assert status == 0 and out.count("95% interval ") == 1


@pytest.mark.parametrize("tag", ["007", "first try, cold", "é/../[red]${x}", "a=b\x1b[2J"])
def test_a_tag_is_any_text_and_stays_text(run, tmp_path, tag):
    status, out, _ = run([f"tag={tag}", "episodes=1", "-m"])
    assert status == 0 and only_summary(tmp_path)["variant"] == {"tag": tag}
    assert tag.replace("\x1b", "\\x1b") in out


def test_a_terminal_that_lacks_a_character_still_shows_the_result(tmp_path):
    with redirect_stdout(io.TextIOWrapper(shown := io.BytesIO(), "ascii")):
        assert main([*quiet(tmp_path), "tag=naïve", "episodes=1"]) == 0
        assert b"na\\xefve" in shown.getvalue()


@pytest.mark.slow
@given(st.lists(st.text("ab=,.'\"[]{}()$~+@ -1", max_size=12), max_size=3))
def test_any_command_line_is_read_or_plainly_refused(words):
    try:
        for key, text in parse_arguments(words).overrides.items():
            assert all(each is None or not is_sweep(each) for each in sweep_values(key, text))
    except lmact.LmactError as error:
        assert "\n" not in str(error)


@pytest.mark.slow
def test_impossible_settings_are_skipped_and_the_rest_goes_on(run, tmp_path):
    runs = sweep(tmp_path, "task=grid_world,crossword modality=ascii,fen shots=1,5000 episodes=1")
    assert [each["status"] for each in runs] == ["complete", "skipped", "skipped", "skipped"] * 2
    assert "more than the 1000" in runs[1]["reason"] and "no modality 'fen'" in runs[2]["reason"]
    assert run("modality=ascii,fen episodes=1")[0] == 0
    status, _, err = run("task=crossword prompt=legal")
    assert status == 1 and "never lists its legal actions" in err
    status, _, err = run("model=gpt model.vision=false modality=image")
    assert status == 1 and "does not take images" in err


@pytest.mark.slow
def test_a_key_applies_to_the_swept_models_that_have_it(tmp_path):
    with Provider("a1") as provider:
        overrides = f"model=random,gpt-4o model.temperature=0.25,0.5 model.api_base={provider.url}"
        runs = sweep(tmp_path, overrides, "episodes=1 max_steps=1")
    assert [each["model"] for each in runs] == ["random", "gpt-4o", "gpt-4o"]
    assert [seen.body["temperature"] for seen in provider.seen] == [0.25, 0.5]
    assert runs[2]["variant"] == {"model.temperature": 0.5, "max_steps": 1}


@pytest.mark.slow
def test_no_key_reaches_the_terminal_the_results_or_wandb(tmp_path):
    key = "sk-proj-0123456789abcdef"
    leak = Answer(status=401, text=f"Incorrect API key provided: {key}")
    with Provider(lambda seen: leak if seen.number else "a1") as provider:
        words = [
            "model=gpt",
            f"model.api_base={provider.url}",
            "episodes=2",
            "max_steps=1",
            "concurrency=1",
        ]
        result = command(*words, "wandb.mode=offline", cwd=tmp_path, env={"OPENAI_API_KEY": key})
    assert result.returncode == 1 and provider.count == 2
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert any(path.suffix == ".wandb" for path in files)
    everything = (
        b"".join(map(type(tmp_path).read_bytes, files)) + (result.stdout + result.stderr).encode()
    )
    assert key.encode() not in everything
    assert [path.name for path in tmp_path.iterdir()] == ["multirun_outputs"]


@pytest.mark.parametrize("word", ["api_key=sk-0123456789", "api_base=me:0123456789@127.0.0.1:9"])
def test_a_key_on_the_command_line_is_refused_without_being_repeated(run, word):
    status, _, err = run(f"model=gpt model.{word}")
    assert status == 2 and "api_key_env" in err and "0123456789" not in err


@pytest.mark.parametrize("answer", ["n", "y"])
def test_a_terminal_is_asked_once_above_25_dollars(run, monkeypatch, answer):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    with Provider("a1") as provider, os.fdopen(terminal) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        dear = "model=gpt-4o model.prices.output=20000 seed=0,1 episodes=1 max_steps=1"
        status, _, err = run(f"{dear} model.api_base={provider.url}")
    os.close(keyboard)
    assert err.count("Go on?") == 1 and "Up to 2 requests" in err
    assert (status, provider.count) == ((0, 2) if answer == "y" else (2, 0))


@pytest.mark.slow
def test_help_config_plan_and_doctor(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["--help"]) == 0 and "claude-sonnet" in capsys.readouterr().out
    assert main(["task=chess", "shots=3", "--cfg", "job"]) == 0
    assert yaml.safe_load(capsys.readouterr().out)["shots"] == 3
    assert (
        main(["plan", "task=grid_world", "model=gpt", "shots=1", "episodes=2", "--show-prompt"])
        == 0
    )
    out = capsys.readouterr().out
    assert "Observation: {'player'" in out and "Up to 50 requests" in out
    assert main(["doctor"]) == 0
    lines = {line.split()[1]: line for line in capsys.readouterr().out.splitlines()}
    assert lines["task=chess"].startswith("ok") and "OPENAI_API_KEY" in lines["model=gpt"]
    assert not any(tmp_path.iterdir())
