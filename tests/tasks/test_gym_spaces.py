"""The model sees all of an observation, in every Gymnasium space."""

import copy
import json

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import (
    Box,
    Dict,
    Discrete,
    Graph,
    GraphInstance,
    OneOf,
    Sequence,
    Space,
    Text,
    Tuple,
)

import lmact
from lmact.tasks.gym import Gym
from tests.support.running import evaluate, journals

POINT = Box(0, 2000, (3,))
POINTS = np.arange(1200, dtype=np.float32).reshape(400, 3)
ROWS = POINTS.tolist()
NUMBERS = np.arange(400)
LINKS = np.stack([NUMBERS, NUMBERS[::-1]], axis=1)
LONG_TEXT = "word " * 1000
NAMED = Dict(at=POINT, kind=Tuple([Discrete(400), Text(3)]))
NAMED_STACK = {"at": POINTS, "kind": (NUMBERS, ("abc",) * 400)}
NAMED_ROWS = [{"at": row, "kind": [number, "abc"]} for number, row in enumerate(ROWS)]

# A space, an observation in it, and the JSON that must be shown.
VARIABLE = {
    "sequence": (Sequence(POINT), tuple(POINTS), ROWS),
    "stacked": (Sequence(POINT, stack=True), POINTS, ROWS),
    "empty": (Sequence(POINT, stack=True), POINTS[:0], []),
    "rounded": (Sequence(POINT), (np.float32([0.1, 0.12345, 1]),), [[0.1, 0.123, 1]]),
    "stacked_dicts": (Sequence(NAMED, stack=True), NAMED_STACK, NAMED_ROWS),
    "sequences": (Sequence(Sequence(POINT, stack=True)), (POINTS, POINTS[:1]), [ROWS, ROWS[:1]]),
    "graph": (
        Graph(POINT, Discrete(400)),
        GraphInstance(POINTS, NUMBERS, LINKS),
        {"nodes": ROWS, "edges": NUMBERS.tolist(), "edge_links": LINKS.tolist()},
    ),
    "no_edges": (
        Graph(POINT, None),
        GraphInstance(POINTS, None, None),
        {"nodes": ROWS, "edges": None, "edge_links": None},
    ),
    "one_of": (OneOf([Discrete(2), Box(0, 2000, (400, 3))]), (np.int64(1), POINTS), [1, ROWS]),
    "nested": (
        Dict(a=Tuple([OneOf([Text(3), Sequence(POINT, stack=True)])]), b=Discrete(2)),
        {"a": ((1, POINTS),), "b": 1},
        {"a": [[1, ROWS]], "b": 1},
    ),
}
FIXED = {
    "box": (Box(0, 2000, (400, 3)), POINTS, ROWS),
    "text": (Tuple([Text(5000, charset="word ")]), (LONG_TEXT,), [LONG_TEXT]),
    "own_text": (Dict(mission=Space()), {"mission": "go left"}, {"mission": "go left"}),
    "own_list": (Space(), ROWS, ROWS),
}
REFUSED = {
    "own_array": (Space(), POINTS),
    "own_nested_array": (Sequence(Space()), ({"points": [POINTS]},)),
    "own_object": (Dict(thing=Space()), {"thing": object()}),
}


class Fixed(gymnasium.Env):
    """Always shows the observation of one case."""

    action_space = Discrete(2)

    def __init__(self, case):
        space, self._observation, *_ = (VARIABLE | FIXED | REFUSED)[case]
        self.observation_space = copy.deepcopy(space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observation, {}

    def step(self, action):
        return self._observation, 0.0, False, False, {}


gymnasium.register("Fixed-v0", f"{__name__}:Fixed", max_episode_steps=1)


def task_of(case):
    return Gym(id="Fixed-v0", kwargs={"case": case})


@pytest.mark.parametrize("case", VARIABLE | FIXED)
def test_an_observation_is_shown_whole(case):
    space, observation, expected = (VARIABLE | FIXED)[case]
    assert case.startswith("own") or observation in space
    with task_of(case).make_env("text", 1) as env:
        assert json.loads(env.reset(seed=0)[0]) == json.loads(env.step("0")[0]) == expected


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_shown_whole_is_refused(case):
    with (
        task_of(case).make_env("text", 1) as env,
        pytest.raises(lmact.LmactError, match=r"cannot show all of a \w+ in a space of type Space"),
    ):
        env.reset(seed=0)


@pytest.mark.parametrize("case", VARIABLE | FIXED)
def test_only_spaces_that_were_once_cut_short_have_a_new_version(case):
    assert task_of(case).identity()["version"] == (2 if case in VARIABLE else 1)


def test_a_run_records_the_whole_graph(tmp_path):
    summary = evaluate(tmp_path, "task=gym task.id=Fixed-v0 task.kwargs.case=graph episodes=1")
    ((header, _),) = journals(summary)
    assert json.loads(header["observation"]) == VARIABLE["graph"][2]


def test_a_run_in_another_space_keeps_its_folder(tmp_path):
    summary = evaluate(tmp_path, "task=gym task.id=Blackjack-v1 model=random episodes=1")
    assert summary["folder"].endswith("Blackjack-v1/random/text-0shot-plain-70012baa97f1")
