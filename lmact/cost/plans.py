"""What a run would send and cost, from its dry run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lmact.core import Request
from lmact.models.base import CACHE_IDLE_SECONDS, Model, Size
from lmact.prices.billing import NO_COST, Billing, Cost
from lmact.run.dry_run import DryRun
from lmact.run.finetuning import training_tokens
from lmact.run.spec import RunSpec


@dataclass(frozen=True, kw_only=True)
class Plan:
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
    cost: Cost | None
    # The input's dollars if a cache always hits that `cost` does not count on.
    input_at_best: float | None = None
    # For a conversation of the longest replies, which `cost` counts as output with all their
    # sending back: the further dollars without a cache, and why it would not fit.
    resent_uncached: float = 0.0
    outgrown: str | None = None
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
    def __init__(
        self, spec: RunSpec, *, short_replies: bool = False, long_turns: bool = False
    ) -> None:
        self._spec, self._models = spec, spec.policy.models()
        self.dry_run = DryRun(spec, short_replies=short_replies, long_turns=long_turns)
        self._longest: Planner | None = None
        if spec.prompt.layout == "conversation" and not (short_replies or long_turns):
            self._longest = Planner(spec, long_turns=True)
        self._billings: dict[tuple[str, float | None, bool], Billing] = {}
        self._sample_costs: dict[tuple[Request, Billing], Cost | None] = {}

    def plan(self, episodes: int) -> Plan:
        """Estimates this many episodes from one whose demonstrations are of average length."""
        plan = self.first_steps(episodes, None, None)
        if not plan.requests:
            return plan
        asked, _ = self.dry_run.usual_episode
        longest, _ = (self._longest or self).dry_run.usual_episode
        last = ((role, each) for (role, _), own in longest.items() for each in own.kept()[-2:])
        worst = (self._models[role].billing.worst_cost(request) for role, request in last)
        best = None
        if any(model.billing.at_best() for model in self._models.values()):
            best = self.first_steps(episodes, None, None, at_best=True).cost
        return replace(
            plan,
            input_at_best=best.input_cached if best else None,
            training_tokens=training_tokens(self._spec),
            largest=self.dry_run.measure(asked).largest,
            outgrown=self.dry_run.measure(longest).too_large if self._longest else None,
            dearest_request=max(filter(None, worst), default=0.0),
        )

    def first_steps(
        self, episodes: int, steps: int | None, pace: float | None, *, at_best: bool = False
    ) -> Plan:
        """For episodes that end after `steps`, and replies that take `pace` seconds, if given."""
        plan = self._first_steps(episodes, steps, pace, at_best)
        if not (self._longest and (cost := plan.cost)):
            return plan
        longest = self._longest.first_steps(episodes, steps, pace, at_best=at_best).cost or cost
        resent = max(longest.input_cached - cost.input_cached, 0.0)
        return replace(
            plan,
            cost=replace(cost, output_at_most=cost.output_at_most + resent),
            resent_uncached=max(longest.input_uncached - cost.input_uncached - resent, 0.0),
        )

    def _first_steps(
        self, episodes: int, steps: int | None, pace: float | None, at_best: bool
    ) -> Plan:
        spec = self._spec
        if not self._models or not episodes:
            steps = steps or spec.max_steps * spec.trials
            return Plan(requests=0, input_tokens=0, cost=NO_COST, steps=steps)
        asked, longest = self.dry_run.usual_episode
        steps = steps or longest
        differ = spec.sampler.settings.resample or spec.task.has_hidden_rule
        warm = 0 if differ and (spec.shots or spec.demos.is_padded) else episodes - 1
        cost: Cost | None = NO_COST
        count = tokens = output = 0
        seconds = per_step = waiting = 0.0
        for (role, shared), own in asked.items():
            if not (made := own.count_before(steps)):
                continue
            model = self._models[role]
            billing = self._billing(role, pace, at_best)
            repeats = 0 if shared else warm
            times = episodes - warm + repeats
            count += times * made
            output += times * made * model.max_tokens
            waiting += times * made * model.seconds_per_request
            weighted, requests = [*own.weighted_before(steps)], own.first_before(steps)
            sizes = (weight * model.count_tokens(each.prompt) for _, each, weight in weighted)
            tokens += round(times * sum(sizes))
            cost = _add(cost, billing.episode_cost(requests), episodes - warm)
            if repeats:
                cost = _add(cost, billing.episode_cost(requests, warm=True), repeats)
            for _, request, weight in own.samples_before(steps):
                cost = _add(cost, self._sample_cost(billing, request), times * weight)
            if model.tokens_per_minute or model.requests_per_minute:
                whole, largest_step = self._rate_limited_seconds(model, weighted)
                seconds += times * whole
                per_step += 0.0 if shared else largest_step
        return Plan(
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
        for (role, _), own in self.dry_run.usual_episode[0].items():
            weights: defaultdict[Request, float] = defaultdict(float)
            for length in lengths:
                for _, request, weight in own.weighted_before(length):
                    weights[request] += weight
            for number, (request, times) in enumerate(weights.items()):
                usage = self._models[role].billing.planned_usage(request, first=not number)
                sent, cached = sent + times * usage.input, cached + times * usage.cached
        return cached / (sent or 1)

    def _billing(self, role: str, pace: float | None, at_best: bool) -> Billing:
        if (key := (role, pace, at_best)) not in self._billings:
            billing = self._models[role].billing
            billing = (billing.at_best() or billing) if at_best else billing
            self._billings[key] = billing if pace is None else billing.at_pace(pace)
        return self._billings[key]

    def _sample_cost(self, billing: Billing, request: Request) -> Cost | None:
        """Of one request in the middle of an episode, where the cache holds the steps before."""
        if (request, billing) not in self._sample_costs:
            cost = billing.episode_cost([request], warm=True)
            if cost and (cached := billing.planned_cost(request, 0, first=False)) is not None:
                cost = replace(cost, input_cached=cached)
            self._sample_costs[request, billing] = cost
        return self._sample_costs[request, billing]

    def _rate_limited_seconds(
        self, model: Model, weighted: Sequence[tuple[int, Request, float]]
    ) -> tuple[float, float]:
        """Of all the requests, and of the largest step's, the very first request aside."""
        whole = 0.0
        by_step: defaultdict[int, float] = defaultdict(float)
        for number, (step, request, weight) in enumerate(weighted):
            seconds = model.rate_limited_seconds(
                model.billing.planned_usage(request, first=not number)
            )
            whole += weight * seconds
            if number:
                by_step[step] += seconds
        return whole, max(by_step.values(), default=0.0)


def _add(total: Cost | None, one: Cost | None, times: float) -> Cost | None:
    if total is None or one is None:
        return None
    return replace(
        total,
        input_uncached=total.input_uncached + times * one.input_uncached,
        input_cached=total.input_cached + times * one.input_cached,
        output_at_most=total.output_at_most + times * one.output_at_most,
    )
