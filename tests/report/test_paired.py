import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from lmact.reporting.formats import p_value, signed
from lmact.results.paired import difference, share_of_gap, trend
from lmact.results.samples import Estimate, Sample, mean_of_independent


def sample(scores, seed=0, **settings):
    return Sample({(seed, episode): float(x) for episode, x in enumerate(scores)}, **settings)


def test_episodes_are_paired_by_seed_and_number():
    first = Sample({(0, 0): 9.0, (0, 2): 5.0, (0, 3): 1.0})
    gap = difference(first, Sample({(1, 0): 7.0, (0, 2): 4.0, (0, 3): 1.0}))
    assert (gap.mean, gap.episodes) == (0.5, 2)
    assert difference(sample([1]), sample([1], seed=1)) is None


def test_pairing_finds_a_small_gain_and_is_a_little_wider_than_the_plain_t_test():
    rng = np.random.default_rng(1)
    second, gains = rng.normal(0, 50, 100), rng.normal(1, 1, 100)
    gap = difference(sample(second + gains), sample(second))
    plain = stats.ttest_1samp(gains, 0).confidence_interval()
    assert plain.low - 0.03 < gap.low < plain.low < plain.high < gap.high < plain.high + 0.03
    assert gap.verdict == "better"


def test_the_interval_covers_the_truth_about_95_times_in_100():
    rng = np.random.default_rng(2)
    gaps = [difference(*map(sample, rng.random((2, 60)) < [[0.6], [0.4]])) for _ in range(300)]
    assert 0.93 < np.mean([gap.low <= 0.2 <= gap.high for gap in gaps]) < 0.995


def test_equal_differences_keep_a_width_that_shrinks_with_more_episodes():
    few, many = (difference(sample([1] * n), sample([1] * n)) for n in (10, 100))
    assert few.low < many.low < 0 < many.high < few.high


def test_a_handful_of_differing_episodes_gives_no_verdict():
    four, eight = (difference(sample([1] * n + [0] * (50 - n)), sample([0] * 50)) for n in (4, 8))
    assert (four.verdict, eight.verdict, eight.among(20).verdict) == (
        "unclear",
        "better",
        "unclear",
    )


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(-1, 1), st.integers(-1, 1)), min_size=1, max_size=40),
    st.sampled_from([0.001, 1, 400]),
    st.sampled_from([0, 1]),
    st.integers(1, 50),
)
def test_the_interval_p_and_verdict_agree_even_as_printed(pairs, scale, shift, tests):
    first, second = np.array(pairs).T * scale
    samples = sample(first + shift * scale), sample(second)
    gap, mirrored = (difference(*each).among(tests) for each in (samples, samples[::-1]))
    assert gap.low <= gap.mean <= gap.high
    assert (mirrored.mean, mirrored.low) == pytest.approx((-gap.mean, -gap.high), abs=1e-9)
    _, low, high = (float(x.replace("\N{MINUS SIGN}", "-").replace(",", "")) for x in signed(gap))
    assert gap.verdict == ("better" if low > 0 else "worse" if high < 0 else "unclear")
    assert (float(p_value(gap.p).lstrip("<")) < 0.05) == (gap.verdict != "unclear")


def test_the_trend_is_the_slope_of_a_regression_with_an_intercept_for_each_episode():
    rng = np.random.default_rng(3)
    levels = rng.normal(0, 30, 40)
    lengths = {0: 40, 1: 25, 3: 40, 4: 10}
    curve = {x: sample(levels[:n] - 0.5 * x + rng.normal(size=n)) for x, n in lengths.items()}
    rows = [(x, *np.eye(40)[episode]) for x, own in curve.items() for _, episode in own.scores]
    scores = [score for own in curve.values() for score in own.scores.values()]
    effect = trend(curve)
    assert effect.mean == pytest.approx(np.linalg.lstsq(rows, scores)[0][0])
    assert effect.low < -0.5 < effect.high < 0
    assert trend({0: sample([1, 0]), 1: sample([1, 1], seed=1)}) is None


def test_the_gain_is_a_share_of_the_gap_and_needs_one():
    without = sample([0, 0.5] * 20)
    gain = share_of_gap(sample([0.5, 0.75] * 20), without, 1.0)
    assert (gain.mean, gain.verdict) == (0.5, "better")
    assert share_of_gap(sample([1] * 40), without, 0.3) is None


def test_margins_of_independent_means_add_in_quadrature():
    mean = mean_of_independent([Estimate(1.0, 0.7, 1.0), Estimate(0.0, -0.4, 0.2)])
    assert (mean.mean, mean.low, mean.high) == pytest.approx((0.5, 0.25, 0.6))


def test_a_slope_is_not_sure_because_only_the_middle_of_its_curve_varies():
    ends = {0: sample([0] * 20), 9: sample([1] * 20)}
    effect = trend(ends | {5: sample([1] * 2 + [0] * 18)})
    # Twenty successes are quite likely from a player that fails one episode in ten.
    plausible = trend(ends | {5: sample([0.1] * 20), 9: sample([0.9] * 20)}).mean
    assert effect.low < plausible < effect.mean
    assert effect.verdict == "better"
