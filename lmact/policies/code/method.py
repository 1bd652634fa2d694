"""The method in which a written function plays, so that no step costs a request."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from annotated_types import Ge

from lmact.core import Trial, digest
from lmact.errors import ImpossibleSetting, LmactError, excerpt
from lmact.identity import OPERATIONAL
from lmact.models.base import Model
from lmact.policies.base import Actor, Briefing, Decision, Turn, check_model
from lmact.policies.code.sandbox import Program, check_installed
from lmact.policies.code.writing import Writing
from lmact.policies.method import Method
from lmact.policies.notes import WRITER
from lmact.prompts.builder import PromptSettings
from lmact.prompts.templates import require_slots
from lmact.tasks.base import Task

_SLOTS = {
    **dict.fromkeys(("task", "read", "read_trial", "write", "attempt"), ()),
    "start": ("observation", "actions"),
    # Without the round's number, a revision that changed nothing would get its stored reply again.
    "test": ("number",),
    "start_failed": ("outcome",),
    "case": ("observation", "action", "outcome"),
    "revise": ("code", "report"),
}


@dataclass(frozen=True, kw_only=True)
class Code(Method):
    """Has a model write the policy as a Python function, which then plays in a sandbox.

    Attributes:
        writer: The model that writes, or None for the one that `model=` names.
        revisions: How often the writer may revise the function before play.
        max_operations: How much the function may compute in a step.
        wording: The templates of the writer's prompts.
    """

    writer: Model | None = None
    revisions: Annotated[int, Ge(0)] = 2
    max_operations: Annotated[int, Ge(1)] = 100_000
    wording: dict[str, str] = field(default_factory=dict, metadata=OPERATIONAL)

    def __post_init__(self) -> None:
        if self.wording.keys() != _SLOTS.keys():
            odd = min(self.wording.keys() ^ _SLOTS.keys())
            raise LmactError(f"method.wording.{odd}: the templates must be {', '.join(_SLOTS)}.")
        for key, template in self.wording.items():
            require_slots(f"method.wording.{key}", template, *_SLOTS[key])

    @property
    def most_shown(self) -> int:
        # What does not fit the writer at once is read in chunks.
        return 1

    def models(self) -> Mapping[str, Model]:
        return {WRITER: self._writer}

    def own_identity(self) -> dict[str, Any]:
        own = super().own_identity() | {"wording": digest(self.wording)}
        if self._writer.identity() == self.model.identity():
            own.pop("writer", None)
        # They decide where chunks end.
        if limits := self._writer.set_limits():
            own["limits"] = limits
        return own

    def check(self) -> None:
        check_installed()
        if self.writer:
            check_model("method.writer", self.writer)
        else:
            self.model.check()

    def check_setting(self, task: Task, modality: str, prompt: PromptSettings) -> None:
        if modality == "image":
            raise ImpossibleSetting("method=code reads text; use a text modality")
        if self._writer.needs_transcript:
            raise ImpossibleSetting(
                f"{self._writer.id} is a base model, which cannot be asked for code; use a model "
                "that follows instructions"
            )
        if prompt.system and not self._writer.takes_role("system"):
            raise ImpossibleSetting(f"{self._writer.id} takes no system message (prompt.system)")

    def begin(self, briefing: Briefing) -> Actor:
        writing = Writing(
            briefing=briefing,
            writer=self._writer,
            wording=self.wording,
            operations=self.max_operations,
            shows_last_step=self.history != 0,
        )
        program: Program
        errors: list[str] = []

        async def act(turn: Turn) -> Decision:
            nonlocal program
            notes = {}
            if not turn.history:
                await self._write(writing, turn, errors)
                program = writing.program(briefing.rng.getrandbits(32))
                notes = {"code": writing.code, "revisions": _numbered(writing.revisions)}
                writing.revisions.clear()
                errors.clear()
            action, error = await _play(program, writing, turn)
            if error:
                errors.append(error)
            return Decision(
                action=action,
                cut_off=writing.cut_off and not action,
                notes={key: text for key, text in (notes | {"error": error}).items() if text},
                counts={"code_errors": 1} if error else {},
            )

        return act

    @property
    def _writer(self) -> Model:
        return self.writer or self.model

    async def _write(self, writing: Writing, turn: Turn, errors: list[str]) -> None:
        if turn.past_trials:
            attempt = self._as_shown(turn.past_trials[-1], writing.briefing.prompts.settings)
            await writing.from_attempt(attempt, errors)
        elif writing.briefing.demonstrations:
            await writing.from_demonstrations(self.revisions)
        else:
            await writing.from_first_turn(turn, self.revisions)

    def _as_shown(self, trial: Trial, prompt: PromptSettings) -> Trial:
        steps = trial.steps
        if self.history is not None:
            steps = steps[max(0, len(steps) - self.history) :]
        if not prompt.past_actions:
            steps = tuple(replace(step, action="?") for step in steps)
        return replace(trial, steps=steps)


async def _play(program: Program, writing: Writing, turn: Turn) -> tuple[str, str]:
    """The function's action, and why it is illegal if it is."""
    briefing, legal = writing.briefing, turn.legal_actions
    result = await program.act(str(turn.observation), legal.listed(), writing.given(turn.history))
    if result.error:
        return "", result.error
    action = briefing.prompts.read(result.action, legal)
    if action in legal:
        return action, ""
    error = f"act returned {excerpt(result.action, 100)!r}, which is not a legal action"
    # Nonsense is a fault of the code like a crash, and not a reply in the wrong format.
    return (action if briefing.task.well_formed(action) else ""), error


def _numbered(versions: list[str]) -> str:
    return "\n\n".join(f"# Earlier version {n}\n{text}" for n, text in enumerate(versions, 1))
