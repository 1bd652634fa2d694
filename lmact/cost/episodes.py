"""What a budget must have left for an episode to be started."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from lmact.cost.plans import Plan, Planner
from lmact.results.metrics import EpisodeMetrics
from lmact.results.summary import Tally
from lmact.run.budget import Hold
from lmact.run.spec import RunSpec

# An episode may cost this much more than one as long, and run this much longer than any so far.
_DEARER, _LONGER = 1.1, 1.5
_DEMONSTRATIONS_MEASURED = 4


@dataclass(frozen=True, kw_only=True)
class EpisodeCost:
    """The dollars of one episode that runs to the step limit, by the dry run."""

    steps: int
    # With empty replies, and with the longest, which some methods put into later prompts.
    least: float
    most: float
    # Of making each of its replies one token longer.
    reply_token: float
    last_request: float
    # If each of its requests costs all that a budget reserves for the dearest.
    worst: float
    # How long an episode is taken to be before any was played: as long as the expert's.
    first_guess: float

    @classmethod
    def of(cls, spec: RunSpec, plan: Plan) -> "EpisodeCost | None":
        """None where nothing is paid, or the price is unknown."""
        count, cost, short = plan.episodes, plan.cost, plan
        if not (cost and cost.input_cached + cost.output_at_most):
            return None
        if plan.requests != count * plan.steps or spec.prompt.layout == "conversation":
            short = Planner(replace(spec), short_replies=True).plan(count)
        pool = spec.sampler.episode_pool(0)
        lengths = [*map(pool.length, range(min(len(pool), _DEMONSTRATIONS_MEASURED)))]
        return cls(
            steps=plan.steps,
            least=(short.cost or cost).input_cached / count,
            most=(cost.input_cached + cost.output_at_most) / count,
            reply_token=cost.output_at_most / count * plan.requests / plan.output_tokens,
            last_request=short.dearest_request,
            worst=plan.dearest_request * plan.requests / count,
            first_guess=spec.trials * fmean(lengths) if lengths else plan.steps,
        )

    def to_hold(self, tally: Tally, episode: int, similar: Sequence[EpisodeMetrics] = ()) -> Hold:
        """Goes by the run's own episodes, and until it has some by those of a `similar` run."""
        finished = [each for each in tally.finished.values() if each.spending.cost_usd]
        spending = [*tally.spending(), *(each.spending for each in similar if not finished)]
        least, most = self.least, self.most
        if calls := sum(each.calls for each in spending):
            reply = sum(each.tokens["output"] for each in spending) / calls
            least = most = _DEARER * (self.least + reply * self.reply_token)
        if finished:
            dearest = max(each.spending.cost_usd or 0.0 for each in finished)
            whole = any(each.steps >= self.steps for each in finished)
            most = max(_DEARER * dearest, 0.0 if whole else most)
            least = min(most, _LONGER * dearest)
        else:
            steps = _LONGER * max(each.steps for each in similar) if similar else self.first_guess
            least *= min(steps / self.steps, 1.0)
        begun = tally.other_spending.get(episode)
        paid = (begun and begun.cost_usd) or 0.0
        return Hold(
            least=max(least - paid, 0.0), most=max(most - paid, 0.0), last_request=self.last_request
        )
