"""An evaluated episode: a rollout with a journal. Resuming plays it again, against the journal."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from lmact.core import Demonstration, Observation
from lmact.policies.base import Decision
from lmact.prompts.builder import PromptBuilder
from lmact.prompts.tools import read_calls
from lmact.results.folder import RunFolder
from lmact.results.journal import Header, Journal, JournalWriter, Move, StoredObservation
from lmact.run.calls import EpisodeCalls, JournalMismatch, RunCalls
from lmact.run.episode_env import Outcome, Wrapper, open_env
from lmact.run.rollout import Rollout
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

    async def play(self) -> Journal:
        context, spec, number = self._context, self._spec, self._number
        path, seed = context.folder.journal_path(number), spec.sampler.episode_seed(number)
        async with AsyncExitStack() as cleanup:
            writer = JournalWriter(path)
            cleanup.callback(writer.close)
            calls = EpisodeCalls(context.calls, writer, path, seed, spec.max_steps * spec.trials)
            cleanup.push_async_callback(lambda: calls.finish(abandon=context.stop.abandoned))
            demonstrations = await self._demonstrations()
            padding = await context.on_engine(partial(spec.padding, number, demonstrations))
            env = await context.on_engine(partial(_JournaledEnv, context, number, writer))
            cleanup.push_async_callback(context.on_engine, env.close)
            rollout = Rollout(spec, number, env, context.prompts)
            act = rollout.actor(calls, demonstrations, padding)
            context.stop.check()
            async for _ in rollout.run(act, context.on_engine):
                move = writer.journal.moves[calls.step]
                context.calls.monitor.note_step(calls.of_step(), move, replay=spec.replay)
                context.on_step()
                if not rollout.done:
                    context.stop.check()
                    calls.step = rollout.step
            return writer.journal

    async def _demonstrations(self) -> Sequence[Demonstration]:
        context, spec = self._context, self._spec
        if not spec.policy.reads_demonstrations:
            return ()
        # Rendered one at a time, so that other episodes' steps get their turn on the engine thread.
        for index in spec.sampler.draw(self._number, spec.shots):
            context.stop.check()
            await context.on_engine(partial(spec.demonstration, self._number, index))
        return await context.on_engine(partial(spec.demonstrations, self._number))


class _JournaledEnv(Wrapper):
    """Writes each step to the journal, or checks it against the one that is there."""

    def __init__(self, context: RunContext, episode: int, writer: JournalWriter) -> None:
        spec, stored = context.spec, writer.journal.header
        super().__init__(open_env(spec, episode, stored.start if stored else None))
        self._context, self._spec, self._writer = context, spec, writer
        self._path, self._step = context.folder.journal_path(episode), 0
        seed = spec.sampler.episode_seed(episode)
        ids = [spec.pool.id(index) for index in spec.sampler.draw(episode, spec.shots)]
        assert self.observation is not None
        if stored:
            given = (seed, self.hidden_rule, ids)
            if (stored.seed, stored.hidden_rule, list(stored.demonstrations)) != given:
                raise JournalMismatch(self._path, "it was given other demonstrations or chances")
            self.observation = self._as_recorded(stored.observation, self.observation, 0)
            return
        header = Header(
            run=spec.run_hash,
            episode=episode,
            seed=seed,
            start=self.start,
            hidden_rule=self.hidden_rule,
            demonstrations=ids,
            action_names=spec.sampler.action_names(episode),
            observation=context.folder.store(self.observation),
        )
        writer.append(header)

    def play(self, decision: Decision) -> Outcome:
        legal, step = self.legal_actions, self._step
        self._step += 1
        if step < len(self._writer.journal.moves):
            # A step that was read more strictly when it was played stays as it was.
            proposed = self._writer.journal.moves[step].proposed
            if self._context.prompts.read(proposed, legal) == decision.action:
                decision = replace(decision, action=proposed)
        outcome = self._env.play(decision)
        self._look()
        observation = self.observation
        if step < len(self._writer.journal.moves):
            move = self._writer.journal.moves[step]
            self._check_outcome(move, outcome)
            if observation is not None and move.next_observation is not None:
                self.observation = self._as_recorded(move.next_observation, observation, step + 1)
            return replace(outcome, reward=move.reward)
        prompts = self._context.prompts
        calls = (call.as_reply() for call in self._writer.journal.calls if call.step == step)
        replies = [read_calls(each.tool_calls)[0] or each.text for each in calls]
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
        return outcome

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
