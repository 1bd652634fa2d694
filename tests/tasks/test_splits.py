"""Under the defaults, nothing of an evaluation reaches training."""

import pickle
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lmact
from lmact.demos.pool import EmptyPool
from lmact.demos.sampling import DemoSettings, EpisodeSampler
from lmact.launch.preparing import make_job
from lmact.policies.baselines import Ideal
from lmact.run.teaching import Teaching
from lmact.tasks.cue.objects import OBJECTS
from lmact.tasks.splits import is_held_out
from tests.support.jobs import specs

EPISODES = st.integers(0, 10**12)
WITH_RULES = ["task=cue", *(f"task=cue task.rule={r}" for r in ("attribute", "pair", "tree"))]
QUICK = [*WITH_RULES, "task=grid_world", "task=tic_tac_toe", "task=chess", "task=zork"]
# Making their starts takes an engine, or seconds.
SLOW = ["task=crossword", "task=cheetah", "task=phoenix", "task=babyai", "task=procgen"]
SLOW += ["task=procgen task.game=coinrun", "task=gym task.id=CartPole-v1"]


def sampler(setting, split, seed=0):
    task = specs(setting)[0].task
    return EpisodeSampler(task, EmptyPool(), DemoSettings(), seed, trials=2, split=split)


@pytest.mark.parametrize(
    "setting", [*QUICK, *(pytest.param(each, marks=pytest.mark.slow) for each in SLOW)]
)
def test_training_has_no_start_or_seed_of_an_evaluation(setting):
    train, test = sampler(setting, "train"), sampler(setting, "test")
    if setting in ("task=babyai", "task=procgen"):
        try:
            train.task.check()
        except lmact.LmactError as error:
            pytest.skip(str(error))
    starts = {*test.task.evaluation_starts()}
    seeds = {*map(test.episode_seed, range(1000))}

    @settings(max_examples=20)
    @given(EPISODES | st.integers(0, 999))
    def holds(episode):
        assert not {train.start(episode, 0), train.start(episode, 1)} & starts
        assert train.episode_seed(episode) not in seeds

    holds()


@pytest.mark.parametrize("setting", [*WITH_RULES, "task=dark_room"])
def test_unseen_has_the_evaluations_starts_and_only_rules_that_training_lacks(setting):
    train, test, unseen = (sampler(setting, split) for split in ("train", "test", "unseen"))
    assert not any(is_held_out(train.hidden_rule(episode)) for episode in range(200))
    assert all(is_held_out(unseen.hidden_rule(episode)) for episode in range(200))
    assert [*map(unseen.start, range(20))] == [*map(test.start, range(20))]


def test_training_shows_no_object_of_an_evaluation_and_many_starts():
    spec = make_job(specs("task=cue task.rule=attribute split=train shots=4")[0]).spec
    tested = {cue for start in spec.task.evaluation_starts() for cue in start.split(", ")}
    starts = {spec.sampler.start(episode) for episode in range(2000)}
    shown = {s.observation for e in range(30) for d in spec.demonstrations(e) for s in d.steps}
    assert len(starts) > 1990
    assert shown | {cue for each in starts for cue in each.split(", ")} == OBJECTS.keys() - tested


@pytest.mark.parametrize("task", ["cue", "grid_world", "tic_tac_toe"])
def test_no_demonstration_in_training_has_the_episodes_start(task):
    spec = make_job(specs(f"task={task} split=train trials=3")[0]).spec
    most = spec.sampler.most_shots
    for episode in range(5):
        drawn = spec.sampler.draw(episode, most)
        own = {spec.sampler.start(episode, trial) for trial in range(3)}
        assert len({*drawn}) == most
        assert not own & {*map(spec.pool.start, drawn)}
        assert spec.sampler.draw(episode, 4) == drawn[:4]


def test_only_a_split_with_other_episodes_makes_another_run():
    def runs(task):
        return [spec.run_hash for spec in specs(f"task={task} split=test,unseen,train")]

    assert len({*runs("cue")}) == 3
    test, unseen, train = runs("grid_world")
    assert specs("task=grid_world")[0].run_hash == test == unseen != train


def test_a_task_that_has_nothing_to_hold_out_says_so():
    with pytest.raises(lmact.ImpossibleSetting, match="too few hidden rules"):
        lmact.make_env("bandit", split="unseen")
    with pytest.raises(lmact.ImpossibleSetting, match="no starts but the evaluation's"):
        specs("task=zork_plan")[0].task.training_start(random.Random(0))


@pytest.mark.parametrize("name", ["cue", "grid_world", "tic_tac_toe"])
def test_make_env_trains_by_default_and_pickles_in_mid_episode(name):
    env = lmact.make_env(name)
    assert all(env.reset(seed=s)[1]["start"] in env.task.pool_starts() for s in range(20))
    env.step(env.action_space.sample())
    twin = pickle.loads(pickle.dumps(env))
    assert twin.observe() == env.observe()
    assert twin.reset() == env.reset()


def test_a_teachers_prompts_are_those_of_the_environment():
    setting = "task=cue model=gpt split=train trials=3 shots=1"
    steps = Teaching(make_job(specs(setting)[0]).spec, Ideal()).episode(5_000_000)
    env = lmact.make_prompt_env(overrides=setting)
    messages, info = env.reset(options={"episode": 5_000_000})
    assert len(steps) == 12
    for step in steps:
        assert (step.prompt.messages(), step.trial) == (messages, info["trial"])
        messages, reward, _, _, info = env.step(step.action)
        assert reward == step.reward
