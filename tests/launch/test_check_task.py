"""Each check must be able to fail. That sound tasks pass is tested with the tasks."""

import itertools
import random
import threading
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest

import lmact
from lmact import LmactError
from lmact.checks import task as conformance
from lmact.tasks import base


class WalkEnv(lmact.TaskEnv):
    def begin(self, start):
        self.place = int(start)

    def act(self, action):
        self.place += (action == "on") + self.rng.randrange(1000)
        return 0.0, False

    def observe(self):
        if self.modality == "image":
            return np.full((2, 2, 3), self.place % 256, np.uint8)
        return str(self.place)

    def legal_actions(self):
        return lmact.ListedActions(self.task.fixed_actions)

    def expert_action(self, rng):
        return "on"


@dataclass(frozen=True, kw_only=True)
class Walk(lmact.Task):
    name: str = "walk"
    max_steps: int = 4

    modalities: ClassVar = {"text": "inline", "image": "inline"}
    image_size = (2, 2)
    fixed_actions = ("on", "stay")

    def make_env(self, modality, max_steps):
        return WalkEnv(self, modality, max_steps)

    def evaluation_starts(self):
        return ["1", "2"]

    def pool_starts(self):
        return ["3", "4"]


def begin_for_all(env, start):
    WalkEnv.place = int(start)


def act_for_all(env, action):
    WalkEnv.place += 1
    return 0.0, False


def act_by_the_clock(env, action):
    env.place += random.SystemRandom().getrandbits(64)
    return 0.0, False


def observe_with_chance(env):
    env.rng.random()
    return "seen"


def judge_by_playing(env, action):
    env.place += 1
    return {}


def fresh_starts(counter=itertools.count()):  # noqa: B008
    return [str(10 + next(counter))]


class Stray(lmact.ListedActions):
    def sample(self, rng):
        return "jump"


TASK_FAULTS = [
    ({"modalities": ["text"]}, "`modalities` must map"),
    ({"modalities": {"text": "row"}}, "`modalities` must map"),
    ({"modalities": {"rgb": "inline"}}, "must be named 'image'"),
    ({"evaluation_starts": lambda _: []}, r"evaluation_starts\(\) must list some texts"),
    ({"pool_starts": lambda _: [3, 4]}, r"pool_starts\(\) must list some texts"),
    ({"pool_starts": lambda _: ["3", "4", "3"]}, "lists '3' 2 times"),
    ({"pool_starts": lambda _: ["3", "2"]}, "'2' is a start of both"),
    ({"pool_starts": lambda _: fresh_starts()}, "differs from call to call"),
    ({"pool_starts": lambda _: ["x"]}, "modality=text: ValueError"),
    ({"image_size": (3, 3)}, r"modality=image: observe\(\) must return a uint8 array"),
    ({"well_formed": lambda *_: False}, "is not well formed"),
    ({"fixed_actions": ("on ", "stay ")}, "no reply can name"),
    ({"lists_actions": False}, "lists_actions = True"),
    ({"features": lambda _, seen, __: np.ones(len(seen))}, "vectors of one length"),
    ({"features": lambda *_: np.array([np.nan])}, "finite vectors"),
    ({"__getstate__": lambda _: {"engine": threading.Lock()}}, "cannot be sent to another process"),
]
ENV_FAULTS = [
    ({"observe": lambda env: env.place}, r"observe\(\) must return text"),
    ({"act": act_by_the_clock}, "gave another episode"),
    ({"place": 0, "begin": begin_for_all, "act": act_for_all}, "disturb each other"),
    ({"act": lambda *_: (float("nan"), False)}, "gave the reward nan"),
    ({"act": lambda env, _: (len(env.modality), False)}, "modality=image: .* not the same game"),
    ({"observe": observe_with_chance}, r"calling observe\(\) changes the episode"),
    ({"judge": judge_by_playing}, r"calling judge\(\) changes the episode"),
    ({"judge": lambda *_: {"optimal": float("inf")}}, "not numbers"),
    (
        {"expert_action": lambda env, _: env.rng.choice(["on", "stay"])},
        r"expert_action\(\) changes",
    ),
    ({"expert_action": lambda *_: "jump"}, "the expert's action 'jump' is not legal"),
    ({"expert_action": lmact.TaskEnv.expert_action}, "set has_expert = False"),
    ({"legal_actions": lambda _: Stray(["on"])}, "the sampled action 'jump' is not legal"),
    ({"reset": lambda env, **given: (lmact.TaskEnv.reset(env, **given)[0], None)}, "check_env"),
]


@pytest.mark.parametrize(
    ("kind", "changes", "complaint"),
    [(Walk, *each) for each in TASK_FAULTS] + [(WalkEnv, *each) for each in ENV_FAULTS],
)
def test_a_fault_is_named(monkeypatch, kind, changes, complaint):
    for name, value in changes.items():
        monkeypatch.setattr(kind, name, value, raising=False)
    with pytest.raises(LmactError, match=f"task=walk, .*{complaint}"):
        lmact.check_task(Walk())


def test_the_task_without_faults_passes_and_takes_settings():
    assert lmact.check_task(Walk()) is None
    with pytest.raises(LmactError, match="`max_steps` must be at least 1"):
        lmact.check_task(Walk(), max_steps=0)
    with pytest.raises(LmactError, match=r"task\.size=1 is not valid"):
        lmact.check_task("grid_world", size=1)
    with pytest.raises(LmactError, match="a Task instance"):
        lmact.check_task(Walk)


def test_a_task_may_declare_one_start_and_no_expert(monkeypatch):
    monkeypatch.setattr(Walk, "pool_starts", Walk.evaluation_starts)
    monkeypatch.setattr(Walk, "holds_starts_apart", False)
    assert lmact.check_task(Walk()) is None
    monkeypatch.setattr(Walk, "has_expert", False)
    monkeypatch.delattr(WalkEnv, "expert_action")
    assert lmact.check_task(Walk()) is None


def test_costly_starts_are_only_sampled(monkeypatch):
    made = set()
    starts = base.LazyStarts(10**6, lambda index: made.add(index) or str(10 + index))
    monkeypatch.setattr(Walk, "pool_starts", lambda _: starts)
    monkeypatch.setattr(conformance, "_SECONDS_FOR_STARTS", -1)
    lmact.check_task(Walk())
    assert made == set(range(8))


def test_it_warns_of_evaluation_starts_that_look_like_the_pools(monkeypatch):
    monkeypatch.setattr(WalkEnv, "observe", lambda env: str(env.place % 3))
    monkeypatch.setattr(Walk, "modalities", {"text": "inline"})
    with pytest.warns(UserWarning, match="1 of 2 evaluation starts look the same"):
        lmact.check_task(Walk())


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"draw_hidden_rule": lambda _, rng: rng.randrange(2)}, "must return text"),
        ({"draw_hidden_rule": lambda *_: str(random.SystemRandom().random())}, "from its `rng`"),
        ({"draw_hidden_rule": lambda *_: "on"}, "the same rule 20 times"),
        ({"draw_hidden_rule": lambda _, rng: f"on {rng.random()}"}, "the same under every rule"),
        ({"ideal_learner": lambda *_: lambda *_: {"on": 0.5}}, "that sum to 1"),
        ({"ideal_learner": lambda *_: lambda *_: {"jump": 1.0}}, "chances of legal actions"),
    ],
)
def test_a_fault_in_a_hidden_rule_is_named(monkeypatch, changes, complaint):
    monkeypatch.setattr(Walk, "draw_hidden_rule", lambda _, rng: rng.choice(["on", "stay"]))
    monkeypatch.setattr(WalkEnv, "expert_action", lambda env, _: env.hidden_rule.split()[0])
    lmact.check_task(Walk())
    for name, value in changes.items():
        monkeypatch.setattr(Walk, name, value)
    with pytest.raises(LmactError, match=f"in its hidden rule: .*{complaint}"):
        lmact.check_task(Walk())
