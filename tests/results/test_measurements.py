from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lmact.config.making import make_task
from lmact.results.intervals import interval95
from lmact.results.journal import Header, Journal, Move
from lmact.results.labels import variants
from lmact.results.metrics import measure_episode
from lmact.results.scales import score_range_of
from lmact.results.summary import Tally, summarize
from tests.support.running import evaluate, sweep

DESCRIPTION = {
    "identity": {"model": {}},
    "shots": 0,
    "episodes": 3,
    "replay": False,
    "baselines": {"random": 1.0, "expert": 5.0},
    "score_range": None,
    "success_score": 2.0,
}


def played(number, actions):
    """Each step earns 1, and a capital letter stands for a fallback."""
    journal = Journal(Header(episode=number, seed=0, start="", demonstrations=[], observation=""))
    for step, action in enumerate(actions):
        illegal = "malformed" if action.isupper() else None
        fields = {"proposed": action, "action": action.lower(), "next_observation": ""}
        journal.add(
            Move(step=step, illegal=illegal, reward=1, done=step == len(actions) - 1, **fields)
        )
    return measure_episode(journal)


def test_rates_are_averaged_over_episodes_and_the_histogram_over_actions():
    tally = Tally({n: played(n, actions) for n, actions in enumerate(["aAab", "B", "abab"])})
    summary = summarize(DESCRIPTION, tally)
    assert (summary["scores"], summary["score_mean"], summary["score_sem"]) == ([4, 1, 4], 3, 1)
    assert (summary["score_normalized"], summary["success_rate"]) == (0.5, pytest.approx(2 / 3))
    assert summary["illegal_action_rate"] == pytest.approx((1 / 4 + 1 + 0) / 3)
    # An episode of one step has no step after its first.
    assert summary["repeat_action_fraction"] == pytest.approx((2 / 3 + 0) / 2)
    assert summary["run_length_histogram"] == pytest.approx({"1": 6 / 9, "3": 3 / 9})


@given(st.integers(0, 60), st.integers(0, 60))
def test_wins_and_losses_get_the_exact_interval(wins, losses):
    losses += wins + losses == 0
    expected = tuple(stats.binomtest(wins, wins + losses).proportion_ci(method="exact"))
    assert interval95([1] * wins + [0] * losses, (0, 1)) == pytest.approx(expected, abs=1e-9)
    scaled = interval95([1] * wins + [-1] * losses, (-1, 1))
    assert scaled == pytest.approx([2 * bound - 1 for bound in expected], abs=1e-9)


@pytest.mark.parametrize("count", [2, 3, 8, 9, 10, 30, 100])
def test_graded_scores_get_at_least_students_interval(count):
    scores = [2.0 + index**1.5 for index in range(count)]
    expected = stats.t.interval(0.95, count - 1, fmean(scores), stats.sem(scores))
    low, high = interval95(scores)
    assert low <= expected[0] + 1e-9 and expected[1] - 1e-9 <= high
    assert high - low < 1.25 * (expected[1] - expected[0])


@pytest.mark.parametrize("episodes", [10, 20, 50])
@pytest.mark.parametrize("chance", [0.02, 0.05, 0.15])
def test_the_interval_covers_a_rare_large_reward(episodes, chance):
    rng = np.random.default_rng(0)
    runs = (rng.random((300, episodes)) < chance) * rng.integers(1, 16, (300, episodes))
    for scale in ({"score_range": (0, 20)}, {"landmarks": (0.2, 14.4)}):
        found = [interval95(scores, **scale) for scores in runs.tolist()]
        assert fmean(low <= 8 * chance <= high for low, high in found) >= 0.94
        assert min(low for low, _ in found) >= 0


def test_an_interval_stays_within_the_scale_of_a_hidden_rule_task(tmp_path):
    run = evaluate(tmp_path, "task=cue model=ideal shots=3 episodes=20 diagnose=false")
    assert run["score_ci95"][0] < run["score_mean"] < run["score_ci95"][1] <= 1


@pytest.mark.parametrize("name", ["bandit", "dark_room"])
@pytest.mark.parametrize("settings", [{}, {"steps": 7}])
def test_the_scale_of_a_stored_run_is_its_tasks(name, settings):
    task = make_task(name, **settings)
    stored = {"task": name, "identity": {"task": task.identity()}, "score_range": None}
    assert score_range_of(stored) == [0, task.max_steps]


@given(st.sampled_from([-1, 0, 1, 20.5]), st.integers(1, 200), st.sampled_from([None, (-1, 1)]))
def test_the_interval_never_collapses(score, count, score_range):
    low, high = interval95([score] * count, score_range, landmarks=(0.4, 37))
    assert low <= score <= high and high - low > 1e-3


def test_a_changed_step_limit_has_no_normalised_score(tmp_path):
    full = evaluate(tmp_path, "task=grid_world model=expert episodes=3")
    assert full["score_normalized"] == 1 and 0.089 < full["baselines"]["random"] < 0.159
    short = evaluate(tmp_path, "task=grid_world model=expert episodes=3 max_steps=3")
    assert short["score_normalized"] is None and short["baselines"] is None


def test_labels_tell_apart_runs_that_differ_only_in_wording(tmp_path):
    runs = sweep(tmp_path, "episodes=1 shots=0,1 prompt.wording.answer_plain=A,B")
    labels = variants(runs)
    assert labels[:2] == labels[2:] and labels[0] != labels[1]
    assert [run["series"] for run in runs[:2]] == [run["series"] for run in runs[2:]]
