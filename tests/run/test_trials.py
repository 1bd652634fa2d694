"""Several attempts in one episode, by what reaches the provider."""

import multiprocessing
import re
from collections import defaultdict
from itertools import pairwise
from zlib import crc32

import pytest

from tests.support.jobs import sized_jobs
from tests.support.provider import Answer, Provider
from tests.support.running import evaluate, gpt, journals, records, sweep, wait_until

ACTIONS = ("left", "right", "up", "down")
STEP = re.compile(r"Observation: (\w+) Action: (\w+)\nReward: ([\d.]+)")


def read_rewards(seen):
    """A `cue` player that repeats what paid, and else tries what it has tried least."""
    if seen.text.startswith("Below is an agent's attempt"):
        return "".join(f"{found[0]}\n" for found in STEP.finditer(seen.text))
    cue, rewards = re.findall(r"Observation: (\w+)", seen.text)[-1], defaultdict(list)
    for word, action, reward in STEP.findall(seen.text):
        rewards[action] += [float(reward)] * (word == cue)
    return max(
        ACTIONS,
        key=lambda a: (sum(rewards[a]), -len(rewards[a]), crc32(f"{a}{seen.text}".encode())),
    )


@pytest.fixture
def provider():
    with Provider(read_rewards) as provider:
        yield provider


@pytest.fixture
def run(tmp_path, provider):
    return lambda words, folder="": evaluate(tmp_path / folder, "task=cue", gpt(provider), words)


@pytest.mark.slow
def test_a_model_that_reads_rewards_improves_unless_a_control_stops_it(run):
    words = "trials=6 episodes=8 diagnose=false"
    learned = run(words)
    assert learned["trial_scores"][0] < 0.45 and learned["score_mean"] > 0.8
    assert learned["scores"] == [each[-1] for each in learned["episode_trial_scores"]]
    for control in ("prompt.past_trials=false", "prompt.shuffle_rewards=true"):
        controlled = run(f"{words} {control}")
        assert controlled["score_mean"] < 0.5
        starts = [
            [move.get("next_start") for move in records(each, "step")]
            for each in (learned, controlled)
        ]
        assert starts[0] == starts[1] and len(set(starts[0])) > 30


def test_the_prompt_only_grows_and_holds_every_reward(run, provider):
    summary = run("trials=3 shots=1 episodes=1")
    shown = [seen.text.rpartition("Observation:")[0] for seen in provider.seen]
    assert len(shown) == 12 and all(new.startswith(old) for old, new in pairwise(shown))
    own = STEP.findall(shown[-1].partition("Your own episode")[2])
    moves = records(summary, "step")
    assert [(a, float(r)) for _, a, r in own] == [(m["action"], m["reward"]) for m in moves[:-1]]
    assert shown[-1].count("That attempt is over") == 2
    (job,) = sized_jobs("task=cue model=gpt-4o trials=3 shots=1 episodes=1")
    assert job.plan.input_tokens == pytest.approx(summary["tokens"]["input"], rel=0.1)


def test_shuffled_rewards_are_the_same_rewards_in_other_places(run, provider):
    summary = run("trials=6 episodes=1 prompt.shuffle_rewards=true")
    shown = [float(reward) for *_, reward in STEP.findall(provider.seen[-1].text)]
    earned = [move["reward"] for move in records(summary, "step")[:-1]]
    assert shown != earned and sorted(shown) == sorted(earned)


def test_notes_are_revised_after_each_trial_and_stand_in_for_it(run, provider):
    summary = run("trials=3 episodes=1 method=notes")
    writes = [call["step"] for call in records(summary, "call") if call["role"] == "writer"]
    assert writes == [4, 8]
    notes, _, own = provider.seen[-4].text.partition("Your own episode")
    assert len(STEP.findall(notes)) == 8 and not STEP.findall(own)


def test_retrieval_finds_the_agents_own_steps(run, provider):
    run("trials=4 episodes=1 method=retrieval method.k=1 method.history=0")
    cues = [re.findall(r"Observation: (\w+)", seen.text) for seen in provider.seen]
    assert [len(each) for each in cues] == [1] * 4 + [2] * 12
    for step, (found, cue) in enumerate(cues[4:], 4):
        assert (found == cue) == (cue in [each[-1] for each in cues[: step // 4 * 4]])


def test_a_kill_in_the_third_trial_resumes_to_the_same_result(run, provider):
    words = "trials=4 shots=1 episodes=1 prompt.shuffle_rewards=true"
    clean = run(words, "clean")
    sent, before = [seen.text for seen in provider.seen], provider.count
    busy = Answer(status=429, headers={"retry-after": "200"})
    provider.reply = lambda seen: busy if seen.number == before + 9 else read_rewards(seen)
    process = multiprocessing.get_context("fork").Process(target=run, args=(words, "killed"))
    process.start()
    try:
        wait_until(lambda: provider.count == before + 10 or not process.is_alive())
    finally:
        process.kill()
        process.join()
    resumed = run(words, "killed")
    assert process.exitcode == -9
    assert [seen.text for seen in provider.seen[before:] if seen.usage] == sent
    assert journals(resumed) == journals(clean)


@pytest.mark.parametrize("task", ["tic_tac_toe", "grid_world modality=image", "cheetah"])
def test_any_task_takes_trials_and_the_first_is_the_plain_episode(tmp_path, task):
    words = f"task={task} model=expert episodes=2 max_steps=3"
    plain, tried = evaluate(tmp_path, words), evaluate(tmp_path, words, "trials=2")
    assert [first for first, _ in tried["episode_trial_scores"]] == plain["scores"]
    assert plain["trial_scores"] == [plain["score_mean"]] and tried["diagnosis"]
    starts = [header["start"] for header in records(tried, "episode")]
    starts += [move["next_start"] for move in records(tried, "step") if "next_start" in move]
    assert len(set(starts)) == 4


def test_the_reward_experiment_shows_ideal_learning_both_ways(tmp_path):
    runs = sweep(tmp_path, "experiment=reward model=ideal episodes=10 diagnose=false")
    scores = {
        (run["shots"], run["trials"], *run["variant"].keys() - {"trials"}): run for run in runs
    }
    learned = {key for key, run in scores.items() if run["score_mean"] > 0.7}
    assert len(scores) == 9 and learned == {(1, 1), (2, 1), (4, 1), (0, 5), (1, 5)}
