"""Whole fine-tuned runs of a tiny random model, and the export of their examples."""

import base64
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

import lmact
from lmact.cli.main import main
from lmact.core import Reply, Usage
from lmact.jobs import run_job
from lmact.launch.preparing import prepared
from lmact.results.observer import Observer
from lmact.run.stopping import Stop
from lmact.tracking.contents import results, sweep_rows
from tests.support.jobs import specs
from tests.support.local_models import local, save_text_model
from tests.support.running import ROOT, evaluate, journals, quiet, records, sweep

adapters = pytest.importorskip("lmact.training.adapters", reason="needs the hf extra")

pytestmark = pytest.mark.slow
SMALL = "task=grid_world task.size=5 shots=3 episodes=2 max_steps=2 diagnose=false"
KILLED_IN_THE_THIRD_STEP = """
import os, signal, sys, lmact
from lmact.training import adapters
adapters._SECONDS_BETWEEN_CHECKPOINTS = 0
step = adapters.Trainer.step
def step_and_die(trainer, check):
    step(trainer, check)
    if len(trainer.losses) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
adapters.Trainer.step = step_and_die
lmact.evaluate(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def model_id(tmp_path_factory):
    return save_text_model(tmp_path_factory.mktemp("model"), max_position_embeddings=2048)


@pytest.fixture(scope="module")
def tuned(model_id):
    model = f"model=hf model.id={model_id} model.max_tokens=8 model.transcript=true"
    return f"{SMALL} {model} method=finetune method.epochs=4 method.history=0"


@pytest.fixture(scope="module")
def reference(tmp_path_factory, tuned):
    return evaluate(tmp_path_factory.mktemp("reference"), tuned)


@pytest.fixture
def copied(tmp_path, reference):
    """An output folder that holds the reference run and its adapter."""
    return shutil.copytree(Path(reference["folder"]).parents[2], tmp_path / "copied")


def run_with(output_dir, overrides, stop, *observers):
    with prepared(specs(*quiet(output_dir), overrides)) as checked:
        return run_job(checked.jobs[0], stop, observers)


def assert_same_result(summary, reference):
    assert summary["status"] == "complete"
    assert summary["training"]["weights"] == reference["training"]["weights"]
    assert journals(summary) == journals(reference)


def test_it_learns_to_answer_as_the_demonstrations_do(tmp_path, tuned, reference):
    trained = evaluate(tmp_path, tuned, "shots=1 method.learning_rate=0.02 method.epochs=40")
    assert (reference["illegal_action_rate"], trained["illegal_action_rate"]) == (1, 0)
    assert trained["training"]["loss"] < 0.1 * reference["training"]["loss"]


def test_a_run_without_history_keeps_the_identity_that_it_was_released_with(reference):
    assert reference["identity"]["method"] == {"preset": "finetune", "epochs": 4}


@pytest.mark.parametrize("layout", ["model.transcript=true", "prompt.layout=chat", ""])
def test_training_shows_what_play_shows(tmp_path, model_id, steps, monkeypatch, layout):
    """The expert's own moves are played from the demonstration's start."""
    model = f"model=hf model.id={model_id} model.max_tokens=8 {layout} prompt.rewards=true"
    words = f"{SMALL} {model} method=finetune method.epochs=1 shots=1 episodes=1 max_steps=10"
    words += " modality=coords"
    with prepared(specs(*quiet(tmp_path), words)) as checked:
        job = checked.jobs[0]
        demonstration = job.spec.demonstrations(0)[0].steps
        moves, start = [step.action for step in demonstration], demonstration[0].observation
        env = type(job.spec.task.make_env(job.spec.modality, 25))
        reset, shown = env.reset, []

        async def answer(client, request):
            shown.append(client._chat.encode(request.prompt).tokens)
            return Reply(text=moves[len(shown) - 1], finish="stop", usage=Usage(), cost_usd=0.0)

        monkeypatch.setattr(env, "reset", lambda self, **_: reset(self, options={"start": start}))
        monkeypatch.setattr("lmact.models.local.client.LocalClient.complete", answer)
        summary = run_job(job, Stop())
    assert summary["score_mean"] == 1, summary["reason"]
    assert len(shown) > 1 and [each.prompt for batch in steps for each in batch] == shown


def test_a_kill_during_training_resumes_to_the_same_result(tmp_path, tuned, reference, steps):
    words = [sys.executable, "-c", KILLED_IN_THE_THIRD_STEP, *quiet(tmp_path), *tuned.split()]
    killed = subprocess.run(words, env={**os.environ, "PYTHONPATH": str(ROOT)}, check=False)
    assert killed.returncode == -signal.SIGKILL
    assert_same_result(evaluate(tmp_path, tuned), reference)
    assert len(steps) == reference["training"]["steps"] - 2
    assert not list(tmp_path.glob("adapters/*/checkpoint.pt"))


def test_a_stop_keeps_every_step_of_training(tmp_path, tuned, reference, steps):
    class TimeOut(Observer):
        def training(self, done, total, loss):
            stop.request("it ran out of time")

    stopped = run_with(tmp_path, tuned, stop := Stop(), TimeOut())
    assert (stopped["status"], stopped["reason"]) == ("incomplete", "it ran out of time")
    assert (len(steps), stopped["calls"]) == (1, 0)
    assert_same_result(evaluate(tmp_path, tuned), reference)
    assert len(steps) == reference["training"]["steps"]


def test_only_other_data_or_settings_are_trained_again(copied, tuned, reference, steps):
    same = evaluate(copied, tuned, "model.decoding=legal")
    assert same["training"] == reference["training"] and not steps
    others = [evaluate(copied, tuned, o) for o in ("method.rank=2", "demos.permute_actions=true")]
    assert len({run["training"]["weights"] for run in (reference, *others)}) == 3


def test_a_job_waits_for_another_that_trains_its_adapter(copied, tuned, reference, steps, caplog):
    (folder,) = copied.glob("adapters/*")
    record = (folder / "training.json").rename(copied / "unfinished")
    other_job = FileLock(folder / ".lock")
    other_job.acquire()

    class FinishesMeanwhile(Stop):
        def check(self):
            if other_job.is_locked and "waits for it" in caplog.text:
                record.rename(folder / "training.json")
                other_job.release()

    with caplog.at_level("INFO", "lmact"):
        assert run_with(copied, f"{tuned} tag=second", FinishesMeanwhile())["status"] == "complete"
    assert not steps


def test_a_run_never_continues_on_another_adapter(copied, tuned, reference, monkeypatch, caplog):
    (weights,) = copied.glob("adapters/*/adapter_model.safetensors")
    weights.write_bytes(b"cut short")
    with monkeypatch.context() as other_hardware:
        other_hardware.setattr("lmact.training.lora._DECAY", 0.9)
        refused = evaluate(copied, tuned, "episodes=3")
    assert "is damaged, and is trained again" in caplog.text
    assert "was played with another adapter" in refused["reason"]
    assert refused["training"] == reference["training"]
    assert journals(refused) == journals(reference)
    shutil.rmtree(copied / "adapters")
    assert evaluate(copied, tuned, "episodes=3")["status"] == "complete"


def test_zero_shots_is_the_untrained_model_even_after_training(copied, tuned):
    untrained = tuned.replace("finetune method.epochs=4", "in_context")
    before = records(evaluate(copied, untrained, "shots=0"), "call")
    adapted = records(evaluate(copied, tuned, "tag=between"), "call")
    assert records(evaluate(copied, tuned, "shots=0"), "call") == before
    assert adapted[0]["request"] == before[0]["request"]
    assert adapted[0]["reply"] != before[0]["reply"]


def test_training_is_planned_and_reported(tmp_path, copied, tuned, reference, steps, capsys):
    tokens = reference["training"]["tokens"]
    assert main(["plan", *tuned.split(), *quiet(tmp_path / "planned")]) == 0
    planned = re.findall(r"Training reads about ([\d,]+) tokens", capsys.readouterr().out)
    assert int(planned[0].replace(",", "")) == pytest.approx(tokens, rel=0.05)
    assert main([*tuned.split(), *quiet(copied)]) == 0
    assert f" {tokens:,}" in capsys.readouterr().out and not steps
    (loaded,) = lmact.load_results(copied)
    assert results(loaded)["training"] == reference["training"]
    assert sweep_rows([loaded])[0]["training.tokens"] == tokens


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ("model=gpt", "needs a local model"),
        ("modality=image", "learns from text"),
        ("prompt=cot", "no reasoning to train on"),
        ("replay=true shots=1", "one draw for the run"),
    ],
)
def test_what_cannot_be_trained_is_skipped(tmp_path, model_id, overrides, reason):
    model = f"model=hf model.id={model_id}" * ("model=" not in overrides)
    summary = evaluate(tmp_path, SMALL, model, "method=finetune", overrides)
    assert summary["status"] == "skipped" and reason in summary["reason"]


def test_a_model_that_must_think_first_is_skipped(tmp_path):
    template = "{% for turn in messages %}{{ turn.content }}<end>{% endfor %}<think>"
    model = f"model=hf model.id={save_text_model(tmp_path / 'model', template=template)}"
    assert (
        "begins each reply with thinking"
        in evaluate(tmp_path, SMALL, model, "method=finetune")["reason"]
    )


def test_the_methods_experiment_gives_every_method_the_same_draw(tmp_path, model_id):
    model = f"model=hf model.id={model_id} model.max_tokens=1 task.size=4 diagnose=false"
    runs = sweep(tmp_path, f"experiment=methods {model} shots=1 seed=1 episodes=2 max_steps=1")
    played = {run["method"] or run["model"] for run in runs if run["status"] == "complete"}
    assert played == {"in_context", "retrieval", "notes", "code", "finetune", "nearest"}
    draws = [journal[0]["demonstrations"] for run in runs for journal in journals(run)]
    assert draws[0] and draws == [draws[0]] * 12


def export(path, overrides):
    assert main(["export", "demos", *overrides.split(), "--out", str(path)]) == 0
    return [json.loads(line)["messages"] for line in path.read_text().splitlines()]


def test_the_export_holds_the_training_examples(tmp_path, model_id, steps):
    setting = (
        "task=tic_tac_toe shots=3 seed=3 prompt=legal demos.permute_actions=true "
        "method.history=1 method.examples=1 method.epochs=1"
    )
    exported = export(tmp_path / "demos.jsonl", setting)
    chat = f"model=hf model.id={model_id} model.max_tokens=2 episodes=1 max_steps=1 diagnose=false"
    assert evaluate(tmp_path, setting, chat, "method=finetune")["status"] == "complete"
    tokenizer = local(model_id)._chat()._tokenizer
    trained_on = [tokenizer.decode(each.prompt + each.answer) for batch in steps for each in batch]
    rendered = [tokenizer.apply_chat_template(each, tokenize=False).strip() for each in exported]
    assert sorted(trained_on) == sorted(rendered)
    for question, answer in exported:
        listed = question["content"].rpartition("Legal actions: ")[2].splitlines()[0]
        assert answer["content"] in listed.split(", ")


@pytest.mark.parametrize("more", ["shots=8", "shots=2", "shots=4 demos.repeat=true"])
def test_no_example_in_the_prompt_is_the_demonstration_to_answer(tmp_path, more):
    """In this draw, no two demonstrations pass through the same state."""
    setting = f"task=grid_world seed=1 method.history=0 {more} method.examples="
    alone = export(tmp_path / "alone.jsonl", f"{setting}0")
    exported = export(tmp_path / "shown.jsonl", f"{setting}2")
    assert len(exported) == len(alone) > 4
    for (question, answer), (plain, _) in zip(exported, alone, strict=True):
        observation = re.search(r"Observation: .*", plain["content"])[0]
        assert f"{observation} Action: {answer['content']}" not in question["content"]
        assert ("} Action: " in question["content"]) == ("repeat" not in more)


def test_the_export_holds_the_images(tmp_path):
    setting = "task=grid_world shots=1 modality="
    as_text = export(tmp_path / "text.jsonl", f"{setting}coords")
    as_images = export(tmp_path / "images.jsonl", f"{setting}image")
    assert [m[1]["content"][0]["text"] for m in as_images] == [m[1]["content"] for m in as_text]
    start = as_text[0][0]["content"].partition("Observation: ")[2].splitlines()[0]
    pixels, _ = lmact.make_env("grid_world", "image").reset(options={"start": start})
    (url,) = (
        part["image_url"]["url"] for part in as_images[0][0]["content"] if "image_url" in part
    )
    png = base64.b64decode(url.removeprefix("data:image/png;base64,"))
    assert png == lmact.Image.from_pixels(pixels).png


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("task=grid_world", "Name the task and the shots"),
        ("task=grid_world shots=0", "no demonstrations"),
        ("task=grid_world shots=1,2", "a file holds one"),
        ("task=grid_world shots=5000", "more than the 1000"),
        ("task=grid_world shots=1 prompt=cot", "no reasoning"),
        ("task=grid_world shots=1 model=random", "Leave out model="),
    ],
)
def test_a_bad_export_says_why_and_writes_nothing(tmp_path, capsys, overrides, message):
    assert main(["export", "demos", *overrides.split(), "--out", str(tmp_path / "f.jsonl")]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
