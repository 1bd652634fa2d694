import random
import subprocess
import sys
from collections import Counter
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmact.core import Image
from lmact.demos.scripts import ScriptedPool
from lmact.demos.sources import shipped_pool_path
from lmact.errors import LmactError
from lmact.tasks.atari import Atari
from lmact.tasks.atari.console import StickyActions, console
from lmact.tasks.atari.starts import Start

PHOENIX = Atari()
ACTIONS = ("noop", "fire", "right", "left", "down", "rightfire", "leftfire", "downfire")
START = "noops=30 moves=left,noop"


def started(task=PHOENIX, start=START, seed=0, steps=100):
    env = task.make_env("image", steps)
    env.reset(seed=seed, options={"start": start})
    return env


def seen(env, action):
    screen, reward, *_ = env.step(action)
    return screen.tobytes(), reward


def random_actions(task, count):
    return random.Random(0).choices(task.fixed_actions, k=count)


def play(env, choose):
    score, over = 0.0, False
    while not over:
        reward, terminated, truncated, illegal = env.advance(choose())
        assert not illegal
        score, over = score + reward, terminated or truncated
    return score


@pytest.fixture(scope="module")
def pool():
    return ScriptedPool(shipped_pool_path(PHOENIX), PHOENIX, "image")


def test_phoenix_has_full_frames_and_eight_actions():
    env = started()
    assert env.observe().shape == (210, 160, 3)
    assert tuple(env.legal_actions()) == PHOENIX.fixed_actions == ACTIONS
    assert PHOENIX.features(Image.from_pixels(env.observe()), "image").shape == (336,)


def test_plays_as_an_emulator_of_its_own_would(monkeypatch):
    from ale_py import Action, ALEInterface, roms

    monkeypatch.setattr("lmact.tasks.atari.console.STICKINESS", 0.0)
    env = started()
    ale = ALEInterface()
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(roms.get_rom_path("phoenix"))
    for action in [Action.NOOP] * 30 + [Action.LEFT] * 4 + [Action.NOOP] * 4:
        ale.act(action)
    assert np.array_equal(env.observe(), ale.getScreenRGB())
    rewards = []
    for action in random_actions(PHOENIX, 100):
        rewards.append(sum(ale.act(getattr(Action, action.upper())) for _ in range(4)))
        assert seen(env, action) == (ale.getScreenRGB().tobytes(), rewards[-1])
    assert any(rewards)


def test_an_action_sticks_in_each_frame_with_a_chance_of_a_quarter():
    sticky = StickyActions(0)
    steps = Counter("".join(sticky.frames(step, "o", "n")) for step in range(20_000))
    shares = {frames: count / 20_000 for frames, count in steps.items()}
    expected = {"nnnn": 3 / 4, "onnn": 3 / 16, "oonn": 3 / 64, "ooon": 3 / 256, "oooo": 1 / 256}
    assert shares == pytest.approx(expected, rel=0.2)


def test_the_seed_changes_what_sticks_but_not_the_first_screen():
    one, other = started(seed=1), started(seed=2)
    assert np.array_equal(one.observe(), other.observe())
    actions = ["left", "right"] * 15
    assert [seen(one, each) for each in actions] != [seen(other, each) for each in actions]


# The second game stops drawing while it thinks, which a saved state does not record.
@pytest.mark.parametrize("game", ["phoenix", "tic_tac_toe_3d"])
def test_environments_that_share_the_emulator_do_not_disturb_each_other(game):
    task, start = Atari(game=game), "noops=0 moves=noop"
    actions = random_actions(task, 80)
    alone = started(task, start)
    expected = [seen(alone, action) for action in actions]
    ours, other = started(task, start), started(task, "noops=9 moves=fire", seed=5)
    for step, action in enumerate(actions):
        other.step(actions[-step])
        assert seen(ours, action) == expected[step]


@pytest.mark.slow
def test_no_two_starts_show_the_same_screen():
    starts = [*PHOENIX.evaluation_starts(), *PHOENIX.pool_starts()]
    assert len(PHOENIX.evaluation_starts()) >= 200
    assert len({started(start=start).observe().tobytes() for start in starts}) == len(starts)


def test_a_game_that_waits_for_the_button_gets_starts_that_press_it():
    task = Atari(game="breakout")
    starts = task.evaluation_starts()[:60]
    assert len({started(task, start).observe().tobytes() for start in starts}) == 60
    assert "fire" not in starts[0]
    assert any("fire" in start for start in starts)


@given(st.integers(0, 10_000), st.lists(st.sampled_from(ACTIONS), min_size=1))
def test_a_start_reads_back_from_its_text(noops, moves):
    assert Start.parse(f" {Start(noops, moves)}\r\n", ACTIONS) == Start(noops, moves)


@pytest.mark.parametrize(
    "start",
    ["", "noops=-1 moves=left", "noops=3 moves=", "noops=3 moves=up", "noops=99999 moves=left"],
)
def test_refuses_what_is_no_start(start):
    with pytest.raises(LmactError, match="An Atari start"):
        started(start=start)


@settings(max_examples=8)
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.booleans()), min_size=1, max_size=12))
def test_asking_the_expert_changes_nothing_whatever_is_then_played(plays):
    task = Atari(search_width=2)
    asked, plain = started(task, steps=12), started(task, steps=12)
    for action, obey in plays:
        advice = asked.expert_action(random.Random(0))
        assert advice in ACTIONS
        assert np.array_equal(asked.observe(), plain.observe())
        assert seen(asked, advice if obey else action) == seen(plain, advice if obey else action)
    assert asked.rng.getstate() == plain.rng.getstate()


@pytest.mark.slow
@pytest.mark.parametrize(("game", "steps"), [("phoenix", 108), ("seaquest", 100)])
def test_even_a_narrow_search_beats_every_random_episode(game, steps):
    task, rng = Atari(game=game, search_width=12), random.Random(0)
    env = started(task, steps=steps)
    chance = [
        play(started(task, steps=steps), lambda: rng.choice(task.fixed_actions)) for _ in range(5)
    ]
    assert play(env, lambda: env.expert_action(rng)) > max(chance)


def test_the_episode_ends_with_the_game():
    task, rng = Atari(game="breakout", search_width=1), random.Random(0)
    env = started(task, steps=1000)
    play(env, lambda: env.expert_action(rng) if env.steps_taken > 100 else "fire")
    assert env.steps_taken < 1000


@pytest.mark.parametrize("typed", ["Space Invaders", "space-invaders", "ALE/SpaceInvaders-v5"])
def test_a_game_has_one_identity_however_it_is_typed(typed):
    assert Atari(game=typed).identity() == Atari(game="space_invaders").identity()


@pytest.mark.parametrize(
    ("game", "hint"), [("phonix", "Did you mean phoenix"), ("combat", "one-player"), ("", "Try")]
)
def test_refuses_an_unknown_game(game, hint):
    with pytest.raises(LmactError, match=hint):
        Atari(game=game).check()


def test_a_taller_screen_is_declared():
    env = started(Atari(game="air_raid"))
    assert env.observe().shape == env.observation_space.shape == (250, 160, 3)


def test_loads_the_emulator_late_once_and_silently():
    code = (
        "import sys; from lmact.tasks.atari import Atari; task = Atari();"
        "assert 'ale_py' not in sys.modules; task.check()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert console("phoenix") is console("phoenix")


def test_the_shipped_pool_is_full_and_strong(pool):
    assert len(pool) == 256
    assert fmean(script.score for script in pool.scripts) >= 460
    assert 70 <= pool.baselines.random <= 115
    assert all(script.start == PHOENIX.pool_starts()[script.index] for script in pool.scripts)
    for index in (0, 128, 255):
        steps = pool.demonstration(index).steps
        assert sum(step.reward for step in steps) == pool.scripts[index].score
