"""The coach of one episode: it outlines the best play, describes frames and judges proposals."""

from collections.abc import Mapping, Sequence

from lmact.core import Observation, Part, Prompt, Request
from lmact.demos.recordings import Frame
from lmact.policies.base import Briefing, Turn
from lmact.policies.lookalike.verdicts import Verdict, possible_replies, read_verdicts
from lmact.policies.lookalike.wording import how_to_play, shorten
from lmact.prompts.templates import fill, passage

OUTLINE, DESCRIBE, JUDGE = ROLES = ("outline", "describe", "coach")
_LONGEST_DESCRIPTION = 2000


class Coach:
    def __init__(
        self,
        briefing: Briefing,
        wording: Mapping[str, str],
        *,
        frames: Sequence[Frame],
        transcript: str | None,
        needs_choices: bool,
    ) -> None:
        self._briefing = briefing
        self._wording = wording
        self._frames = frames
        self._transcript = transcript
        self._needs_choices = needs_choices
        self._game = how_to_play(briefing.task, wording)
        self._frozen = [passage([wording["coach"], *self._game])]
        self._describing = (passage([wording["describe"], *self._game]),)
        self._history = [briefing.prompts.separator]

    async def write_outline(self) -> str | None:
        """Writes the outline that it will judge by. None if there is nothing to watch."""
        wording = self._wording
        if not (recordings := self._recordings()):
            return None
        # It is sent once, so none of it is worth a provider's charge for caching.
        tail = passage([wording["watch"], *self._game, *recordings, wording["ask_outline"]])
        reply = await self._briefing.ask(OUTLINE, Request(prompt=Prompt(tail=tail)), shared=True)
        if outline := reply.text.strip():
            self._frozen.append(passage(fill(wording["outline"], outline=outline)))
        return outline

    async def describe(self, frame: Observation) -> str:
        tail = passage(fill(self._wording["ask_description"], frame=frame))
        request = Request(prompt=Prompt(frozen=self._describing, tail=tail))
        reply = await self._briefing.ask(DESCRIBE, request)
        return shorten(reply.text.strip(), _LONGEST_DESCRIPTION)

    async def judge(self, turn: Turn, actions: Sequence[str]) -> list[Verdict | None]:
        wording, prompts = self._wording, self._briefing.prompts
        self._history += map(prompts.past_step, turn.history[len(self._history) - 1 :])
        tail = fill(wording["judge_situation"], observation=turn.observation)
        if prompts.settings.legal_actions:
            tail += fill(wording["judge_legal_actions"], actions=turn.legal_actions.describe())
        proposals = [
            part
            for number, action in enumerate(actions, 1)
            for part in fill(wording["proposal"], number=str(number), action=action)
        ]
        tail += fill(wording["ask_verdicts"], proposals=proposals)
        prompt = Prompt(
            frozen=tuple(self._frozen), history=tuple(self._history), tail=passage(tail)
        )
        marker = wording["verdict_marker"]
        choices = possible_replies(len(actions), marker) if self._needs_choices else None
        reply = await self._briefing.ask(JUDGE, Request(prompt=prompt, choices=choices))
        return read_verdicts(reply, len(actions), marker)

    def _recordings(self) -> list[Part]:
        wording, briefing = self._wording, self._briefing
        parts: list[Part] = []
        if briefing.demonstrations:
            parts.append(wording["demonstrations"])
        for demonstration in briefing.demonstrations:
            parts += briefing.prompts.demonstration(demonstration).parts
        if self._frames:
            parts.append(wording["video"])
        for frame in self._frames:
            parts += fill(wording["frame"], seconds=f"{frame.seconds:.2f}", frame=frame.image)
        if self._transcript:
            parts += fill(wording["transcript"], transcript=self._transcript)
        return parts
