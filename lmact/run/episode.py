"""The one episode loop. Resuming runs it again from the start, against the journal."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from lmact.core import Demonstration, Observation, Step, random_stream
from lmact.policies.base import Briefing, Decision
from lmact.policies.checks import checked_actor
from lmact.prompts.builder import PromptBuilder
from lmact.results.folder import RunFolder
from lmact.results.journal import Header, Journal, JournalWriter, Move, StoredObservation
from lmact.run.calls import EpisodeCalls, JournalMismatch, RunCalls
from lmact.run.episode_env import EpisodeEnv, Outcome, open_env
from lmact.run.experience import Experience
from lmact.run.spec import RunSpec
from lmact.run.stopping import Stop

_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """What the episodes of a run share."""

    spec: RunSpec
    folder: RunFolder
    prompts: PromptBuilder
    calls: RunCalls
    stop: Stop
    # The one thread for engines and rendering, or None where no request could be stalled.
    engine_thread: Executor | None
    on_step: Callable[[], None]

    async def on_engine(self, work: Callable[[], _T]) -> _T:
        if self.engine_thread is None:
            return work()
        return await asyncio.get_running_loop().run_in_executor(self.engine_thread, work)


class Episode:
    def __init__(self, context: RunContext, number: int) -> None:
        self._context = context
        self._spec = context.spec
        self._number = number
        self._path = context.folder.journal_path(number)
        self._seed = context.spec.sampler.episode_seed(number)
        self._drawn = context.spec.sampler.draw(number, context.spec.shots)
        self._names = context.spec.sampler.action_names(number)

    async def play(self) -> Journal:
        context, spec = self._context, self._spec
        async with AsyncExitStack() as cleanup:
            self._writer = JournalWriter(self._path)
            cleanup.callback(self._writer.close)
            most_steps = spec.max_steps * spec.trials
            calls = EpisodeCalls(context.calls, self._writer, self._path, self._seed, most_steps)
            cleanup.push_async_callback(lambda: calls.finish(abandon=context.stop.abandoned))
            demonstrations = await self._demonstrations()
            env, observation = await context.on_engine(self._begin)
            cleanup.push_async_callback(context.on_engine, env.close)
            briefing = Briefing(
                task=spec.task,
                modality=spec.modality,
                demonstrations=demonstrations,
                prompts=context.prompts,
                ask=calls,
                rng=random_stream(self._seed, "policy"),
            )
            act = checked_actor(spec.policy, briefing)
            experience = Experience(context.prompts.settings, self._seed)
            while True:
                context.stop.check()
                calls.step = experience.steps
                turn = experience.turn(observation, env.legal_actions, env.expert_action)
                decision = await act(turn)
                move, following = await context.on_engine(
                    partial(self._advance, env, decision, experience.steps)
                )
                context.calls.monitor.note_step(calls.of_step(), move, replay=spec.replay)
                context.on_step()
                if move.done or following is None:
                    return self._writer.journal
                reward = None if spec.replay else move.reward
                step = Step(observation, env.shown(move.action), reward)
                experience.add(step, ends_trial=move.next_start is not None)
                observation = following

    async def _demonstrations(self) -> Sequence[Demonstration]:
        context, spec = self._context, self._spec
        if not spec.policy.reads_demonstrations:
            return ()
        # Rendered one at a time, so that other episodes' steps get their turn on the engine thread.
        for index in self._drawn:
            context.stop.check()
            await context.on_engine(partial(spec.demonstration, self._number, index))
        return await context.on_engine(partial(spec.demonstrations, self._number))

    def _begin(self) -> tuple[EpisodeEnv, Observation]:
        spec, stored = self._spec, self._writer.journal.header
        ids = [spec.pool.id(index) for index in self._drawn]
        env = open_env(spec, self._number, stored.start if stored else None)
        assert env.observation is not None
        if stored:
            given = (self._seed, env.hidden_rule, ids)
            if (stored.seed, stored.hidden_rule, list(stored.demonstrations)) != given:
                raise JournalMismatch(self._path, "it was given other demonstrations or chances")
            return env, self._as_recorded(stored.observation, env.observation, 0)
        header = Header(
            run=spec.run_hash,
            episode=self._number,
            seed=self._seed,
            start=env.start,
            hidden_rule=env.hidden_rule,
            demonstrations=ids,
            action_names=self._names,
            observation=self._context.folder.store(env.observation),
        )
        self._writer.append(header)
        return env, env.observation

    def _advance(
        self, env: EpisodeEnv, decision: Decision, step: int
    ) -> tuple[Move, Observation | None]:
        legal = env.legal_actions
        if step < len(self._writer.journal.moves):
            # A step that was read more strictly when it was played stays as it was.
            proposed = self._writer.journal.moves[step].proposed
            if self._context.prompts.read(proposed, legal) == decision.action:
                decision = replace(decision, action=proposed)
        outcome, observation = env.play(decision), env.observation
        if step < len(self._writer.journal.moves):
            move = self._writer.journal.moves[step]
            self._check_outcome(move, outcome)
            if observation is not None and move.next_observation is not None:
                observation = self._as_recorded(move.next_observation, observation, step + 1)
            return move, observation
        prompts = self._context.prompts
        replies = [call.reply for call in self._writer.journal.calls if call.step == step]
        move = Move(
            step=step,
            proposed=decision.action,
            action=outcome.action,
            illegal=outcome.illegal,
            readable=outcome.illegal and prompts.is_readable(decision.action, legal),
            repaired=prompts.was_repaired(decision.action, replies, legal) or None,
            legal=outcome.illegal and legal.describe(),
            reward=outcome.reward,
            done=outcome.done,
            success=outcome.success,
            next_observation=self._store(observation),
            next_start=outcome.next_start,
            final_observation=self._store(outcome.final_observation),
            notes=decision.notes,
            counts=decision.counts,
        )
        self._writer.append(move)
        return move, observation

    def _store(self, observation: Observation | None) -> StoredObservation | None:
        return None if observation is None else self._context.folder.store(observation)

    def _check_outcome(self, move: Move, outcome: Outcome) -> None:
        same_reward = abs(move.reward - outcome.reward) <= self._spec.task.reward_tolerance
        same_end = (move.done, move.next_start) == (outcome.done, outcome.next_start)
        if not (same_reward and same_end and move.action == outcome.action):
            raise JournalMismatch(
                self._path,
                f"step {move.step} recorded {move.action!r} with reward {move.reward:g}, and now "
                f"gives {outcome.action!r} with reward {outcome.reward:g}",
            )

    def _as_recorded(self, stored: StoredObservation, live: Observation, step: int) -> Observation:
        """Checks an observation against the journal's, whose text wins over a small drift."""
        if self._context.folder.store(live) == stored:
            return live
        if isinstance(stored, str) and self._spec.task.same_observation(stored, live):
            return stored
        raise JournalMismatch(self._path, f"the observation at step {step} differs")
