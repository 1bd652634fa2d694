"""Plays one episode against stand-in replies, to learn what a run would ask and whether it fits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from lmact.core import Demonstration, Reply, Request, Usage, random_stream
from lmact.errors import ImpossibleSetting
from lmact.models.base import Size
from lmact.policies.base import Actor, Decision, Turn
from lmact.policies.checks import check_request
from lmact.prompts.tools import calling
from lmact.run.asked import WHOLE_STEPS, Asked, sample_of
from lmact.run.episode_env import open_env
from lmact.run.longest import LongestEpisodes
from lmact.run.rollout import Rollout, with_prepared_policy
from lmact.run.spec import RunSpec
from lmact.run.stopping import run_to_end

# By role, and by whether the requests are paid for only once in a run.
Requests = dict[tuple[str, bool], Asked]
# Under a hidden rule, each episode's demonstrations must be played to learn their length.
_EPISODES_PLAYED_TO_PLAN = 4


@dataclass(frozen=True, kw_only=True)
class Fit:
    # None for a policy that asks no model.
    largest: Size | None
    # Why it does not fit, or None.
    too_large: str | None


class DryRun:
    def __init__(
        self, spec: RunSpec, *, short_replies: bool = False, long_turns: bool = False
    ) -> None:
        """A conversation keeps only the action of each reply, or with `long_turns` the most."""
        self._spec, self._short_replies, self._long_turns = spec, short_replies, long_turns
        self._models = spec.policy.models()
        self._prompts = spec.prompt_builder()
        self._longest = LongestEpisodes(spec)
        self._fits: dict[int, Fit] = {}
        # The later steps whose requests the dry runs keep.
        self._sampled: set[int] = set()
        self._step = 0

    def fit(self, shots: int) -> Fit:
        """Measures the largest request: the last of the episode with the longest demonstrations."""
        if not self._models:
            return Fit(largest=None, too_large=None)
        if shots not in self._fits:
            try:
                self._fits[shots] = self.measure(self._largest_requests(shots))
            except ImpossibleSetting as error:
                self._fits[shots] = Fit(largest=None, too_large=str(error))
        return self._fits[shots]

    def first_too_large(self, shots: int) -> int | None:
        """The first of 0, 1, 2, 4, ... `shots` that does not fit.

        Doubling from below means that a hopeless setting is never rendered whole.
        """
        counts = sorted({0, shots, *(1 << power for power in range(shots.bit_length()))})
        return next((count for count in counts if self.fit(count).too_large), None)

    def most_shots(self) -> int | None:
        """The most shots that fit the model, or None if not even zero do."""
        limit = 1 if self._spec.replay else self._spec.sampler.most_shots
        too_many = self.first_too_large(limit)
        if too_many is None:
            return limit
        if too_many == 0:
            return None
        fitting = too_many // 2
        while too_many - fitting > 1:
            middle = (fitting + too_many) // 2
            fitting, too_many = (
                (fitting, middle) if self.fit(middle).too_large else (middle, too_many)
            )
        return fitting

    def first_requests(self) -> dict[str, list[Request]]:
        """What each role is asked at the very first step of the run."""
        shown = self._spec.demonstrations(0)
        return _by_role(run_to_end(self._play(0, shown, short_replies=True, first_step=True)))

    def requests(
        self, episode: int, shots: int, shown: Sequence[Demonstration] | None = None
    ) -> dict[str, list[Request]]:
        """Each role's requests in a full-length episode, every reply being as long as it may.

        `shown` takes the place of the episode's own demonstrations. Past the first steps of a long
        episode, only a sample is returned.
        """
        return _by_role(self._asked(episode, shots, shown=shown))

    def _asked(
        self,
        episode: int,
        shots: int,
        *,
        short_replies: bool = False,
        shown: Sequence[Demonstration] | None = None,
    ) -> Requests:
        spec = self._spec
        if shown is None:
            shown = spec.demonstrations(episode, shots)
        self._sampled |= sample_of(range(WHOLE_STEPS, spec.max_steps * spec.trials))
        asked = run_to_end(self._play(episode, shown, short_replies=short_replies))
        if more := {step for own in asked.values() for step in own.unsampled()}:
            self._sampled |= more
            asked = run_to_end(self._play(episode, shown, short_replies=short_replies))
        return asked

    async def _play(
        self,
        episode: int,
        shown: Sequence[Demonstration],
        *,
        short_replies: bool,
        first_step: bool = False,
    ) -> Requests:
        spec, prompts = self._played, self._prompts
        asked: Requests = {}

        async def ask(role: str, request: Request, *, shared: bool = False) -> Reply:
            check_request(role, request, self._models)
            self._step = rollout.step
            left = 0 if shared else spec.max_steps * spec.trials - 1 - self._step
            # A copy, since a policy may send one request several times.
            request, kept = replace(request, steps_left=left), not prompts.skimming
            asked.setdefault((role, shared), Asked()).add(self._step, request, kept=kept)
            # No two roles agree, since a policy may show equal replies only once.
            words = 0 if short_replies else self._models[role].max_tokens
            action = next_action()
            return Reply(
                text=f"<{role}>{' word' * words}\n{prompts.action_marker} {action}",
                tool_calls=(calling(action),) if "tools" in request.prompt.roles() else (),
                usage=Usage(output=self._models[role].max_tokens),
            )

        next_action: Callable[[], str]
        if first_step or spec.replay:
            env = open_env(spec, episode)
            next_action = lambda: env.legal_actions.sample(random_stream(episode))  # noqa: E731
        else:
            env, next_action = self._longest.open(episode)
        prompts.skimming = False
        with closing(Rollout(spec, episode, env, prompts)) as rollout:
            act = self._with_planned_turns(rollout.actor(ask, shown))
            if first_step:
                await act(rollout.turn())
                return asked
            async for _ in rollout.run(act):
                prompts.skimming = rollout.step >= WHOLE_STEPS and rollout.step not in self._sampled
        self._step = rollout.step - 1
        return asked

    def _with_planned_turns(self, act: Actor) -> Actor:
        """Few replies come near `max_tokens`, so a conversation is not refused for those."""

        async def planned(turn: Turn) -> Decision:
            decision = await act(turn)
            if (reply := decision.reply) is None:
                return decision
            text = "" if reply.tool_calls else self._prompts.as_answer(decision.action)
            thought = "." if self._long_turns else ""
            return replace(decision, reply=replace(reply, text=text, thought=thought))

        return planned

    @cached_property
    def _played(self) -> RunSpec:
        # Shuffled rewards would make every step anew, and are no longer than the true ones.
        spec = with_prepared_policy(self._spec)
        return replace(spec, prompt=replace(spec.prompt, shuffle_rewards=False))

    def _largest_requests(self, shots: int) -> Requests:
        spec, most = self._spec, self._spec.policy.most_shown
        if most is None:
            lengths = self._demonstration_lengths(shots)
            return self._asked(lengths.index(max(lengths)), shots)
        # Which demonstrations a prompt will hold is not known before play, so the longest stand in.
        longest = [sorted(drawn, reverse=True)[:most] for drawn in self._lengths_drawn(shots)]
        episode = max(range(len(longest)), key=lambda e: sum(length for length, _ in longest[e]))
        shown = [spec.demonstration(episode, index) for _, index in longest[episode]]
        return self._asked(episode, shots, shown=shown)

    def measure(self, asked: Requests) -> Fit:
        kept = ((self._models[r], each) for (r, _), own in asked.items() for each in own.kept())
        sizes = [(model, model.measure(each.prompt)) for model, each in kept]
        sizes.sort(key=lambda pair: -pair[1].tokens)
        reasons = (model.why_too_large(size) for model, size in sizes)
        largest = sizes[0][1] if sizes else None
        return Fit(largest=largest, too_large=next(filter(None, reasons), None))

    @cached_property
    def usual_episode(self) -> tuple[Requests, int]:
        """Its requests, and its number of steps."""
        lengths = self._demonstration_lengths(self._spec.shots)
        mean = fmean(lengths)
        usual = min(range(len(lengths)), key=lambda episode: abs(lengths[episode] - mean))
        asked = self._asked(usual, self._spec.shots, short_replies=self._short_replies)
        for key, value in (("layout", "conversation"), ("answer", "tool")):
            if getattr(self._spec.prompt, key) == value and asked and not self._prompts.has_built:
                raise ImpossibleSetting(
                    f"this policy writes its own prompts, so prompt.{key}={value} does not apply"
                )
        return asked, self._step + 1

    def _demonstration_lengths(self, shots: int) -> list[int]:
        shots = max(shots, self._spec.demos.pad_to_shots)
        return [sum(length for length, _ in drawn) for drawn in self._lengths_drawn(shots)]

    def _lengths_drawn(self, shots: int) -> Iterator[list[tuple[int, int]]]:
        """For each episode, the length and the place in the pool of each of its demonstrations."""
        spec = self._spec
        most = _EPISODES_PLAYED_TO_PLAN if spec.task.has_hidden_rule else spec.episodes
        for episode in range(min(spec.episodes, most)):
            pool = spec.sampler.episode_pool(episode)
            yield [(pool.length(index), index) for index in spec.sampler.draw(episode, shots)]


def _by_role(asked: Requests) -> dict[str, list[Request]]:
    requests: dict[str, list[Request]] = {}
    for (role, _), own in asked.items():
        requests.setdefault(role, []).extend(own.kept())
    return requests
