"""What the episode loop asks of a policy, and what it hands it."""

import inspect
import random
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, TypeAlias

from lmact.core import Demonstration, LegalActions, Observation, Reply, Request, Step, Trial
from lmact.errors import LmactError
from lmact.identity import identify
from lmact.models.base import Model
from lmact.prompts.builder import PromptBuilder, PromptSettings
from lmact.prompts.padding import Padding
from lmact.prompts.tools import ToolFault
from lmact.tasks.base import Task


class Ask(Protocol):
    async def __call__(self, role: str, request: Request, *, shared: bool = False) -> Reply:
        """Sends `request` to the model that `Policy.models` gives for `role`.

        Recording, resuming, retries, rate limits and the budget are taken care of. Ask as often as
        you like in a step, also at once with `asyncio.gather`: replies come back in the order of
        asking. A `shared` request is paid for once, however many episodes make it.
        """


@dataclass(frozen=True, kw_only=True)
class Briefing:
    """What a policy is given once, at the start of an episode.

    Attributes:
        task: The game and its settings.
        modality: The one of `task.modalities` that all observations are in.
        demonstrations: The `shots` expert episodes drawn for this episode, each with its `steps`.
        prompts: Builds the benchmark's prompt, with the run's `prompt.*` settings.
        ask: Calls one of the policy's models.
        rng: The policy's own random stream. Draw all chance from it, so that resuming works.
        padding: What `demos.filler` adds to the prompt. `Method.request` shows it.
    """

    task: Task
    modality: str
    demonstrations: Sequence[Demonstration]
    prompts: PromptBuilder
    ask: Ask
    rng: random.Random
    padding: Padding = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Turn:
    """What a policy is given at each step.

    Attributes:
        observation: The current state, as text or an `Image`.
        legal_actions: What may be played now. It has `in`, `sample`, `listed` and `describe`.
        history: The earlier steps of this attempt, with the actions that were executed.
        expert_action: Returns the expert's move. It sees the true state, so it is for baselines.
        past_trials: The episode's earlier attempts, oldest first, each with all its `steps`.
    """

    observation: Observation
    legal_actions: LegalActions
    history: Sequence[Step]
    expert_action: Callable[[], str]
    past_trials: Sequence[Trial] = ()


@dataclass(frozen=True, kw_only=True)
class Decision:
    """What a policy returns at each step.

    Attributes:
        action: The move as text. An illegal one is counted, and a random legal one is played.
        cut_off: Whether the reply that it came from hit the output limit.
        notes: JSON data for the journal and the episode player.
        counts: Events to add up in the summary, by name.
        reply: The reply that it came from, which a conversation keeps as the model's turn.
        fault: Why the reply's tool calls name no action.
    """

    action: str
    cut_off: bool = False
    notes: Mapping[str, Any] = field(default_factory=dict)
    counts: Mapping[str, int] = field(default_factory=dict)
    reply: Reply | None = field(default=None, compare=False, repr=False)
    fault: ToolFault | None = None


# Plays one episode, with all its trials. Given the same turns and replies it must decide the same,
# since resuming an episode runs it again from its start.
Actor: TypeAlias = Callable[[Turn], Awaitable[Decision]]
PolicyFunction: TypeAlias = Callable[[Turn, Briefing], str | Awaitable[str]]


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """What a policy is given once for a run, before its first episode.

    Attributes:
        task: The game and its settings.
        modality: The one of `task.modalities` that all observations are in.
        seed: The run's seed.
        demonstrations: Returns those of the first episode, and so of all with `one_draw`.
        fine_tuned: Trains as `Policy.fine_tuning` says, and returns the trained model. It returns
            None where nothing is trained, as at zero shots or in a plan.
    """

    task: Task
    modality: str
    seed: int
    demonstrations: Callable[[], Sequence[Demonstration]]
    fine_tuned: Callable[[], Model | None]


@dataclass(frozen=True, kw_only=True)
class FineTuning:
    """How a policy's model learns the run's demonstrations into a LoRA adapter."""

    model: Model
    # The request whose answer is the demonstrated action.
    request: Callable[[Briefing, Turn], Request]
    rank: int
    learning_rate: float
    epochs: int
    version: int
    # Steps that are shown all their history share most of their tokens, so they stay together.
    whole_episodes: bool


@dataclass(frozen=True, kw_only=True)
class Policy(ABC):
    """Whatever picks actions. Subclass it as a frozen dataclass.

    Its fields are its config keys under `model`, and `name` names its folder of results.
    """

    # The name of the policy's folder of results.
    name: str = ""

    # Raised whenever the same settings would give other results.
    version: ClassVar[int] = 1
    # If False, no demonstration is rendered and `Briefing.demonstrations` is empty.
    reads_demonstrations: ClassVar[bool] = True
    # If True, the run takes one draw of demonstrations, as it does with `demos.resample=false`.
    one_draw: ClassVar[bool] = False
    # If False, settings with several trials are skipped.
    uses_trials: ClassVar[bool] = True
    # If False, settings with padding are skipped.
    shows_padding: ClassVar[bool] = False
    # If True, settings are skipped whose demonstrations have another form than the episode.
    compares_observations: ClassVar[bool] = False

    @abstractmethod
    def begin(self, briefing: Briefing) -> Actor:
        """Starts the episode that `briefing` describes. Returns what decides each of its steps."""

    @staticmethod
    def from_function(function: "PolicyFunction", name: str | None = None) -> "Policy":
        """A policy from `function(turn, briefing)`, plain or async, which returns the action."""
        if not callable(function):
            raise LmactError(f"Policy.from_function takes a function, not {function!r:.60}.")
        own = getattr(function, "__name__", "function").strip("<>")
        return FunctionPolicy(function=function, name=name or own)

    def prepare(self, run: Preparation) -> "Policy":
        """Does the work that all the run's episodes share, and returns the policy to play with.

        It is called again when the run is planned, resumed or shown, and must give the same.
        """
        return self

    @property
    def fine_tuning(self) -> FineTuning | None:
        """What `Preparation.fine_tuned` trains. It is checked and sized before the run begins."""
        return None

    def models(self) -> Mapping[str, Model]:
        """The model for each role that it passes to `Briefing.ask`."""
        return {}

    @property
    def most_shown(self) -> int | None:
        """The most demonstrations that a prompt must hold, or None if it holds all the shots.

        With a number, sizes are checked on that many of the longest, and `shots=max` is the pool.
        """
        return None

    @property
    def reads_rewards(self) -> bool:
        """Whether it needs the demonstrations' rewards, which some imported ones lack."""
        return False

    def check(self) -> None:
        """Raises `LmactError`, with the fix, if one of its models cannot be called."""
        for model in self.models().values():
            model.check()

    def check_setting(self, task: Task, modality: str, prompt: PromptSettings) -> None:  # noqa: B027
        """Raises `ImpossibleSetting` if it cannot play `task` in `modality` with this `prompt`."""

    def identity(self) -> dict[str, Any]:
        return identify(self) | ({} if self.version == 1 else {"version": self.version})


def check_model(key: str, model: Model) -> None:
    """`Model.check` for the model at the config `key`."""
    try:
        model.check()
    except LmactError as error:
        # A model names its settings as if it were `model` itself.
        message = str(error).replace(" model.", f" {key}.")
        raise LmactError(f"{key}={model.name}: {message}") from None


@dataclass(frozen=True, kw_only=True)
class SimplePolicy(Policy):
    """A policy that is one plain function, with no model to wait for."""

    @abstractmethod
    def choose(self, turn: Turn, briefing: Briefing) -> str:
        """The action for this `turn`, in the episode that `briefing` describes."""

    def begin(self, briefing: Briefing) -> Actor:
        async def act(turn: Turn) -> Decision:
            return Decision(action=self.choose(turn, briefing))

        return act


@dataclass(frozen=True, kw_only=True)
class FunctionPolicy(Policy):
    """What `Policy.from_function` makes."""

    function: Callable[..., Any]

    made_by: ClassVar[str] = "lmact.Policy.from_function"

    def begin(self, briefing: Briefing) -> Actor:
        async def act(turn: Turn) -> Decision:
            action = self.function(turn, briefing)
            return Decision(action=await action if inspect.isawaitable(action) else action)

        return act
