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


@pytest.mark.parametrize("estimate", [statistics.median, statistics.mean])
def test_intervals_cover_the_truth_about_95_times_in_100(estimate):
    found = [estimate(sample) for sample in np.random.default_rng(0).normal(size=(200, 60))]
    assert 0.9 <= np.mean([each["low"] <= 0 <= each["high"] for each in found]) <= 0.99
