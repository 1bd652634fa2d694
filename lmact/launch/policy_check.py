"""Checks that a policy plays an episode the same way whatever else it has played."""

import multiprocessing
import traceback
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lmact.core import Reply, Request, Step, random_stream
from lmact.demos.making import no_progress
from lmact.errors import LmactError
from lmact.launch.arguments import parse_arguments, to_text
from lmact.launch.checking import make_job
from lmact.launch.grid import expand
from lmact.launch.presets import Presets
from lmact.launch.settings import read_settings
from lmact.policies.base import Briefing, Policy
from lmact.policies.checks import check_request, checked_actor
from lmact.run.episode_env import open_env
from lmact.run.experience import Experience
from lmact.run.spec import RunSpec
from lmact.run.stopping import run_to_end

# Each step's requests and action, by episode.
_Records = dict[int, list[object]]
_SETTING = ("task=grid_world", "shots=4", "episodes=20")
# A method needs some model's settings, though none is called.
_ANY_MODEL = "model=gpt-4o"
_REMEDY = (
    "Keep what it learns inside begin(), not in the policy, its class or a global, and draw all "
    "chance from briefing.rng. Otherwise its score depends on the order of episodes and on resuming"
)


def check_policy(
    policy: Policy | str,
    config_dir: str | Path | None = None,
    overrides: Sequence[str] = (),
    **settings: Any,
) -> None:
    """Plays some episodes in several orders, and raises `LmactError` if any comes out otherwise.

    No model is called and nothing is stored: each request gets a legal action as its reply.

    Args:
        policy: A `Policy`, or the name of a preset of `method=` or `model=`.
        config_dir: The folder that holds your presets.
        overrides: Changes to the setting, which is `task=grid_world shots=4 episodes=20`.
        settings: The policy's own keys.
    """
    words = [f"--config-dir={config_dir}"] * bool(config_dir) + [*_SETTING]
    if isinstance(policy, str):
        is_method = policy in Presets(parse_arguments(words)).options("method")
        group = "method" if is_method else "model"
        words += [_ANY_MODEL, f"{group}={to_text(policy)}"]
        words += [f"{group}.{key}={to_text(value)}" for key, value in settings.items()]
    elif not isinstance(policy, Policy):
        raise LmactError(
            f"check_policy takes a preset's name or a Policy instance, not {policy!r}."
        )
    for config in expand(parse_arguments([*words, *overrides])):
        chosen = read_settings(config.values)
        if isinstance(policy, Policy):
            chosen = replace(chosen, policy=replace(policy, **settings))
        try:
            chosen.task.check()
            job = make_job(config, chosen, no_progress)
        finally:
            chosen.task.shut_down()
        if job.skipped:
            raise LmactError(f"Cannot check it here: {job.skipped}. Give other overrides.")
        _compare(job.spec)


def _compare(spec: RunSpec) -> None:
    numbers = range(spec.episodes)
    expected = _played_in_a_fork(spec, [[number] for number in numbers])
    orders = {
        "when the episodes came in reverse order": [[number] for number in reversed(numbers)],
        "when the episodes were under way at once": [list(numbers)],
    }
    for when, batches in orders.items():
        found = _played_in_a_fork(spec, batches)
        if differing := [number for number in numbers if found[number] != expected[number]]:
            name = type(spec.policy).__name__
            raise LmactError(f"{name} played episode {differing[0]} otherwise {when}. {_REMEDY}.")


def _played_in_a_fork(spec: RunSpec, batches: Sequence[Sequence[int]]) -> _Records:
    """Each order of episodes must begin from the same state, that of globals included."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work() -> None:
        try:
            sender.send(run_to_end(_play_batches(spec, batches)))
        except Exception as error:
            sender.send(str(error) if isinstance(error, LmactError) else traceback.format_exc())
        finally:
            spec.task.shut_down()

    process = context.Process(target=work)
    process.start()
    sender.close()
    outcome: _Records | str = "The process that played the policy died."
    with receiver, suppress(EOFError):
        outcome = receiver.recv()
    process.join()
    if isinstance(outcome, str):
        raise LmactError(outcome)
    return outcome


async def _play_batches(spec: RunSpec, batches: Sequence[Sequence[int]]) -> _Records:
    """The episodes of one batch take turns, step by step."""
    records: _Records = defaultdict(list)
    for batch in batches:
        playing = {number: _play(spec, number) for number in batch}
        while playing:
            for number, episode in list(playing.items()):
                if step := await anext(episode, None):
                    records[number].append(step)
                else:
                    del playing[number]
    return records


async def _play(spec: RunSpec, episode: int) -> AsyncIterator[object]:
    """Yields each step's requests and decision."""
    asked: Counter[tuple[str, str]] = Counter()
    experience = Experience(spec.effective_prompt, episode)

    async def ask(role: str, request: Request, *, shared: bool = False) -> Reply:
        check_request(role, request, spec.policy.models())
        asked[role, request.digest] += 1
        rng = random_stream(request.digest, asked[role, request.digest])
        return Reply(text=env.legal_actions.sample(rng))

    with closing(open_env(spec, episode)) as env:
        briefing = Briefing(
            task=spec.task,
            modality=spec.modality,
            demonstrations=spec.demonstrations(episode) if spec.policy.reads_demonstrations else (),
            prompts=spec.prompt_builder(),
            ask=ask,
            rng=random_stream(episode, "policy"),
        )
        act = checked_actor(spec.policy, briefing)
        while env.observation is not None:
            turn = experience.turn(env.observation, env.legal_actions, env.expert_action)
            decision = await act(turn)
            outcome = env.play(decision)
            yield asked.copy(), decision.action
            asked.clear()
            if outcome.done:
                return
            step = Step(turn.observation, env.shown(outcome.action), outcome.reward)
            experience.add(step, ends_trial=outcome.next_start is not None)
