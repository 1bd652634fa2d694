"""The one episode loop, which evaluation, planning, checks and training data all step through."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn

from lmact.core import Demonstration, Reply, Request, Said, Step, random_stream
from lmact.errors import LmactError
from lmact.models.base import Model
from lmact.policies.base import Actor, Ask, Briefing, Decision, Policy, Preparation, Turn
from lmact.policies.checks import checked_actor
from lmact.prompts.builder import PromptBuilder
from lmact.prompts.padding import Padding
from lmact.run.episode_env import EpisodeEnv, Outcome, open_env
from lmact.run.experience import Experience
from lmact.run.spec import RunSpec


class Played(NamedTuple):
    """One step: what the policy saw, what it chose, and what came of it."""

    turn: Turn
    decision: Decision
    outcome: Outcome


async def _no_model(role: str, request: Request, *, shared: bool = False) -> NoReturn:
    raise LmactError(f"The policy asked its model '{role}', and no model is called here.")


async def _at_once(work: Callable[[], Outcome]) -> Outcome:
    return work()


class Rollout:
    """One episode of a run, with all its trials.

    Call `turn` and `play` until it is `done`, or let `run` do so for an actor. `env` takes the
    place of the episode's own game, and `prompts` lets episodes share one builder.
    """

    def __init__(
        self,
        spec: RunSpec,
        episode: int,
        env: EpisodeEnv | None = None,
        prompts: PromptBuilder | None = None,
    ) -> None:
        self.spec, self.episode = spec, episode
        self.env = env or open_env(spec, episode)
        self.done = False
        self._prompts = prompts or spec.prompt_builder()
        self._seed = spec.sampler.episode_seed(episode)
        self._experience = Experience(spec.effective_prompt, self._seed)

    @property
    def step(self) -> int:
        """How many steps have been played, in all trials."""
        return self._experience.steps

    def briefing(
        self,
        ask: Ask = _no_model,
        demonstrations: Sequence[Demonstration] | None = None,
        padding: Padding | None = None,
    ) -> Briefing:
        """What a policy is told, with the episode's own demonstrations unless others are given."""
        spec = self.spec
        if demonstrations is None:
            reads = spec.policy.reads_demonstrations
            demonstrations = spec.demonstrations(self.episode) if reads else ()
        return Briefing(
            task=spec.task,
            modality=spec.modality,
            demonstrations=demonstrations,
            prompts=self._prompts,
            ask=ask,
            rng=random_stream(self._seed, "policy"),
            padding=spec.padding(self.episode, demonstrations) if padding is None else padding,
        )

    def actor(
        self,
        ask: Ask = _no_model,
        demonstrations: Sequence[Demonstration] | None = None,
        padding: Padding | None = None,
    ) -> Actor:
        """Begins the run's policy, whose requests go to `ask`."""
        return checked_actor(self.spec.policy, self.briefing(ask, demonstrations, padding))

    def turn(self) -> Turn:
        env = self.env
        assert env.observation is not None
        return self._experience.turn(env.observation, env.legal_actions, env.expert_action)

    def play(self, decision: Decision) -> Outcome:
        observation = self.env.observation
        assert observation is not None
        keeps_replies = self._prompts.settings.layout == "conversation"
        listed = self._prompts.listed(self.env.legal_actions) if keeps_replies else ""
        outcome = self.env.play(decision)
        # A replay's reward says whether the action matched, which the policy must not learn.
        reward = None if self.spec.replay else outcome.shown_reward
        step = Step(observation, self.env.shown(outcome.action), reward)
        if keeps_replies:
            step = replace(step, said=self._said(decision, outcome, step.action, listed))
        self._experience.add(step, ends_trial=outcome.next_start is not None)
        self.done = outcome.done
        return outcome

    async def run(
        self,
        act: Actor,
        on_engine: Callable[[Callable[[], Outcome]], Awaitable[Outcome]] = _at_once,
    ) -> AsyncIterator[Played]:
        """Plays to the end. `on_engine` may move the game's work to another thread."""
        while not self.done:
            turn = self.turn()
            decision = await act(turn)
            yield Played(turn, decision, await on_engine(partial(self.play, decision)))

    def close(self) -> None:
        self.env.close()

    def _said(self, decision: Decision, outcome: Outcome, played: str, listed: str) -> Said:
        if decision.reply is None:
            # A decision that names no reply is shown as the action that was played.
            reply = Reply(text=self._prompts.as_answer(played))
            return Said(reply=reply, legal_actions=listed, fault=None)
        fault: str | None = outcome.illegal
        if decision.fault and not decision.cut_off:
            fault = decision.fault
        elif not fault and decision.action != played:
            fault = "forced"
        return Said(reply=decision.reply, legal_actions=listed, fault=fault)


def with_prepared_policy(
    spec: RunSpec, fine_tuned: Callable[[], Model | None] = lambda: None
) -> RunSpec:
    """The same run, played by what `Policy.prepare` returns."""
    if spec.prepared_identity:
        return spec
    run = Preparation(
        task=spec.task,
        modality=spec.modality,
        seed=spec.seed,
        demonstrations=partial(spec.demonstrations, 0),
        fine_tuned=fine_tuned,
    )
    policy: object = spec.policy.prepare(run)
    if not isinstance(policy, Policy):
        name = type(spec.policy).__name__
        raise LmactError(f"{name}.prepare must return the policy to play with, not {policy!r:.60}.")
    if policy is spec.policy:
        return spec
    return replace(spec, policy=policy, prepared_identity=spec.identity)
