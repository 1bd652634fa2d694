"""`lmact train` on a tiny random model, and the export of the same data."""

import json
import os
import shutil
import signal
import threading
from pathlib import Path

import pytest

import lmact
from lmact.cli.main import main
from lmact.config.arguments import parse_arguments
from lmact.config.training import read_settings
from lmact.errors import LmactError
from lmact.launch.preparing import make_job
from lmact.results.training import read_progress
from lmact.run.seen import Meeting
from tests.support.jobs import specs
from tests.support.local_models import local, save_text_model
from tests.support.running import evaluate, sweep
from tests.support.slurm import CannotStart, one_node_cluster, wait_for
from tests.support.wandb_files import read_offline_runs

adapters = pytest.importorskip("lmact.training.adapters", reason="needs the hf extra")
training = pytest.importorskip("lmact.hydra_app.training")

REWARD = "task=cue trials=2 teacher=ideal episodes=6 train.rank=4"


@pytest.fixture(scope="module")
def model_id(tmp_path_factory):
    return save_text_model(tmp_path_factory.mktemp("model"), max_position_embeddings=4096)


@pytest.fixture(scope="module")
def model(model_id):
    return f"model=hf model.id={model_id} model.transcript=true model.decoding=legal"


def train(out, *overrides, **settings):
    words = " ".join(["wandb.mode=disabled", *overrides]).split()
    return training.train(words, out=out, **settings)


@pytest.fixture(scope="module")
def adapter(tmp_path_factory, model):
    out = tmp_path_factory.mktemp("adapters") / "cue"
    return out, train(out, model, REWARD)


def export(path, overrides):
    assert main(["export", "demos", *overrides.split(), "--out", str(path)]) == 0
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_it_learns_what_its_teacher_does(tmp_path, model):
    teacher = lmact.Policy.from_function(lambda turn, briefing: "right", name="right")
    settings = {"tokens": 6000, "batch_tokens": 1, "learning_rate": 0.1, "rank": 8}
    made = train(tmp_path / "a", model, task="cue", teacher=teacher, train=settings)
    assert 6000 <= made["tokens"] < 6200
    played = [
        evaluate(tmp_path, model, f"task=cue episodes=3 model.adapter={each}")
        for each in ("null", tmp_path / "a")
    ]
    before, after = ({s.action for each in run.episodes for s in each.steps} for run in played)
    assert before != {"right"} == after


def test_an_episode_is_one_sequence_with_the_ideal_learners_chances(tmp_path, model, steps):
    made = train(tmp_path, model, REWARD)
    assert made["steps"] == len(steps) == 6 and {len(batch) for batch in steps} == {8}
    assert made["tokens"] == sum(batch[-1].length for batch in steps)
    assert all(list(batch[0].chances[1].values()) == [0.25] * 4 for batch in steps)


@pytest.mark.parametrize(
    ("more", "count"), [("", 8), ("teacher=random", 0), ("demos.shuffle_actions=true", 0)]
)
def test_demonstrations_are_learned_only_if_they_are_the_teachers(
    tmp_path, model, model_id, steps, more, count
):
    train(tmp_path, model, "task=cue shots=2 episodes=1", more)
    first = steps[0][0]
    words = local(model_id)._chat().decode([first.prompt[at] for at in first.shown]).split()
    assert len(words) == count and {*words} <= {"left", "right", "up", "down"}


@pytest.mark.parametrize("transcript", [True, False])
def test_the_export_holds_what_is_trained_on(tmp_path, model_id, steps, transcript):
    model = f"model=hf model.id={model_id} model.max_tokens=8 model.transcript={transcript}"
    setting = "task=cue shots=1 trials=2 episodes=2"
    rows = export(tmp_path / "rows.jsonl", f"{setting} {model * transcript}")
    train(tmp_path / "adapter", model, setting)
    tokenizer = local(model_id)._chat()._tokenizer
    trained_on = [tokenizer.decode(each.prompt + each.answer) for batch in steps for each in batch]
    if transcript:
        texts = [row["prompt"] + row["completion"] for row in rows]
    else:
        texts = [tokenizer.apply_chat_template(r["messages"], tokenize=False).strip() for r in rows]
    assert len(texts) == 16 and sorted(trained_on) == sorted(texts)


def test_a_stop_resumes_to_the_same_adapter(tmp_path, model, adapter, steps, monkeypatch):
    step = adapters.Trainer.step

    def interrupted(trainer, check):
        step(trainer, check)
        if len(steps) == 2:
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(adapters.Trainer, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(out := tmp_path / "stopped", model, REWARD)
    with pytest.raises(LmactError, match="has not finished"):
        evaluate(tmp_path, model, f"task=cue model.adapter={out}")
    assert train(out, model, REWARD)["weights"] == adapter[1]["weights"]
    assert train(out, model, REWARD)["steps"] == len(steps)
    assert train(tmp_path / "other", model, REWARD, "seed=1")["weights"] != adapter[1]["weights"]


def test_nothing_is_overwritten_and_damage_is_mended(tmp_path, model, adapter):
    out = shutil.copytree(adapter[0], tmp_path / "copy")
    with pytest.raises(LmactError, match="other settings"):
        train(out, model, REWARD, "seed=1")
    with pytest.raises(LmactError, match="holds other files"):
        train(tmp_path, model, REWARD)
    (out / "adapter_model.safetensors").write_bytes(b"cut")
    with pytest.raises(LmactError, match="is damaged"):
        evaluate(tmp_path, model, f"task=cue model.adapter={out}")
    assert train(out, model, REWARD)["weights"] == adapter[1]["weights"]


def test_another_base_model_is_refused_even_in_the_same_folder(tmp_path):
    model = f"model=hf model.id={save_text_model(tmp_path / 'base')} model.transcript=true"
    train(tmp_path / "adapter", model, "task=cue episodes=1")
    save_text_model(tmp_path / "base", seed=1)
    with pytest.raises(LmactError, match="was trained on"):
        evaluate(tmp_path, model, f"task=cue model.adapter={tmp_path / 'adapter'}")


def test_a_run_says_what_training_has_seen(tmp_path, model, adapter):
    def seen(overrides, folder=adapter[0]):
        run = evaluate(tmp_path, model, f"model.adapter={folder} episodes=2 max_steps=1", overrides)
        return tuple(run["training"]["seen"][key] for key in ("task", "rules", "starts"))

    assert seen("task=cue split=unseen") == (True, False, False)
    assert seen("task=cue split=train") == (True, True, True)
    assert seen("task=cue task.rule=attribute") == (False, False, False)
    assert seen("task=grid_world") == (False, None, False)
    train(leaky := tmp_path / "leaky", model, "task=grid_world split=test episodes=1")
    assert seen("task=grid_world", leaky) == (True, None, True)


@pytest.mark.parametrize(
    "task", ["cue", "cue task.rule=attribute", "cue task.rule=tree", "grid_world", "tic_tac_toe"]
)
def test_nothing_of_an_evaluation_is_taught_under_the_defaults(task):
    (setting,) = read_settings(parse_arguments(f"task={task} model=gpt shots=4 trials=3"))
    taught = Meeting(make_job(setting.spec).spec)
    tested = Meeting(make_job(specs(f"task={task} split=unseen trials=3")[0]).spec)
    for episode in range(200):
        taught.add(episode)
        taught.add_demonstrations(episode)
        tested.add(episode)
    assert taught.starts and not taught.starts & tested.starts
    assert bool(taught.rules) == task.startswith("cue") and not taught.rules & tested.rules


def test_several_tasks_share_the_tokens(tmp_path, model):
    made = train(tmp_path, model, "task=cue,grid_world method.history=0 train.tokens=3000")
    cue, grid = made["taught"]
    assert (cue["task"]["name"], grid["task"]["name"]) == ("cue", "grid_world")
    assert cue["episodes"] > grid["episodes"] > 1 and cue["split"] == "train"


def test_a_stored_run_teaches_what_its_policy_would(tmp_path, model):
    setting = "task=cue trials=2 shots=1 seed=3"
    run = evaluate(tmp_path, setting, "model=nearest split=train episodes=3")
    live = train(tmp_path / "live", model, setting, "teacher=nearest episodes=3")
    assert train(tmp_path / "stored", model, teacher=run)["weights"] == live["weights"]
    assert len(export(tmp_path / "rows.jsonl", f"teacher={run['folder']}")) == 24
    with pytest.raises(LmactError, match="with another trials"):
        train(tmp_path / "no", model, f"teacher={run['folder']} trials=3")
    tested = evaluate(tmp_path, setting, "model=nearest episodes=3")
    with pytest.raises(LmactError, match="play the teacher with split=train"):
        train(tmp_path / "no", model, f"teacher={tested['folder']}")
    journal = Path(run["folder"]) / "episodes" / "00001.jsonl"
    journal.write_text(journal.read_text().replace(run.episodes[1].steps[1].observation, "other"))
    with pytest.raises(LmactError, match="no longer plays as it was recorded"):
        train(tmp_path / "no", model, teacher=run)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=gpt", "needs a local model"),
        ("teacher=gpt", "give that run's folder as the teacher"),
        ("teacher=idael", "Did you mean ideal"),
        ("teacher=no/such/run", "There is no folder"),
        ("teacher=ideal,expert", "takes one value"),
        ("task=grid_world teacher=ideal", "no ideal learner"),
        ("train.token=5", "Did you mean train.tokens"),
        ("train.tokens=0", "train.tokens=0 is not valid"),
        ("seed=0,1", "one model and one seed"),
        ("method=finetune", "Leave out method"),
        ("shots=64", "exceed the 4,096-token context"),
        ("hydra.sweep.dir=x", "has no effect on training"),
    ],
)
def test_bad_input_says_why_and_writes_nothing(tmp_path, model, capsys, overrides, message):
    words = f"task=cue {model * ('model=' not in overrides)} {overrides}".split()
    assert main(["train", *words, "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_loss_goes_to_wandb(tmp_path, model):
    made = train(tmp_path, model, REWARD, "wandb.mode=offline")
    (run,) = read_offline_runs(tmp_path)
    assert [row["loss"] for row in run.history] == read_progress(tmp_path)["losses"]
    assert (run.job_type, run.exit_code, len(run.history)) == ("train", 0, 6)
    assert run.summary["training"]["weights"] == made["weights"]


@pytest.mark.slow
def test_the_experiment_has_the_controls_and_another_task(tmp_path, model, adapter):
    given = f"model.adapter={adapter[0]} trials=2 episodes=2 max_steps=2 diagnose=false"
    runs = sweep(tmp_path, "experiment=learn_to_learn", model, given)
    assert {run["status"] for run in runs} == {"complete"} and len(runs) == 10
    tasks_seen = [run["training"]["seen"]["task"] for run in runs if "training" in run]
    assert tasks_seen == [True] * 5 + [False]


@pytest.mark.slow
def test_slurm_trains_the_same_adapter_through_a_requeue(tmp_path, model, monkeypatch):
    long = f"{REWARD} episodes=300"

    def run_out_of_time(cluster):
        wait_for(lambda: "training: " in logs(), 400)
        (job,) = cluster.jobs()
        cluster.run("scancel", "--signal=USR2", job)
        cluster.start_now(job)

    def logs():
        return "".join(path.read_text() for path in tmp_path.glob("sent/**/logs/*.out"))

    try:
        with one_node_cluster() as cluster:
            monkeypatch.setenv("SLURM_CONF", str(cluster.conf))
            threading.Thread(target=run_out_of_time, args=(cluster,), daemon=True).start()
            sent = train(tmp_path / "sent", model, long, "hydra/launcher=slurm")
    except CannotStart as error:
        (pytest.fail if os.environ.get("LMACT_TEST_ALL") else pytest.skip)(str(error))
    assert "Training continues after step" in logs()
    assert sent["loss"] == pytest.approx(train(tmp_path / "here", model, long)["loss"], rel=0.02)
