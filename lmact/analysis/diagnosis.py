"""Replays a journal through its task and measures each action that the policy itself chose."""

from collections.abc import Callable

from lmact.core import Observation
from lmact.demos.nearest import NearestSteps
from lmact.errors import LmactError
from lmact.results.folder import RunFolder
from lmact.results.journal import Header
from lmact.run.spec import RunSpec


def diagnose_episode(spec: RunSpec, folder: RunFolder, episode: int) -> list[dict[str, float]]:
    """One entry for each step; a fallback action's is empty."""
    journal = folder.journal(episode)
    header = journal.header
    if header is None or header.start is None:
        return []
    copies = _nearest_actions(spec, header)
    measures: list[dict[str, float]] = []
    with spec.task.make_env(spec.modality, spec.max_steps) as env:
        env.reset(seed=header.seed, options={"start": header.start})
        for move, seen in zip(journal.moves, journal.observations(), strict=False):
            own = move.illegal is None and env.accepts(move.action)
            measures.append(dict(env.judge(move.action)) if own else {})
            if own and copies:
                measures[-1]["copied_nearest"] = float(move.proposed in copies(folder.load(seen)))
            reward, terminated, truncated, illegal = env.advance(move.action)
            same_reward = abs(reward - move.reward) <= spec.task.reward_tolerance
            if illegal or not same_reward or (terminated or truncated) != move.done:
                raise LmactError(f"episode {episode} no longer replays at step {move.step}")
    return measures


def _nearest_actions(spec: RunSpec, header: Header) -> Callable[[Observation], list[str]] | None:
    if not (spec.shots and spec.policy.reads_demonstrations):
        return None
    drawn = [spec.demonstration(index) for index in spec.dealer.draw(header.episode, spec.shots)]
    shown = spec.dealer.as_shown(header.episode, drawn, header.action_names)
    return NearestSteps(spec.task, spec.modality, shown).actions
