"""A language model that acts on advice, which a model wrote from experience."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from annotated_types import Ge

from lmact.core import Demonstration, Passage, Prompt, Request, Trial, digest
from lmact.errors import ImpossibleSetting, LmactError
from lmact.identity import OPERATIONAL
from lmact.models.base import Model
from lmact.policies.base import Actor, Briefing, Decision, Turn, check_model
from lmact.policies.method import AGENT, Method
from lmact.prompts.builder import PromptSettings
from lmact.prompts.templates import fill, passage, require_slots
from lmact.tasks.base import Task

WRITER = "writer"
_SLOTS = {
    **dict.fromkeys(("read", "write", "read_trial", "write_trial"), ()),
    **dict.fromkeys(("revise", "revise_trial", "show"), ("notes",)),
}
# Passages are counted one by one, and may come to a little more once they are joined.
_MARGIN = 1.02


@dataclass(frozen=True, kw_only=True)
class Notes(Method):
    # The model that writes the notes, or None for the one that `model=` names.
    writer: Model | None = None
    # How many of the demonstrations stay in the prompt beside the notes, to show the format.
    examples: Annotated[int, Ge(0)] = 1
    # The templates that ask the writer for notes and that show them to the player.
    wording: dict[str, str] = field(default_factory=dict, metadata=OPERATIONAL)

    def __post_init__(self) -> None:
        if odd := self.wording.keys() ^ _SLOTS.keys():
            fault = "Unknown" if min(odd) in self.wording else "Missing"
            raise LmactError(
                f"{fault} key 'method.wording.{min(odd)}'. The templates are: {', '.join(_SLOTS)}."
            )
        for key, slots in _SLOTS.items():
            require_slots(f"method.wording.{key}", self.wording[key], *slots)

    @property
    def most_shown(self) -> int:
        # The writer's chunks are cut to fit, which one episode is enough to try.
        return max(self.examples, 1)

    def models(self) -> Mapping[str, Model]:
        return {AGENT: self.model, WRITER: self._writer}

    def own_identity(self) -> dict[str, Any]:
        own = super().own_identity() | {"wording": digest(self.wording)}
        if own.get("writer") == self.model.identity():
            del own["writer"]
        # Elsewhere they only decide whether a prompt fits. Here they decide where chunks end.
        return own | ({"limits": limits} if (limits := self._writer.set_limits()) else {})

    def check(self) -> None:
        self.model.check()
        if self.writer:
            check_model("method.writer", self.writer)

    def check_setting(self, task: Task, modality: str, prompt: PromptSettings) -> None:
        super().check_setting(task, modality, prompt)
        if self._writer.needs_transcript:
            raise ImpossibleSetting(
                f"{self._writer.id} is a base model, which cannot be asked for notes; name a model "
                "that follows instructions as method.writer"
            )
        if modality == "image" and not self._writer.sees_images():
            raise ImpossibleSetting(
                f"{self._writer.id} does not take images; use a vision model as method.writer"
            )

    def begin(self, briefing: Briefing) -> Actor:
        examples, notes = briefing.demonstrations[: self.examples], ""

        async def act(turn: Turn) -> Decision:
            nonlocal notes
            if not turn.history:
                notes = await self._write(briefing, turn.past_trials[-1:], notes)
            shown = notes and self.wording["show"].replace("{notes}", notes)
            # The notes stand in for the earlier attempts.
            request = self.request(briefing, replace(turn, past_trials=()), examples, shown)
            reply = await briefing.ask(AGENT, request)
            lacking = briefing.demonstrations and not (notes or turn.history or turn.past_trials)
            counts = {"episodes_without_notes": 1} if lacking else {}
            return replace(self.read(briefing, turn, reply), counts=counts)

        return act

    @property
    def _writer(self) -> Model:
        return self.writer or self.model

    async def _write(self, briefing: Briefing, last_trial: Sequence[Trial], notes: str) -> str:
        """Has the writer read the last attempt, or else the demonstrations, and revise `notes`.

        It reads as many episodes at a time as fit.
        """
        read, write, revise = (
            self.wording[key + "_trial" * bool(last_trial)] for key in ("read", "write", "revise")
        )
        opening = passage([read, *briefing.prompts.stated_rules])
        unread: list[Demonstration] = list(last_trial or briefing.demonstrations)
        while unread:
            closing = passage(fill(revise if notes else write, notes=notes))
            episodes = [briefing.prompts.demonstration(each) for each in unread]
            if count := self._how_many_fit(opening, episodes, closing):
                # It is sent once, so none of it is worth a provider's charge for caching.
                parts = (p for each in (opening, *episodes[:count], closing) for p in each.parts)
                request = Request(prompt=Prompt(tail=passage(parts)))
                reply = await briefing.ask(WRITER, request, shared=not last_trial)
                # A refusal or an empty reply must not wipe out what earlier chunks taught.
                notes = (reply.finish != "refusal" and reply.text.strip()) or notes
                del unread[:count]
            elif len(steps := unread[0].steps) > 1:
                halves = steps[: len(steps) // 2], steps[len(steps) // 2 :]
                unread[:1] = [Demonstration(unread[0].id, half) for half in halves]
            else:
                reason = self._too_large([opening, episodes[0]], closing)
                raise ImpossibleSetting(
                    f"the writer cannot read one step beside its notes: {reason}"
                )
        return notes

    def _how_many_fit(self, opening: Passage, episodes: Sequence[Passage], closing: Passage) -> int:
        def overflows(last: int) -> bool:
            return bool(self._too_large([opening, *episodes[: last + 1]], closing))

        return bisect_left(range(len(episodes)), True, key=overflows)

    def _too_large(self, passages: Sequence[Passage], closing: Passage) -> str | None:
        size = self._writer.measure(Prompt(frozen=tuple(passages), tail=closing))
        return self._writer.why_too_large(replace(size, tokens=round(size.tokens * _MARGIN)))
