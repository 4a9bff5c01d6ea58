"""Sweeps that test a fixed policy, share a budget of steps, or go on from a result."""

import numpy as np
import pytest
from conftest import ROOT

import jaxctl

BALANCING = jaxctl.LinearPolicy((0, 0.24, 3, 0.63, 10))


def test_a_fixed_policy_is_mapped_over_a_delay_and_a_constant(command, tmp_path):
    (tmp_path / "map.toml").write_text("""
        learner = "none"
        plant = {name = "delayed", plant = "cart_pole"}
        policy = {name = "linear", theta = [0, 0.24, 3, 0.63, 10]}
        horizon = 200
        restarts = 2
        test_starts = 200
        [axes]
        plant.steps = [0, 20]
        plant.plant.track_limit = [2.4, 24]
    """)
    status, printed, _ = command("sweep", "map.toml", "--out", "map")
    result = jaxctl.load("map")
    assert (
        status == 0 and "The worst starts" in printed and (tmp_path / "map/failures.png").exists()
    )
    np.testing.assert_array_equal(result.arrays["failure_rate"].mean(-1), [[0, 0], [1, 1]])
    worst = result.summary["findings"]["worst"][0]
    again = jaxctl.evaluate(
        jaxctl.Delayed("cart_pole", 20), BALANCING, [list(worst["start"].values())], 200
    )
    assert (worst["at"]["plant.steps"], worst["steps"]) == (20, again.steps[0])
    policy = jaxctl.load_policy("map", where={"plant.plant.track_limit": 24}).policy
    assert policy.box.high[0] == pytest.approx(2.4)


@pytest.mark.parametrize(
    "folder", sorted((ROOT / "tests/fixtures/format1").iterdir()), ids=lambda p: p.name
)
@pytest.mark.lengthy
def test_a_released_result_is_tested_and_searched_from(folder):
    try:
        plant, policy, _ = jaxctl.load_policy(folder)
    except jaxctl.InputError:
        pytest.skip("this kind of run has no policy")
    run = {"policy": {"saved": folder}, "horizon": 30, "restarts": 1, "validation_starts": 1000}
    direct = jaxctl.evaluate(plant, policy, jaxctl.draw_starts(plant, 4000), 30).steps.mean()
    searched = jaxctl.sweep(plant, jaxctl.QSGD(probes_per_update=2), iterations=1, starts=1, **run)
    assert searched.arrays["curve_steps"][0, 0] == pytest.approx(float(direct), rel=0.05)


@pytest.mark.lengthy
def test_a_budget_of_steps_is_the_same_for_every_learner():
    axes, budget = {"learner": ["qsgd", "tabular"]}, 300_000
    arrays = jaxctl.sweep(
        "cart_pole", axes=axes, restarts=2, horizon=100, steps=budget, curve_points=4
    ).arrays
    # A table ends with a whole burst, and a search stops when an update might not fit.
    marks = np.broadcast_to(np.arange(4) * budget / 3, (2, 4))
    assert np.all(
        (marks - arrays["curve_live_steps"][0] >= 0)
        & (marks - arrays["curve_live_steps"][0] < 6400)
    )
    np.testing.assert_allclose(arrays["curve_live_steps"][1], marks, atol=32)
    with pytest.raises(jaxctl.InputError, match="one update may take 6,400 steps"):
        jaxctl.sweep("cart_pole", horizon=100, steps=1000)
