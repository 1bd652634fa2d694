"""Replays a journal through its task and measures each action that the policy itself chose."""

from contextlib import closing

from lmact.errors import LmactError
from lmact.policies.base import Decision
from lmact.policies.baselines import NearestSteps
from lmact.results.folder import RunFolder
from lmact.results.journal import Header, Journal
from lmact.results.summary import READABLE
from lmact.run.episode_env import open_env
from lmact.run.spec import RunSpec
from lmact.tasks.env import TaskEnv


def diagnose_episode(spec: RunSpec, folder: RunFolder, episode: int) -> list[dict[str, float]]:
    """One entry for each step; a fallback action's is empty."""
    journal = folder.journal(episode)
    header = journal.header
    if header is None or header.start is None:
        return []
    measures = _judge(spec, header, journal)
    if any(move.illegal and move.readable is None for move in journal.moves):
        _note_readable(spec, header, journal, measures)
    if spec.shots and spec.policy.reads_demonstrations:
        nearest = NearestSteps(spec.task, spec.modality, spec.demonstrations(episode))
        for step, move, seen in zip(measures, journal.moves, journal.observations(), strict=False):
            if move.illegal is None:
                step["copied_nearest"] = float(move.proposed in nearest.actions(folder.load(seen)))
    return measures


def _note_readable(
    spec: RunSpec, header: Header, journal: Journal, measures: list[dict[str, float]]
) -> None:
    """For the journals of earlier releases, which do not hold `Move.readable`."""
    prompts = spec.prompt_builder()
    with closing(open_env(spec, header.episode, header.start)) as env:
        for step, move in zip(measures, journal.moves, strict=True):
            if move.illegal:
                step[READABLE] = float(prompts.is_readable(move.proposed, env.legal_actions))
            if env.play(Decision(action=move.proposed)).action != move.action:
                raise LmactError(f"episode {header.episode} no longer replays at step {move.step}")


def _judge(spec: RunSpec, header: Header, journal: Journal) -> list[dict[str, float]]:
    with spec.task.make_env(spec.modality, spec.max_steps) as env:
        if type(env).judge is TaskEnv.judge:
            return [{} for _ in journal.moves]
        env.reset(seed=header.seed, options={"start": header.start})
        measures = []
        for move in journal.moves:
            own = move.illegal is None and env.accepts(move.action)
            measures.append(dict(env.judge(move.action)) if own else {})
            reward, terminated, truncated, illegal = env.advance(move.action)
            same_reward = abs(reward - move.reward) <= spec.task.reward_tolerance
            if illegal or not same_reward or (terminated or truncated) != move.done:
                raise LmactError(f"episode {header.episode} no longer replays at step {move.step}")
    return measures
