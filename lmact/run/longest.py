"""Episodes that last to the step limit, from which a plan takes its largest prompts."""

from collections.abc import Callable
from contextlib import closing
from functools import cache, partial

from lmact.core import random_stream
from lmact.run.episode_env import EpisodeEnv, RecordedEnv, Recording, Trials
from lmact.run.spec import RunSpec
from lmact.tasks.base import Task, random_play

# Later trials repeat these, so that planning a thousand takes no longer.
_TRIALS_PLAYED = 4


class LongestEpisodes:
    """Random play of the real game under each episode's rule, recorded once for all dry runs.

    A game that ends early is followed by another, as if it were the same attempt.
    """

    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self._steps, self._expert = cache(self._record_steps), cache(self._record_expert)
        # Such a task makes up its own longest steps, which no expert can be asked about.
        self._made_up = type(spec.task).longest_episode is not Task.longest_episode

    def open(self, episode: int) -> tuple[EpisodeEnv, Callable[[], str]]:
        """The environment, and what returns the action that it will play next."""
        sampler = self._spec.sampler
        rule, played = sampler.hidden_rule(episode), 1 if self._made_up else _TRIALS_PLAYED
        env = _WithExpert(
            lambda trial: self._steps(rule, trial % played), sampler.action_names(episode)
        )
        if not self._made_up:
            env.expert = lambda trial: self._expert(rule, trial % played)
        return Trials(env, self._spec.trials), lambda: env.recorded_action

    def _record_steps(self, rule: str | None, trial: int) -> Recording:
        spec = self._spec
        if self._made_up:
            return list(spec.task.longest_episode(spec.modality, spec.max_steps))
        with closing(spec.task.make_env(spec.modality, spec.max_steps)) as env:
            return list(random_play(env, rule, trial))

    def _record_expert(self, rule: str | None, trial: int) -> list[str]:
        """The same steps again, only for a policy that asks, since an expert may be slow."""
        spec, ties = self._spec, random_stream(trial, "expert")
        actions: list[str] = []
        with closing(spec.task.make_env(spec.modality, spec.max_steps)) as env:
            ask = partial(env.expert_action, ties)
            for _ in random_play(env, rule, trial, before=lambda: actions.append(ask())):
                pass
        return actions


class _WithExpert(RecordedEnv):
    # The expert's action at each step of a trial.
    expert: Callable[[int], list[str]] | None = None

    def expert_action(self) -> str:
        if self.expert is None:
            return self.recorded_action
        return self.shown(self.expert(self._trial)[self._position])
