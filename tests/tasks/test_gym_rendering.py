"""`task.render=true`: an environment's own text in place of its observation."""

import gymnasium
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmact
from lmact.demos import making
from lmact.demos.sampling import DemoSettings
from lmact.demos.sources import open_pool
from lmact.tasks.gym import Gym
from lmact.tasks.gym.rendering import plain_rendering
from tests.support.minari_data import record

TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi-"))


def test_taxis_colours_are_told_in_words_so_that_no_two_situations_look_alike():
    task = Gym(id=TAXI, render=True)
    with task.make_inner() as env:
        env.reset(seed=0)
        taxi, texts = env.unwrapped, {}
        for state in range(500):
            taxi.s, (*_, passenger, goal) = state, taxi.decode(state)
            if passenger != goal:
                texts[state] = task.rendering(env)
        text = texts[taxi.encode(2, 1, 0, 3)]
    assert text.splitlines()[3] == "| :\u2588: : : |"
    assert text.splitlines()[7:] == [
        "The R in line 2, column 2 is blue.",
        "The \u2588 in line 4, column 4 is on yellow.",
        "The B in line 6, column 8 is magenta.",
    ]
    assert len(set(texts.values())) == len(texts) == 400


@given(st.lists(st.sampled_from(["a", " ", "\n", "\x1b[31m", "\x1b[42m", "\x1b[0m", "\x1b[2J"])))
def test_no_escape_code_reaches_a_prompt(pieces):
    assert "\x1b" not in plain_rendering("".join(pieces))


def test_it_conforms_and_is_refused_where_there_is_no_text():
    lmact.check_task("gym", id=TAXI, render=True, max_episode_steps=10)
    with pytest.raises(lmact.LmactError, match=r"no text rendering.*Leave task\.render out"):
        lmact.make_env("gym", id="CartPole-v1", render=True)


def test_demonstrations_are_drawn_as_live_play_is(tmp_path, monkeypatch):
    monkeypatch.setattr(making, "_ENOUGH_STEPS", 100)
    dataset = record(tmp_path, gymnasium.make(TAXI, max_episode_steps=4), lambda s: s % 4, [5, 6])
    task = Gym(id=TAXI, render=True, max_episode_steps=4)
    steps = open_pool(task, "text", DemoSettings(path=dataset)).demonstration(1).steps
    with task.make_inner() as env:
        state, _ = env.reset(seed=6)
        for step in steps:
            assert step.observation == task.rendering(env)
            state, *_ = env.step(state % 4)
    assert len(steps) == 4
