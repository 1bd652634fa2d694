"""Python orders a set of strings differently in each process, and no result may depend on it."""

import pytest

import lmact
from tests.support.running import finish, journals, quiet, start

TASKS = "task=tic_tac_toe,grid_world,chess,crossword,cheetah,phoenix"


@pytest.mark.slow
def test_two_processes_store_the_same_runs(tmp_path):
    words = f"{TASKS} model=nearest shots=2 episodes=2 max_steps=6 -m"
    folders = {seed: tmp_path / seed for seed in ("0", "3")}
    processes = [
        start(*words.split(), *quiet(folder), cwd=tmp_path, env={"PYTHONHASHSEED": seed})
        for seed, folder in folders.items()
    ]
    assert [finish(process).returncode for process in processes] == [0, 0]
    first, second = (
        [(run["identity"], run["score_mean"], journals(run)) for run in lmact.load_results(folder)]
        for folder in folders.values()
    )
    assert len(first) == 6
    assert first == second
