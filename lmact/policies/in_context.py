"""The benchmark's own policy: a language model with the demonstrations in its context."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lmact.errors import ImpossibleSetting
from lmact.models.base import Model
from lmact.policies.base import Actor, Briefing, Decision, Policy, Turn
from lmact.prompts.builder import PromptSettings
from lmact.tasks.base import Task

ROLE = "agent"


@dataclass(frozen=True, kw_only=True)
class InContext(Policy):
    model: Model

    def models(self) -> Mapping[str, Model]:
        return {ROLE: self.model}

    def identity(self) -> dict[str, Any]:
        return self.model.identity()

    def check_setting(self, task: Task, modality: str, prompt: PromptSettings) -> None:
        if modality == "image" and not self.model.sees_images():
            raise ImpossibleSetting(
                f"{self.model.id} does not take images; use a text modality or a vision model"
            )
        if self.model.needs_choices and not task.lists_actions:
            raise ImpossibleSetting(
                f"task={task.name} has no list of legal actions for model.decoding=legal"
            )

    def begin(self, briefing: Briefing) -> Actor:
        prompts = briefing.prompts

        async def act(turn: Turn) -> Decision:
            request = prompts.request(
                self.model,
                turn.observation,
                turn.legal_actions,
                demonstrations=briefing.demonstrations,
                history=turn.history,
            )
            reply = await briefing.ask(ROLE, request)
            action = prompts.read(reply.text, turn.legal_actions)
            return Decision(action=action, cut_off=reply.finish == "length")

        return act
