"""One episode of the swarm: all propose, the coach judges, and the best proposal is played."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lmact.core import Observation, Part, Passage, Prompt, Request
from lmact.policies.base import Briefing, Decision, Turn
from lmact.policies.lookalike.coach import Coach
from lmact.policies.lookalike.verdicts import Verdict
from lmact.policies.lookalike.wording import how_to_play, shorten
from lmact.prompts.templates import fill, passage

# Of a proposal as others see it, and of a proposal and its comment together in the memory.
_LONGEST_LINE = 300


def player_role(number: int) -> str:
    return f"player{number}"


@dataclass(frozen=True, kw_only=True)
class Proposal:
    player: int
    temperature: float | None
    action: str
    cut_off: bool

    @property
    def shown(self) -> str:
        """On one line, so that it cannot pass for another proposal or for a verdict."""
        return shorten("\\n".join(self.action.splitlines()), _LONGEST_LINE)


# By a proposal as it is shown, in the players' order.
_Verdicts = Mapping[str, Verdict | None]


class Swarm:
    """The players of one episode, and their shared memory of proposals and verdicts."""

    def __init__(
        self,
        briefing: Briefing,
        wording: Mapping[str, str],
        coach: Coach | None,
        *,
        temperatures: Sequence[float | None],
        memory: int | None,
        needs_description: bool,
        needs_choices: bool,
    ) -> None:
        self._briefing = briefing
        self._wording = wording
        self._coach = coach
        self._temperatures = temperatures
        self._memory_length = memory
        self._needs_description = needs_description
        self._needs_choices = needs_choices
        game = how_to_play(briefing.task, wording)
        self._frozen = (passage([*briefing.prompts.system, wording["player"], *game]),)
        self._memory_heading = passage([wording["memory"]])
        self._memory: list[Passage] = []
        self._last: tuple[Observation, _Verdicts] | None = None

    async def act(self, turn: Turn) -> Decision:
        coach, seen = self._coach, turn.observation
        notes: dict[str, Any] = {}
        counts: dict[str, int] = {}
        if self._last:
            self._remember(turn, *self._last)
        elif coach and (outline := await coach.write_outline()) is not None:
            notes["outline"], counts["empty_outlines"] = outline, int(not outline)
        if coach and self._needs_description:
            notes["description"] = seen = await coach.describe(turn.observation)
        proposals = await self._propose(turn, seen)
        verdicts: dict[str, Verdict | None] = dict.fromkeys(each.shown for each in proposals)
        if coach:
            verdicts.update(zip(verdicts, await coach.judge(turn, list(verdicts)), strict=True))
            counts["judged_proposals"] = len(verdicts)
            counts["unreadable_verdicts"] = list(verdicts.values()).count(None)
        chosen = _best_judged(proposals, verdicts) if coach else _most_proposed(proposals)
        self._last = seen, verdicts
        notes["proposals"] = [
            _note(each, verdicts[each.shown], turn, each is chosen) for each in proposals
        ]
        return Decision(action=chosen.action, cut_off=chosen.cut_off, notes=notes, counts=counts)

    async def _propose(self, turn: Turn, seen: Observation) -> list[Proposal]:
        prompts = self._briefing.prompts
        request = Request(
            prompt=self._prompt(prompts.tail(seen, turn.legal_actions, few_shot=False)),
            choices=turn.legal_actions.listed() if self._needs_choices else None,
            answer_marker=prompts.action_marker if prompts.settings.chain_of_thought else None,
        )

        async def propose(player: int, temperature: float | None) -> Proposal:
            own = replace(request, temperature=temperature)
            reply = await self._briefing.ask(player_role(player), own)
            return Proposal(
                player=player,
                temperature=temperature,
                action=prompts.read(reply.text, turn.legal_actions),
                cut_off=reply.finish == "length",
            )

        return await asyncio.gather(*(propose(*each) for each in enumerate(self._temperatures)))

    def _prompt(self, question: Passage) -> Prompt:
        memory = (self._memory_heading, *self._memory) if self._memory else ()
        tail = [self._wording["situation"], *question.parts]
        if self._memory_length is None:
            return Prompt(frozen=self._frozen, history=memory, tail=passage(tail))
        # A memory that forgets changes at its start, so no cache could keep it.
        recalled = [part for each in memory for part in each.parts]
        return Prompt(frozen=self._frozen, tail=passage([*recalled, *tail]))

    def _remember(self, turn: Turn, seen: Observation, verdicts: _Verdicts) -> None:
        step = self._briefing.prompts.past_step(replace(turn.history[-1], observation=seen))
        lines = [part for each in verdicts.items() for part in self._memory_line(*each)]
        self._memory.append(passage([*step.parts, *lines, "\n"]))
        if self._memory_length is not None and len(self._memory) > self._memory_length:
            del self._memory[0]

    def _memory_line(self, action: str, verdict: Verdict | None) -> list[Part]:
        if verdict is None:
            return fill(self._wording["proposed"], action=action)
        return fill(
            self._wording["judged"],
            action=action,
            verdict=f"{verdict.reward:+g}",
            comment=shorten(verdict.comment, _LONGEST_LINE - len(action)),
        )


def _lowest_temperature(proposals: Sequence[Proposal]) -> Proposal:
    return min(proposals, key=lambda each: each.temperature or 0.0)


def _best_judged(proposals: Sequence[Proposal], verdicts: _Verdicts) -> Proposal:
    """A proposal without a verdict is played only when none has one."""
    rewards = {action: verdict.reward for action, verdict in verdicts.items() if verdict}
    best = max(rewards.values(), default=None)
    return _lowest_temperature([each for each in proposals if rewards.get(each.shown) == best])


def _most_proposed(proposals: Sequence[Proposal]) -> Proposal:
    votes = Counter(each.action for each in proposals)
    return _lowest_temperature(
        [each for each in proposals if votes[each.action] == max(votes.values())]
    )


def _note(proposal: Proposal, verdict: Verdict | None, turn: Turn, chosen: bool) -> dict[str, Any]:
    return {
        "player": proposal.player,
        "temperature": proposal.temperature,
        "action": proposal.action,
        "legal": proposal.action in turn.legal_actions,
        "verdict": verdict.reward if verdict else None,
        "comment": verdict.comment if verdict else "",
        "chosen": chosen,
    }
