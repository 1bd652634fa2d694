"""Builds the benchmark's prompt from demonstrations and the episode so far."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal, Protocol
from weakref import WeakKeyDictionary, finalize

from lmact.core import (
    AssistantText,
    Demonstration,
    LegalActions,
    Observation,
    Part,
    Passage,
    Prompt,
    Request,
    Role,
    Step,
    SystemText,
    Trial,
)
from lmact.errors import ImpossibleSetting, LmactError
from lmact.identity import OPERATIONAL, first_default
from lmact.prompts.conversation import Conversation, Question
from lmact.prompts.replies import read_action, read_leniently
from lmact.prompts.templates import fill, passage, require_slots
from lmact.prompts.tools import FAULTS, define_tool
from lmact.tasks.actions import BoxActions
from lmact.tasks.base import Layout

CHANGING_DEMONSTRATIONS = (
    "prompt.layout=conversation keeps every turn as it was, so it cannot show other "
    "demonstrations at each step"
)
_NOTHING = Passage(())
_SLOTS = {
    "rules": "rules",
    "observation_inline": "observation",
    "observation_line": "observation",
    "observation_block": "observation",
    "action": "action",
    "reward": "reward",
    "legal_actions": "actions",
    "replaced": "action",
}


class ModelNeeds(Protocol):
    """What a prompt depends on in a `Model`, which has all of this."""

    @property
    def id(self) -> str: ...
    @property
    def needs_choices(self) -> bool: ...
    @property
    def needs_transcript(self) -> bool: ...
    def takes_role(self, role: Role) -> bool: ...


@dataclass(frozen=True, kw_only=True)
class PromptSettings:
    # Whether the model is asked for a line of reasoning before its action.
    chain_of_thought: bool = False
    # Whether the prompt lists the legal actions, or describes them where they are numbers.
    legal_actions: bool = False
    # Whether the episode's earlier steps show the actions that were played.
    past_actions: bool = True
    # Whether each step's reward is shown, in the demonstrations and in the episode.
    rewards: bool = False
    # Whether the prompt states the task's rules.
    rules: bool = False
    # Whether a trial is shown the episode's earlier trials.
    past_trials: bool = True
    # Whether the rewards are shuffled among the model's own steps, as a control.
    shuffle_rewards: bool = False
    # The text of a system message that goes before the prompt.
    system: str | None = None
    # `single` sends one message, `chat` shows observations and actions as turns, and `conversation`
    # keeps the model's own replies and reasoning as its turns.
    layout: Literal["single", "chat", "conversation"] = "single"
    # Whether the model writes its action as `text` or gives it in the call of a `tool`.
    answer: Literal["text", "tool"] = "text"
    # `lenient` also reads an action in Markdown, JSON or another notation, while `strict` takes the
    # answer as it stands, as the paper does.
    reading: Literal["strict", "lenient"] = field(
        default="lenient", metadata=first_default("strict")
    )
    # The templates of the prompt's sentences, of which a run's identity includes those it uses.
    wording: dict[str, str | None] = field(default_factory=dict, metadata=OPERATIONAL)

    def __post_init__(self) -> None:
        if self.system is not None and not self.system.strip():
            raise LmactError("prompt.system is empty. Give it a text, or null for no message.")

    @property
    def name(self) -> str:
        toggles = ["cot"] * self.chain_of_thought + ["legal"] * self.legal_actions
        return "_".join(toggles) or "plain"

    def check_model(self, model: ModelNeeds) -> None:
        """Raises `ImpossibleSetting` if `model` cannot be given this prompt."""
        unfit = {
            "has no system message (prompt.system)": self.system is not None,
            f"has no turns (prompt.layout={self.layout})": self.layout != "single",
            "has no tools (prompt.answer=tool)": self.answer == "tool",
            "shows no reasoning to continue (prompt.chain_of_thought)": self.chain_of_thought,
            "has no place for a list of legal actions (prompt.legal_actions)": self.legal_actions,
            "needs prompt.wording.action to end with {action} and a line break": (
                not (self.wording.get("action") or "").endswith("{action}\n")
            ),
        }
        if (reason := next(filter(unfit.get, unfit), None)) and model.needs_transcript:
            raise ImpossibleSetting(f"{model.id} plays from a plain transcript, which {reason}")
        if self.system and not model.takes_role("system"):
            raise ImpossibleSetting(f"{model.id} takes no system message (prompt.system)")
        if self.layout != "single" and not model.takes_role("assistant"):
            raise ImpossibleSetting(
                f"{model.id} takes no earlier turns (prompt.layout={self.layout})"
            )
        if self.answer == "tool" and not model.takes_role("tools"):
            raise ImpossibleSetting(
                f"{model.id} takes no tools (prompt.answer=tool); that needs a model behind an API "
                "that has them, such as model=vllm"
            )
        if self.answer == "tool" and model.needs_choices:
            raise ImpossibleSetting("model.decoding=legal leaves no room for prompt.answer=tool")

    def check_history(self, limit: int | None) -> None:
        """Raises `ImpossibleSetting` for what would change a conversation's earlier turns."""
        unfit = {
            "method.history": limit is not None,
            "prompt.past_actions=false": not self.past_actions,
            "prompt.shuffle_rewards": self.shuffle_rewards,
        }
        if self.layout == "conversation" and (key := next(filter(unfit.get, unfit), None)):
            raise ImpossibleSetting(
                f"prompt.layout=conversation keeps every turn as it was, and {key} would not"
            )

    @property
    def answer_template(self) -> str:
        """The key of the sentence that says how to answer."""
        if self.answer == "tool":
            return "answer_tool_with_reasoning" if self.chain_of_thought else "answer_tool"
        return "answer_with_reasoning" if self.chain_of_thought else "answer_plain"

    def wording_in_use(self, layout: Layout, trials: int = 1) -> dict[str, str]:
        """The templates that these settings show at any number of shots.

        A template that a later release adds for a new toggle thus changes no stored run's identity.
        """
        keys = [
            *("preamble_zero_shot", "preamble_few_shot", "ask_zero_shot", "ask_few_shot"),
            *(f"observation_{layout}", "action", "episode_end", "current_episode", "action_marker"),
            *(("legal_actions", "check_legal") if self.legal_actions else ("match_format",)),
            self.answer_template,
            *["rules"] * self.rules,
            *["reward"] * self.rewards,
            *["chat_episode_end"] * (self.layout == "chat"),
            *["next_trial", "own_experience"] * (trials > 1 and self.past_trials),
        ]
        if self.answer == "tool":
            keys += ["tool", "tool_action", *["tool_reasoning"] * self.chain_of_thought]
        if self.layout == "conversation":
            faults = ["cut_off", "empty", "malformed", "illegal", "forced"]
            faults += FAULTS if self.answer == "tool" else []
            keys += ["no_reply", "replaced", *(f"because_{fault}" for fault in faults)]
        given = {key: text for key, text in self.wording.items() if text is not None}
        optional = ["after_lone_observation", *["number_list"] * self.legal_actions]
        optional += ["answer_legal"] * (self.legal_actions and "answer_plain" in keys)
        for key in keys:
            if key not in given or (key == "action_marker" and not given[key]):
                raise LmactError(f"The prompt's wording lacks prompt.wording.{key}. Add it.")
            if key in _SLOTS:
                require_slots(f"prompt.wording.{key}", given[key], _SLOTS[key])
        if self.layout == "chat" and not given["chat_episode_end"].strip():
            raise LmactError("prompt.wording.chat_episode_end needs words, to tell episodes apart.")
        if self.layout == "conversation" and not given["no_reply"].strip():
            raise LmactError("prompt.wording.no_reply needs words, since no turn may be empty.")
        return {key: given[key] for key in (*keys, *optional) if key in given}


class PromptBuilder:
    """Builds one run's requests and reads their replies. Each passage is made only once."""

    def __init__(
        self,
        settings: PromptSettings,
        layout: Layout,
        rules: str | None = None,
        trials: int = 1,
        demonstration_layout: Layout | None = None,
    ) -> None:
        other = demonstration_layout if demonstration_layout != layout else None
        # Lays out the demonstrations, where their modality has another layout than the episode's.
        self._other_layout = PromptBuilder(settings, other) if other else None
        self.settings = settings
        # Set by a dry run for the steps that it does not measure: prompts then leave out the
        # demonstrations and the episode so far.
        self.skimming = False
        # Whether `request` has been used. A policy that writes its own prompts never does.
        self.has_built = False
        self._wording = wording = settings.wording_in_use(layout, trials)
        self._observation = wording[f"observation_{layout}"]
        stated = fill(wording["rules"], rules=rules or "") if settings.rules else []
        self.stated_rules = tuple(stated)
        # What a player's prompt begins with: the system message, if there is one.
        self.system: tuple[Part, ...] = (SystemText(settings.system),) if settings.system else ()
        tools = []
        if settings.answer == "tool":
            tools = [define_tool(wording, with_reasoning=settings.chain_of_thought)]
        self._preambles = {
            shown: passage([*self.system, *tools, wording[key], *stated])
            for shown, key in ((False, "preamble_zero_shot"), (True, "preamble_few_shot"))
        }
        self._in_turns = settings.layout == "chat"
        self._rules = (passage(stated),) if stated else ()
        self.separator = passage([wording["current_episode"]])
        self.action_marker = wording["action_marker"]
        self._passages: WeakKeyDictionary[Demonstration, Passage] = WeakKeyDictionary()
        self._dialogues: WeakKeyDictionary[Demonstration, Passage] = WeakKeyDictionary()
        # By identity, since the truncation check tells episodes apart by their passages.
        self._past_steps: dict[int, Passage] = {}
        self._trial_ends: WeakKeyDictionary[Trial, Passage] = WeakKeyDictionary()
        self._conversation = Conversation(wording, self._question, self._reward)

    def request(
        self,
        model: ModelNeeds,
        observation: Observation,
        legal_actions: LegalActions,
        *,
        demonstrations: Sequence[Demonstration | Step] = (),
        notes: str = "",
        history: Sequence[Step] = (),
        past_trials: Sequence[Trial] = (),
        history_limit: int | None = None,
        temperature: float | None = None,
        padding: Mapping[int, Passage] | None = None,
    ) -> Request:
        """What to ask `model` for its action in `observation`, in the form that it needs.

        Args:
            model: The model that will be asked.
            observation: The current state.
            legal_actions: What may be played now.
            demonstrations: Whole episodes, which are cached and should stay the same through an
                episode, or single steps, which are not cached and may change at every step. A
                `Trial` among them is shown as the agent's own experience, and is not cached.
            notes: Any other text to show, with its own heading. It is cached too.
            history: All the earlier steps of this attempt.
            past_trials: The episode's earlier attempts.
            history_limit: Shows only this many of the latest steps of both.
            temperature: Replaces the model's own.
            padding: Passages to show, each after this many of the demonstrations.
        """
        self.settings.check_model(model)
        self.settings.check_history(history_limit)
        self.has_built = True
        if self.skimming:
            demonstrations, history, past_trials, padding = (), (), (), None
        few_shot = not all(isinstance(each, Trial) for each in demonstrations)
        episodes = list(takewhile(_is_experts_episode, demonstrations))
        shown = list(map(self._laid_out, episodes))
        for place in sorted(padding := padding or {}, reverse=True):
            shown.insert(place, padding[place])
        changing = list(map(self._laid_out, demonstrations[len(episodes) :]))
        advice = [_paragraph(notes)] if notes else []
        frozen = [self._preambles[few_shot], *shown, *advice]
        if is_conversation := self.settings.layout == "conversation":
            if any(isinstance(each, Step) for each in demonstrations):
                raise ImpossibleSetting(CHANGING_DEMONSTRATIONS)
            now = Question(observation, self.listed(legal_actions), few_shot)
            turns = self._conversation.passages(past_trials, history, now)
            # Every turn is sent again, so there is no tail.
            past, changing, tail = [*changing, self.separator, *turns], [], _NOTHING
        elif model.needs_transcript:
            past = self._own_steps(past_trials, history, history_limit, transcript=True)
            frozen, tail = [*self._rules, *advice, *shown], self._open_step(observation)
        else:
            past = self._own_steps(past_trials, history, history_limit, transcript=False)
            past.insert(0, self.separator)
            tail = self.tail(observation, legal_actions, few_shot=few_shot)
        if changing or history_limit is not None or self.settings.shuffle_rewards:
            # No later request begins like this one, so a cache of it would be paid for in vain.
            tail = passage(part for each in (*changing, *past, tail) for part in each.parts)
            past = []
        return Request(
            prompt=Prompt(frozen=tuple(frozen), history=tuple(past), tail=tail),
            temperature=temperature,
            choices=legal_actions.listed() if model.needs_choices else None,
            answer_marker=self.action_marker if self.settings.chain_of_thought else None,
            is_conversation=is_conversation,
        )

    def read(self, reply: str, legal_actions: LegalActions) -> str:
        """The action that the text of a `reply` names. It may be an illegal one."""
        action = read_action(reply, self.action_marker)
        if self.settings.reading == "lenient":
            return read_leniently(action, legal_actions, self.action_marker) or action
        return action

    def was_repaired(self, action: str, replies: Sequence[str], legal: LegalActions) -> bool:
        """Whether `action` was read from one of the `replies`, and the strict reading misses it."""
        if any(read_action(reply, self.action_marker) == action for reply in replies):
            return False
        return any(self.read(reply, legal) == action for reply in replies)

    def is_readable(self, action: str, legal_actions: LegalActions) -> bool:
        """Whether the lenient reading finds a legal action in one that was read strictly."""
        return read_leniently(action, legal_actions, self.action_marker) is not None

    def frozen(self, demonstrations: Sequence[Demonstration]) -> tuple[Passage, ...]:
        return (self._preambles[bool(demonstrations)], *map(self._laid_out, demonstrations))

    def demonstration(self, demonstration: Demonstration | Step) -> Passage:
        """An episode or a single step as the user's text, whatever the layout."""
        if self._other_layout and not isinstance(demonstration, Trial):
            return self._other_layout.demonstration(demonstration)
        if isinstance(demonstration, Step):
            return passage([*self._step(demonstration, True), self._wording["episode_end"]])
        if demonstration not in self._passages:
            parts = [part for step in demonstration.steps for part in self._step(step, True)]
            parts = [demonstration.heading, *parts, self._wording["episode_end"]]
            self._passages[demonstration] = passage(parts)
        return self._passages[demonstration]

    def past_step(self, step: Step) -> Passage:
        if id(step) not in self._past_steps:
            shown = self.settings.past_actions
            parts = self._exchange(step) if self._in_turns and shown else self._step(step, shown)
            self._past_steps[id(step)] = passage(parts)
            finalize(step, self._past_steps.pop, id(step))
        return self._past_steps[id(step)]

    def tail(self, observation: Observation, legal: LegalActions, *, few_shot: bool) -> Passage:
        return passage(self._question(Question(observation, self.listed(legal), few_shot)))

    def listed(self, legal: LegalActions) -> str:
        """The legal actions as a prompt lists them, or nothing if it does not."""
        if not self.settings.legal_actions:
            return ""
        form = self._wording.get("number_list")
        return legal.describe(form) if form and isinstance(legal, BoxActions) else legal.describe()

    def _question(self, question: Question) -> list[Part]:
        settings, wording = self.settings, self._wording
        parts = self._lone_observation(question.observation)
        if settings.legal_actions:
            parts += fill(wording["legal_actions"], actions=question.legal_actions)
        return [
            *parts,
            wording["ask_few_shot" if question.few_shot else "ask_zero_shot"],
            wording["check_legal" if settings.legal_actions else "match_format"],
            wording.get("answer_legal", wording[settings.answer_template]),
        ]

    def _own_steps(
        self, trials: Sequence[Trial], history: Sequence[Step], limit: int | None, transcript: bool
    ) -> list[Passage]:
        """The latest `limit` steps, with a mark after each attempt that is over."""
        if limit is not None:
            history = history[max(0, len(history) - limit) :]
            limit -= len(history)
        passages = list(map(self.past_step, history))
        for trial in reversed(trials):
            steps = (
                trial.steps if limit is None else trial.steps[max(0, len(trial.steps) - limit) :]
            )
            if not steps:
                break
            limit = None if limit is None else limit - len(steps)
            mark = self._wording["episode_end" if transcript else "next_trial"]
            end = self._trial_ends.setdefault(trial, passage([mark]))
            passages[:0] = [*map(self.past_step, steps), *[end] * bool(mark)]
        return passages

    def _laid_out(self, demonstration: Demonstration | Step) -> Passage:
        if isinstance(demonstration, Trial):
            steps = (part for step in demonstration.steps for part in self.past_step(step).parts)
            return passage([self._wording["own_experience"], *steps, self._wording["episode_end"]])
        if self._other_layout:
            return self._other_layout._laid_out(demonstration)
        if not self._in_turns:
            return self.demonstration(demonstration)
        if isinstance(demonstration, Step):
            return passage(self._exchange(demonstration))
        if demonstration not in self._dialogues:
            parts = [part for step in demonstration.steps for part in self._exchange(step)]
            parts = [demonstration.heading, *parts, self._wording["chat_episode_end"]]
            self._dialogues[demonstration] = passage(parts)
        return self._dialogues[demonstration]

    def _exchange(self, step: Step) -> list[Part]:
        """The user's observation and the assistant's action. A reward opens the next turn."""
        return [
            *fill(self._observation.rstrip(), observation=step.observation),
            AssistantText(self.as_answer(step.action)),
            *self._reward(step),
        ]

    def as_answer(self, action: str) -> str:
        # A reply with reasoning must end in a marked action, so the earlier ones show that form.
        form = self._wording["action"].strip() if self.settings.chain_of_thought else "{action}"
        return form.replace("{action}", action)

    def _step(self, step: Step, with_action: bool) -> list[Part]:
        if with_action:
            parts = fill(self._observation, observation=step.observation)
            parts += fill(self._wording["action"], action=step.action)
        else:
            parts = self._lone_observation(step.observation)
        return parts + self._reward(step)

    def _reward(self, step: Step) -> list[Part]:
        if not self.settings.rewards or step.reward is None:
            return []
        return fill(self._wording["reward"], reward=f"{round(step.reward, 4) + 0.0:g}")

    def _open_step(self, observation: Observation) -> Passage:
        """A step as a demonstration has it, up to where its action begins."""
        cue = self._wording["action"].partition("{action}")[0]
        return passage([*fill(self._observation, observation=observation), cue])

    def _lone_observation(self, observation: Observation) -> list[Part]:
        after = self._wording.get("after_lone_observation")
        form = self._observation.rstrip() + "\n" if after is None else self._observation + after
        return fill(form, observation=observation)


def _is_experts_episode(shown: Demonstration | Step) -> bool:
    return isinstance(shown, Demonstration) and not isinstance(shown, Trial)


@functools.lru_cache(maxsize=1024)
def _paragraph(text: str) -> Passage:
    return passage([text.rstrip("\n"), "\n\n"])
