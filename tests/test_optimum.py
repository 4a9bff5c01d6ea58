"""Value iteration, the policies that approach it, and the commands that compare them."""

import gymnasium
import jax
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from plants import with_nan
from test_online import Chain

import jaxctl
from jaxctl.engine import driver
from jaxctl.papers.mountain_car import generalization, optimum

CAR = jaxctl.MountainCar()
AT_REST = np.stack([np.linspace(-0.6, -0.4, 2000), np.zeros(2000)], 1)


@pytest.mark.parametrize(
    ("dynamics", "starts", "known"),
    [("paper", reference.spec_starts(), 47.03), ("gymnasium", AT_REST, 97.7)],
)
def test_value_iteration_and_the_carried_table_give_the_known_optimum(dynamics, starts, known):
    car = jaxctl.MountainCar(dynamics)
    fresh = np.array(jaxctl.evaluate(car, jaxctl.value_iteration(car, 1024), starts, 500).steps)
    carried = optimum.optimal_steps(dynamics, np.float32(starts), 500)
    assert fresh.mean() == pytest.approx(known, abs=0.1)
    assert np.abs(carried - fresh).mean() < 0.05


def test_value_iteration_on_a_chain_is_exact_and_says_when_it_cannot_converge():
    np.testing.assert_allclose(
        jaxctl.value_iteration(Chain(), 4, 0.9).theta, [2.71, 1.9, 1, 0], rtol=1e-6
    )
    with pytest.raises(jaxctl.InputError, match="discount below 1"):
        jaxctl.value_iteration(Chain(goal=9), 4, max_sweeps=50)
    with pytest.raises(jaxctl.InputError, match="NaN"):
        jaxctl.value_iteration(with_nan(CAR, "gravity"), 16)


@given(st.tuples(*[st.floats(0, 1, width=32)] * 3))
def test_a_mesh_interpolates_a_multilinear_function_exactly(point):
    def function(x, y, z):
        return 1 + x + 2 * x * y - 3 * z * y

    mesh = jaxctl.Mesh((0.0,) * 3, (1.0,) * 3, (2, 3, 5))
    found = mesh.interpolate(function(*mesh.corners().T), *mesh.stencil(point))
    assert found == pytest.approx(function(*point), abs=1e-5)


@pytest.mark.parametrize(("dynamics", "steps"), [("paper", 49.35), ("gymnasium", 51.46)])
def test_known_cost_of_the_threshold_policy(dynamics, steps, float64):
    episodes = jaxctl.evaluate(
        jaxctl.MountainCar(dynamics), jaxctl.ThresholdPolicy([-1]), reference.spec_starts(), 500
    )
    assert episodes.cost.mean() == pytest.approx(steps, abs=0.005)


def affine_control(theta, cells):
    def control(z, v):
        along = (z + 1.2) / 1.7 * cells, (v + 0.07) / 0.14 * cells
        i, j = (np.clip(np.floor(value), 0, cells - 1).astype(int) for value in along)
        a, b, c = theta[i + cells * j].T
        total = v / 0.07 + a + b * (2 * (along[0] - i) - 1) + c * (2 * (along[1] - j) - 1)
        return np.where(total >= 0, 1.0, -1.0)

    return control


def test_the_polynomial_policy_is_the_sign_of_a_chebyshev_series(float64):
    theta, starts = np.random.default_rng(0).normal(0, 0.2, 10), reference.spec_starts(200)
    series = np.zeros((4, 4))
    series[np.add.outer(range(4), range(4)) <= 3] = theta

    def control(z, v):
        total = v / 0.07 + np.polynomial.chebyshev.chebval2d((z + 0.35) / 0.85, v / 0.07, series)
        return np.where(total >= 0, 1.0, -1.0)

    policy = jaxctl.PolynomialPolicy(theta, *CAR.bounds, (0, 1 / 0.07), degree=3)
    np.testing.assert_array_equal(
        jaxctl.evaluate(CAR, policy, starts, 200).steps, reference.car_steps(control, starts, 200)
    )


def test_fresh_starts_differ_by_iteration_and_restart_but_not_by_company():
    objective = jaxctl.rollout_cost(CAR, jaxctl.affine_policy(CAR, 1), 5, 200)
    still = jaxctl.QSGD.paper(gain=0, spread=0, variant=3, probes_per_update=4)
    costs = np.array([jaxctl.search(objective, still, 20, count).cost for count in (1, 2)])
    assert len(np.unique(costs)) > 25 and 40 < costs.mean() < 60
    np.testing.assert_array_equal(
        jaxctl.search(objective, still, 2, 2, first_restart=17).cost, costs[1, 17:19]
    )


@pytest.mark.slow
def test_partitions_close_most_of_the_gap_and_the_reference_agrees(command, tmp_path):
    flags = ("--cells", 1, 8, "--restarts", 2, "--iterations", 2000, "--check-starts", 5000)
    assert command("partitions", *flags, "--out", "run")[0] == 0
    summary, arrays = jaxctl.load("run")
    found, starts = summary["findings"], reference.spec_starts()
    assert arrays["test_cost"].shape == (2, 2) and (found["chosen_cells"], found["trapped"]) == (
        8,
        0,
    )
    assert found["optimum"] < arrays["test_cost"][1].min() < 1.008 * found["optimum"]
    theta = jaxctl.load_policy("run").policy.theta
    assert reference.car_steps(affine_control(theta, 8), starts).mean() < 1.008 * 47.03
    assert len(list((tmp_path / "run").glob("*.png"))) == 4


@pytest.mark.slow
def test_a_saved_policy_is_near_the_optimum_in_the_real_environment(command):
    flags = ("--dynamics", "gymnasium", "--cells", 8, "--restarts", 2, "--iterations", 3000)
    assert (
        command("partitions", *flags, "--check-starts", 100, "--no-plots", "--out", "run")[0] == 0
    )
    plant, policy, _ = jaxctl.load_policy("run")
    act = jax.jit(lambda observation: policy.act(plant.to_state(observation)))
    env, steps = gymnasium.make("MountainCar-v0"), 0
    for seed in range(100):
        observation, over = env.reset(seed=seed)[0], False
        while not over:
            observation, _, terminated, truncated, _ = env.step(int(act(observation)) + 1)
            steps, over = steps + 1, terminated or truncated
    assert steps / 100 <= 100


@pytest.mark.slow
def test_generalization_takes_test_starts_and_its_steps_match_the_reference(command, tmp_path):
    starts = np.float32(reference.spec_starts(300))
    # With one region empty, its comparison has no value.
    starts = starts[(starts[:, 0] < -0.35) | (starts[:, 1] >= 0)]
    np.save("test.npy", starts)
    status, out, _ = command(
        "generalization", "--restarts", 8, "--test-starts", "test.npy", "--out", "run"
    )
    summary, arrays = jaxctl.load("run")
    assert status == 0 and "no car is trapped" in out
    np.testing.assert_array_equal(np.load("run/test_starts.npy"), starts)
    expected = reference.car_steps(reference.energy(arrays["uniform_theta"]), starts)
    assert np.mean(arrays["uniform_steps"] == expected) > 0.98
    policies = summary["findings"]["policies"]
    assert (
        policies["optimum"]["mean"] < policies["joint_affine"]["mean"] < policies["sign_v"]["mean"]
    )
    assert policies["latched"]["by_region"][1]["value"] is None
    assert sorted(path.name for path in (tmp_path / "run").glob("*.png")) == sorted(
        summary["figures"]
    )


@pytest.mark.slow
def test_averaged_sinusoids_converge_far_faster_than_random_probes(command):
    assert command("rates", "--iterations", 50_000, "--restarts", 64, "--out", "run")[0] == 0
    for slopes in jaxctl.load("run").summary["findings"]["slopes"].values():
        assert slopes["sinusoidal"]["averaged"]["value"] <= -3
        assert slopes["random"]["averaged"]["value"] == pytest.approx(-1, abs=0.2)


@pytest.mark.slow
def test_generalization_is_the_same_in_chunks(command, monkeypatch):
    flags = ["generalization", "--restarts", 260, "--iterations", 3, "--no-plots", "--out"]
    monkeypatch.setattr(generalization, "_AFFINE_ITERATIONS", 1)
    assert command(*flags, "whole")[0] == 0
    monkeypatch.setattr(driver, "_CHUNK_BYTES", 2**14)
    assert command(*flags, "chunks")[0] == 0
    np.testing.assert_equal(jaxctl.load("chunks").arrays, jaxctl.load("whole").arrays)
