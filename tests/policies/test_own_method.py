"""A user's own method: several calls in a step, wrong types, and `check_policy`."""

import asyncio
import json
import random
import re
import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

import lmact
from lmact.core import derive_seed
from lmact.models.api.client import ApiClient
from lmact.policies.in_context import InContext
from tests.support.provider import Answer, Provider
from tests.support.running import ROOT, evaluate, gpt, journals, records, walk_to_target

GRID = "task=grid_world episodes=1 max_steps=2 diagnose=false"
FEW = ["episodes=4", "max_steps=6"]


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])


def mine(kind):
    return f"method._target_={__name__}.{kind.__name__}"


@pytest.mark.slow
def test_the_documented_example(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "extending.md").read_text()
    monkeypatch.chdir(ROOT)
    words = shlex.split(re.search(r"^lmact plan (.*)$", page, re.MULTILINE)[1])
    with Provider(lambda s: walk_to_target(s) if "Your plan: go" in s.text else "go") as provider:
        summary = evaluate(tmp_path, *words, gpt(provider), "episodes=2")
    assert (summary["method"], summary["scores"]) == ("plan_first", [1, 1])
    assert summary["calls"] == provider.count == summary["steps"] + 2
    exec(re.search(r"^lmact\.check_policy.*$", page, re.MULTILINE)[0])


@dataclass(frozen=True, kw_only=True)
class Debate(InContext):
    """Two lines of questions at once, whose second questions are identical."""

    def begin(self, briefing):
        async def line(name):
            await briefing.ask("agent", lmact.Request.of(name))
            middle = await briefing.ask("agent", lmact.Request.of("same"))
            return (await briefing.ask("agent", lmact.Request.of(name, middle.text))).text

        async def act(turn):
            ends = await asyncio.gather(line("slow"), line("fast"))
            return lmact.Decision(action="up", notes={"ends": ends})

        return act


def test_concurrent_and_identical_calls_resume(tmp_path, monkeypatch):
    seeds, complete = [], ApiClient.complete
    monkeypatch.setattr(
        ApiClient, "complete", lambda self, r: seeds.append(r.seed) or complete(self, r)
    )

    def reply(seen):
        return Answer(text=f"reply {seen.number}", delay=0.1 * (seen.text == "slow"))

    with Provider(reply) as provider:
        words = f"{GRID} {gpt(provider)} {mine(Debate)}"
        whole = evaluate(tmp_path, words)
        ((header, *before),) = journals(whole)
        assert len(set(seeds)) == 12 and seeds[0] == derive_seed(header["seed"], 0, "agent")
        # As after a kill in the second step, with one of its two last replies still in flight.
        (path,) = Path(whole["folder"], "episodes").iterdir()
        *kept, _ = path.read_text().splitlines(keepends=True)
        lost = next(x for x in kept if (r := json.loads(x)).get("step") and r.get("number") == 4)
        path.write_text("".join(line for line in kept if line != lost))
        resumed = evaluate(tmp_path, words)
    assert (resumed["status"], resumed["calls"], provider.count) == ("complete", 12, 13)
    assert seeds[-1] == seeds[10]
    ends = records(resumed, "step")[-1]["notes"]["ends"]
    assert ends == ["reply 12", before[-1]["notes"]["ends"][1]]


@dataclass(frozen=True, kw_only=True)
class Mistaken(InContext):
    mistake: str = ""

    def models(self):
        return {"agent": "gpt-4o"} if self.mistake == "models" else super().models()

    def begin(self, briefing):
        asks = {
            "role": ("judge", lmact.Request.of("?")),
            "request": ("agent", "?"),
            "prompt": ("agent", lmact.Request(prompt="?")),
            "passage": ("agent", lmact.Request(prompt=lmact.Prompt(tail="?"))),
            "part": ("agent", lmact.Request.of("step ", 3)),
        }

        async def act(turn):
            reply = await briefing.ask(*asks.get(self.mistake, ("agent", lmact.Request.of("?"))))
            return "up" if self.mistake == "decision" else lmact.Decision(action=reply)

        return {"actor": None, "sync": lambda turn: "up"}.get(self.mistake, act)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("models", "must return a dict from each role to an lmact.Model"),
        ("role", "the role 'judge', and the policy's models.. has 'agent'"),
        ("request", "takes an lmact.Request, not '?'"),
        ("prompt", "prompt is an lmact.Prompt"),
        ("passage", "as an lmact.Passage"),
        ("part", "text and images, not 3"),
        ("decision", "must return an lmact.Decision, not 'up'"),
        ("action", "action must be text, not Reply"),
        ("actor", "returns an `async def act.turn.`, not None"),
        ("sync", "its function is not async"),
    ],
)
def test_a_wrong_type_is_named_before_anything_is_sent(tmp_path, mistake, message):
    with Provider() as provider, pytest.raises(lmact.LmactError, match=message.replace("?", r"\?")):
        evaluate(tmp_path, GRID, gpt(provider), mine(Mistaken), f"method.mistake={mistake}")
    assert provider.count == 0


GLOBAL = []


@dataclass(frozen=True, kw_only=True)
class Leaky(lmact.Policy):
    leak: str
    kept: list = field(default_factory=list, init=False)

    def begin(self, briefing):
        own = [step.action for each in briefing.demonstrations for step in each.steps]
        memory = {"none": [], "first": GLOBAL}.get(self.leak, self.kept)
        if self.leak == "current":
            memory.clear()
        if not (self.leak == "first" and memory):
            memory += own
        rng = random if self.leak == "chance" else briefing.rng

        async def act(turn):
            return lmact.Decision(action=rng.choice(own if self.leak == "chance" else memory))

        return act


@pytest.mark.parametrize(
    ("leak", "when"),
    [("all", "reverse"), ("first", "reverse"), ("chance", "reverse"), ("current", "at once")],
)
def test_check_policy_finds_what_is_kept_between_episodes(leak, when):
    policy = Leaky(name="leaky", leak=leak)
    with pytest.raises(lmact.LmactError, match=f"Leaky played episode . otherwise.*{when}"):
        lmact.check_policy(policy, overrides=FEW)
    assert policy.kept == GLOBAL == []


def test_check_policy_passes_sound_ones_and_refuses_what_it_cannot_play():
    lmact.check_policy(Leaky(name="sound", leak="all"), overrides=FEW, leak="none")
    lmact.check_policy("lookup", ROOT / "examples", FEW, explore=0.5)
    with pytest.raises(lmact.LmactError, match="takes a preset's name or a Policy"):
        lmact.check_policy(Leaky)
    with pytest.raises(lmact.LmactError, match="cannot be played: shots=5000"):
        lmact.check_policy("nearest", overrides=["shots=5000"])
