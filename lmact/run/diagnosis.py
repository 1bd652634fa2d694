"""Replays a journal through its task and measures each action that the policy itself chose."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import closing

from lmact.core import Demonstration, Step
from lmact.errors import LmactError
from lmact.policies.base import Decision
from lmact.policies.baselines import NearestSteps, as_prompted, own_steps
from lmact.results.folder import RunFolder
from lmact.results.interference import COPIED_COMMONEST, DEMONSTRATED_COMMONEST
from lmact.results.journal import Header, Journal, Move
from lmact.results.summary import READABLE
from lmact.run.episode_env import RecordedEnv, Trials, open_env
from lmact.run.rollout import Rollout
from lmact.run.spec import RunSpec
from lmact.tasks.actions import ListedActions
from lmact.tasks.env import TaskEnv


def diagnose_episode(spec: RunSpec, folder: RunFolder, episode: int) -> list[dict[str, float]]:
    """One entry for each step; a fallback action has no measures of its own."""
    journal = folder.journal(episode)
    header = journal.header
    if header is None or header.start is None:
        return []
    measures = _judge(spec, header, journal)
    if any(move.illegal and move.readable is None for move in journal.moves):
        _note_readable(spec, header, journal, measures)
    if spec.task.ideal_learner(()) and spec.prompt.past_actions and not header.action_names:
        _note_ideal(spec, folder, journal, measures)
    if not (spec.shots and spec.policy.reads_demonstrations):
        return measures
    _note_commonest(demonstrations := spec.demonstrations(episode), journal, measures)
    if not spec.demos.look_different:
        nearest = NearestSteps(spec.task, spec.modality, demonstrations)
        for step, move, seen in zip(measures, journal.moves, journal.observations(), strict=False):
            if move.illegal is None:
                step["copied_nearest"] = float(move.proposed in nearest.actions(folder.load(seen)))
        # Under a hidden rule, the same observation is what there is to learn about.
        if header.hidden_rule is None:
            start = folder.load(header.observation)
            shown = any(step.observation == start for step in nearest.steps)
            measures[0]["start_in_demonstration"] = float(shown)
    return measures


def lacks_measures(steps: Sequence[dict[str, float]]) -> bool:
    """Whether an episode was diagnosed by a release that did not yet count the commonest action."""
    return any("copied_nearest" in step and COPIED_COMMONEST not in step for step in steps)


def _note_commonest(
    shown: Sequence[Demonstration], journal: Journal, measures: list[dict[str, float]]
) -> None:
    """Actions that tie for commonest share the one count, so that ties do not raise the mean."""
    counts = Counter(step.action for each in shown for step in each.steps)
    most = max(counts.values())
    commonest = {action for action, count in counts.items() if count == most}
    for step, move in zip(measures, journal.moves, strict=True):
        if move.illegal is None:
            step[COPIED_COMMONEST] = (move.proposed in commonest) / len(commonest)
            step[DEMONSTRATED_COMMONEST] = most / counts.total()


def _note_readable(
    spec: RunSpec, header: Header, journal: Journal, measures: list[dict[str, float]]
) -> None:
    """For the journals of earlier releases, which do not hold `Move.readable`."""
    prompts = spec.prompt_builder()
    env = open_env(spec, header.episode, header.start)
    with closing(Rollout(spec, header.episode, env, prompts)) as rollout:
        for step, move in zip(measures, journal.moves, strict=True):
            if move.illegal:
                step[READABLE] = float(prompts.is_readable(move.proposed, env.legal_actions))
            if rollout.play(Decision(action=move.proposed)).action != move.action:
                raise _no_longer_replays(header, move)


def _note_ideal(
    spec: RunSpec, folder: RunFolder, journal: Journal, measures: list[dict[str, float]]
) -> None:
    """Whether `model=ideal`, in the policy's place, is as likely to take this action as any."""
    assert journal.header
    prompt = spec.effective_prompt
    shown = as_prompted(spec.demonstrations(journal.header.episode), prompt)
    learner = spec.task.ideal_learner(shown)
    assert learner
    seen = map(folder.load, journal.observations())
    trials = [
        [(Step(next(seen), move.action, move.reward), ListedActions()) for move in moves]
        for moves in journal.trials()
    ]
    env = Trials(RecordedEnv(trials.__getitem__, {}), len(trials))
    rollout = Rollout(spec, journal.header.episode, env)
    for step, move in zip(measures, journal.moves, strict=True):
        if move.illegal is None:
            turn = rollout.turn()
            chances = learner(own_steps(turn.past_trials, turn.history, prompt), turn.observation)
            best = math.isclose(chances.get(move.action, 0.0), max(chances.values()))
            step["agrees_with_ideal"] = float(best)
        rollout.play(Decision(action=move.action))


def _judge(spec: RunSpec, header: Header, journal: Journal) -> list[dict[str, float]]:
    with spec.task.make_env(spec.modality, spec.max_steps) as env:
        if type(env).judge is TaskEnv.judge:
            return [{} for _ in journal.moves]
        measures, start = [], header.start
        for trial, moves in enumerate(journal.trials()):
            options = {"start": start, "hidden_rule": header.hidden_rule}
            env.reset(seed=spec.sampler.trial_seed(header.episode, trial), options=options)
            for move in moves:
                own = move.illegal is None and env.accepts(move.action)
                measures.append(dict(env.judge(move.action)) if own else {})
                reward, terminated, truncated, illegal = env.advance(move.action)
                same_reward = abs(reward - move.reward) <= spec.task.reward_tolerance
                if illegal or not same_reward or (terminated or truncated) != (move is moves[-1]):
                    raise _no_longer_replays(header, move)
                start = move.next_start
    return measures


def _no_longer_replays(header: Header, move: Move) -> LmactError:
    return LmactError(f"episode {header.episode} no longer replays at step {move.step}")
