"""An installed lmact works from any folder, with nothing from the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

import lmact
from tests.support.running import ROOT

pytestmark = pytest.mark.slow

GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]


def run(*words, **options):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(folder, source):
    """Into a folder that comes first on the path; the dependencies are this environment's."""
    site, elsewhere = folder / "site", folder / "elsewhere"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    run(*pip, "--target", site, source)
    elsewhere.mkdir()
    options = {"cwd": elsewhere, "env": {**os.environ, "PYTHONPATH": str(site)}}
    conf = run(sys.executable, "-c", "import lmact.system; print(lmact.system.CONF)", **options)
    plugin = (
        "import sys, hydra_plugins.lmact_plugins as p; print(p.__file__, 'lmact' in sys.modules)"
    )
    path, imports_lmact = run(sys.executable, "-c", plugin, **options).split()
    assert path.startswith(str(site)) and imports_lmact == "False"
    assert conf.strip() == str((site / "lmact" / "conf").resolve())

    def installed_lmact(words):
        run(sys.executable, site / "bin" / "lmact", *words.split(), **options)
        return lmact.load_results(elsewhere / "multirun_outputs")

    return installed_lmact


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT)
    return install(folder, next(folder.glob("*.whl")))


def test_a_wheel_sweeps_all_six_tasks(from_wheel):
    tasks = "task=tic_tac_toe,grid_world,chess,crossword,cheetah,phoenix modality=all"
    runs = from_wheel(f"{tasks} model=expert episodes=1 max_steps=2 wandb.mode=disabled -m")
    assert [run["status"] for run in runs if run["model"] == "expert"] == ["complete"] * 12


def test_a_wheel_runs_a_minari_dataset(from_wheel, tmp_path):
    pytest.importorskip("minari")
    from tests.support.minari_data import record_cartpole

    dataset = record_cartpole(tmp_path)
    setting = f"task=gym task.id=CartPole-v1 demos.path={dataset} model=nearest shots=2 episodes=2"
    (summary,) = (run for run in from_wheel(f"{setting} wandb.mode=disabled") if run["shots"] == 2)
    assert summary["status"] == "complete" and summary["score_mean"] > 8


def test_an_install_from_git_sweeps(tmp_path):
    repository = tmp_path / "repository"
    for name in ("lmact", "conf", "hydra_plugins"):
        shutil.copytree(ROOT / name, repository / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    for words in (["init"], ["add", "."], ["commit", "-m", "All of it"]):
        run(*GIT, *words, cwd=repository)
    installed_lmact = install(tmp_path, f"git+file://{repository}")
    runs = installed_lmact(
        "task=grid_world model=nearest shots=0,4 episodes=2 wandb.mode=disabled -m"
    )
    assert [run["status"] for run in runs] == ["complete"] * 2
