import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmact.results.paired import Estimate, mean_of_independent, paired_difference


def difference(first, second, span=1.0):
    return paired_difference(dict(enumerate(first)), dict(enumerate(second)), span)


def test_episodes_are_paired_by_number():
    gap = paired_difference({0: 9.0, 2: 5.0, 3: 1.0}, {1: 7.0, 2: 4.0, 3: 1.0})
    assert (gap.mean, gap.wins, gap.ties, gap.losses) == (0.5, 1, 1, 0)
    assert paired_difference({0: 1.0}, {1: 1.0}) is None


def test_pairing_finds_a_small_gain_among_large_differences_between_episodes():
    rng = np.random.default_rng(1)
    second, gains = rng.normal(0, 50, 100), rng.normal(1, 1, 100)
    gap = difference(second + gains, second)
    margin = 1.96 * gains.std() / 10
    assert (gap.low, gap.high) == pytest.approx(gains.mean() + margin * np.array([-1, 1]), abs=0.02)
    assert gap.clear


def test_the_interval_covers_the_truth_about_95_times_in_100():
    rng = np.random.default_rng(2)
    gaps = [difference(*(rng.random((2, 60)) < [[0.6], [0.4]]).astype(float)) for _ in range(300)]
    assert 0.91 < np.mean([gap.low <= 0.2 <= gap.high for gap in gaps]) < 0.99


def test_equal_differences_keep_a_width_that_shrinks_with_more_episodes():
    few, many = difference([1] * 10, [1] * 10), difference([1] * 100, [1] * 100)
    assert few.low < many.low < 0 < many.high < few.high
    assert many.high == pytest.approx(0.037, abs=0.001)


def test_a_handful_of_differing_episodes_gives_no_verdict():
    five, six = (difference([1] * n + [0] * (20 - n), [0] * 20) for n in (5, 6))
    assert five.low > 0
    assert (five.clear, six.clear) == (False, True)


@given(st.lists(st.tuples(st.integers(-500, 500), st.integers(-500, 500)), min_size=1, max_size=30))
def test_swapping_the_runs_mirrors_the_result(pairs):
    first, second = zip(*pairs, strict=True)
    gap, mirrored = difference(first, second, 1000), difference(second, first, 1000)
    assert gap.low <= gap.mean <= gap.high
    assert gap.low < gap.high
    assert (mirrored.mean, mirrored.low) == pytest.approx((-gap.mean, -gap.high), abs=1e-6)
    assert (mirrored.wins, mirrored.pairs) == (gap.losses, len(pairs))


def test_margins_of_independent_means_add_in_quadrature():
    mean = mean_of_independent([Estimate(1.0, 0.7, 1.0), Estimate(0.0, -0.4, 0.2)])
    assert (mean.mean, mean.low, mean.high) == pytest.approx((0.5, 0.25, 0.6))
