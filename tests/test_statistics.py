import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxctl.results import statistics


@given(st.lists(st.booleans(), min_size=1, max_size=50))
def test_a_share_has_the_exact_interval(hits):
    found, expected = statistics.share(hits), stats.binomtest(sum(hits), len(hits)).proportion_ci()
    assert (found["low"], found["high"]) == pytest.approx(tuple(expected), abs=1e-6)


SHAPES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.lognormal(0, 1.5, shape),
    "a third stuck": lambda rng, shape: rng.normal(size=shape) + 300 * (rng.random(shape) < 0.33),
}


@pytest.mark.parametrize("count", [2, 3, 4, 5, 6, 7, 8, 13, 14, 15, 16, 19, 32, 100])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("estimate", [statistics.median, statistics.interquartile_mean])
def test_an_interval_covers_95_percent_or_there_is_none(estimate, shape, count):
    rng = np.random.default_rng(count)
    truth = estimate(SHAPES[shape](rng, 200_000))["value"]
    found = estimate(SHAPES[shape](rng, (4000, count)))
    if count < (6 if estimate is statistics.median else 13):
        assert np.isnan(found["low"]).all() and np.isnan(found["high"]).all()
    else:
        assert np.mean((found["low"] <= truth) & (truth <= found["high"])) >= 0.94


@pytest.mark.parametrize("count", [2, 3, 5, 16, 5000])
def test_means_and_shares_cover_95_percent_along_the_last_axis(count):
    values = np.random.default_rng(count).normal(size=(2000, count))
    found = statistics.mean(values)
    assert np.mean((found["low"] <= 0) & (found["high"] >= 0)) == pytest.approx(0.95, abs=0.015)
    for chance in (0.02, 0.1, 0.5):
        found = statistics.share(values < stats.norm.ppf(chance))
        assert np.mean((found["low"] <= chance) & (chance <= found["high"])) >= 0.94


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=30))
def test_trimmed_means_match_scipy_row_by_row(values):
    rows = np.array([values, np.negative(values)])
    found = statistics.interquartile_mean(rows)["value"], statistics.median(rows)["value"]
    np.testing.assert_allclose(
        found, [stats.trim_mean(rows, 0.25, 1), np.median(rows, 1)], atol=1e-6
    )


def test_an_infinite_cost_counts_only_where_it_is_not_trimmed():
    found = statistics.interquartile_mean(
        [[1, 2, 4, np.inf], [1, 2, np.inf, np.inf], [1, 2, 3, np.nan]]
    )
    np.testing.assert_array_equal(found["value"], [3, np.inf, np.nan])
    some = statistics.interquartile_mean([*range(1, 16), np.inf])
    assert some["value"] == 8.5 > some["low"] > 1 and some["high"] == np.inf


def test_improvement_is_paired_with_ties_half_and_nan_losing():
    found = statistics.probability_of_improvement([1, 5, 3, np.nan, 9], [2, 6, 3, 100, np.nan])
    assert found["value"] == 3.5 / 5
