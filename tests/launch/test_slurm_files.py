"""A lab's own launcher file, and a sweep too large for one array, on a real one-node SLURM."""

import os
import re

import pytest

from tests.support import running, slurm
from tests.support.provider import Provider

pytestmark = pytest.mark.slow

SECRET = "hunter2-in-the-address"
# Every key of hydra-submitit-launcher's submitit_slurm.
LAB = """\
submitit_folder: ${hydra.sweep.dir}/.submitit/%j
timeout_min: 30
cpus_per_task: 1
gpus_per_node: null
tasks_per_node: 1
mem_gb: null
nodes: 1
name: ${hydra.job.name}-lab
stderr_to_stdout: false
partition: main
qos: null
comment: ours
constraint: null
exclude: null
gres: null
cpus_per_gpu: null
gpus_per_task: null
mem_per_gpu: null
mem_per_cpu: 100M
account: null
signal_delay_s: 120
max_num_timeout: 0
additional_parameters: {nice: 0}
array_parallelism: 2
setup: [export LAB=1]
"""
STOCK = "hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher"


@pytest.fixture(scope="module", autouse=True)
def cluster_of_small_arrays():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(slurm, "_CONF", slurm._CONF + "MaxArraySize=2\n")
        try:
            with slurm.one_node_cluster() as cluster:
                patch.setenv("SLURM_CONF", str(cluster.conf))
                yield cluster
        except slurm.CannotStart as error:
            (pytest.fail if os.environ.get("LMACT_TEST_ALL") else pytest.skip)(str(error))


def launcher_file(folder, name, first_line):
    (folder / "hydra" / "launcher").mkdir(parents=True)
    (folder / "hydra" / "launcher" / f"{name}.yaml").write_text(f"{first_line}\n{LAB}")
    return f"--config-dir {folder} hydra/launcher={name}"


def test_a_labs_file_runs_the_stock_launcher_and_leaves_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("GATEWAY_TOKEN", SECRET)
    launcher = launcher_file(tmp_path, "submitit_slurm", f"_target_: {STOCK}")
    with Provider("a1") as provider:
        setting = f"model=gpt-4o,random model.api_base={provider.url}/openai/deployments/{SECRET}"
        runs = running.sweep(tmp_path / "out", launcher, setting, "episodes=1 max_steps=1")
    assert [run["status"] for run in runs] == ["complete"] * 2 and provider.count == 1
    (launch,) = (tmp_path / "out" / ".launches").iterdir()
    (script,) = {path.read_text() for path in launch.glob(".submitit/*/*_submission.sh")}
    assert "--job-name=lmact-lab" in script and "--mem-per-cpu=100M" in script
    assert len(list(launch.glob(".submitit/*/*_result.pkl"))) == 2
    files = (path for path in tmp_path.rglob("*") if path.is_file())
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]


def test_our_launcher_takes_the_same_keys_and_splits_a_sweep_into_arrays(tmp_path):
    launcher = launcher_file(tmp_path, "lab", "defaults: [slurm, _self_]")
    runs = running.sweep(tmp_path / "out", launcher, "seed=0,1,2 episodes=1")
    assert [run["status"] for run in runs] == ["complete"] * 3
    (launch,) = (tmp_path / "out" / ".launches").iterdir()
    first, second = sorted(launch.glob(".submitit/*/*_submission.sh"))
    assert re.findall(r"--(?:array|dependency)=(\S+)", first.read_text() + second.read_text()) == [
        *("0-1%2", f"afterany:{first.parent.name}")
    ]
