"""Hydra's own options and its stock plug-ins, each run for real."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

import hydra
import pytest
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback

import lmact
from lmact.cli.main import main
from lmact.cluster.packing import loads
from tests.support import running
from tests.support.provider import Answer, Provider
from tests.support.slow_policy import playing, slow_run

SECRET = "hunter2-in-the-address"
NOTES = f"+hydra.callbacks.notes._target_={__name__}.Notes"
HYDRAS_FILES = "hydra.output_subdir=.hydra hydra/job_logging=default hydra.verbose=true"


@dataclass
class Notes(Callback):
    """Appends a line to a file at each event, in whichever process that is."""

    path: str
    webhook: str = ""

    def note(self, *words):
        with Path(self.path).open("a") as file:
            print(*words, file=file)

    def on_multirun_start(self, config, **_):
        self.note("start")

    def on_run_end(self, config, job_return, **_):
        self.note("run", job_return.return_value)

    def on_job_start(self, config, **_):
        self.mark = os.environ.get("MARK")

    def on_job_end(self, config, job_return, **_):
        self.note("job", config.seed, job_return.status.name, self.mark)

    def on_multirun_end(self, config, **_):
        self.note("end")


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        found = main(["wandb.mode=disabled", "output_dir=out", *" ".join(words).split()])
        out, err = capsys.readouterr()
        assert found == status, err
        return out + err

    return run


def files_with(secret, folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if secret.encode() in path.read_bytes()]


@pytest.mark.slow
def test_callbacks_hear_of_each_job_and_nothing_else_is_written(run, tmp_path):
    notes = f"{NOTES} +hydra.callbacks.notes.path=notes hydra.job.env_set.MARK=x episodes=4"
    run(notes, "hydra.sweeper.params.seed=1,2 +hydra.sweeper.params={shots:'0,5000'}")
    jobs = [f"job {seed} {status} x" for seed in (1, 2) for status in ("COMPLETED", "FAILED")]
    assert Path("notes").read_text().splitlines() == ["start", *jobs, "end"]
    run(notes, "seed=3 hydra/launcher=local")
    (summary,) = (each for each in lmact.load_results("out") if each["variant"] == {"seed": 3})
    assert Path("notes").read_text().splitlines()[6:] == [
        *("start", "job 3 COMPLETED x", f"run {summary['score_mean']}", "end")
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes", "out"]


def test_hydras_folders_and_resolvers_take_effect_when_asked_for(run, tmp_path):
    words = "hydra.sweep.dir=logs hydra.sweep.subdir=${hydra.job.override_dirname}"
    skip = "hydra.job.config.override_dirname.exclude_keys=[output_dir,wandb.mode,tag,episodes]"
    run(words, skip, "hydra.output_subdir=. hydra.job.chdir=true seed=1,2 episodes=1 tag=${now:%f}")
    assert yaml.safe_load(Path("logs/seed=2/config.yaml").read_text())["seed"] == 2
    first, second = (each["variant"]["tag"] for each in lmact.load_results("out"))
    assert first == second and first.isdecimal()
    assert Path.cwd() == tmp_path and not Path("out/.launches").exists()


@pytest.mark.slow
def test_joblib_keeps_one_budget_shares_rate_limits_and_writes_no_secret(
    run, tmp_path, monkeypatch
):
    monkeypatch.setenv("GATEWAY_TOKEN", SECRET)
    setting = "task=grid_world model=gpt-4o seed=0,1,2 episodes=4 model.max_tokens=500"
    with Provider(Answer(text="x", reasoning_tokens=499), record=False) as provider:
        said = run(
            setting,
            f"model.api_base={provider.url}/openai/deployments/{SECRET}",
            f"budget_usd=0.1 {HYDRAS_FILES}",
            f"{NOTES} hydra.callbacks.notes.path=notes",
            f"hydra.callbacks.notes.webhook=http://h/?token={SECRET}",
            "hydra/launcher=joblib hydra.launcher.n_jobs=2",
            "hydra.job.env_copy=[GATEWAY_TOKEN]",
            status=1,
        )
    runs = lmact.load_results("out")
    assert 0.08 < provider.billed_usd <= 0.1 and "budget_usd=0.1 is reached" in said
    assert sum(each["cost_usd"] for each in runs) == pytest.approx(provider.billed_usd)
    jobs = [loads(path.read_bytes())[0] for path in tmp_path.glob("out/.launches/*/jobs/*.pkl")]
    assert [(job.allowance.rate_share, bool(job.plan)) for job in jobs] == [(0.5, True)] * 3
    assert Path("notes").read_text().count("FAILED") == 3
    assert len(list(tmp_path.glob("out/.launches/*/*/.hydra/hydra.yaml"))) == 3
    assert SECRET not in said and not files_with(SECRET, tmp_path)


@pytest.mark.slow
def test_ctrl_c_stops_joblibs_jobs_gently_and_starts_no_more(tmp_path):
    words = ["model.number=0,1,2", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    process = running.start(*slow_run(tmp_path), *words, "wandb.mode=disabled", cwd=tmp_path)
    playing(tmp_path, 0), playing(tmp_path, 1)
    os.killpg(process.pid, signal.SIGINT)
    assert running.finish(process).returncode == 130
    assert [each["reason"] for each in lmact.load_results(tmp_path / "out")] == ["interrupted"] * 2


@pytest.mark.slow
def test_optuna_maximises_the_mean_score_within_one_budget(run, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "search.yaml").write_text(
        "defaults: [override /hydra/sweeper: optuna, override /hydra/sweeper/sampler: random]\n"
        "hydra: {sweeper: {sampler: {seed: 0}, params: {model.id: 'gpt-4o,gpt-4o-mini'}}}\n"
    )

    def reply(seen):
        return "up" if "mini" in seen.model else running.walk_to_target(seen)

    search = "-cd . experiment=search task=Grid-World model=gpt-4o episodes=2"
    with Provider(reply, record=False) as provider:
        search += f" model.api_base={provider.url}"
        said = run(search, "hydra.sweeper.n_trials=6")
        (file,) = tmp_path.glob("out/.launches/*/optimization_results.yaml")
        best = yaml.safe_load(file.read_text())
        assert (best["best_params"], best["best_value"]) == ({"model.id": "gpt-4o"}, 1)
        assert "Best value: 1.0" in said
        assert provider.count == sum(each["calls"] for each in lmact.load_results("out"))
        before = provider.billed_usd
        endless = "model.temperature=interval(0.0,1.0) hydra.sweeper.n_trials=500"
        said = run(
            search, endless, "~hydra.sweeper.params model.max_tokens=9 budget_usd=0.05", status=1
        )
        assert 0.03 < provider.billed_usd - before <= 0.05 and "is reached" in said
    assert 4 < len(lmact.load_results("out")) < 50


@pytest.mark.slow
def test_optuna_takes_text_as_typed_and_no_more_trials_than_asked(run):
    sweeper = "hydra/sweeper=optuna hydra.sweeper.n_trials=2"
    in_process = "hydra/launcher=joblib hydra.launcher.n_jobs=1"
    run(sweeper, in_process, "model.name=1.10 seed=range(0,1000000) episodes=1")
    assert [each["model"] for each in lmact.load_results("out")] == ["1.10"] * 2
    assert "Nothing was run" in run(sweeper, "shots=5000,6000", status=1)


@pytest.mark.slow
def test_hydra_shows_its_views_of_a_forgiving_command_line_without_secrets(run, tmp_path):
    words = f"task=Chess -m shots=0,1 model=GPT model.api_base=http://h/v1?token={SECRET}"
    job, everything = run(words, "-c job -p model"), run(words, "--cfg all --resolve")
    assert [each["api_base"] for each in yaml.safe_load_all(job)] == ["http://h/v1?token=***"] * 2
    assert yaml.safe_load(everything)["task"]["name"] == "chess"
    launcher = run(words, "hydra/launcher=slurm_gpu --cfg hydra -p hydra.launcher")
    assert yaml.safe_load(launcher)["gpus_per_node"] == 1
    info = run(words, "--info")
    assert "LmactSweeper" in info and "task/chess" in info and SECRET not in info + everything
    assert "--shell-completion" in run("--hydra-help")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("lmact task=ch", "task=cheetah task=chess"),
        ("lmact plan task=Chess shots=0,1 -y task.le", "task.level="),
        ("lmact -cd . task=nope model=gpt-4", "model=gpt-4o"),
    ],
)
def test_tab_completion(monkeypatch, capsys, line, offered):
    monkeypatch.setenv("COMP_LINE", line)
    assert main(["-sc", "query=bash"]) == 0 and capsys.readouterr().out.strip() == offered
    assert main(["-sc", "install=bash"]) == 0
    assert capsys.readouterr().out.strip().endswith("hydra_bash_completion lmact")


@pytest.mark.slow
def test_a_primary_config_of_the_users_own(run, tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "defaults: [config, override task: grid_world, _self_]\nepisodes: 2\ntask: {size: 10}\n"
    )
    (tmp_path / "bare.yaml").write_text("episodes: 2\n")
    run("-cd . -cn mine task.size=12")
    summary = running.only_summary("out")
    assert (summary["task"], summary["episodes"], summary["variant"]) == ("grid_world", 2, {})
    assert "defaults: [config, _self_]" in run("-cd . -cn bare", status=2)
    (tmp_path / "mine.yaml").rename(tmp_path / "config.yaml")
    assert "Rename it" in run("-cp .", status=2)


def test_evaluate_inside_a_callers_own_hydra_application(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["theirs", "+own=1", f"hydra.run.dir={tmp_path}/theirs"])
    monkeypatch.setattr("hydra.core.utils.configure_log", lambda *_: None)
    monkeypatch.setattr("hydra._internal.hydra.configure_log", lambda *_: None)
    seen = []

    @hydra.main(version_base="1.3")
    def theirs(config):
        status = running.evaluate(tmp_path / "out", "episodes=1 seed=${episodes}")["status"]
        seen.extend([status, HydraConfig.get().job.name, hydra.compose(overrides=["+own=2"]).own])

    theirs()
    assert seen == ["complete", "test_hydra", 2]
