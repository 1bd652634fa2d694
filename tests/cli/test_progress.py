import re

import pytest

from lmact.cli.main import main
from lmact.terminal import progress, run_progress
from tests.support.provider import Answer, Provider
from tests.support.running import gpt, quiet


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(run_progress, "_SECONDS_BETWEEN_FORECASTS", 0)

    def run(overrides):
        main([*quiet(tmp_path), "diagnose=false", *overrides.split()])
        return capsys.readouterr()

    return run


def test_lines_tell_runs_apart_and_count_the_calls_of_unfinished_episodes(run):
    def reply(seen):
        return Answer(status=401) if seen.number == 7 else Answer(text="x", reasoning_tokens=999)

    with Provider(reply) as provider:
        models = f"{gpt(provider)} model.temperature=0,1 label='[red]Mine'"
        said = run(f"task=grid_world max_steps=2 episodes=2 concurrency=1 {models}")
    lines = re.findall(r"^grid_world \[red\]Mine (.*)shots=0: (\d)/2 (.*)", said.err, re.MULTILINE)
    last = {name: (done, note) for name, done, note in lines}
    assert len(last) == 2 and "model=[red]Mine" in said.out
    assert [done for done, _ in last.values()] == ["2", "1"]
    spent = [float(re.search(r"\$([\d.]+)", note)[1]) for _, note in last.values()]
    assert sum(spent) == pytest.approx(provider.billed_usd, abs=2e-4)
    # Halfway through, as much is left as was spent, although the plan assumed shorter replies.
    left = re.search(r"about \d+ s and \$([\d.]+) left", next(iter(last.values()))[1])
    assert float(left[1]) == pytest.approx(spent[0], rel=0.1)


def test_the_table_gives_the_score_by_trial_the_gain_and_the_findings(run):
    said = run("task=bandit model=ideal trials=2 episodes=12 prompt.past_trials=true,false").out
    row = re.search(r"^trials=2 +0 +12 +(\S+) (\S+) +(\S+) +\S+ to \S+ +\S+ +(\S+) ", said, re.M)
    first, second, score, gain = map(float, row.groups())
    assert first < second == score and gain > 0.5
    assert f"gains from remembering its trials: {gain:+.0%} of the gap" in said
