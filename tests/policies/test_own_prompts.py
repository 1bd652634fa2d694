"""What a researcher's own method or function can do with public names alone."""

import runpy
from dataclasses import dataclass, replace

import pytest

import lmact
from lmact.launch.preparing import make_job
from lmact.run.dry_run import DryRun
from tests.support.jobs import specs
from tests.support.running import ROOT

EXAMPLE = ROOT / "examples" / "own_prompt.py"


def test_the_manuals_example_changes_the_prompt_as_it_says():
    method = runpy.run_path(str(EXAMPLE))["OwnPrompt"]()
    env = lmact.make_prompt_env("cue", shots=4, method=method)
    (system, user), _ = env.reset(seed=0)
    assert system == {"role": "system", "content": "You are a careful player."}
    assert user["content"].endswith("\nBe brief.")
    assert sum(map(user["content"].count, ["DAX", "WUG", "FEP", "BLICK", "TOMA", "ZORP"])) == 9
    messages, reward, *_ = env.step("left")
    assert reward == 0
    assert messages[2:] == [
        {"role": "assistant", "content": "left"},
        {"role": "user", "content": "Are you sure?"},
    ]
    lmact.check_policy(method, overrides=["task=cue", "episodes=2"])


def expert(turn, briefing):
    return turn.expert_action()


async def awaited_expert(turn, briefing):
    return turn.expert_action()


@pytest.mark.parametrize("function", [expert, awaited_expert])
def test_a_function_is_a_policy(function, tmp_path):
    policy = lmact.Policy.from_function(function, name="mine")
    quiet = {"output_dir": tmp_path, "wandb": {"mode": "disabled"}}
    run = lmact.evaluate(task="grid_world", model=policy, episodes=3, **quiet)
    assert (run["model"], run["score_mean"]) == ("mine", 1)
    lmact.check_policy(policy, overrides=["episodes=2"])


@dataclass(frozen=True, kw_only=True)
class Counting(lmact.SimplePolicy):
    steps_shown: int = 0
    one_draw = True

    def prepare(self, run):
        return replace(self, steps_shown=sum(len(each.steps) for each in run.demonstrations()))

    def choose(self, turn, briefing):
        return turn.expert_action() if self.steps_shown == 8 else "nonsense"


def test_a_prepared_policy_plays_under_the_runs_own_name(tmp_path):
    quiet = {"output_dir": tmp_path, "wandb": {"mode": "disabled"}}
    run = lmact.evaluate(task="cue", model=Counting(), shots=2, episodes=3, **quiet)
    assert (run["status"], run["score_mean"]) == ("complete", 1)
    assert run["identity"]["model"]["steps_shown"] == 0


@dataclass(frozen=True, kw_only=True)
class Suspicious(lmact.Method):
    """Asks at each step, and fails on anything that a real episode would not hold."""

    def begin(self, briefing):
        known = {s.observation: s.action for each in briefing.demonstrations for s in each.steps}

        async def act(turn):
            assert turn.expert_action() == known[turn.observation]
            for step in (step for trial in turn.past_trials for step in trial.steps):
                assert bool(step.reward) == (step.action == known[step.observation])
            reply = await briefing.ask("agent", self.request(briefing, turn))
            decision = self.read(briefing, turn, reply)
            assert decision.action in turn.legal_actions
            return decision

        return act


def test_the_planner_gives_a_method_a_real_episode():
    spec = make_job(
        specs("task=cue model=gpt shots=16 trials=3 demos.permute_actions=true")[0]
    ).spec
    spec = replace(spec, policy=Suspicious(model=spec.policy.model))
    assert len(DryRun(spec).requests(1, 16)["agent"]) == 12
