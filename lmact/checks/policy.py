"""Checks that a policy plays an episode the same way whatever else it has played."""

import multiprocessing
import traceback
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from lmact.config.grid import expand
from lmact.config.keywords import read_call
from lmact.config.presets import Presets
from lmact.core import Reply, Request, random_stream
from lmact.errors import LmactError
from lmact.launch.preparing import playable
from lmact.policies.base import Policy
from lmact.policies.checks import check_request
from lmact.policies.method import Method
from lmact.run.rollout import Rollout, with_prepared_policy
from lmact.run.spec import RunSpec
from lmact.run.stopping import run_to_end

# Each step's requests and action, by episode.
_Records = dict[int, list[object]]
# A method needs some model's settings, though none is called.
_SETTING = ("task=grid_world", "shots=4", "episodes=20", "model=gpt")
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
    if not isinstance(policy, str | Policy):
        raise LmactError(
            f"check_policy takes a preset's name or a Policy instance, not {policy!r}."
        )
    methods = Presets(read_call((), {}, config_dir)).options("method")
    group = "method" if isinstance(policy, Method) or policy in methods else "model"
    keywords = {group: policy} | {f"{group}.{key}": value for key, value in settings.items()}
    for spec in expand(Presets(read_call([*_SETTING, *overrides], keywords, config_dir))):
        with playable(spec) as settled:
            prepared = with_prepared_policy(settled)
            spec.task.shut_down()
            _compare(prepared)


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
            name = getattr(getattr(spec.policy, "function", type(spec.policy)), "__name__", "It")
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

    async def ask(role: str, request: Request, *, shared: bool = False) -> Reply:
        check_request(role, request, spec.policy.models())
        asked[role, request.digest] += 1
        rng = random_stream(request.digest, asked[role, request.digest])
        return Reply(text=rollout.env.legal_actions.sample(rng))

    with closing(Rollout(spec, episode)) as rollout:
        async for played in rollout.run(rollout.actor(ask)):
            yield asked.copy(), played.decision.action
            asked.clear()
