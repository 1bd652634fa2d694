"""Plays one episode against stand-in replies, to learn what a run would ask and whether it fits."""

import random
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from lmact.core import Demonstration, LegalActions, Reply, Request, Step
from lmact.errors import ImpossibleSetting
from lmact.models.base import Size
from lmact.policies.base import Briefing
from lmact.policies.checks import check_request, checked_actor
from lmact.run.asked import WHOLE_STEPS, Asked, sample_of
from lmact.run.episode_env import open_env
from lmact.run.experience import Experience
from lmact.run.spec import RunSpec
from lmact.run.stopping import run_to_end

_Script = list[tuple[Step, LegalActions]]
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
    def __init__(self, spec: RunSpec, *, short_replies: bool = False) -> None:
        self._spec, self._short_replies = spec, short_replies
        self._models = spec.policy.models()
        # The stand-in replies are long, and hold no action for a lenient reading to find.
        self._prompts = replace(
            spec, prompt=replace(spec.prompt, reading="strict")
        ).prompt_builder()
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
        with closing(open_env(self._spec, 0)) as env:
            assert env.observation is not None
            script = [
                (
                    Step(env.observation, env.legal_actions.sample(random.Random(0))),
                    env.legal_actions,
                )
            ]
            return self.requests(0, self._spec.shots, script, short_replies=True)

    def requests(
        self,
        episode: int,
        shots: int,
        script: _Script | None = None,
        short_replies: bool = False,
        shown: Sequence[Demonstration] | None = None,
    ) -> dict[str, list[Request]]:
        """Each role's requests in a full-length episode, every reply being as long as it may.

        `shown` takes the place of the episode's own demonstrations. Past the first steps of a long
        episode, only a sample is returned.
        """
        requests: dict[str, list[Request]] = {}
        for (role, _), own in self._asked(episode, shots, script, short_replies, shown).items():
            requests.setdefault(role, []).extend(own.kept())
        return requests

    def _asked(
        self,
        episode: int,
        shots: int,
        script: _Script | None = None,
        short_replies: bool = False,
        shown: Sequence[Demonstration] | None = None,
    ) -> Requests:
        spec = self._spec
        asked: Requests = {}

        async def ask(role: str, request: Request, *, shared: bool = False) -> Reply:
            check_request(role, request, self._models)
            left = 0 if shared else spec.max_steps * spec.trials - 1 - self._step
            # A copy, since a policy may send one request several times.
            request, kept = replace(request, steps_left=left), not self._prompts.skimming
            asked.setdefault((role, shared), Asked()).add(self._step, request, kept=kept)
            # No two roles agree, since a policy may show equal replies only once.
            words = 0 if short_replies else self._models[role].max_tokens
            return Reply(text=f"<{role}>" + " word" * words)

        briefing = Briefing(
            task=spec.task,
            modality=spec.modality,
            demonstrations=spec.demonstrations(episode, shots) if shown is None else shown,
            prompts=self._prompts,
            ask=ask,
            rng=random.Random(0),
        )
        if script is None and spec.replay and shots:
            legal = open_env(spec, episode).legal_actions
            (replayed,) = spec.demonstrations(episode, 1)
            script = [(step, legal) for step in replayed.steps[: spec.max_steps]]
        trials = [script] if script else [self._longest_episode] * spec.trials
        self._sampled |= sample_of(range(WHOLE_STEPS, sum(map(len, trials))))
        run_to_end(self._act_out(briefing, trials))
        if more := {step for own in asked.values() for step in own.unsampled()}:
            self._sampled |= more
            asked.clear()
            run_to_end(self._act_out(replace(briefing, rng=random.Random(0)), trials))
        return asked

    async def _act_out(self, briefing: Briefing, trials: Sequence[_Script]) -> None:
        act = checked_actor(self._spec.policy, briefing)
        # Shuffled rewards would make every step anew, and are no longer than the true ones.
        experience = Experience(replace(self._prompts.settings, shuffle_rewards=False), seed=0)
        for script in trials:
            for number, (step, legal) in enumerate(script, 1):
                self._step = now = experience.steps
                self._prompts.skimming = now >= WHOLE_STEPS and now not in self._sampled
                await act(experience.turn(step.observation, legal, step.action.__str__))
                # A copy, since caches tell an episode's steps apart by their identity.
                experience.add(replace(step), ends_trial=number == len(script))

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
        return asked, self._step + 1

    @cached_property
    def _longest_episode(self) -> _Script:
        return list(self._spec.task.longest_episode(self._spec.modality, self._spec.max_steps))

    def _demonstration_lengths(self, shots: int) -> list[int]:
        return [sum(length for length, _ in drawn) for drawn in self._lengths_drawn(shots)]

    def _lengths_drawn(self, shots: int) -> Iterator[list[tuple[int, int]]]:
        """For each episode, the length and the place in the pool of each of its demonstrations."""
        spec = self._spec
        most = _EPISODES_PLAYED_TO_PLAN if spec.task.has_hidden_rule else spec.episodes
        for episode in range(min(spec.episodes, most)):
            pool = spec.sampler.episode_pool(episode)
            yield [(pool.length(index), index) for index in spec.sampler.draw(episode, shots)]
