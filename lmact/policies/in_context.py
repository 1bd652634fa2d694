"""The benchmark's own policy: a language model with the demonstrations in its context."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lmact.core import Prompt, Request
from lmact.errors import ImpossibleSetting
from lmact.models.base import Model
from lmact.policies.base import Actor, Briefing, Decision, Policy, Turn
from lmact.prompts.builder import PromptSettings
from lmact.prompts.replies import read_action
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
        frozen = prompts.frozen(briefing.demonstrations)
        history = [prompts.separator]

        async def act(turn: Turn) -> Decision:
            history.extend(map(prompts.past_step, turn.history[len(history) - 1 :]))
            few_shot = bool(briefing.demonstrations)
            tail = prompts.tail(turn.observation, turn.legal_actions, few_shot=few_shot)
            request = Request(
                prompt=Prompt(frozen=frozen, history=tuple(history), tail=tail),
                choices=turn.legal_actions.listed() if self.model.needs_choices else None,
                answer_marker=prompts.action_marker if prompts.settings.chain_of_thought else None,
            )
            reply = await briefing.ask(ROLE, request)
            action = read_action(reply.text, prompts.action_marker)
            return Decision(action=action, cut_off=reply.finish == "length")

        return act
