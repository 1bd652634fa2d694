"""An agent's own steps in one episode, as the controls for trials let it see them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lmact.core import LegalActions, Observation, Step, Trial, random_stream
from lmact.policies.base import Turn
from lmact.prompts.builder import PromptSettings


class Experience:
    def __init__(self, prompt: PromptSettings, seed: int) -> None:
        # How many were taken, in all trials.
        self.steps = 0
        self._prompt = prompt
        self._seed = seed
        self._trials: list[Trial] = []
        self._history: list[Step] = []

    def add(self, step: Step, *, ends_trial: bool) -> None:
        self.steps += 1
        self._history.append(step)
        if ends_trial:
            if self._prompt.past_trials:
                self._trials.append(Trial(f"trial {len(self._trials) + 1}", (*self._history,)))
            self._history = []

    def shown(self) -> tuple[Sequence[Trial], Sequence[Step]]:
        """The earlier trials, and the steps of this one."""
        if not self._prompt.shuffle_rewards:
            return tuple(self._trials), tuple(self._history)
        attempts = [*(trial.steps for trial in self._trials), self._history]
        rewards = [step.reward for steps in attempts for step in steps]
        random_stream(self._seed, self.steps, "rewards").shuffle(rewards)
        *earlier, current = (
            tuple(replace(step, reward=rewards.pop()) for step in steps) for steps in attempts
        )
        pairs = zip(self._trials, earlier, strict=True)
        return tuple(Trial(trial.id, steps) for trial, steps in pairs), current

    def turn(
        self, observation: Observation, legal: LegalActions, expert_action: Callable[[], str]
    ) -> Turn:
        past_trials, history = self.shown()
        return Turn(
            observation=observation,
            legal_actions=legal,
            history=history,
            expert_action=expert_action,
            past_trials=past_trials,
        )
