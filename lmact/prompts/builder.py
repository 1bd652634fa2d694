"""Builds the benchmark's prompt from demonstrations and the episode so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from lmact.core import Demonstration, LegalActions, Observation, Part, Passage, Step
from lmact.errors import LmactError
from lmact.identity import OPERATIONAL
from lmact.prompts.templates import fill, passage, require_slots
from lmact.tasks.base import Layout

_SLOTS = {
    "rules": "rules",
    "observation_inline": "observation",
    "observation_line": "observation",
    "observation_block": "observation",
    "action": "action",
    "reward": "reward",
    "legal_actions": "actions",
}


@dataclass(frozen=True, kw_only=True)
class PromptSettings:
    chain_of_thought: bool = False
    legal_actions: bool = False
    past_actions: bool = True
    rewards: bool = False
    rules: bool = False
    # Only the templates in use count towards a run's identity: see `wording_in_use`.
    wording: dict[str, str] = field(default_factory=dict, metadata=OPERATIONAL)

    @property
    def name(self) -> str:
        toggles = ["cot"] * self.chain_of_thought + ["legal"] * self.legal_actions
        return "_".join(toggles) or "plain"

    def wording_in_use(self, layout: Layout) -> dict[str, str]:
        """The templates that these settings show at any number of shots.

        A template that a later release adds for a new toggle thus changes no stored run's identity.
        """
        keys = [
            *("preamble_zero_shot", "preamble_few_shot", "ask_zero_shot", "ask_few_shot"),
            *(f"observation_{layout}", "action", "episode_end", "current_episode", "action_marker"),
            *(("legal_actions", "check_legal") if self.legal_actions else ("match_format",)),
            "answer_with_reasoning" if self.chain_of_thought else "answer_plain",
            *["rules"] * self.rules,
            *["reward"] * self.rewards,
        ]
        for key in keys:
            if key not in self.wording or (key == "action_marker" and not self.wording[key]):
                raise LmactError(f"The prompt's wording lacks prompt.wording.{key}. Add it.")
            if key in _SLOTS:
                require_slots(f"prompt.wording.{key}", self.wording[key], _SLOTS[key])
        return {key: self.wording[key] for key in keys}


class PromptBuilder:
    """Makes the passages of one run's prompts, each demonstration's only once."""

    def __init__(self, settings: PromptSettings, layout: Layout, rules: str | None = None) -> None:
        self.settings = settings
        self._wording = wording = settings.wording_in_use(layout)
        self._observation = wording[f"observation_{layout}"]
        stated = fill(wording["rules"], rules=rules or "") if settings.rules else []
        self._preambles = {
            shown: passage(
                [wording["preamble_few_shot" if shown else "preamble_zero_shot"], *stated]
            )
            for shown in (False, True)
        }
        self.separator = passage([wording["current_episode"]])
        self.action_marker = wording["action_marker"]
        self._passages: WeakKeyDictionary[Demonstration, Passage] = WeakKeyDictionary()

    def frozen(self, demonstrations: Sequence[Demonstration]) -> tuple[Passage, ...]:
        return (self._preambles[bool(demonstrations)], *map(self.demonstration, demonstrations))

    def demonstration(self, demonstration: Demonstration) -> Passage:
        if demonstration not in self._passages:
            parts = [part for step in demonstration.steps for part in self._step(step, True)]
            self._passages[demonstration] = passage([*parts, self._wording["episode_end"]])
        return self._passages[demonstration]

    def past_step(self, step: Step) -> Passage:
        return passage(self._step(step, self.settings.past_actions))

    def tail(self, observation: Observation, legal: LegalActions, *, few_shot: bool) -> Passage:
        settings, wording = self.settings, self._wording
        parts = self._lone_observation(observation)
        if settings.legal_actions:
            parts += fill(wording["legal_actions"], actions=legal.describe())
        parts += [
            wording["ask_few_shot" if few_shot else "ask_zero_shot"],
            wording["check_legal" if settings.legal_actions else "match_format"],
            wording["answer_with_reasoning" if settings.chain_of_thought else "answer_plain"],
        ]
        return passage(parts)

    def _step(self, step: Step, with_action: bool) -> list[Part]:
        if with_action:
            parts = fill(self._observation, observation=step.observation)
            parts += fill(self._wording["action"], action=step.action)
        else:
            parts = self._lone_observation(step.observation)
        if self.settings.rewards and step.reward is not None:
            parts += fill(self._wording["reward"], reward=f"{round(step.reward, 4) + 0.0:g}")
        return parts

    def _lone_observation(self, observation: Observation) -> list[Part]:
        return fill(self._observation.rstrip() + "\n", observation=observation)
