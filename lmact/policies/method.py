"""The base class of the ways in which demonstrations reach a language model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Annotated, Any, TypeVar, cast

from annotated_types import Ge

from lmact.core import (
    Demonstration,
    Observation,
    Part,
    Passage,
    Reply,
    Request,
    Step,
    SystemText,
)
from lmact.errors import ImpossibleSetting
from lmact.identity import identify
from lmact.models.base import Model
from lmact.policies.base import Briefing, Decision, Policy, Turn
from lmact.prompts.builder import PromptSettings
from lmact.prompts.tools import FAULTS, read_calls
from lmact.tasks.base import Task

# The role of the model that `model=` names.
AGENT = "agent"
# The paper's method, which no folder name or label mentions.
DEFAULT_METHOD = "in_context"

_Shown = TypeVar("_Shown", Turn, Demonstration, Step)


@dataclass(frozen=True, kw_only=True)
class Method(Policy):
    """A way for a language model to learn from demonstrations. Subclass it as a frozen dataclass.

    Its fields are its config keys under `method`, except `name` and `model`.

    Attributes:
        name: The model's name.
        model: The model that `model=` names. Ask it under the role "agent".
        preset: The name that `method=` chose. lmact fills it in.
        history: How many of the episode's own latest steps are shown, over all its trials, or
            None for all.
    """

    # A method that is made by itself gets its model when it is evaluated.
    model: Model = field(default=cast(Model, None))
    preset: str | None = None
    history: Annotated[int, Ge(0)] | None = None

    def models(self) -> Mapping[str, Model]:
        return {AGENT: self.model}

    @property
    def asks_at_once(self) -> bool:
        """Whether it waits for several replies together, which a prompt environment cannot give."""
        return False

    def check_setting(self, task: Task, modality: str, prompt: PromptSettings) -> None:
        prompt.check_history(self.history)
        if modality == "image" and not self.model.sees_images():
            raise ImpossibleSetting(
                f"{self.model.id} does not take images; use a text modality or a vision model"
            )
        if self.model.needs_choices and not task.lists_actions:
            raise ImpossibleSetting(
                f"task={task.name} has no list of legal actions for model.decoding=legal"
            )

    def identity(self) -> dict[str, Any]:
        """What a run stores under `model`. Chosen by `model=`, a method is a whole policy."""
        return self.model.identity() if self.preset else super().identity()

    def own_identity(self) -> dict[str, Any]:
        """The `method.*` settings that can change a result, which a run stores under `method`."""
        own = {key: value for key, value in identify(self).items() if key not in ("name", "model")}
        return own | ({} if self.version == 1 else {"version": self.version})

    def request(
        self,
        briefing: Briefing,
        turn: Turn,
        demonstrations: Sequence[Demonstration | Step] = (),
        notes: str = "",
        *,
        temperature: float | None = None,
    ) -> Request:
        """The benchmark's request for an action, with the run's `prompt.*` and `history`.

        Args:
            briefing: What `begin` was given.
            turn: The step to decide.
            demonstrations: Whole episodes, which are cached and so should stay the same through
                an episode, or single steps, which may change at every step.
            notes: Any other text to show, with its own heading.
            temperature: Replaces the model's own.
        """
        return briefing.prompts.request(
            self.model,
            turn.observation,
            turn.legal_actions,
            demonstrations=demonstrations,
            notes=notes,
            history=turn.history,
            past_trials=turn.past_trials,
            history_limit=self.history,
            temperature=temperature,
            padding=briefing.padding,
        )

    @staticmethod
    def with_system(request: Request, text: str) -> Request:
        """The request with a system message, which comes before any of `prompt.system`."""
        prompt = request.prompt
        system = _system_passage(f"{text}\n\n" if "system" in prompt.roles() else text)
        return replace(request, prompt=replace(prompt, frozen=(system, *prompt.frozen)))

    @staticmethod
    def followed_by(request: Request, *parts: Part) -> Request:
        """The request with more at its end: texts, images, or the model's own `AssistantText`."""
        tail = Passage((*request.prompt.tail.parts, *parts))
        return replace(request, prompt=replace(request.prompt, tail=tail))

    @staticmethod
    def rewriting(rewrite: Callable[[Observation], Observation]) -> Callable[[_Shown], _Shown]:
        """A function that gives a turn, a demonstration or a step with its observations rewritten.

        Make one in `begin`. It rewrites each step only once, so the prompt stays cached.
        """
        # The original is kept too, or another object could take its id.
        done: dict[int, tuple[object, Any]] = {}

        def rewritten(shown: Any) -> Any:
            if isinstance(shown, Turn):
                return replace(
                    shown,
                    observation=rewrite(shown.observation),
                    history=tuple(map(rewritten, shown.history)),
                    past_trials=tuple(map(rewritten, shown.past_trials)),
                )
            if id(shown) not in done:
                if isinstance(shown, Step):
                    done[id(shown)] = shown, replace(shown, observation=rewrite(shown.observation))
                else:
                    done[id(shown)] = shown, replace(shown, steps=(*map(rewritten, shown.steps),))
            return done[id(shown)][1]

        return rewritten

    def read(self, briefing: Briefing, turn: Turn, reply: Reply) -> Decision:
        """The decision that the model's `reply` to this `turn` stands for."""
        text, fault = reply.text, None
        if briefing.prompts.settings.answer == "tool":
            text, fault = read_calls(reply.tool_calls)
        return Decision(
            action=briefing.prompts.read(text, turn.legal_actions),
            cut_off=reply.finish == "length",
            notes={"error": FAULTS[fault]} if fault else {},
            reply=reply,
            fault=fault,
        )


@lru_cache(maxsize=256)
def _system_passage(text: str) -> Passage:
    return Passage((SystemText(text),))


def method_of(policy: Policy) -> Method | None:
    """The policy, if `method=` chose it."""
    return policy if isinstance(policy, Method) and policy.preset else None
