"""The requests in which a writer makes a function, sees how it did, and revises it."""

import re
import textwrap
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lmact.core import Demonstration, Passage, Prompt, Request, Step
from lmact.errors import ImpossibleSetting, excerpt
from lmact.models.base import Model
from lmact.policies.base import Briefing, Turn
from lmact.policies.code.counting import MODULES
from lmact.policies.code.sandbox import LONGEST_ERROR, MEGABYTES, Program, Result
from lmact.policies.notes import WRITER
from lmact.prompts.templates import fill, passage

# How many failed steps the writer is shown at a time.
CASES = 5
# Passages are counted one by one, and may come to a little more once they are joined.
_MARGIN = 1.02
_FENCED = re.compile(r"^ *```[^\n`]*\n(.*?)(?:^ *```|\Z)", re.DOTALL | re.MULTILINE)


def read_code(reply: str) -> str:
    """The last fenced block that defines `act`, or else the whole reply."""
    blocks = [block for block in _FENCED.findall(reply) if "def act" in block]
    return textwrap.dedent(blocks[-1] if blocks else reply).strip()


@dataclass(kw_only=True)
class Writing:
    """One episode's function, through all its versions."""

    briefing: Briefing
    writer: Model
    wording: Mapping[str, str]
    operations: int
    shows_last_step: bool
    code: str = ""
    # Whether the reply that `code` came from hit the output limit.
    cut_off: bool = False

    def __post_init__(self) -> None:
        # Each replaced version, with what the writer was told of it.
        self.revisions: list[str] = []
        task = self._text(
            "task",
            modules=", ".join(MODULES),
            operations=f"{self.operations:,}",
            megabytes=MEGABYTES,
        )
        prompts = self.briefing.prompts
        self._opening = passage([*prompts.system, task, *prompts.stated_rules])

    def program(self, seed: int) -> Program:
        return Program(self.code, operations=self.operations, seed=seed)

    def given(self, history: Sequence[Step]) -> dict[str, Any]:
        """What the function is told of its last step: no more than a prompt would show."""
        settings = self.briefing.prompts.settings
        last = history[-1] if history and self.shows_last_step else None
        return {
            "last_action": last.action if last and settings.past_actions else None,
            "last_reward": last.reward if last and settings.rewards else None,
        }

    async def from_first_turn(self, turn: Turn, revisions: int) -> None:
        """Without demonstrations, the first observation is all there is to read and to try."""
        observation, legal = str(turn.observation), turn.legal_actions
        start = self._text("start", observation=observation, actions=legal.describe())
        shown = (self._opening, passage([start]))
        await self._ask(shown, "", shared=False, cached=revisions > 0)
        for number in range(1, revisions + 1):
            result = await self.program(0).act(observation, legal.listed(), self.given(()))
            if not result.error and self.briefing.prompts.read(result.action, legal) in legal:
                break
            report = self._text("start_failed", number=number, outcome=_outcome(result))
            await self._ask(shown, report, shared=False, cached=True)

    async def from_demonstrations(self, revisions: int) -> None:
        demonstrations = self.briefing.demonstrations
        shown: Sequence[Passage] = self._episodes("read", demonstrations)
        steps = (step for each in demonstrations for step in each.steps)
        longest = sorted(steps, key=lambda step: -len(str(step.observation)))[:CASES]
        report = self._report(0, [(step, Result()) for step in longest], 0)
        # Decided before any reply, so that a plan's long replies price the same requests.
        room = self.writer.max_tokens + CASES * LONGEST_ERROR
        if whole := not self._too_large(shown, report, room):
            await self._ask(shown, "", shared=True, cached=revisions > 0)
        else:
            await self._read_in_chunks("read", demonstrations, "", shared=True)
            shown = [self._opening]
        for number in range(1, revisions + 1):
            failed, tried = await self._try_on(demonstrations)
            if not failed:
                break
            await self._ask(shown, self._report(number, failed, tried), shared=True, cached=whole)

    async def from_attempt(self, attempt: Demonstration, errors: Sequence[str]) -> None:
        report = self._text("attempt", errors=len(errors))
        report += "".join(f"{error}\n" for error in [*dict.fromkeys(errors)][:CASES])
        await self._read_in_chunks("read_trial", [attempt], report, shared=False)

    async def _try_on(
        self, demonstrations: Sequence[Demonstration]
    ) -> tuple[list[tuple[Step, Result]], int]:
        """The steps on which the function fails or disagrees, and how many were tried."""
        task, failed, tried = self.briefing.task, [], 0
        # A demonstration does not record what was legal.
        actions = {step.action for each in demonstrations for step in each.steps}
        legal = (task.fixed_actions or sorted(actions)) if task.lists_actions else None
        for seed, demonstration in enumerate(demonstrations):
            program, steps = self.program(seed), demonstration.steps
            for number, step in enumerate(steps):
                given = self.given(steps[max(0, number - 1) : number])
                result = await program.act(str(step.observation), legal, given)
                tried += 1
                if result.error or result.action.strip() != step.action:
                    failed.append((step, result))
                if result.overran:
                    return failed, tried
        return failed, tried

    def _report(self, number: int, failed: Sequence[tuple[Step, Result]], tried: int) -> str:
        errors = [case for case in failed if case[1].error]
        differing = [case for case in failed if not case[1].error]
        cases = _spread(errors, CASES)
        cases += _spread(differing, CASES - len(cases))
        counts = {"tried": tried, "errors": len(errors), "disagreements": len(differing)}
        return self._text("test", number=number, **counts) + "".join(
            self._text("case", observation=s.observation, action=s.action, outcome=_outcome(result))
            for s, result in cases
        )

    async def _read_in_chunks(
        self, heading: str, episodes: Sequence[Demonstration], report: str, *, shared: bool
    ) -> None:
        """Has the writer read as many episodes at a time as fit, and revise after each reading."""

        def overflows(last: int) -> bool:
            return bool(self._too_large(self._episodes(heading, unread[: last + 1]), report))

        unread = list(episodes)
        while unread:
            count = bisect_left(range(len(unread)), True, key=overflows)
            if not count and len(steps := unread[0].steps) > 1:
                first = replace(unread[0], steps=steps[: len(steps) // 2])
                unread[:1] = [first, Demonstration(first.id, steps[len(steps) // 2 :])]
                continue
            # Where not even one step fits, asking says so.
            count = max(count, 1)
            await self._ask(self._episodes(heading, unread[:count]), report, shared=shared)
            del unread[:count]

    async def _ask(
        self, shown: Sequence[Passage], report: str, *, shared: bool, cached: bool = False
    ) -> None:
        if reason := self._too_large(shown, report):
            raise ImpossibleSetting(f"the writer has no room beside its code: {reason}")
        closing = self._closing(report)
        if cached:
            prompt = Prompt(frozen=tuple(shown), tail=closing)
        else:
            prompt = Prompt(tail=passage(p for each in (*shown, closing) for p in each.parts))
        reply = await self.briefing.ask(WRITER, Request(prompt=prompt), shared=shared)
        code = read_code(reply.text)
        # A refusal, an empty reply or half a function must not wipe out a whole one.
        if not self.code or (code and reply.finish == "stop"):
            if self.code:
                self.revisions.append(f"{self.code}\n\n{report}".strip())
            self.code, self.cut_off = code, reply.finish == "length"

    def _episodes(self, heading: str, episodes: Sequence[Demonstration]) -> list[Passage]:
        shown = map(self.briefing.prompts.demonstration, episodes)
        return [self._opening, passage([self.wording[heading]]), *shown]

    def _closing(self, report: str) -> Passage:
        if self.code:
            return passage([self._text("revise", code=self.code, report=report)])
        return passage([report, self.wording["write"]])

    def _too_large(self, shown: Sequence[Passage], report: str, room: int = 0) -> str | None:
        size = self.writer.measure(Prompt(frozen=tuple(shown), tail=self._closing(report)))
        return self.writer.why_too_large(replace(size, tokens=round(size.tokens * _MARGIN) + room))

    def _text(self, key: str, **values: object) -> str:
        texts = {slot: str(value) for slot, value in values.items()}
        return "".join(map(str, fill(self.wording[key], **texts)))


def _outcome(result: Result) -> str:
    return result.error or repr(excerpt(result.action, LONGEST_ERROR))


def _spread(cases: list[tuple[Step, Result]], most: int) -> list[tuple[Step, Result]]:
    count = min(most, len(cases))
    return [cases[place * len(cases) // count] for place in range(count)]
