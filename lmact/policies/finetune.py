"""A local model that has learned the demonstrations into a LoRA adapter."""

import importlib.util
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from annotated_types import Ge, Gt, Le

from lmact.core import Request
from lmact.errors import ImpossibleSetting, LmactError, missing_extra
from lmact.identity import first_default
from lmact.models.local import LocalModel
from lmact.policies.base import Actor, Briefing, Decision, FineTuning, Policy, Preparation, Turn
from lmact.policies.method import AGENT, Method
from lmact.prompts.builder import PromptSettings
from lmact.tasks.base import Task


@dataclass(frozen=True, kw_only=True)
class Finetune(Method):
    """Trains an adapter on the demonstrations before the first episode, and plays with it."""

    # The rank of the LoRA adapter, whose alpha is twice its rank.
    rank: Annotated[int, Ge(1), Le(1024)] = 8
    # Adam's highest learning rate, which is reached after 5% of the steps and falls to zero over
    # the last 40%.
    learning_rate: Annotated[float, Gt(0), Le(1)] = 1e-3
    # How many passes training makes over the demonstrated steps, in batches of 16.
    epochs: Annotated[int, Ge(1), Le(10_000)] = 2
    # How many of the demonstrations are also kept in the prompt, in training and in play.
    examples: Annotated[int, Ge(0)] = 0
    history: Annotated[int, Ge(0)] | None = field(default=None, metadata=first_default(0))

    one_draw = True
    compares_observations = True
    uses_trials = False

    @property
    def most_shown(self) -> int:
        return self.examples

    @property
    def training_version(self) -> int:
        """Version 2 batches whole episodes where all history is shown, and adapts experts.

        Version 3 keeps a demonstration out of the prompts of its own steps.
        """
        if self.examples:
            return self.version + 2
        with suppress(LmactError):
            if self.history is None or (
                isinstance(self.model, LocalModel) and self.model.has_experts
            ):
                return self.version + 1
        return self.version

    @property
    def fine_tuning(self) -> FineTuning:
        return FineTuning(
            model=self.model,
            request=self.step_request,
            rank=self.rank,
            learning_rate=self.learning_rate,
            epochs=self.epochs,
            version=self.training_version,
            whole_episodes=self.history is None,
        )

    def prepare(self, run: Preparation) -> Policy:
        return replace(self, model=model) if (model := run.fine_tuned()) else self

    def own_identity(self) -> dict[str, Any]:
        version = self.training_version
        return super().own_identity() | ({} if version == 1 else {"version": version})

    def check(self) -> None:
        super().check()
        if not importlib.util.find_spec("peft"):
            raise missing_extra("method=finetune", "hf")

    def check_setting(self, task: Task, modality: str, prompt: PromptSettings) -> None:
        elsewhere = "`lmact export demos` writes its training examples for other trainers"
        if type(self.model) is not LocalModel:
            raise ImpossibleSetting(f"method=finetune needs a local model; {elsewhere}")
        if modality == "image":
            raise ImpossibleSetting(f"method=finetune learns from text, not images; {elsewhere}")
        super().check_setting(task, modality, prompt)

    def step_request(self, briefing: Briefing, turn: Turn) -> Request:
        """What the model is shown, in training as in play."""
        return self.request(briefing, turn, briefing.demonstrations[: self.examples])

    def begin(self, briefing: Briefing) -> Actor:
        async def act(turn: Turn) -> Decision:
            reply = await briefing.ask(AGENT, self.step_request(briefing, turn))
            return self.read(briefing, turn, reply)

        return act
