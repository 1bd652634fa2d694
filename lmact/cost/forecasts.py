"""What a run is expected to cost and take: its dry run, corrected by what a pilot measured."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from itertools import cycle, islice
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from lmact.cost.pilots import ENOUGH_EPISODES, Pilot
from lmact.cost.plans import Planner
from lmact.results.intervals import student_interval
from lmact.results.precision import FEWEST_EPISODES, StoppingRule, mostly_agree, unit_of
from lmact.results.schema import RunDescription
from lmact.results.summary import Tally
from lmact.run.runner import most_at_once
from lmact.run.spec import RunSpec

# Without a pilot: a reply's share of `max_tokens`, and the normalised spread of graded scores.
ASSUMED_REPLY_SHARE, ASSUMED_SPREAD = 0.1, 0.25
# How far off the costs of a pilot's episodes may be for the run itself, and for another setting.
_OWN_ERROR, _OTHER_ERROR = 0.1, 0.25
# Costs at other lengths of an episode are interpolated.
_LENGTHS_PLANNED = 8
# Planned cache hits are rough, so only a clear shortfall counts.
_POOR_HITS = 0.9


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """The episodes that a run is still expected to play."""

    played: int
    episodes: int
    # The mean steps, dollars and seconds of one episode. The dollars are None without a price.
    steps: float
    episode_usd: float | None
    episode_seconds: float
    # The range of the dollars for them all.
    low: float = 0.0
    high: float = 0.0
    # If the provider's cache fails: the input alone, and the range's top.
    uncached_input: float = 0.0
    uncached_high: float = 0.0
    # The standard deviation of the normalised scores, or None where there is no such scale.
    spread: float | None
    # How many stored episodes this rests on, and whether they are the run's own.
    pilot_episodes: int
    own_pilot: bool

    @property
    def usd(self) -> float:
        return self.episodes * (self.episode_usd or 0.0)

    @property
    def seconds(self) -> float:
        return self.episodes * self.episode_seconds


class _Planned(NamedTuple):
    """What the dry run takes for one episode of each of several lengths."""

    requests: np.ndarray
    input_tokens: np.ndarray
    output_tokens: np.ndarray
    rate_limited_seconds: np.ndarray
    input_uncached: np.ndarray
    input_cached: np.ndarray
    output_at_most: np.ndarray
    resent_uncached: np.ndarray


def make_forecast(
    spec: RunSpec, run: RunDescription, tally: Tally, planner: Planner, pilot: Pilot | None
) -> Forecast:
    left, played = len(tally.missing(run)), len(tally.first(run["episodes"]).finished)
    own = bool(pilot and pilot.same_series and pilot.shots == spec.shots)
    scores = [each.score for each in pilot.episodes] if pilot and pilot.same_length else []
    fewest, expected, most = _episodes_left(run, played, left, scores, own)
    # A finished run is priced too, for a plan that asks for more episodes.
    count = max(expected, 1)
    pace = pilot.seconds_per_call if pilot and pilot.same_service else None
    whole = planner.first_steps(count, None, pace)
    lengths = [each.steps for each in pilot.episodes] if pilot and scores else [whole.steps]
    planned = _at_lengths(planner, count, lengths, pace)
    # Time goes by waves of episodes, unless the rate limits are slower.
    waits = whole.waiting_seconds / (whole.requests or 1) if pace is None else pace
    at_once = whole.episodes_at_once(most_at_once(spec))
    waves = math.ceil(count / at_once) / count
    seconds = max(waves * waits * fmean(planned.requests), fmean(planned.rate_limited_seconds))
    forecast = Forecast(
        played=played,
        episodes=expected,
        steps=fmean(lengths),
        episode_usd=None,
        episode_seconds=seconds,
        spread=_spread(scores, run),
        pilot_episodes=len(pilot.episodes) if pilot else 0,
        own_pilot=own,
    )
    if whole.cost is None:
        return forecast
    if not (pilot and pilot.has_usage and whole.requests):
        low, output = fmean(planned.input_cached), fmean(planned.output_at_most)
        usd, high = low + ASSUMED_REPLY_SHARE * output, low + output
        uncached = fmean(planned.input_uncached)
        uncached_high = uncached + output + fmean(planned.resent_uncached)
    else:
        cached, whole_prompts, replies = _costs(spec, planner, pilot, planned, own)
        costs = (cached + replies).tolist()
        usd, error = fmean(costs), _OWN_ERROR if own else _OTHER_ERROR
        low, high = _mean_of_more(costs, count)
        low, high = low * (1 - error), high * (1 + error)
        uncached = fmean(whole_prompts)
        uncached_high = _mean_of_more((whole_prompts + replies).tolist(), count)[1] * (1 + error)
    return replace(
        forecast,
        episode_usd=usd,
        low=fewest * low,
        high=most * high,
        uncached_input=expected * uncached,
        uncached_high=most * max(uncached_high, high),
    )


def _episodes_left(
    run: RunDescription, played: int, left: int, scores: Sequence[float], own: bool
) -> tuple[int, int, int]:
    """The fewest, the expected and the most, which differ only with a precision."""
    if not left or not (rule := StoppingRule.of(run)):
        return left, left, left
    fewest = min(max(FEWEST_EPISODES - played, 1), left)
    if len(scores) < ENOUGH_EPISODES:
        return fewest, left, left
    total = rule.settled_at([*islice(cycle(scores), run["episodes"])]) or run["episodes"]
    expected = min(max(total - played, fewest), left)
    if not own:
        return fewest, expected, left
    return max(total // 2 - played, fewest), expected, max(min(2 * total - played, left), expected)


def _at_lengths(
    planner: Planner, episodes: int, lengths: Sequence[int], pace: float | None
) -> _Planned:
    spaced = np.quantile([*set(lengths)], np.linspace(0, 1, _LENGTHS_PLANNED), method="nearest")
    knots = sorted({*map(int, spaced)})
    rows = []
    for steps in knots:
        each = planner.first_steps(episodes, steps, pace)
        prices = astuple(each.cost) if each.cost else (0, 0, 0)
        sizes = (each.requests, each.input_tokens, each.output_tokens, each.rate_limited_seconds)
        rows.append([*sizes, *prices, each.resent_uncached])
    return _Planned(*(np.interp(lengths, knots, column) / episodes for column in np.array(rows).T))


def _costs(
    spec: RunSpec, planner: Planner, pilot: Pilot, planned: _Planned, own: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What each of the pilot's episodes would cost in this run, at today's prices.

    These are its input, its input without a cache, and its output.
    """
    lengths = [each.steps for each in pilot.episodes]
    calls = np.array([max(each.spending.calls, 1) for each in pilot.episodes])
    sent, hits, written = (
        np.array([each.spending.tokens[kind] for each in pilot.episodes])
        for kind in ("input", "cached", "output")
    )
    usd = planned.input_cached
    expected_hits = sent.sum() * planner.cached_share(lengths) if own and pilot.same_service else 0
    if hits.sum() < _POOR_HITS * expected_hits:
        usd = planned.input_uncached - hits.sum() / expected_hits * (planned.input_uncached - usd)
    # The provider's tokenizer and the model's own play make other prompts than the dry run's.
    scale = np.ones(1)
    # What a conversation sends back of its replies is counted with the output.
    if pilot.same_series and sent.all() and spec.prompt.layout != "conversation":
        theirs = planner if own else Planner(replace(spec, shots=pilot.shots))
        scale = sent / _at_lengths(theirs, spec.episodes, lengths, None).input_tokens
    replies = written / calls * planned.requests
    output = replies * planned.output_at_most / planned.output_tokens
    resent = replies * planned.resent_uncached / planned.output_tokens
    return scale * usd, scale * planned.input_uncached + resent, output


def _mean_of_more(costs: Sequence[float], episodes: int) -> tuple[float, float]:
    """A 95% prediction interval for the mean cost of so many further episodes."""
    mean = fmean(costs)
    if len(costs) == 1:
        return mean / 2, mean * 2
    margin = (student_interval(costs)[1] - mean) * math.sqrt(1 + len(costs) / episodes)
    return max(mean - margin, min(costs) / 2), mean + margin


def _spread(scores: Sequence[float], run: RunDescription) -> float | None:
    if not (unit := unit_of(run)):
        return None
    score_range = run["score_range"]
    if len(scores) < ENOUGH_EPISODES:
        return (score_range[1] - score_range[0]) / 2 / unit if score_range else ASSUMED_SPREAD
    # A short pilot that never won would promise to detect anything, so both ends are added.
    ends = score_range or ([*(run["baselines"] or {}).values()] if mostly_agree(scores) else [])
    return stdev([*scores, *ends]) / unit
