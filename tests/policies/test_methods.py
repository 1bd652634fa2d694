"""The built-in methods, by what reaches the provider."""

import multiprocessing
import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from zlib import crc32

import pytest
import yaml

import lmact
from lmact.core import Demonstration, Step
from lmact.policies.in_context import InContext
from lmact.run.dry_run import DryRun
from lmact.run.finetuning import training_examples
from lmact.system import CONF
from tests.support.jobs import sized_jobs, specs
from tests.support.provider import Answer, Provider
from tests.support.running import (
    evaluate,
    gpt,
    journals,
    records,
    sweep,
    wait_until,
    walk_to_target,
)

GRID = "task=grid_world episodes=2 max_steps=3 diagnose=false"
# The writer's context holds a few episodes.
CHUNKS = "method=notes shots=8 method.writer.max_tokens=40 method.writer.limits.context=700"
STEP = re.compile(r"\[(\d+), (\d+)\], 'target': \[(\d+), (\d+)\]\}(?: Action: (\w+))?")


def is_writer(seen):
    return seen.text.startswith("Below are episodes")


def play(seen):
    return f"advice {crc32(seen.text.encode())}" if is_writer(seen) else walk_to_target(seen)


def steps_in(text):
    """Each observation's four numbers, and its action or an empty text."""
    return [(tuple(map(int, found[:4])), found[4]) for found in STEP.findall(text)]


def demonstrated(text):
    return steps_in(text.partition("Your own episode")[0])


def distance(one, other):
    return sum((a - b) ** 2 for a, b in zip(one, other, strict=True))


def planned(words):
    return sized_jobs(GRID, "model=gpt-4o", words)


def policy(words):
    return specs("model=gpt-4o", words)[0].policy


@pytest.fixture
def provider():
    with Provider(play) as provider:
        yield provider


@pytest.fixture
def run(tmp_path, provider):
    return lambda words, folder="": evaluate(tmp_path / folder, GRID, gpt(provider), words)


@pytest.mark.parametrize("name", sorted(path.stem for path in (CONF / "method").glob("*.yaml")))
def test_every_method_sees_exactly_what_in_context_shows(name, run, provider):
    method = policy(f"method={name}")
    words = "shots=3 concurrency=1 max_steps=1 demos.shuffle_actions=true"
    words += " demos.permute_actions=true"
    run(words + " demos.resample=false" * method.one_draw, "in_context")
    first, second = (Counter(demonstrated(seen.text)) for seen in provider.seen)
    assert first and (first == second) == method.one_draw
    provider.seen.clear()
    if name == "finetune":
        spec = replace(planned(words)[0].spec, policy=method)
        pairs = training_examples(spec)
        found = [Counter((steps_in(prompt.text())[-1][0], action) for prompt, action in pairs)] * 2
    else:
        only_once = {"notes": "method.examples=0", "code": "method.revisions=0"}
        whole = {"retrieval": "method.k=1000", **only_once}.get(name, "")
        assert run(f"{words} method={name} {whole}")["method"] == name
        found = [Counter(steps) for seen in provider.seen if (steps := demonstrated(seen.text))]
    assert found == [first, second]


def test_a_sweep_of_methods_labels_them_and_runs_a_baseline_once(tmp_path, provider):
    words = f"{GRID} {gpt(provider)} model=nearest,gpt-4o method=in_context,retrieval method.k=2"
    runs = sweep(tmp_path, words, "shots=1")
    assert [(each["model"], each["method"], each["variant"]) for each in runs] == [
        ("nearest", None, {"max_steps": 3}),
        ("gpt-4o", "in_context", {"max_steps": 3}),
        ("gpt-4o", "retrieval", {"method": "retrieval", "method.k": 2, "max_steps": 3}),
    ]
    assert ["method" in each["identity"] for each in runs] == [False, False, True]
    configs = [yaml.safe_load(Path(each["folder"], "config.yaml").read_text()) for each in runs]
    assert (configs[0]["method"], configs[2]["method"]["k"]) == (None, 2)
    for each in runs[:2]:
        path = Path(each["folder"], "summary.json")
        path.write_text(re.sub(r' "method": .*\n', "", path.read_text()))
    stored = Counter(each["method"] for each in lmact.load_results(tmp_path))
    assert stored == Counter([None, "in_context", "retrieval"])


def test_only_what_can_change_a_result_counts():
    def own(words):
        return policy(words).own_identity()

    model = policy("").model
    assert InContext(name="mine", model=model).identity() == model.identity()
    assert InContext(name="mine", model=model, votes=3).identity() != model.identity()
    assert own("method.return_heading=R{return}") == {}
    plain = own("method=notes")
    for same in ("method.writer=gpt-4o", "method.writer.retries=1"):
        assert own(f"method=notes {same}") == plain
    for other in ("writer=gpt", "wording.write=Sum_up", "writer.limits.context=9000"):
        assert own(f"method=notes method.{other}") != plain
    (job,) = planned("method=notes method.writer=gpt method.writer.max_tokens=99")
    assert job.spec.changed == {"method.writer": "gpt", "method.writer.max_tokens": 99}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("method=retreival", "Did you mean retrieval"),
        ("method.k=2", "Unknown key 'method.k'"),
        ("method.model=gpt", "Unknown key 'method.model'"),
        ("method=retrieval method.k=0", "method.k=0 is not valid"),
        ("method=notes method.writer=nearest", "method.writer must be a Model"),
        ("method=notes method.wording.show=Notes", r"show needs the slot \{notes\}"),
        ("method=notes method.wording.other=x", "Unknown key 'method.wording.other'"),
    ],
)
def test_bad_settings_are_named(words, message):
    with pytest.raises(lmact.LmactError, match=message):
        policy(words)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("method.votes=3", "raise model.temperature"),
        (f"{CHUNKS} method.writer.limits.context=150", "cannot read one step"),
        ("method=retrieval method.unit=episode shots=9 model.limits.context=2400", "at most shots"),
    ],
)
def test_what_makes_no_sense_is_skipped(words, reason):
    assert reason in planned(words)[0].skipped


def test_the_most_shots_are_the_pool_whatever_the_context():
    words = "method=retrieval,notes shots=max model.limits.context=1500 model.max_tokens=99"
    for job in planned(f"{words} task=tic_tac_toe episodes=1"):
        assert (job.skipped, job.spec.shots) == (None, job.spec.sampler.most_shots)
        assert job.plan.largest.tokens < 1500


@pytest.mark.parametrize("pick", ["nearest", "farthest", "random"])
def test_steps_are_retrieved_anew_with_the_nearest_last(pick, run, provider):
    words = "shots=8 episodes=1"
    spec = planned(words)[0].spec
    pool = [steps_in(f"{s.observation}")[0][0] for d in spec.demonstrations(0) for s in d.steps]
    run(f"{words} method=retrieval method.k=4 method.history=1 method.pick={pick}")
    extreme = []
    for step, seen in enumerate(provider.seen):
        *own, (now, _) = steps_in(seen.text.partition("Your own episode")[2])
        shown = [distance(place, now) for place, _ in demonstrated(seen.text)]
        ranked = sorted((distance(place, now) for place in pool), reverse=True)
        assert len(own) == min(step, 1) and shown == sorted(shown, reverse=True)
        extreme.append({(*ranked[-4:],): "nearest", (*ranked[:4],): "farthest"}.get((*shown,)))
    assert extreme == [None if pick == "random" else pick] * 3


def test_episodes_are_retrieved_once_by_the_first_observation(run, provider):
    words = "shots=8 episodes=1 method=retrieval method.unit=episode method.k=2"
    episodes = [
        steps_in("\n".join(f"{step.observation} Action: {step.action}" for step in each.steps))
        for each in planned(words)[0].spec.demonstrations(0)
    ]
    run(words)
    first = steps_in(provider.seen[0].text)[-1][0]
    nearest, second = sorted(episodes, key=lambda steps: distance(steps[0][0], first))[:2]
    assert [demonstrated(seen.text) for seen in provider.seen] == [second + nearest] * 3


@pytest.mark.parametrize("layout", ["single", "chat"])
def test_episodes_go_from_the_worst_return_to_the_best(layout):
    spec = planned(f"method.order=return prompt.layout={layout}")[0].spec
    shown = [
        Demonstration(name, (Step(name, "up", 0.25), Step("on", "up", last)))
        for name, last in (("good", 0.75), ("bad", -1.25), ("fair", 0))
    ]
    text = DryRun(spec).requests(0, 0, shown=shown)["agent"][0].prompt.text()
    found = re.findall(r"Return: (\S+)\nObservation: (\w+)", text)
    assert found == [("-1", "bad"), ("0.25", "fair"), ("1", "good")]


def test_the_commonest_vote_is_played(run, provider):
    provider.reply = lambda seen: ["up", "left", "Action: left", "down"][seen.number % 4]
    words = "method.votes=4 model.temperature=1 episodes=1"
    summary = run(words)
    assert [(step["proposed"], step["notes"]) for step in records(summary, "step")] == [
        ("left", {"votes": "2 of 4"})
    ] * 3
    assert summary["calls"] == provider.count == planned(words)[0].plan.requests == 12


def test_a_step_takes_the_rate_limit_for_all_its_votes_and_none_for_notes():
    def seconds(words):
        return planned(f"model.requests_per_minute=60 {words}")[0].plan.seconds_per_step

    assert (seconds("method.votes=5 model.temperature=1"), seconds(CHUNKS)) == (5, 1)


def test_notes_are_revised_chunk_by_chunk_and_paid_for_once(run, provider):
    words = f"{CHUNKS} demos.resample=false episodes=3"
    summary, (job,) = run(words), planned(words)
    chunks = [seen for seen in provider.seen if is_writer(seen)]
    steps = [step for each in job.spec.demonstrations(0) for step in each.steps]
    read = [step for seen in chunks for step in steps_in(seen.text)]
    assert len(chunks) > 2 and read == [
        steps_in(f"{s.observation} Action: {s.action}")[0] for s in steps
    ]
    assert all(seen.usage["input"] + 40 <= 700 for seen in chunks)
    assert all(play(before) in after.text for before, after in pairwise(chunks))
    example = read[: len(job.spec.demonstrations(0)[0].steps)]
    for seen in provider.seen[len(chunks) :]:
        assert play(chunks[-1]) in seen.text and demonstrated(seen.text) == example
    assert summary["calls"] == provider.count <= job.plan.requests <= provider.count + 4
    assert summary["cost_usd"] == pytest.approx(provider.billed_usd)


def test_an_episode_too_long_for_the_writer_is_read_in_pieces(run, provider):
    words = "method=notes shots=1 episodes=1 modality=image method.examples=0"
    run_steps = len(planned(words)[0].spec.demonstrations(0)[0].steps)
    provider.reply = "up"
    assert run(f"{words} method.writer.limits.images=1")["status"] == "complete"
    assert [len(seen.images) for seen in provider.seen if is_writer(seen)] == [1] * run_steps != [1]


def test_bad_notes_are_told_from_bad_moves(run, provider):
    cut_off = Answer(text="Go up when", finish="length")
    provider.reply = lambda seen: cut_off if is_writer(seen) else "up"
    (warning,) = run("method=notes shots=1")["warnings"]
    assert warning.startswith("Most notes") and "its model's max_tokens" in warning
    provider.reply = lambda seen: "Say north." if is_writer(seen) else "north"
    (warning,) = run("method=notes shots=1", "malformed")["warnings"]
    assert warning.startswith("Most replies") and "from the agent" in warning
    provider.reply = lambda seen: "" if is_writer(seen) else "up"
    assert run("method=notes shots=1", "empty")["counts"] == {"episodes_without_notes": 2}


@pytest.mark.slow
def test_a_kill_during_note_writing_resumes_with_no_call_paid_twice(run, provider):
    words = f"{CHUNKS} concurrency=1"
    clean = run(words, "clean")
    sent, before = [seen.text for seen in provider.seen], provider.count
    # The third chunk is turned away unbilled, so the kill finds two stored and none in flight.
    busy = Answer(status=429, headers={"retry-after": "200"})
    provider.reply = lambda seen: busy if seen.number == before + 2 else play(seen)
    process = multiprocessing.get_context("fork").Process(target=run, args=(words, "killed"))
    process.start()
    try:
        wait_until(lambda: provider.count == before + 3 or not process.is_alive())
    finally:
        process.kill()
        process.join()
    assert process.exitcode == -9 and is_writer(provider.seen[-1])
    resumed = run(words, "killed")
    assert [seen.text for seen in provider.seen[before:] if seen.usage] == sent
    assert journals(resumed) == journals(clean) and resumed["calls"] == clean["calls"]


@pytest.mark.parametrize(
    "words",
    [
        "method.history=1",
        "method.votes=3",
        "method=retrieval method.k=60",
        "method=retrieval method.unit=episode method.k=12",
        "method=notes method.examples=12",
        "method=notes method.examples=32 shots=32 model=gemini-flash",
    ],
)
def test_no_method_sets_off_a_false_alarm(words, run, provider):
    provider.reply = "up"
    words = f"model=claude-sonnet model.max_tokens=9 shots=16 episodes=1 max_steps=4 {words}"
    summary, (job,) = run(words), planned(words)
    assert (summary["status"], summary["warnings"]) == ("complete", [])
    assert provider.accounts.input_usd == pytest.approx(job.plan.cost.input_cached, rel=0.35)


def test_without_demonstrations_retrieval_asks_and_scores_as_in_context_does(tmp_path):
    def keep_what_paid(seen):
        paid = re.findall(r"Action: (\w)\nReward: 1", seen.text)
        return paid[-1] if paid else "ABCDE"[seen.text.count("Reward:") % 5]

    asked, scores = [], []
    for method in ("in_context", "retrieval"):
        with Provider(keep_what_paid) as provider:
            words = f"task=bandit task.steps=6 shots=0 episodes=3 concurrency=1 method={method}"
            scores.append(evaluate(tmp_path, words, gpt(provider))["scores"])
        asked.append([seen.text for seen in provider.seen])
    assert asked[0] == asked[1] and asked[0][5].count("Reward:") == 5 and scores[0] == scores[1]
