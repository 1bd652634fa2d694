"""What users' commands and stored configs rely on: presets, their `_target_` paths, keys and flags.

Folder names, stored files and the messages for bad input have tests of their own.
"""

import inspect
import json
from pkgutil import resolve_name

import pytest
import yaml

import lmact
from lmact.cli.main import main
from lmact.results.labels import flatten
from lmact.system import CONF
from tests.support.running import ROOT, quiet

RELEASED = json.loads((ROOT / "tests" / "data" / "released.json").read_text())
FLAGS = {
    "plan": "--show-prompt",
    "report": "DIR",
    "doctor": "",
    "demos": "--out --workers",
    "baselines": "",
    "wandb": "--again",
    "plan-errors": "",
}


def status_of(*words):
    try:
        return main(list(map(str, words)))
    except SystemExit as stopped:
        return stopped.code


@pytest.fixture
def configs(capsys):
    def configs(*words):
        assert status_of(*words, "--cfg", "job") == 0
        return [flatten(each) for each in yaml.safe_load_all(capsys.readouterr().out)]

    return configs


def test_presets_targets_and_keys_remain(configs):
    assert set(RELEASED["names"].split()) <= set(lmact.__all__)
    for group, names in RELEASED["presets"].items():
        assert set(names.split()) <= {"basic", *(path.stem for path in (CONF / group).iterdir())}
    for target, keys in RELEASED["targets"].items():
        assert set(keys.split()) <= set(inspect.signature(resolve_name(target)).parameters)
    assert set(RELEASED["keys"].split()) <= set(configs()[0])


def test_commands_flags_and_exit_statuses(capsys, tmp_path):
    for command, flags in FLAGS.items():
        assert status_of(command, "--help") == 0
        assert set(flags.split()) <= set(capsys.readouterr().out.split())
    for words in ([], ["help"], ["-h"], ["task=chess", "--help"]):
        assert status_of(*words) == 0
        assert set(FLAGS) <= set(capsys.readouterr().out.split())
    assert status_of("--version") == 0
    assert capsys.readouterr().out == f"lmact {lmact.__version__}\n"
    small = [*quiet(tmp_path), "episodes=1"]
    assert status_of("-y", "--multirun", *small, "--yes", "hydra.mode=MULTIRUN") == 0
    assert status_of("--cfg", *small) == status_of("-c", "job", "--resolve", *small) == 0
    assert status_of("plan", *small, "-y", "-m") == 0
    assert status_of(*small, "shots=5000") == 1
    assert status_of("report", "--no-such-flag") == status_of("plan", "shots=x") == 2


@pytest.mark.parametrize(
    ("words", "key", "values"),
    [
        (["+experiment=Output-Length", "model=gpt"], "shots", [1] * 5),
        (["++seed=range(1,3)"], "seed", [1, 2]),
        (["seed=1", "seed=choice(2,3)"], "seed", [2, 3]),
        (["model=glob(claude*)"], "model.name", ["claude-opus", "claude-sonnet"]),
        (["model=lookalike", "model.player=GPT_4o"], "model.player.name", ["gpt-4o"]),
        (["model=lookalike", "model@model.coach=gpt"], "model.coach.name", ["gpt"]),
        (["model=gpt-4o", "model.limits={images:5}"], "model.limits.request_bytes", [None]),
        (["model=gpt-4o", "~model.max_tokens", "~tag"], "model.max_tokens", [None]),
        (["model=api", "model.id=http://h/é(1)"], "model.id", ["http://h/é(1)"]),
        (["task=grid_world", "modality=all"], "modality", ["coords", "ascii", "image"]),
        (["replay=true"], "shots", [1]),
        (["tag=a,1.10"], "tag", ["a,1.10"]),
        (["tag=a,1.10", "-m"], "tag", ["a", "1.10"]),
        (["output_dir=a,b [c]", "-m"], "output_dir", ["a,b [c]"]),
        (["seed=${episodes}", "experiment=null"], "seed", [100]),
    ],
)
def test_the_forgiving_syntax(configs, words, key, values):
    assert [each.get(key) for each in configs(*words)] == values
