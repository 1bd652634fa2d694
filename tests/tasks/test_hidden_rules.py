"""The tasks that draw a rule for each episode, and whether they tell learners apart."""

import random
from itertools import product
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmact
from lmact.cli.main import main
from lmact.config.making import make_task
from lmact.core import Demonstration, Step, as_observation
from lmact.demos.on_demand import play_under_rule
from lmact.tasks.cue import objects
from lmact.tasks.cue.rules import rules_of
from tests.support.jobs import sized_jobs
from tests.support.running import evaluate, records

SETTINGS = [
    ("cue", {}),
    ("cue", {"rule": "attribute"}),
    ("cue", {"rule": "pair"}),
    ("dark_room", {"size": 3, "steps": 4}),
    ("dark_room", {"size": 3, "steps": 4, "start": "corner"}),
    ("bandit", {"arms": 3, "gap": 0.4, "steps": 5}),
]
TASKS = [make_task(name, **settings) for name, settings in SETTINGS]


@pytest.fixture
def run(tmp_path):
    return lambda words: evaluate(tmp_path, "diagnose=false", words)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("task", TASKS, ids=str)
def test_conformance(task):
    lmact.check_task(task)


@pytest.mark.parametrize("task", TASKS, ids=str)
def test_the_exact_baselines_are_what_play_gives(task):
    starts = task.evaluation_starts()
    for noise, exact in zip((1, 0), task.exact_means, strict=True):
        games = (
            play_under_rule(task, "text", starts[seed % len(starts)], None, seed, noise)
            for seed in range(720)
        )
        scores = [sum(step.reward for step in steps) for steps in games]
        variance = fmean((score - fmean(scores)) ** 2 for score in scores)
        assert abs(fmean(scores) - exact) <= 3.5 * (variance / len(scores)) ** 0.5


def test_copying_solves_a_lookup_but_not_a_pair(run):
    assert run("task=cue model=nearest shots=16 episodes=20")["score_mean"] == 1
    pair = "task=cue task.rule=pair shots=4 episodes=40"
    assert run(f"{pair} model=ideal")["score_mean"] > 0.95
    assert run(f"{pair} model=nearest")["score_mean"] < 0.5


def test_evaluation_objects_are_never_demonstrated():
    task = make_task("cue", rule="attribute")
    pool, evaluation = (
        {cue for start in starts for cue in start.split(", ")}
        for starts in (task.pool_starts(), task.evaluation_starts())
    )
    assert not pool & evaluation and pool | evaluation == objects.OBJECTS.keys()
    assert len({objects.draw(name).tobytes() for name in objects.OBJECTS}) == 256


@pytest.mark.parametrize("kind", ["lookup", "attribute", "pair"])
def test_no_prior_helps_on_any_cue(kind):
    answers = rules_of(kind).answers
    assert {(column == action).mean() for column in answers.T for action in range(4)} == {0.25}
    assert len({row.tobytes() for row in answers}) == len(answers)


@pytest.mark.parametrize(
    ("words", "chance"),
    [("task=cue", 0.25), ("task=cue task.rule=pair", 0.25), ("task=bandit task.steps=1", 0.35)],
)
def test_ideal_is_at_chance_without_evidence(run, words, chance):
    summary = run(f"{words} model=ideal episodes=300")
    assert abs(summary["score_mean"] - chance) < 3 * summary["score_sem"] < 0.1


def test_ideal_searches_a_dark_room_alike_wherever_the_goal_is():
    learner = make_task("dark_room").ideal_learner(())
    walked = [Step("[0, 0]", "stay", 0.0), Step("[0, 0]", "right", 0.0)]
    assert learner(walked, "[0, 1]") == {"right": 0.5, "down": 0.5}
    assert learner([Step("[0, 0]", "right", 1.0)], "[1, 1]") == {"up": 1.0}


def test_thompson_sampling_uses_the_exact_posterior():
    learner = make_task("bandit", arms=3).ideal_learner(())
    chances = learner([Step("pull 1", "A", 1.0), Step("pull 2", "B", 0.0)], "pull 3")
    likelihoods = {"A": 0.75 * 0.75, "B": 0.25 * 0.25, "C": 0.25 * 0.75}
    total = sum(likelihoods.values())
    assert chances == pytest.approx({arm: each / total for arm, each in likelihoods.items()})


@given(st.sampled_from(TASKS), st.integers(0, 2**32))
def test_ideal_never_rules_out_the_truth_that_it_was_shown(task, seed):
    rng = random.Random(seed)
    rule, start = task.draw_hidden_rule(rng), rng.choice(task.pool_starts())
    steps = tuple(play_under_rule(task, "text", start, rule, seed, noise=0))
    learner = task.ideal_learner([Demonstration("0", steps)])
    assert all(learner((), step.observation).get(step.action) for step in steps)


def test_objects_are_the_same_cues_as_pictures(run):
    words = "task=cue task.rule=attribute shots=1 episodes=6"
    for model in ("ideal", "nearest"):
        text, image = (run(f"{words} model={model} modality={each}") for each in ("text", "image"))
        assert text["scores"] == image["scores"]
    assert objects.recognise(as_observation(objects.draw("2 solid red cross"))).endswith("cross")


def test_rules_are_paired_and_demonstrations_nested_under_them(run):
    one, four = (run(f"task=cue model=nearest episodes=8 shots={shots}") for shots in (1, 4))
    headers = [records(each, "episode") for each in (one, four)]
    assert len({header["hidden_rule"] for header in headers[0]}) == 8
    for few, many in zip(*headers, strict=True):
        assert (few["hidden_rule"], few["start"]) == (many["hidden_rule"], many["start"])
        assert set(few["demonstrations"]) < set(many["demonstrations"])
    (job,) = sized_jobs("task=cue model=nearest shots=4")
    for header, shots in product(headers[1], (1, 4)):
        shown = job.spec.demonstrations(header["episode"], shots)
        pairs = {f"{step.observation}={step.action}" for each in shown for step in each.steps}
        assert pairs <= set(header["hidden_rule"].split(", "))


def test_the_diagnosis_tells_ideal_from_random(tmp_path):
    ideal, chance = (
        evaluate(tmp_path, f"task=bandit shots=1 episodes=10 model={model}")["diagnosis"]
        for model in ("ideal", "random")
    )
    assert (ideal["agrees_with_ideal"], ideal["regret"], ideal["arms_tried"]) == (1, 0, 0.2)
    assert chance["regret"] == pytest.approx(0.5 * (1 - chance["optimal"]))
    assert chance["agrees_with_ideal"] == chance["optimal"] < 0.3 < 0.9 < chance["arms_tried"]


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("task=cue model=nearest shots=1 demos.path=.", "its own rule"),
        ("task=grid_world model=ideal", "no ideal learner"),
        ("task=cue model=ideal prompt.past_actions=false", "its own actions"),
    ],
)
def test_what_cannot_work_is_skipped_with_its_reason(tmp_path, words, reason):
    (summary,) = lmact.sweep([*words.split(), f"output_dir={tmp_path}", "wandb.mode=disabled"])
    assert summary["status"] == "skipped" and reason in summary["reason"]


def test_there_is_no_pool_to_make_but_baselines_to_show(capsys):
    assert main(["demos", "task=cue"]) == 2
    assert "needs no pool" in capsys.readouterr().err
    assert main(["baselines", "task=bandit"]) == 0
    assert "bandit 7.000 15.000" in " ".join(capsys.readouterr().out.split())
