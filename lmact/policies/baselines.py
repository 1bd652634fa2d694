"""Policies without a language model, to set its scores beside."""

from dataclasses import dataclass

from lmact.demos.nearest import NearestSteps
from lmact.errors import ImpossibleSetting
from lmact.policies.base import Actor, Briefing, Decision, Policy, SimplePolicy, Turn
from lmact.prompts.builder import PromptSettings
from lmact.tasks.base import Task


@dataclass(frozen=True, kw_only=True)
class Random(SimplePolicy):
    reads_demonstrations = False

    def choose(self, turn: Turn, briefing: Briefing) -> str:
        return turn.legal_actions.sample(briefing.rng)


@dataclass(frozen=True, kw_only=True)
class Expert(SimplePolicy):
    reads_demonstrations = False

    def choose(self, turn: Turn, briefing: Briefing) -> str:
        return turn.expert_action()

    def check_setting(self, task: Task, modality: str, prompt: PromptSettings) -> None:
        if not task.has_expert:
            raise ImpossibleSetting(f"task={task.name} has no expert with these settings")


@dataclass(frozen=True, kw_only=True)
class Nearest(Policy):
    """Copies the action of the closest demonstrated observation, even where it is not legal."""

    def begin(self, briefing: Briefing) -> Actor:
        nearest = NearestSteps(briefing.task, briefing.modality, briefing.demonstrations)

        async def act(turn: Turn) -> Decision:
            if actions := nearest.actions(turn.observation):
                return Decision(action=briefing.rng.choice(actions))
            return Decision(action=turn.legal_actions.sample(briefing.rng))

        return act
