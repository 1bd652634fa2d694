"""Sizes and costs of a run, found by a dry run of one episode against stand-in replies."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from lmact.core import Demonstration, LegalActions, Reply, Request, Step
from lmact.errors import ImpossibleSetting
from lmact.models.base import CACHE_IDLE_SECONDS, Forecast, Model, Size
from lmact.policies.base import Briefing
from lmact.policies.checks import check_request, checked_actor
from lmact.run.asked import WHOLE_STEPS, Asked, sample_of
from lmact.run.episode_env import open_env
from lmact.run.experience import Experience
from lmact.run.finetuning import training_tokens
from lmact.run.spec import RunSpec
from lmact.run.stopping import run_to_end

_Script = list[tuple[Step, LegalActions]]
# By role, and by whether the requests are paid for only once in a run.
_DryRun = dict[tuple[str, bool], Asked]
# Under a hidden rule, each episode's demonstrations must be played to learn their length.
_EPISODES_PLAYED_TO_PLAN = 4
_NO_COST = Forecast(input_uncached=0.0, input_cached=0.0, output_at_most=0.0)


@dataclass(frozen=True, kw_only=True)
class Fit:
    # None for a policy that asks no model.
    largest: Size | None
    # Why it does not fit, or None.
    too_large: str | None


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """What a run would send and cost if every episode ran to the step limit."""

    episodes: int = 0
    # Of each episode.
    steps: int = 0
    requests: int
    # With the tokenizer that `Model.measure` uses.
    input_tokens: int
    # If every reply is as long as it may be.
    output_tokens: int = 0
    # None where a price is unknown.
    cost: Forecast | None
    # The most that a budget reserves for one request.
    dearest_request: float = 0.0
    # The assumed waits for all its replies, added up.
    waiting_seconds: float = 0.0
    # How long the rate limits make the run at least, and how much of that its largest step takes.
    rate_limited_seconds: float = 0.0
    seconds_per_step: float = 0.0
    # Of the run's fine-tuning, even if its adapter is already stored.
    training_tokens: int = 0
    # Of this usual episode's requests.
    largest: Size | None = None

    def episodes_at_once(self, concurrency: int, rate_share: float = 1.0) -> int:
        """How many episodes the rate limits can serve without letting their caches expire."""
        if not self.seconds_per_step:
            return concurrency
        served = CACHE_IDLE_SECONDS / 2 * rate_share / self.seconds_per_step
        return max(1, min(concurrency, int(served)))


class Planner:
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
        self._sample_costs: dict[tuple[Request, float | None], Forecast | None] = {}
        self._step = 0

    def fit(self, shots: int) -> Fit:
        """Measures the largest request: the last of the episode with the longest demonstrations."""
        if not self._models:
            return Fit(largest=None, too_large=None)
        if shots not in self._fits:
            try:
                self._fits[shots] = self._measure(self._largest_requests(shots))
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

    def estimate(self, episodes: int) -> Estimate:
        """Estimates this many episodes from one whose demonstrations are of average length."""
        estimate = self.first_steps(episodes, None, None)
        if not estimate.requests:
            return estimate
        asked, _ = self._usual_episode
        last = ((role, each) for (role, _), own in asked.items() for each in own.kept()[-2:])
        worst = (self._models[role].worst_cost(request) for role, request in last)
        return replace(
            estimate,
            training_tokens=training_tokens(self._spec),
            largest=self._measure(asked).largest,
            dearest_request=max(filter(None, worst), default=0.0),
        )

    def first_steps(self, episodes: int, steps: int | None, pace: float | None) -> Estimate:
        """For episodes that end after `steps`, and replies that take `pace` seconds, if given."""
        spec = self._spec
        if not self._models or not episodes:
            steps = steps or spec.max_steps * spec.trials
            return Estimate(requests=0, input_tokens=0, cost=_NO_COST, steps=steps)
        asked, longest = self._usual_episode
        steps = steps or longest
        differ = spec.sampler.settings.resample or spec.task.has_hidden_rule
        warm = 0 if differ and spec.shots else episodes - 1
        cost: Forecast | None = _NO_COST
        count = tokens = output = 0
        seconds = per_step = waiting = 0.0
        for (role, shared), own in asked.items():
            if not (made := own.count_before(steps)):
                continue
            model = self._models[role] if pace is None else self._models[role].at_pace(pace)
            repeats = 0 if shared else warm
            times = episodes - warm + repeats
            count += times * made
            output += times * made * model.max_tokens
            waiting += times * made * model.seconds_per_request
            weighted, requests = [*own.weighted_before(steps)], own.first_before(steps)
            sizes = (weight * model.measure(each.prompt).tokens for _, each, weight in weighted)
            tokens += round(times * sum(sizes))
            cost = _add(cost, model.forecast(requests), episodes - warm)
            if repeats:
                cost = _add(cost, model.forecast(requests, warm=True), repeats)
            for _, request, weight in own.samples_before(steps):
                cost = _add(cost, self._sample_cost(model, request, pace), times * weight)
            if model.tokens_per_minute or model.requests_per_minute:
                whole, largest_step = self._rate_limited_seconds(model, weighted)
                seconds += times * whole
                per_step += 0.0 if shared else largest_step
        return Estimate(
            episodes=episodes,
            steps=steps,
            requests=count,
            input_tokens=tokens,
            output_tokens=output,
            cost=cost,
            waiting_seconds=waiting,
            rate_limited_seconds=seconds,
            seconds_per_step=per_step,
        )

    def cached_share(self, lengths: Sequence[int]) -> float:
        """The share of their input that episodes of these lengths should read from a cache."""
        sent = cached = 0.0
        for (role, _), own in self._usual_episode[0].items():
            weights: defaultdict[Request, float] = defaultdict(float)
            for length in lengths:
                for _, request, weight in own.weighted_before(length):
                    weights[request] += weight
            for number, (request, times) in enumerate(weights.items()):
                usage = self._models[role].planned_usage(request, first=not number)
                sent, cached = sent + times * usage.input, cached + times * usage.cached
        return cached / (sent or 1)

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
            return self.dry_run(0, self._spec.shots, script, short_replies=True)

    def dry_run(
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
    ) -> _DryRun:
        spec = self._spec
        asked: _DryRun = {}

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

    def _largest_requests(self, shots: int) -> _DryRun:
        spec, most = self._spec, self._spec.policy.most_shown
        if most is None:
            lengths = self._demonstration_lengths(shots)
            return self._asked(lengths.index(max(lengths)), shots)
        # Which demonstrations a prompt will hold is not known before play, so the longest stand in.
        longest = [sorted(drawn, reverse=True)[:most] for drawn in self._lengths_drawn(shots)]
        episode = max(range(len(longest)), key=lambda e: sum(length for length, _ in longest[e]))
        shown = [spec.demonstration(episode, index) for _, index in longest[episode]]
        return self._asked(episode, shots, shown=shown)

    def _measure(self, asked: _DryRun) -> Fit:
        kept = ((self._models[r], each) for (r, _), own in asked.items() for each in own.kept())
        sizes = [(model, model.measure(each.prompt)) for model, each in kept]
        sizes.sort(key=lambda pair: -pair[1].tokens)
        reasons = (model.why_too_large(size) for model, size in sizes)
        largest = sizes[0][1] if sizes else None
        return Fit(largest=largest, too_large=next(filter(None, reasons), None))

    def _sample_cost(self, model: Model, request: Request, pace: float | None) -> Forecast | None:
        """Of one request in the middle of an episode, where the cache holds the steps before."""
        if (request, pace) not in self._sample_costs:
            cost = model.forecast([request], warm=True)
            if cost and (cached := model.planned_cost(request, 0, first=False)) is not None:
                cost = replace(cost, input_cached=cached)
            self._sample_costs[request, pace] = cost
        return self._sample_costs[request, pace]

    def _rate_limited_seconds(
        self, model: Model, weighted: Sequence[tuple[int, Request, float]]
    ) -> tuple[float, float]:
        """Of all the requests, and of the largest step's, the very first request aside."""
        whole = 0.0
        by_step: defaultdict[int, float] = defaultdict(float)
        for number, (step, request, weight) in enumerate(weighted):
            seconds = model.rate_limited_seconds(model.planned_usage(request, first=not number))
            whole += weight * seconds
            if number:
                by_step[step] += seconds
        return whole, max(by_step.values(), default=0.0)

    @cached_property
    def _usual_episode(self) -> tuple[_DryRun, int]:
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


def _add(total: Forecast | None, one: Forecast | None, times: float) -> Forecast | None:
    if total is None or one is None:
        return None
    return replace(
        total,
        input_uncached=total.input_uncached + times * one.input_uncached,
        input_cached=total.input_cached + times * one.input_cached,
        output_at_most=total.output_at_most + times * one.output_at_most,
    )
