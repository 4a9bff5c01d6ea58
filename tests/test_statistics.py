import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxctl.results import statistics


@given(st.lists(st.booleans(), min_size=1, max_size=50))
def test_a_share_has_wilsons_interval(hits):
    found = statistics.share(np.array(hits))
    expected = stats.binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    assert (found["low"], found["high"]) == pytest.approx(tuple(expected), abs=1e-6)


@pytest.mark.parametrize(
    "estimate", [statistics.median, statistics.interquartile_mean, statistics.mean]
)
def test_intervals_cover_the_truth_about_95_times_in_100(estimate):
    found = [estimate(sample) for sample in np.random.default_rng(0).normal(size=(200, 60))]
    assert 0.9 <= np.mean([each["low"] <= 0 <= each["high"] for each in found]) <= 0.99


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
    assert found["high"][0] == np.inf and found["low"][0] == 1


def test_improvement_is_paired_with_ties_half_and_nan_losing():
    found = statistics.probability_of_improvement([1, 5, 3, np.nan, 9], [2, 6, 3, 100, np.nan])
    assert found["value"] == 3.5 / 5
