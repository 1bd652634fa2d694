"""What the episode loop asks of a policy, and what it hands it."""

import random
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, TypeAlias

from lmact.core import Demonstration, LegalActions, Observation, Reply, Request, Step
from lmact.identity import identify
from lmact.models.base import Model
from lmact.prompts.builder import PromptBuilder, PromptSettings
from lmact.tasks.base import Task


class Ask(Protocol):
    async def __call__(self, role: str, request: Request, *, shared: bool = False) -> Reply:
        """Asks the model of one of the policy's roles, at most once per role and step.

        Recording, resuming, retries, rate limits and the budget are taken care of. A `shared`
        request is paid for once in a run, however many episodes make it.
        """


@dataclass(frozen=True, kw_only=True)
class Briefing:
    """What stays the same through an episode."""

    task: Task
    modality: str
    demonstrations: Sequence[Demonstration]
    prompts: PromptBuilder
    ask: Ask
    # The policy's own random stream for this episode.
    rng: random.Random


@dataclass(frozen=True, kw_only=True)
class Turn:
    observation: Observation
    legal_actions: LegalActions
    # The episode's earlier steps, with the actions that were executed.
    history: Sequence[Step]
    # What the task's expert would do now. It sees the true state, so only a baseline may use it.
    expert_action: Callable[[], str]


@dataclass(frozen=True, kw_only=True)
class Decision:
    action: str
    # Whether the reply that it came from hit the output limit.
    cut_off: bool = False
    # JSON data for the journal and the episode player.
    notes: Mapping[str, Any] = field(default_factory=dict)
    # Events to add up in the summary, by name.
    counts: Mapping[str, int] = field(default_factory=dict)


# Plays one episode. Given the same turns and replies it must decide the same, since resuming an
# episode runs it again from its start.
Actor: TypeAlias = Callable[[Turn], Awaitable[Decision]]


@dataclass(frozen=True, kw_only=True)
class Policy(ABC):
    """Whatever picks actions. The fields are its config keys, under `model`."""

    name: str

    # Raised whenever the same settings would give other results.
    version: ClassVar[int] = 1
    # False spares the rendering of demonstrations that would not be looked at.
    reads_demonstrations: ClassVar[bool] = True

    @abstractmethod
    def begin(self, briefing: Briefing) -> Actor: ...

    def models(self) -> Mapping[str, Model]:
        """The model behind each role that it asks."""
        return {}

    def check(self) -> None:
        """Raises `LmactError`, with the fix, if one of its models cannot be called."""
        for model in self.models().values():
            model.check()

    def check_setting(self, task: Task, modality: str, prompt: PromptSettings) -> None:  # noqa: B027
        """Raises `ImpossibleSetting` if it cannot play this."""

    def identity(self) -> dict[str, Any]:
        return identify(self) | ({} if self.version == 1 else {"version": self.version})


@dataclass(frozen=True, kw_only=True)
class SimplePolicy(Policy):
    """A policy that is one plain function, with no model to wait for."""

    @abstractmethod
    def choose(self, turn: Turn, briefing: Briefing) -> str: ...

    def begin(self, briefing: Briefing) -> Actor:
        async def act(turn: Turn) -> Decision:
            return Decision(action=self.choose(turn, briefing))

        return act
